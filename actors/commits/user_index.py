"""Brings a commit's changes into the user's index, and keeps what else is staged there."""

import time
from contextlib import suppress

from yak.actors.commits.merging import EntryMerger, MergeConflictError
from yak.actors.commits.repository import Entries, UserRepository, join_paths
from yak.actors.commits.tree import TreePlan, find_obstructed_paths, refuse_paths
from yak.wire.errors import ErrorCode, YakError

_LOCK_TIMEOUT_SECONDS = 5
_LOCK_POLL_SECONDS = 0.05
_OPERATION_MARKERS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or `git am`",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}
_FLAG_TAGS = {"--skip-worktree": (b"S", b"s"), "--assume-unchanged": (b"h", b"s")}
"""The tags that `git ls-files -v` prints for an entry with each flag."""


def require_no_operation(repository: UserRepository) -> None:
    """Raise `YakError` if a merge, a rebase or a similar operation is in progress in the workspace."""
    for marker, operation in _OPERATION_MARKERS.items():
        if (repository.git_directory / marker).exists():
            message = f"A {operation} is in progress in {repository.root}. Finish or abort it, or use --branch."
            raise YakError(ErrorCode.CONFLICT, message)


def wait_for_index(repository: UserRepository) -> None:
    """Return when no other Git command locks the user's index. Raise `YakError` after a timeout."""
    lock = repository.index.with_name(f"{repository.index.name}.lock")
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while lock.exists():
        if time.monotonic() > deadline:
            hint = "Try again, or delete that file if no Git command is running."
            raise YakError(ErrorCode.BUSY, f"Nothing was committed. Another Git command holds {lock}. {hint}")
        time.sleep(_LOCK_POLL_SECONDS)


def plan_index_update(repository: UserRepository, merger: EntryMerger, plan: TreePlan) -> tuple[Entries, Entries]:
    """Return the current and the new index entries of the paths to update. Raise `YakError` at a conflict."""
    staged_entries = repository.read_index()
    updates: Entries = {}
    conflicting_paths = set()
    for path, committed in plan.updates.items():
        try:
            updates[path] = merger.merge_entries(
                path, staged_entries.get(path), plan.parent_entries.get(path), committed
            )
        except MergeConflictError:
            conflicting_paths.add(path)
    if conflicting_paths:
        # What is staged exactly as it is in the working tree builds on the task's change.
        working_entries = repository.hash_files(repository.root, conflicting_paths, plan.parent_index)
        conflicting_paths = {path for path in conflicting_paths if working_entries[path] != staged_entries.get(path)}
        for path in _list_intended_paths(repository) & conflicting_paths:
            updates[path] = plan.updates[path]
            conflicting_paths.remove(path)
    refuse_paths(
        "Your staged changes conflict with the task's in",
        conflicting_paths | find_obstructed_paths(staged_entries, updates),
        "Commit or unstage them first.",
    )
    updates = {path: entry for path, entry in updates.items() if entry != staged_entries.get(path)}
    return {path: staged_entries.get(path) for path in updates}, updates


def write_entries(repository: UserRepository, entries: Entries) -> None:
    """Set `entries` in the user's index, and keep the flags with which the user hides local edits of those files."""
    if not entries:
        return
    lines = repository.run_git("ls-files", "-v", "-z").split(b"\0")[:-1]
    tags = {line[2:]: line[:1] for line in lines if entries.get(line[2:])}
    repository.update_index(None, entries)
    for option, flag_tags in _FLAG_TAGS.items():
        if paths := [path for path, tag in tags.items() if tag in flag_tags]:
            repository.run_git("update-index", option, "-z", "--stdin", stdin=join_paths(paths))


def refresh_index(repository: UserRepository) -> None:
    """Update the cached file status of the user's index. A failure is harmless, since `git status` does the same."""
    with suppress(YakError):
        repository.run_git("update-index", "-q", "--refresh")


def _list_intended_paths(repository: UserRepository) -> set[bytes]:
    """Return the paths of `git add --intent-to-add`, whose index entries have no content."""
    return set(repository.run_git("diff-files", "--name-only", "-z", "--diff-filter=A").split(b"\0")[:-1])
