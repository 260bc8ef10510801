"""Keeps a path that a sandboxed command can replace by a symbolic link from granting access to the link's target."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_MAX_RESOLVED_LINK_COUNT = 40
"""Linux's limit for one path."""


class WritableDirectories:
    """The directories in which sandboxed commands can create links. Methods block.

    `mounted` are writable in the sandbox that is being configured, `caches` may become so, and `others` are writable
    only in other sandboxes, as the workspace is for a task in a worktree.
    """

    def __init__(
        self, *, mounted: Iterable[Path] = (), caches: Iterable[Path] = (), others: Iterable[Path] = ()
    ) -> None:
        self._mounted = set(map(os.path.realpath, mounted))
        self._caches = {os.path.realpath(cache): cache for cache in caches}
        self._directories = {*self._mounted, *self._caches, *map(os.path.realpath, others)}

    def is_replaceable(self, path: Path | str) -> bool:
        """Return whether a command can change what the absolute `path` resolves to."""
        return bool(self._list_traversed(path))

    def is_redirected(self, path: Path | str, *, real_path: str = "") -> bool:
        """Return whether the absolute `path` enters one of the directories, and resolves to a path outside it.

        `real_path` is what it resolved to when it was opened.
        """
        roots = self._list_traversed(path)
        return any(not Path(real_path or os.path.realpath(path)).is_relative_to(root) for root in roots)

    def is_cache(self, path: Path) -> bool:
        """Return whether `path` is one of the caches, as `select_mount_points` returns it."""
        return path in self._caches.values()

    def select_mount_points(self, paths: Iterable[Path]) -> list[Path]:
        """Return the paths to mount for `paths`, without those that are redirected or in a mounted directory.

        A path in a cache becomes that cache. The runtime resolves each mount point again for every command, so one
        command could otherwise replace it for the next.
        """
        mount_points = []
        for path in paths:
            traversed = self._list_traversed(path)
            if self._mounted.isdisjoint(traversed) and not (traversed and self.is_redirected(path)):
                mount_points.append(next((self._caches[root] for root in traversed if root in self._caches), path))
        return mount_points

    def _list_traversed(self, path: Path | str) -> list[str]:
        return [directory for directory in _iter_lookup_directories(str(path)) if directory in self._directories]


def _iter_lookup_directories(path: str) -> Iterator[str]:
    """Yield the real path of each directory in which the kernel looks up a name, to resolve the absolute `path`."""
    directory = "/"
    names = path.split("/")
    link_count = 0
    while names and link_count <= _MAX_RESOLVED_LINK_COUNT:
        name = names.pop(0)
        if name == "..":
            directory = os.path.dirname(directory)
        elif name not in ("", "."):
            yield directory
            entry = os.path.join(directory, name)
            with suppress(OSError):  # `entry` is not a link
                names[:0] = os.path.join(directory, os.readlink(entry)).split("/")
                link_count += 1
                entry = "/"
            directory = entry
