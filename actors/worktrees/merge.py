"""Plans the three-way merge of a worktree's changes into the workspace."""

import filecmp
import os
import stat
from collections.abc import Mapping

from yak.actors.changes.diffs.patches import build_change_set, format_path_note
from yak.actors.changes.file_listing import format_path
from yak.actors.changes.records import FileTransition
from yak.actors.changes.snapshots import MAX_FILE_BYTES, FileVersion, Snapshot, SnapshotStore, is_stored
from yak.actors.changes.undo.restore import can_create_file
from yak.wire.errors import ErrorCode, YakError


def plan_merge(
    workspace: SnapshotStore, worktree: SnapshotStore, changes: Mapping[bytes, FileTransition]
) -> dict[bytes, FileTransition]:
    """Return the transitions that merge the worktree's `changes` into the workspace. Both stores share their blobs.

    Raise `YakError` if a change conflicts, or its content is not stored.
    """
    current = workspace.capture_versions(changes)
    conflicting_paths = changes.keys() - current.keys()
    unstored_paths = set()
    base_versions, our_versions = _follow_renames(worktree, changes, current)
    transitions = {}
    for path in current:
        base = base_versions[path]
        ours = our_versions[path]
        theirs = changes[path].after
        if not (is_stored(ours) and is_stored(theirs)):
            if not (ours and theirs and filecmp.cmp(workspace.root + path, worktree.root + path, shallow=False)):
                unstored_paths.add(path)
        elif ours in (base, theirs):
            transitions[path] = FileTransition(current[path], theirs)
        elif base and ours and theirs and (merged := _merge_versions(workspace, ours, base, theirs)):
            transitions[path] = FileTransition(current[path], merged)
        elif _is_same_for_git(ours, base):
            transitions[path] = FileTransition(current[path], theirs)
        elif _is_same_for_git(ours, theirs):
            transitions[path] = FileTransition(current[path], ours)
        else:
            conflicting_paths.add(path)
    deleted_paths = {path for path, transition in transitions.items() if transition.before and not transition.after}
    added_paths = {path for path, transition in transitions.items() if transition.after and not transition.before}
    conflicting_paths |= {path for path in added_paths if not can_create_file(workspace.root, path, deleted_paths)}
    if conflicting_paths or unstored_paths:
        missing_paths = {path for path in current if base_versions[path] and not current[path]} & conflicting_paths
        raise _build_conflict_error(worktree.root, conflicting_paths, missing_paths, unstored_paths)
    return {path: transition for path, transition in transitions.items() if transition.before != transition.after}


def _is_same_for_git(first: FileVersion | None, second: FileVersion | None) -> bool:
    """Return whether two stored files differ at most in the permissions that a checkout takes from the umask."""
    if not (first and second and first.blob == second.blob):
        return False
    return stat.S_IFMT(first.mode) == stat.S_IFMT(second.mode) and not (first.mode ^ second.mode) & stat.S_IXUSR


def _follow_renames(
    worktree: SnapshotStore, changes: Mapping[bytes, FileTransition], current: Snapshot
) -> tuple[Snapshot, Snapshot]:
    """Return the base's and the workspace's versions, with the user's edits of a renamed file at its new path."""
    base_versions = {path: transition.before for path, transition in changes.items()}
    our_versions = dict(current)
    if any(not changes[path].after and current[path] not in (None, base_versions[path]) for path in current):
        for old_path, new_path in _find_renames(worktree, changes):
            if current.get(old_path) and new_path in current and current[new_path] is None:
                base_versions[new_path] = base_versions[old_path]
                our_versions[new_path] = current[old_path]
                our_versions[old_path] = base_versions[old_path]
    return base_versions, our_versions


def _build_conflict_error(
    worktree_root: bytes, conflicting_paths: set[bytes], missing_paths: set[bytes], unstored_paths: set[bytes]
) -> YakError:
    sentences = ["Nothing was applied."]
    sentences += format_path_note(
        f"Copy or delete by hand what is unreadable or over {MAX_FILE_BYTES >> 20} MiB", unstored_paths
    )
    if conflicting_paths:
        names = ", ".join(map(format_path, sorted(conflicting_paths)))
        sentences.append(f"These files conflict with the workspace's: {names}.")
    sentences += format_path_note("Deleted, renamed or outside a sparse checkout in the workspace", missing_paths)
    sentences.append(f"Make them agree, in the workspace or in {os.fsdecode(worktree_root)}, and apply again.")
    return YakError(ErrorCode.CONFLICT, " ".join(sentences))


def _find_renames(worktree: SnapshotStore, changes: Mapping[bytes, FileTransition]) -> list[tuple[bytes, bytes]]:
    additions_and_deletions = {
        path: [transition] for path, transition in changes.items() if not (transition.before and transition.after)
    }
    paths = {format_path(path): path for path in additions_and_deletions}
    return [
        (paths[file.old_path], paths[file.path])
        for file in build_change_set(worktree, additions_and_deletions).files
        if file.old_path
    ]


def _merge_versions(
    snapshots: SnapshotStore, ours: FileVersion, base: FileVersion, theirs: FileVersion
) -> FileVersion | None:
    sides = ours, base, theirs
    if not all(stat.S_ISREG(side.mode) and is_stored(side) for side in sides):
        return None
    mode = base.mode ^ ((ours.mode ^ base.mode) | (theirs.mode ^ base.mode))  # each bit that either side changed
    if theirs.blob in (base.blob, ours.blob):
        return FileVersion(mode, ours.size, ours.blob)
    if ours.blob == base.blob:
        return FileVersion(mode, theirs.size, theirs.blob)
    content = snapshots.blobs.merge_contents(*snapshots.read_contents(sides))
    if content is None:
        return None
    return snapshots.store_content(content, mode)
