"""Decides which commit an attempt starts from, and refuses to touch a branch that is someone else's."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from yak.supervisor.batches.branch_heads import BranchHeads, read_branch_heads
from yak.supervisor.batches.records import AttemptPlan, Entry
from yak.wire.errors import ErrorCode, YakError
from yak.wire.system.git_branches import (
    find_default_branch,
    is_ancestor,
    require_not_checked_out,
    resolve_base,
    select_remote,
)
from yak.wire.system.git_settings import parse_settings_listing


class _Base(NamedTuple):
    commit: str
    branch: str
    note: str = ""


def find_colliding_name(name: str, other_names: Iterable[str]) -> str | None:
    """Return another branch name that cannot exist beside `name`: as its directory or file, or in another case."""
    path = f"{name.casefold()}/"
    for other_name in other_names:
        other_path = f"{other_name.casefold()}/"
        if other_name != name and (path.startswith(other_path) or other_path.startswith(path)):
            return other_name
    return None


def plan_attempt(entry: Entry, settings_listing: bytes) -> AttemptPlan:
    """Return the plan of `entry.attempt` in a repository with `settings_listing`. Blocks, and contacts the remote.

    The result replaces the batch's own commit. It is added on top if the branch has a person's commits or a
    follow-up's. Raise `YakError` if the branch cannot be written without harm.
    """
    directory = Path(entry.workspace)
    if not (directory / ".git").exists():
        raise YakError(ErrorCode.MISCONFIGURED, f"{directory} is not the top directory of a Git repository.")
    toolchain = entry.attempt.toolchain
    remote = select_remote(parse_settings_listing(settings_listing))
    heads = read_branch_heads(directory, remote, toolchain.git_variables if toolchain else {})
    _require_own_branch(entry, heads)
    local_tip = heads.local_tips.get(entry.batch, "")
    remote_tip = heads.remote_tips.get(entry.batch, "")
    pushed_commit = entry.pushed_commit
    if remote_tip in (entry.commit, *entry.unconfirmed_commits) or (heads.is_online and not remote_tip):
        pushed_commit = remote_tip
    has_remote_commits = remote_tip not in ("", pushed_commit)
    has_foreign_commits = has_remote_commits or local_tip not in ("", entry.commit)
    extends_branch = has_foreign_commits or entry.attempt.is_follow_up
    if entry.settled_state != "merged":
        has_foreign_commits |= entry.has_foreign_commits
        extends_branch |= entry.is_extended
    elif local_tip and entry.has_foreign_commits and not entry.is_commit_published:  # the merge may lack them
        has_foreign_commits = True
        extends_branch = True
    if extends_branch:
        tips = [local_tip or entry.commit, *([heads.fetch_tip(entry.batch)] if has_remote_commits else [])]
        start_commit = _select_latest_tip(entry, tips)
        base = _Base(entry.base_commit, entry.base_branch)
        if has_foreign_commits:
            base = base._replace(note="The branch has someone else's commits, which are kept.")
    else:
        base = _select_base(heads, entry.attempt.change.base)
        _require_same_target(entry, base.branch)
        start_commit = base.commit
    return AttemptPlan(
        start_commit=start_commit,
        expected_tip=local_tip,
        base_commit=base.commit,
        base_branch=base.branch,
        remote=heads.remote,
        extends_branch=extends_branch,
        has_foreign_commits=has_foreign_commits,
        pushed_commit=pushed_commit,
        note=base.note,
    )


def _require_own_branch(entry: Entry, heads: BranchHeads) -> None:
    name = entry.batch
    for location, tips in (("The repository", heads.local_tips), (f"The remote {heads.remote}", heads.remote_tips)):
        if other_name := find_colliding_name(name, tips):
            message = f"{location} has the branch {other_name}, whose name collides with {name}."
            raise YakError(ErrorCode.CONFLICT, f"{message} Rename it, or use another batch name.")
        if name in tips and not entry.commit:
            message = f"{location} has a branch {name} that this batch did not make."
            raise YakError(ErrorCode.CONFLICT, f"{message} Rename it, or use another batch name.")
    if name in heads.local_tips:
        require_not_checked_out(heads.directory, name)


def _require_same_target(entry: Entry, base_branch: str) -> None:
    """Raise CONFLICT if another `--base` would bring the commits of `base_branch` into the open pull request."""
    if entry.pull_request_state != "open" or not entry.committed_change or base_branch == entry.base_branch:
        return
    if entry.attempt.change.base != entry.committed_change.base:  # otherwise the default branch was renamed
        message = f"The pull request {entry.pull_request} has another base."
        hint = f"Close it and run `yakctl batch sync {shlex.quote(entry.batch)}`, or use another batch name."
        raise YakError(ErrorCode.CONFLICT, f"{message} {hint}")


def _select_latest_tip(entry: Entry, tips: list[str]) -> str:
    """Return the one of `tips` that contains the others and the batch's commit."""
    directory = Path(entry.workspace)
    for tip in tips:
        if all(is_ancestor(directory, other_tip, tip) for other_tip in {entry.commit, *tips} - {tip}):
            return tip
    message = f"Someone else rewrote the branch {entry.batch}, or it has diverged from the remote's."
    raise YakError(ErrorCode.CONFLICT, f"{message} It was left as it is. Merge them, or use another batch name.")


def _select_base(heads: BranchHeads, ref: str | None) -> _Base:
    """Prefer the remote's branch to a local one, which may be stale or have commits that are not to be published.

    A local branch that `ref` names is used if it has commits that the remote lacks.
    """
    if ref is None:
        branch = heads.remote_default or _find_default_name(heads)
    elif ref in heads.local_tips or ref in heads.remote_tips:
        branch = ref
    else:
        branch = ref.removeprefix(f"{heads.remote}/")
    remote_tip = heads.fetch_tip(branch)
    local_tip = heads.local_tips.get(branch, "")
    if not remote_tip:
        return _Base(resolve_base(heads.directory, ref) if ref else local_tip, branch if local_tip else "")
    if ref == branch and local_tip not in ("", remote_tip) and not is_ancestor(heads.directory, local_tip, remote_tip):
        return _Base(local_tip, branch, f"The base {branch} has local commits that {heads.remote} lacks.")
    if heads.is_online:
        return _Base(remote_tip, branch)
    return _Base(remote_tip, branch, f"{heads.remote} could not be reached, so the base is {branch} as last fetched.")


def _find_default_name(heads: BranchHeads) -> str:
    name = find_default_branch(heads.directory)
    if name in heads.remote_tips or name in heads.local_tips:
        return name
    raise YakError(ErrorCode.NOT_FOUND, f"The default branch {name} no longer exists. Name a ref with --base.")
