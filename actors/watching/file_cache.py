"""Caches one value for each file of a watched tree."""

import math
import os
import time
from collections.abc import Callable, Iterable, Set
from pathlib import Path

from yak.actors.watching.change_log import read_tree_update, watch_large_tree
from yak.actors.watching.versioned_dict import VersionedDict
from yak.actors.watching.watcher import TreeChanges


class FileValueCache[Key: (str, bytes), Value]:
    """Calls `read_values` only for the files in `directory` that may have changed. Not thread-safe.

    `read_values` may omit a path. A value for which `is_stable` is false is read again by the next query.
    `convert_path` turns a relative path into a key. A query reads every value if none has done so for
    `max_age_seconds`, because a write through a new hard link outside the tree has no event.
    """

    def __init__(
        self,
        directory: Path,
        convert_path: Callable[[str], Key],
        read_values: Callable[[Set[Key]], dict[Key, Value]],
        is_stable: Callable[[Value], bool],
        max_age_seconds: float = math.inf,
    ) -> None:
        self._directory = directory
        self._convert_path: Callable[[str], Key] = convert_path
        self._read_values: Callable[[Set[Key]], dict[Key, Value]] = read_values
        self._is_stable = is_stable
        self._max_age_seconds = max_age_seconds
        self._full_read_time = 0.0
        self._cursor = 0
        self._paths: Set[Key] = frozenset()
        self._values: VersionedDict[Key, Value] = VersionedDict({})
        self._polled_paths: set[Key] = set()

    def get_values(self, paths: Set[Key]) -> dict[Key, Value]:
        """Return the current value of each of `paths`, in no order. Blocks.

        The caller must modify neither `paths` nor the result. Passing the same object as before saves a comparison.
        """
        watch_large_tree(self._directory, len(paths))
        update = read_tree_update(self._directory, self._cursor)
        if not update.cursor:
            self.clear()
            return self._read_values(paths)
        if update.changes is None or time.monotonic() - self._full_read_time > self._max_age_seconds:
            self._full_read_time = time.monotonic()
            read_paths = paths
            values = VersionedDict(self._read_values(paths))
        else:
            stale_paths = self._find_stale_paths(paths, update.changes)
            read_paths = {path for path in stale_paths if path in paths}
            new_values = self._read_values(read_paths) if read_paths else {}
            values = self._values
            if new_values != {path: values[path] for path in stale_paths if path in values}:
                values = values.build_successor(stale_paths, new_values)
        self._polled_paths = {
            path
            for path in read_paths
            if path not in values
            or not self._is_stable(values[path])
            or os.fsdecode(path).rpartition("/")[0] not in update.watched_directories
        }
        self._values = values
        self._paths = paths
        self._cursor = update.cursor
        return values

    def invalidate_values(self, paths: Iterable[Key]) -> None:
        """Make the next query read the values of `paths`."""
        if self._cursor:
            self._polled_paths.update(paths)

    def clear(self) -> None:
        """Make the next query read every value."""
        self._cursor = 0
        self._paths = frozenset()
        self._values = VersionedDict({})

    def _find_stale_paths(self, paths: Set[Key], changes: TreeChanges) -> set[Key]:
        """Return the paths whose values may be outdated, and those that have joined or left `paths`."""
        stale_paths = self._polled_paths.union(map(self._convert_path, changes.files | changes.directories))
        if paths is not self._paths:
            stale_paths.update(paths ^ self._paths)
        if changes.directories:
            prefixes = tuple(self._convert_path(f"{directory}/") for directory in changes.directories)
            stale_paths.update(path for path in paths if path.startswith(prefixes))
        return stale_paths
