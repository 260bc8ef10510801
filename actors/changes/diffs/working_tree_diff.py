"""Compares a working tree with HEAD, without the repository's filters and diff drivers, and without writing to it."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from yak.actors.changes.diffs.patches import ChangeSet, build_change_set, format_path_note
from yak.actors.changes.file_listing import UNTRACKED_OPTIONS, format_path
from yak.actors.changes.git.filters import Comparison, build_lfs_pointer, compare_filtered_files, is_lfs_pointer
from yak.actors.changes.git.repository import get_top_level
from yak.actors.changes.records import FileTransition
from yak.actors.changes.snapshots import MAX_FILE_BYTES, FileVersion, SnapshotStore, is_stored
from yak.actors.changes.undo.restore import overwrite_copy
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.receipts import FileChange
from yak.wire.system.git import check_ownership, run_git, run_git_checked
from yak.wire.system.git_listing import run_ls_files

_PATHS_PER_CALL = 200
_FILTERED_NOTE = "The patch leaves out files that Git stores through a filter"
_UNKNOWN_NOTE = "These may be unchanged, which only their filter can tell (`git status` runs it)"


class _DiffEntry(NamedTuple):
    """A tracked path that may differ from HEAD."""

    head_mode: bytes
    file_mode: bytes
    head_blob_id: str

    @property
    def is_regular_file(self) -> bool:
        """Whether it is a regular file both in HEAD and in the working tree."""
        return self.head_mode.startswith(b"100") and self.file_mode.startswith(b"100")


class _HeadComparison(NamedTuple):
    """The differences between HEAD and a working tree. The content of their versions is in `state_directory`."""

    state_directory: Path
    changes: dict[bytes, list[FileTransition]]
    filtered_paths: set[bytes]
    """Paths that Git stores through a filter, and that are not in `changes`."""
    unknown_paths: set[bytes]
    """Those of `filtered_paths` that may be unchanged."""


def diff_working_tree(directory: Path) -> ChangeSet:
    """Return the changes in `directory` since HEAD. Untracked files count, and submodules do not. Blocks."""
    with _compare_with_head(directory) as comparison:
        change_set = build_change_set(SnapshotStore(comparison.state_directory, directory), comparison.changes)
    change_set.files += [FileChange(format_path(path), "modified") for path in comparison.filtered_paths]
    change_set.files.sort(key=lambda file: file.path)
    change_set.notes += format_path_note(_FILTERED_NOTE, comparison.filtered_paths)
    change_set.notes += format_path_note(_UNKNOWN_NOTE, comparison.unknown_paths)
    return change_set


def revert_to_head(directory: Path, copy: Path) -> None:
    """In `copy`, a disposable copy of `directory`, revert the changes that `diff_working_tree` has in its patch."""
    with _compare_with_head(directory) as comparison:
        versions = {path: change.before for path, (change,) in comparison.changes.items() if is_stored(change.before)}
        overwrite_copy(SnapshotStore(comparison.state_directory, copy), versions)


@contextmanager
def _compare_with_head(directory: Path) -> Iterator[_HeadComparison]:
    location = run_git(directory, "rev-parse", "--show-prefix")
    check_ownership(location)
    if location.returncode:
        raise YakError(
            ErrorCode.INVALID_PARAMS, f"{directory} is not in a Git repository, so it has no HEAD. Name a task."
        )
    prefix = location.stdout.removesuffix(b"\n")
    root = get_top_level(directory)
    entries = _list_entries(directory)
    head_ids = {path: entry.head_blob_id for path, entry in entries.items() if entry.is_regular_file}
    comparisons = compare_filtered_files(root, head_ids)
    file_ids = _hash_files(root, [path for path in head_ids if comparisons.get(path) is not Comparison.EQUAL])
    for path, head_id in head_ids.items():
        if file_ids.get(path) == head_id or comparisons.get(path) is Comparison.EQUAL:
            comparisons.pop(path, None)
            if entries[path].head_mode == entries[path].file_mode:
                del entries[path]
    untracked = run_ls_files(directory, *UNTRACKED_OPTIONS)
    paths = {path.removeprefix(prefix) for path in entries}.union(untracked)
    with TemporaryDirectory() as temporary_directory:
        head_root = _check_out_head(root, entries, file_ids, Path(temporary_directory))
        state_directory = Path(temporary_directory, "state")
        before = SnapshotStore(state_directory, head_root / os.fsdecode(prefix)).capture_versions(paths)
        snapshots = SnapshotStore(state_directory, directory)
        after = snapshots.capture_versions(paths)
        filtered_paths = set()
        for path in entries.keys() & head_ids.keys():
            relative_path = path.removeprefix(prefix)
            if (version := after.get(relative_path)) and is_lfs_pointer(head_root / os.fsdecode(path)):
                pointer = build_lfs_pointer(root / os.fsdecode(path))  # Git's own diff compares the pointers
                after[relative_path] = snapshots.store_content(pointer, version.mode)
            elif path in comparisons:
                filtered_paths.add(relative_path)
        changes = {
            path: [FileTransition(before.get(path), version)]
            for path, version in after.items()
            if path not in filtered_paths and _get_git_identity(before.get(path)) != _get_git_identity(version)
        }
        unknown_paths = {path for path in filtered_paths if comparisons[prefix + path] is Comparison.UNKNOWN}
        yield _HeadComparison(state_directory, changes, filtered_paths, unknown_paths)


def _list_entries(directory: Path) -> dict[bytes, _DiffEntry]:
    """Return the tracked paths, relative to the top level, whose blob or timestamps differ from HEAD's."""
    head = run_git(directory, "rev-parse", "--verify", "-q", "HEAD").stdout
    tree = (head or run_git_checked(directory, "hash-object", "-ttree", "--stdin")).decode().strip()
    output = run_git_checked(directory, "diff-index", "-z", "--no-renames", "--ignore-submodules", tree, "--", ".")
    fields = output.split(b"\0")
    entries = {}
    for header, path in zip(fields[::2], fields[1::2], strict=False):
        head_mode, file_mode, head_blob_id, *_ = header.removeprefix(b":").split()
        entries[path] = _DiffEntry(head_mode, file_mode, head_blob_id.decode())
    return entries


def _hash_files(root: Path, paths: list[bytes], *options: str) -> dict[bytes, str]:
    """Return the blob ids that `paths` get after Git's built-in conversions: line endings, `ident` and encoding."""
    blob_ids: dict[bytes, str] = {}
    for batch in batched(paths, _PATHS_PER_CALL, strict=False):
        output = run_git(root, "hash-object", *options, "--", *map(os.fsdecode, batch), timeout=600).stdout
        blob_ids.update(zip(batch, output.decode().split(), strict=False))  # Git stops at an unreadable file
    return blob_ids


def _check_out_head(
    root: Path, entries: Mapping[bytes, _DiffEntry], file_ids: Mapping[bytes, str], temporary_directory: Path
) -> Path:
    """Write HEAD's version of `entries` under `temporary_directory`, and return the top level of that copy.

    Where Git normalises line endings, the copy gets those of the working file. `file_ids` is from `_hash_files`.
    """
    head_root = temporary_directory / "head"
    env = {"GIT_INDEX_FILE": str(temporary_directory / "index")}
    index_info = b"".join(
        b"%b %b\t%b\0" % (entry.head_mode, entry.head_blob_id.encode(), path)
        for path, entry in entries.items()
        if entry.head_mode not in (b"000000", b"160000")
    )
    run_git_checked(
        root, "-c", "core.splitIndex=false", "update-index", "-z", "--index-info", env=env, stdin=index_info
    )
    run_git_checked(root, "checkout-index", "--all", f"--prefix={head_root}/", env=env)
    line_endings = {}
    for line in run_git_checked(root, "ls-files", "-z", "--eol", env=env).split(b"\0")[:-1]:
        information, _, path = line.partition(b"\t")
        head_ending, file_ending, *_ = information.split()
        if (
            head_ending == b"i/lf"
            and path in file_ids
            and (head_root / os.fsdecode(path)).stat().st_size <= MAX_FILE_BYTES
        ):
            line_endings[path] = file_ending
    raw_ids = _hash_files(root, [path for path in line_endings if line_endings[path] == b"w/crlf"], "--no-filters")
    for path, file_ending in line_endings.items():
        copy = head_root / os.fsdecode(path)
        if file_ending == b"w/lf":
            copy.write_bytes(copy.read_bytes().replace(b"\r\n", b"\n"))
        elif path in raw_ids and raw_ids[path] != file_ids[path]:
            copy.write_bytes(copy.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    return head_root


def _get_git_identity(version: FileVersion | None) -> tuple[str, int, int, int] | None:
    """Return the part of `version` that Git records: content, file type and the executable bit."""
    if version is None:
        return None
    return version.blob, version.size, stat.S_IFMT(version.mode), version.mode & stat.S_IXUSR
