"""Finds, validates and updates branches. Functions block, run no hook and never contact a remote."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from yak.wire.errors import ErrorCode, YakError
from yak.wire.system.git import run_git, run_git_checked
from yak.wire.system.git_refs import UnusualRefsError, locate_ref_files, may_have_ref, read_loose_ref
from yak.wire.system.git_settings import GitSetting, parse_settings_listing, read_settings_listing

BRANCH_PREFIX = "refs/heads/"
_REMOTE_PREFIX = "refs/remotes/"
_MAX_BRANCH_NAME_BYTES = 200
_CONVENTIONAL_BRANCHES = ("main", "master", "trunk")
_REMOTE_URL_KEY = re.compile(r"remote\.(.*)\.(?:push)?url")
_INVALID_BRANCH_NAME = re.compile(
    r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-/]|[/.]$|(?:^|/)\.|\.lock(?:/|$)|^(?:HEAD|@|)$|^refs/"
)
"""The rules of `git check-ref-format --branch`, and no `refs/` prefix, which would make the name ambiguous."""


def validate_branch_name(name: str) -> None:
    """Raise `YakError` unless `name` can name a branch. It starts no process."""
    if len(name.encode(errors="replace")) > _MAX_BRANCH_NAME_BYTES:
        raise YakError(ErrorCode.INVALID_PARAMS, f"A branch name has at most {_MAX_BRANCH_NAME_BYTES} bytes.")
    if _INVALID_BRANCH_NAME.search(name):
        raise YakError(ErrorCode.INVALID_PARAMS, f"{name!r} is not a valid branch name. See `git check-ref-format`.")


def find_commit(directory: Path, revision: str) -> str:
    """Return the id of the commit that `revision` names; empty if it names none."""
    if "\0" in revision:
        return ""
    process = run_git(directory, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    if process.returncode > 1:
        stderr = process.stderr.decode(errors="replace").strip()
        raise YakError(ErrorCode.WORK_FAILED, f"Git failed in {directory}: {stderr}")
    return "" if process.returncode else process.stdout.decode().strip()


def has_commit(directory: Path, commit_id: str) -> bool:
    """Return whether the repository has the commit with the full `commit_id`. A loose object needs no process."""
    with suppress(OSError, UnusualRefsError):
        path = locate_ref_files(directory) / "objects" / commit_id[:2] / commit_id[2:]
        if path.is_file() and path.stat().st_size:  # a power failure can leave it empty
            return True
    return bool(find_commit(directory, commit_id))


def get_branch_tip(directory: Path, branch: str) -> str:
    """Return the commit of the local `branch`; empty if it does not exist."""
    ref = BRANCH_PREFIX + branch
    return find_commit(directory, ref) if may_have_ref(directory, ref) else ""


def resolve_branch(directory: Path, branch: str) -> str:
    """Return the branch that `branch` points to if it is a symbolic ref, and otherwise `branch`."""
    ref = BRANCH_PREFIX + branch
    if not may_have_ref(directory, ref):
        return branch
    target = os.fsdecode(run_git(directory, "symbolic-ref", "--quiet", ref, may_run_programs=False).stdout)
    return target.removesuffix("\n").removeprefix(BRANCH_PREFIX) or branch


def get_current_branch(directory: Path) -> str:
    """Return the branch that `directory` has checked out, which may be unborn; empty if HEAD is detached."""
    ref = os.fsdecode(run_git(directory, "symbolic-ref", "--quiet", "HEAD").stdout)
    return ref.removesuffix("\n").removeprefix(BRANCH_PREFIX)


def is_ancestor(directory: Path, commit: str, descendant: str) -> bool:
    """Return whether `descendant` is `commit` or has it in its history. False if either does not exist."""
    return run_git(directory, "merge-base", "--is-ancestor", "--end-of-options", commit, descendant).returncode == 0


def find_remote(directory: Path, preferred: str = "") -> str:
    """Return the remote that `select_remote` selects from the settings of `directory`."""
    with suppress(OSError, UnusualRefsError):  # a section as `git clone` writes it needs no process
        section = os.fsencode(f'\n[remote "{preferred}"]\n\turl = ')
        if preferred and section in (locate_ref_files(directory) / "config").read_bytes():
            return preferred
    return select_remote(parse_settings_listing(read_settings_listing(directory)), preferred)


def select_remote(settings: Sequence[GitSetting], preferred: str = "") -> str:
    """Return the first that exists of `preferred`, `remote.pushDefault`, `origin` and all remotes; empty if none."""
    values = {key: value for _, key, value in settings}
    push_default = values.get("remote.pushdefault", "")
    remotes = [match[1] for key in values if (match := _REMOTE_URL_KEY.fullmatch(key))]
    return next((name for name in (preferred, push_default, "origin", *remotes) if name in remotes), "")


def find_default_branch(directory: Path) -> str:
    """Return the default branch as of the last fetch, with one Git process. Raise `YakError` if there is none.

    It is the remote's HEAD, else `main`, `master` or `trunk`, else the current branch. `origin` precedes other remotes.
    """
    output = run_git_checked(
        directory, "for-each-ref", "--format=%(refname) %(symref) %(HEAD)", BRANCH_PREFIX, _REMOTE_PREFIX
    )
    rows = [os.fsdecode(line).split(" ", 2) for line in output.splitlines()]
    targets = {ref: target for ref, target, _ in rows}
    remotes = [ref.split("/")[2] for ref in targets if ref.startswith(_REMOTE_PREFIX)]
    remote = "origin" if "origin" in remotes else next(iter(remotes), "")
    remote_prefix = f"{_REMOTE_PREFIX}{remote}/"
    names = [
        targets.get(f"{remote_prefix}HEAD", "").removeprefix(remote_prefix),
        *(name for name in _CONVENTIONAL_BRANCHES if remote_prefix + name in targets),
        *_CONVENTIONAL_BRANCHES,
        *(ref.removeprefix(BRANCH_PREFIX) for ref, _, marker in rows if marker == "*"),
    ]
    for name in names:
        if remote_prefix + name in targets or BRANCH_PREFIX + name in targets:
            return name
    raise YakError(ErrorCode.NOT_FOUND, f"{directory} has no default branch with a commit. Name a ref with --base.")


def resolve_base(directory: Path, ref: str) -> str:
    """Return the commit of `ref`. Raise `YakError` if there is none.

    A branch that exists only on the remote is found without the remote's name.
    """
    if commit := find_commit(directory, ref):
        return commit
    if (remote := find_remote(directory)) and (commit := find_commit(directory, f"{_REMOTE_PREFIX}{remote}/{ref}")):
        return commit
    raise YakError(ErrorCode.NOT_FOUND, f"{ref[:200]!r} is no branch, tag or commit of {directory}.")


def find_checkout(directory: Path, branch: str) -> Path | None:
    """Return the working tree that has `branch` checked out, or else the Git directory that rebases it, or None."""
    if _is_unused_branch(directory, branch):
        return None
    working_tree = None
    has_detached_head = False
    for field in os.fsdecode(run_git_checked(directory, "worktree", "list", "--porcelain", "-z")).split("\0"):
        if field.startswith("worktree "):
            working_tree = Path(field.removeprefix("worktree "))
        elif field == f"branch {BRANCH_PREFIX}{branch}":
            return working_tree
        has_detached_head |= field == "detached"
    if has_detached_head:
        common = directory / os.fsdecode(run_git_checked(directory, "rev-parse", "--git-common-dir")).removesuffix("\n")
        return find_rebased_branches(common).get(os.fsencode(BRANCH_PREFIX + branch))
    return None


def find_rebased_branches(common_directory: Path) -> dict[bytes, Path]:
    """Return the Git directory of each rebase in progress, by the full name of the branch that it will update."""
    git_directories = {}
    for pattern in ("rebase-*/head-name", "worktrees/*/rebase-*/head-name"):
        for path in common_directory.glob(pattern):
            with suppress(FileNotFoundError):  # the rebase has just ended
                git_directories[path.read_bytes().strip()] = path.parent.parent
    return git_directories


def require_not_checked_out(directory: Path, branch: str) -> None:
    """Raise `YakError` with `CONFLICT` if moving `branch` would change the HEAD of a working tree."""
    if checkout := find_checkout(directory, branch):
        message = f"The branch {branch} is checked out in {checkout}. Switch to another branch there."
        raise YakError(ErrorCode.CONFLICT, message)


def update_branch(
    directory: Path, branch: str, commit: str, *, expected_tip: str, reason: str = "yakd", may_have_hooks: bool = True
) -> bool:
    """Move `branch` from `expected_tip` to `commit` atomically. Return False if its tip is neither of them.

    An empty `expected_tip` creates the branch, and an empty `commit` deletes it. `reason` goes to the reflog.
    `may_have_hooks=False` saves a process if the settings define no hook.
    It does not call `require_not_checked_out`. Raise `YakError` if Git fails otherwise.
    """
    ref = BRANCH_PREFIX + branch
    arguments = (ref, commit, expected_tip) if commit else ("-d", ref, expected_tip)
    if not (commit or expected_tip):
        return not get_branch_tip(directory, branch)
    process = run_git(directory, "update-ref", "-m", reason, *arguments, may_run_programs=may_have_hooks)
    if process.returncode == 0:
        return True
    tip = get_branch_tip(directory, branch)
    if tip == expected_tip != commit:
        stderr = process.stderr.decode(errors="replace").strip()
        raise YakError(ErrorCode.WORK_FAILED, f"The branch {branch} could not be updated: {stderr}")
    return tip == commit


def _is_unused_branch(directory: Path, branch: str) -> bool:
    """Return whether no working tree of the repository is on `branch` or in a rebase. It starts no process.

    False means that Git has to be asked, as for a symbolic branch or a reftable.
    """
    try:
        common_directory = locate_ref_files(directory)
        for git_directory in (common_directory, *common_directory.glob("worktrees/*")):
            target = read_loose_ref(git_directory / "HEAD").target
            if target == os.fsencode(BRANCH_PREFIX + branch) or any(git_directory.glob("rebase-*")):
                return False
            if target:
                with suppress(FileNotFoundError):  # the branch is packed or unborn
                    if read_loose_ref(common_directory / os.fsdecode(target)).target:
                        return False
    except OSError, UnusualRefsError:
        return False
    return True
