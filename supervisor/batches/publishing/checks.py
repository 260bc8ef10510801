"""Compares a batch's commit with what has since become of its branch and its base. Functions block."""

import shlex
from pathlib import Path

from yak.supervisor.batches.outcomes import require_commit
from yak.supervisor.batches.records import AttemptPlan, Entry
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.publishing import describe_omitted_paths
from yak.wire.system.git import run_git
from yak.wire.system.git_branches import BRANCH_PREFIX, find_commit, get_branch_tip, is_ancestor
from yak.wire.system.git_refs import is_ref_known_at


def check_entry(workspace: Path, entry: Entry, remote: str) -> list[str]:
    """Return the warnings about pushing `entry` to `remote`, as of the last fetch.

    Raise `YakError` if the push would restore what a person has removed from the branch or from the remote's history.
    """
    source: Entry | AttemptPlan = entry
    warnings = []
    if entry.has_held_result:
        source = entry.attempt.plan or entry
    else:
        require_commit(workspace, entry)
        warnings.append(describe_omitted_paths(entry.omitted_paths))
        if entry.pushed_commit != entry.commit:
            warnings.append(_check_branch(workspace, entry))
    unpushed_warning = describe_unpushed_commits(workspace, remote, source.base_commit, source.base_branch)
    is_remote_base = source.remote and not entry.attempt.change.base
    if unpushed_warning and is_remote_base and _has_remote_branch(workspace, remote, source.base_branch):
        cause = f"{remote}/{source.base_branch} was rewritten, and a push would restore the commits that it lost."
        raise YakError(ErrorCode.CONFLICT, f"{cause} Run `{entry.retry_command}`.")
    warnings.append(unpushed_warning)
    if source.has_foreign_commits:
        warnings.append("The branch includes commits that the batch did not make.")
    return list(filter(None, warnings))


def find_target_branch(workspace: Path, entry: Entry) -> str:
    """Return the target of the pull request; empty for the forge's default, if the default branch was renamed."""
    if entry.attempt.change.base or _has_remote_branch(workspace, entry.remote, entry.base_branch):
        return entry.base_branch
    return ""


def list_unpushed_commits(workspace: Path, remote: str, commit: str, likely_branch: str = "") -> list[str]:
    """Return `commit` and its ancestors, newest first, except those on a branch of `remote` at the last fetch.

    It starts no process if `commit` is the tip of `likely_branch` there.
    """
    if is_ref_known_at(workspace, f"refs/remotes/{remote}/{likely_branch}", commit):
        return []
    return run_git(workspace, "rev-list", commit, "--not", f"--remotes={remote}", "--").stdout.decode().split()


def describe_unpushed_commits(workspace: Path, remote: str, commit: str, likely_branch: str = "") -> str:
    """Return a warning if `commit` or its ancestors are on no branch of `remote`, as of the last fetch."""
    commit_count = len(list_unpushed_commits(workspace, remote, commit, likely_branch))
    if not commit_count:
        return ""
    noun = "commit" if commit_count == 1 else "commits"
    return f"Also pushes {commit_count} earlier {noun} that {remote} does not have."


def build_rewritten_branch_error(branch: str, commit: str, hint: str) -> YakError:
    """Return the refusal to publish `commit`, which a person has removed from `branch`."""
    cause = f"The branch {branch} was rewritten, and no longer has the commit {commit[:8]}."
    return YakError(ErrorCode.CONFLICT, f"{cause} {hint}")


def _check_branch(workspace: Path, entry: Entry) -> str:
    """Return a warning if the local branch is ahead of `entry.commit`. Raise CONFLICT if it lacks that commit."""
    if is_ref_known_at(workspace, BRANCH_PREFIX + entry.batch, entry.commit):
        return ""
    tip = get_branch_tip(workspace, entry.batch)
    if tip == entry.commit:
        return ""
    if not tip:
        hint = f"`git branch {shlex.quote(entry.batch)} {entry.commit[:12]}` restores it."
        raise YakError(ErrorCode.CONFLICT, f"The branch {entry.batch} was deleted or renamed. {hint}")
    if is_ancestor(workspace, entry.commit, tip):
        return f"The commits after {entry.commit[:8]} on the branch are not pushed."
    hint = f"Push it yourself, or delete it and run `{entry.retry_command}`."
    raise build_rewritten_branch_error(entry.batch, entry.commit, hint)


def _has_remote_branch(workspace: Path, remote: str, branch: str) -> bool:
    return bool(find_commit(workspace, f"refs/remotes/{remote}/{branch}"))
