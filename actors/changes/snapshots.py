"""Captures the versions of a directory's files, and stores the content of those that changed since the last capture."""

import os
import stat
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from functools import cached_property
from itertools import batched
from pathlib import Path

from msgspec import Struct

from yak.actors.changes.blob_store import BlobBatch, BlobStore, compute_blob_id
from yak.actors.changes.file_reading import READ_AHEAD_FILE_COUNT, read_files
from yak.actors.changes.serialization import load_msgpack, save_msgpack
from yak.actors.changes.spelling import SpellingResolver
from yak.actors.watching.file_cache import FileValueCache
from yak.actors.watching.versioned_dict import find_differing_keys
from yak.wire.system.file_signatures import FileSignature, get_file_signature, is_before_tick

MAX_FILE_BYTES = 32 << 20
"""The size in bytes above which a file's content is never stored."""
LARGE_FILE_BYTES = 1 << 20
MAX_LARGE_FILES_TOTAL_BYTES = 512 << 20
"""In one snapshot, so that a directory of data or media is not copied whole."""
_MAX_UNSAVED_ENTRY_COUNT = 200
_PUBLIC_DIRECTORY_BITS = 0o055


class FileVersion(Struct, frozen=True, array_like=True, gc=False):
    """A regular file or a symlink at one moment. None represents a path that is neither."""

    mode: int
    size: int
    blob: str
    """The blob id of the content. Empty if the file is too large or unreadable."""
    mtime_ns: int = 0
    """The mtime in nanoseconds. Set only without `blob`, to distinguish such versions."""


Snapshot = dict[bytes, FileVersion | None]
_VersionCache = dict[bytes, tuple[FileSignature | None, FileVersion]]
"""The signature is None if the file was so new that another write could leave it unchanged."""


def is_stored(version: FileVersion | None) -> bool:
    """Return whether `version` can be restored: its content is stored, or it is the absence of a file."""
    return version is None or bool(version.blob)


class SnapshotStore:
    """The versions of the files in `directory`, with their content in `state_directory`.

    With `is_dry_run`, a capture stores nothing. Its versions can be compared, but their content may be unavailable.
    """

    def __init__(self, state_directory: Path, directory: Path, *, is_dry_run: bool = False) -> None:
        self._is_dry_run = is_dry_run
        self.blobs = BlobStore(state_directory / "git")
        self.root = os.fsencode(os.path.realpath(directory)) + b"/"
        self.spelling = SpellingResolver(self.root)
        self.private_directories: dict[bytes, int] = {}
        """The last seen permissions of each directory that not everybody may read, even if it is gone."""
        self._state_root = os.fsencode(os.path.realpath(state_directory)) + b"/"
        self._cache_file = state_directory / "seen"
        self._tree_cache = FileValueCache(directory.resolve(), os.fsencode, self.capture_versions, is_stored)

    @cached_property
    def _cache(self) -> _VersionCache:
        return load_msgpack(self._cache_file, _VersionCache) or {}

    def capture_tree(self, paths: Set[bytes]) -> Snapshot:
        """Return `capture_versions` of a whole tree's `paths`. In a watched tree, it examines only changed files.

        Do not modify `paths` or the result.
        """
        return self._tree_cache.get_values(paths)

    def invalidate_paths(self, paths: Iterable[bytes]) -> None:
        """Make the next `capture_tree` examine `paths`, even if the file watcher reports no change."""
        self._tree_cache.invalidate_values(paths)

    def capture_differences(self, earlier: Snapshot, paths: Set[bytes]) -> Snapshot:
        """Return the current version of each path in `earlier` or in the tree's `paths`, except some unchanged ones."""
        tree = self.capture_tree(paths)
        differing_paths = find_differing_keys(earlier, tree)
        unlisted_versions = self.capture_versions([path for path in differing_paths if path not in tree])
        return unlisted_versions | {path: tree[path] for path in differing_paths if path in tree}

    def find_recent_paths(self, since_ns: int) -> set[bytes]:
        """Return the captured paths that were written since `since_ns`. Only those are examined again."""
        paths = [path for path, (signature, _) in self._cache.items() if not signature or signature[0] >= since_ns]
        now_ns = time.time_ns()
        # A new hard link changes only the ctime. A time in the future comes from an archive or from another clock.
        return {
            path
            for path, stat_result in self.stat_paths(paths)
            if stat_result and since_ns <= stat_result.st_mtime_ns <= now_ns
        }

    def iter_version_matches(self, expected: Mapping[bytes, FileVersion | None]) -> Iterator[tuple[bytes, bool]]:
        """Yield each path that can be examined, and whether it has its `expected` version at the time of the yield."""
        for path, stat_result in self.stat_paths(expected):
            if stat_result and self._cache.get(path) == (get_file_signature(stat_result), expected[path]):
                yield path, True
            else:
                yield path, self.capture_versions([path], exact_spelling=False) == {path: expected[path]}

    def capture_versions(self, paths: Iterable[bytes], *, exact_spelling: bool = True) -> Snapshot:
        """Return the version of each of `paths`, omitting those that cannot be examined. Follows no symlink.

        With `exact_spelling`, a path that the file system stores in another letter case does not exist.
        """
        snapshot: Snapshot = {}
        cache = self._cache
        new_entries: _VersionCache = {}
        large_files_bytes = 0
        start_ns = time.time_ns()
        respelled_paths = {}
        if exact_spelling and self.spelling.is_case_insensitive():
            paths = list(paths)
            respelled_paths = self.spelling.find_respelled_paths(paths)
        with BlobBatch(self.blobs) as batch:
            for group in batched(self.stat_paths(paths), READ_AHEAD_FILE_COUNT, strict=False):
                unread_files = []
                for path, stat_result in group:
                    if stat_result is None or path in respelled_paths:
                        snapshot[path] = None
                        continue
                    cached = cache.get(path)
                    if cached and cached[0] == get_file_signature(stat_result):
                        snapshot[path] = cached[1]
                        continue
                    size = stat_result.st_size
                    snapshot[path] = _build_version(stat_result, None)  # replaced once its content has been read
                    if size > MAX_FILE_BYTES:
                        continue
                    if size > LARGE_FILE_BYTES:
                        large_files_bytes += size
                        is_over_quota = large_files_bytes > MAX_LARGE_FILES_TOTAL_BYTES
                        if is_over_quota and is_before_tick(stat_result.st_ctime_ns, start_ns):
                            new_entries[path] = get_file_signature(stat_result), _build_version(stat_result, None)
                            continue
                    unread_files.append((path, stat_result))
                new_entries |= self._store_files(unread_files, batch, start_ns)
        snapshot |= {path: version for path, (_, version) in new_entries.items()}
        cache.update(new_entries)
        should_save = len(new_entries) > _MAX_UNSAVED_ENTRY_COUNT or large_files_bytes > MAX_LARGE_FILES_TOTAL_BYTES
        if should_save and not self._is_dry_run:
            save_msgpack(self._cache_file, cache)
        return snapshot

    def stat_paths(self, paths: Iterable[bytes]) -> Iterator[tuple[bytes, os.stat_result | None]]:
        """Yield each of `paths` that can be examined, with its `lstat` if it is a regular file or a symlink.

        A path behind a symlink, in `.git`, in `.jj` or in the state directory counts as missing.
        """
        is_tracked: dict[bytes, bool] = {b"": True}

        def is_tracked_directory(directory: bytes) -> bool:
            if directory not in is_tracked:
                parent, _, name = directory.rpartition(b"/")
                is_metadata = name in (b".git", b".jj") or self.root + directory + b"/" == self._state_root
                is_tracked[directory] = (
                    not is_metadata and is_tracked_directory(parent) and not stat.S_ISLNK(self._read_mode(directory))
                )
            return is_tracked[directory]

        for path in paths:
            try:
                stat_result = os.lstat(self.root + path) if is_tracked_directory(path.rpartition(b"/")[0]) else None
            except FileNotFoundError, NotADirectoryError:
                stat_result = None
            except OSError:
                continue
            if stat_result and stat.S_IFMT(stat_result.st_mode) in (stat.S_IFREG, stat.S_IFLNK):
                yield path, stat_result
            else:
                yield path, None

    def read_contents(self, versions: Iterable[FileVersion]) -> Iterator[bytes]:
        """Yield the content of each of `versions`, which must be stored."""
        return self.blobs.read_blobs([(version.blob, version.size) for version in versions])

    def store_content(self, content: bytes, mode: int) -> FileVersion:
        """Store `content`, and return the version of a file with that content and `mode`."""
        version = FileVersion(mode, len(content), compute_blob_id(content))
        with BlobBatch(self.blobs) as batch:
            batch.add_blob(version.blob, content)
        return version

    def copy_blobs(self, source: SnapshotStore, versions: Collection[FileVersion]) -> None:
        """Store the content of `versions`, which `source` holds, with a bounded amount in memory."""
        with BlobBatch(self.blobs) as batch:
            for version, content in zip(versions, source.read_contents(versions), strict=True):
                batch.add_blob(version.blob, content)

    def collect_garbage(self, referenced_versions: Iterable[FileVersion | None]) -> None:
        """Delete all content except that of `referenced_versions` and of the cached files that still exist."""
        self._tree_cache.clear()
        self._cache = {path: self._cache[path] for path, stat_result in self.stat_paths(self._cache) if stat_result}
        save_msgpack(self._cache_file, self._cache)
        versions = [*referenced_versions, *(version for _, version in self._cache.values())]
        self.blobs.collect_garbage({version.blob for version in versions if version and version.blob})

    def _read_mode(self, directory: bytes) -> int:
        """Return the `st_mode` of `directory`, or 0 if it is missing, and update `private_directories`."""
        try:
            mode = os.lstat(self.root + directory).st_mode
        except OSError:
            return 0
        if stat.S_ISDIR(mode) and ~mode & _PUBLIC_DIRECTORY_BITS:
            self.private_directories[directory] = stat.S_IMODE(mode)
        elif stat.S_ISDIR(mode):
            self.private_directories.pop(directory, None)
        return mode

    def _store_files(self, files: list[tuple[bytes, os.stat_result]], batch: BlobBatch, start_ns: int) -> _VersionCache:
        """Add the new content of `files` to `batch`, and return the cache entry of each readable one."""
        if not files:
            return {}
        entries: _VersionCache = {}
        with read_files([(self.root + path, stat_result) for path, stat_result in files]) as contents:
            for (path, stat_result), content in zip(files, contents, strict=True):
                if content is None:
                    continue
                version = _build_version(stat_result, content)
                is_stable = is_before_tick(stat_result.st_ctime_ns, start_ns)
                entries[path] = (get_file_signature(stat_result) if is_stable else None), version
                cached = self._cache.get(path)
                if not (self._is_dry_run or (cached and cached[1].blob == version.blob)):
                    batch.add_blob(version.blob, content)
        return entries


def _build_version(stat_result: os.stat_result, content: bytes | None) -> FileVersion:
    if content is None:
        return FileVersion(
            mode=stat_result.st_mode, size=stat_result.st_size, blob="", mtime_ns=stat_result.st_mtime_ns
        )
    return FileVersion(stat_result.st_mode, len(content), compute_blob_id(content))
