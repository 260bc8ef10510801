"""Plans, applies and rolls back the restoring of earlier file versions. It never overwrites someone else's change."""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from itertools import accumulate, dropwhile, groupby

from yak.actors.changes.file_listing import format_path, iter_parents
from yak.actors.changes.records import Changes, FileTransition, is_contiguous
from yak.actors.changes.snapshots import FileVersion, SnapshotStore, is_stored
from yak.wire.errors import ErrorCode, YakError
from yak.wire.state.file_systems import CAN_SYNC_FILE_SYSTEMS, sync_file_systems
from yak.wire.state.files import sync_descriptor

_TEMPORARY_FILE_PREFIX = b".yak-undo-draft"
_MAX_BATCH_BYTES = 256 << 20
"""The disk space that the temporary files of one batch take, with `_BLOCK_BYTES` added for each."""
_BLOCK_BYTES = 4096
_MAX_SEPARATE_SYNC_COUNT = 200


def plan_restore(
    snapshots: SnapshotStore, changes: Changes, *, force: bool = False
) -> tuple[dict[bytes, FileTransition], list[bytes]]:
    """Return the transitions that revert `changes`, and the refused paths. An already reverted path is in neither.

    Uncertain transitions are reverted only with `force`.
    """
    if not force:
        changes = _drop_leading_uncertain_transitions(changes)
    current = snapshots.capture_versions(changes)
    pending_paths = [path for path in changes if path not in current or current[path] != changes[path][0].before]
    reversals = {
        path: FileTransition(current[path], changes[path][0].before)
        for path in pending_paths
        if path in current and _is_revertible(changes[path], current[path], force=force)
    }
    accepted = _drop_obstructed_creations(snapshots, reversals)
    # A file that was moved stays at its new path unless its content returns to the old one.
    unrestored_versions = [
        changes[path][0].before for path in pending_paths if path not in accepted and changes[path][-1].after is None
    ]
    unrestored_blobs = {version.blob for version in unrestored_versions if version and version.size}
    accepted = {
        path: reversal
        for path, reversal in accepted.items()
        if reversal.after or not (reversal.before and reversal.before.blob in unrestored_blobs)
    }
    return accepted, sorted(set(pending_paths) - accepted.keys())


def apply_transitions(
    snapshots: SnapshotStore, transitions: Mapping[bytes, FileTransition], directory_modes: Mapping[bytes, int] = {}
) -> None:
    """Write `transitions`. Raise `YakError` at the first path that is not in its `before` version.

    Each path changes by one rename or unlink, so after a kill it has one of its two versions. A missing
    directory gets its permissions from `directory_modes`.
    """
    new_versions = {path: transition.after for path, transition in transitions.items() if transition.after}
    deleted_versions = {path: transitions[path].before for path in sorted(transitions.keys() - new_versions.keys())}
    for path in _iter_verified_paths(snapshots, deleted_versions):
        _delete_file(snapshots.root, path)
    end_offsets = accumulate(version.size + _BLOCK_BYTES for version in new_versions.values())
    batch_indexes = {path: offset // _MAX_BATCH_BYTES for path, offset in zip(new_versions, end_offsets, strict=True)}
    for _, paths in groupby(new_versions, batch_indexes.__getitem__):
        _replace_files(snapshots, {path: transitions[path] for path in paths}, directory_modes)


def roll_back(snapshots: SnapshotStore, changes: Changes, directory_modes: Mapping[bytes, int]) -> None:
    """Revert the part of an interrupted `apply_transitions` that took place."""
    temporary_paths = []
    for directory in set(map(os.path.dirname, changes)):
        with suppress(OSError):
            names = [name for name in os.listdir(snapshots.root + directory) if name.startswith(_TEMPORARY_FILE_PREFIX)]
            temporary_paths += [os.path.join(directory, name) for name in names]
    for path, stat_result in snapshots.stat_paths(temporary_paths):
        if stat_result:
            _delete_file(snapshots.root, path)
    reversals, _ = plan_restore(snapshots, changes)
    apply_transitions(snapshots, reversals, directory_modes)


def overwrite_copy(copy: SnapshotStore, versions: Mapping[bytes, FileVersion | None]) -> None:
    """Give each path its version in a disposable `copy` of the tree. Paths behind a symlink are skipped."""
    for path, stat_result in copy.stat_paths(versions):
        if stat_result:
            _delete_file(copy.root, path)
    new_versions = {path: version for path, version in versions.items() if version and can_create_file(copy.root, path)}
    for (path, version), content in zip(new_versions.items(), copy.read_contents(new_versions.values()), strict=True):
        target = copy.root + path
        shutil.rmtree(target, ignore_errors=True)  # at most empty directories
        os.makedirs(os.path.dirname(target), exist_ok=True)
        _write_new_file(target, version, content, sync=False)


def can_create_file(root: bytes, path: bytes, deleted_paths: Set[bytes] = frozenset()) -> bool:
    """Return whether only directories are above, at and below `path`, once `deleted_paths` are deleted."""
    for parent in reversed(list(iter_parents(path))):
        if parent in deleted_paths or not os.path.lexists(root + parent):
            return True
        if not stat.S_ISDIR(os.lstat(root + parent).st_mode):
            return False
    return _has_no_other_files(root, path, deleted_paths)


def _drop_leading_uncertain_transitions(changes: Changes) -> Changes:
    remaining_changes = {}
    for path, transitions in changes.items():
        if remaining := list(dropwhile(lambda transition: transition.is_uncertain, transitions)):
            remaining_changes[path] = remaining
    return remaining_changes


def _drop_obstructed_creations(
    snapshots: SnapshotStore, reversals: Mapping[bytes, FileTransition]
) -> dict[bytes, FileTransition]:
    """Return `reversals` without those that create a file where another file or a symlink is in the way."""
    deleted_paths = {path for path, reversal in reversals.items() if reversal.after is None}
    created_paths = [path for path, reversal in reversals.items() if reversal.before is None]
    respelled_paths = snapshots.spelling.find_respelled_paths(created_paths)
    deleted_paths |= {path for path, stored_path in respelled_paths.items() if stored_path in deleted_paths}
    creations = {
        path: reversals[path] for path in created_paths if can_create_file(snapshots.root, path, deleted_paths)
    }
    accepted = {path: reversal for path, reversal in reversals.items() if reversal.before}
    return accepted | {path: creations[path] for path in creations if creations.keys().isdisjoint(iter_parents(path))}


def _is_revertible(transitions: list[FileTransition], current: FileVersion | None, *, force: bool) -> bool:
    """Return whether only `transitions` lead to the `current` version, and the content at both ends is stored."""
    if not (is_stored(current) and is_stored(transitions[0].before)):
        return False
    for transition in transitions:
        if transition.is_uncertain and not force:
            return False
        if transition.after == current:
            return is_contiguous(transitions)
    return False


def _has_no_other_files(root: bytes, path: bytes, deleted_paths: Set[bytes]) -> bool:
    if path in deleted_paths or not os.path.lexists(root + path):
        return True
    if not stat.S_ISDIR(os.lstat(root + path).st_mode):
        return False
    return all(_has_no_other_files(root, path + b"/" + name, deleted_paths) for name in os.listdir(root + path))


def _replace_files(
    snapshots: SnapshotStore, transitions: Mapping[bytes, FileTransition], directory_modes: Mapping[bytes, int]
) -> None:
    """Write the new versions to temporary files, flush them, and rename each over its verified target."""
    root = snapshots.root
    versions = {path: transition.after for path, transition in transitions.items() if transition.after}
    shares_sync = CAN_SYNC_FILE_SYSTEMS and len(versions) > _MAX_SEPARATE_SYNC_COUNT
    temporary_paths = {}
    existing_directories = set()
    contents = snapshots.read_contents(versions.values())
    for index, ((path, version), content) in enumerate(zip(versions.items(), contents, strict=True)):
        directory = path[: path.rfind(b"/") + 1]
        temporary_path = b"%b%b-%d" % (directory, _TEMPORARY_FILE_PREFIX, index)
        if directory not in existing_directories:
            if not can_create_file(root, temporary_path):
                raise _build_conflict_error(path)
            _create_parents(root, path, directory_modes)
            existing_directories.add(directory)
        temporary_paths[path] = root + temporary_path
        _write_new_file(temporary_paths[path], version, content, sync=not shares_sync)
    if shares_sync:
        sync_file_systems(root + directory for directory in existing_directories)
    for path in _iter_verified_paths(snapshots, {path: transitions[path].before for path in versions}):
        if not transitions[path].before:
            if not can_create_file(root, path):
                raise _build_conflict_error(path)
            for empty_directory, _, _ in os.walk(root + path, topdown=False):
                os.rmdir(empty_directory)
        os.replace(temporary_paths[path], root + path)


def _create_parents(root: bytes, path: bytes, directory_modes: Mapping[bytes, int]) -> None:
    for parent in reversed(list(iter_parents(path))):
        with suppress(FileExistsError):
            os.mkdir(root + parent, directory_modes.get(parent, 0o777) | stat.S_IRWXU)


def _write_new_file(path: bytes, version: FileVersion, content: bytes, *, sync: bool) -> None:
    if stat.S_ISLNK(version.mode):
        os.symlink(content, path)
        return
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        while content:
            content = content[os.write(descriptor, content) :]
        os.fchmod(descriptor, stat.S_IMODE(version.mode))
        if sync:
            sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def _delete_file(root: bytes, path: bytes) -> None:
    """Delete `path`, and the parent directories that this leaves empty."""
    os.unlink(root + path)
    with suppress(OSError):
        for parent in iter_parents(path):
            os.rmdir(root + parent)


def _iter_verified_paths(snapshots: SnapshotStore, expected: Mapping[bytes, FileVersion | None]) -> Iterator[bytes]:
    """Yield each path directly after finding it in its `expected` version. Raise `YakError` if it is not."""
    matches = snapshots.iter_version_matches(expected)
    for path in expected:
        if next(matches, None) != (path, True):
            raise _build_conflict_error(path)
        yield path


def _build_conflict_error(path: bytes) -> YakError:
    return YakError(ErrorCode.CONFLICT, f"{format_path(path)} changed meanwhile, so no file was written. Try again.")
