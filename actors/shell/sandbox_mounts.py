"""Keeps symbolic links out of a sandbox's mount points.

Bubblewrap resolves a mount point inside the sandbox. So if it passes through a link that another mount shows, and
the link's target is not mounted yet, no command starts.
"""

import os
from collections.abc import Iterable
from pathlib import Path

SYSTEM_DIRECTORIES = (
    *map(Path, ("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc")),
    *(Path("/usr", name) for name in ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share")),
)
"""Those that the runtime mounts in every sandbox."""
MAX_LINK_COUNT = 8


def list_mount_points(readable_paths: Iterable[Path], other_mounts: Iterable[Path]) -> list[Path]:
    """Return `readable_paths`, with each link replaced by its target if the sandbox shows that link. Blocks.

    A replacement names the same file, so nothing else becomes readable. `other_mounts` are also in the sandbox.
    """
    fixed_mounts = {*SYSTEM_DIRECTORIES, *other_mounts}
    paths = set(readable_paths)
    for _ in range(MAX_LINK_COUNT):
        mounts = fixed_mounts | paths
        replacements = {_replace_visible_link(path, mounts) for path in paths}
        if replacements == paths:
            return sorted(paths)
        paths = replacements
    return sorted({path.resolve() for path in paths})


def _replace_visible_link(path: Path, mounts: set[Path]) -> Path:
    for prefix in *reversed(path.parents), path:
        if not mounts.isdisjoint(prefix.parents) and prefix.is_symlink():
            replacement = Path(os.path.normpath(prefix.parent / prefix.readlink() / path.relative_to(prefix)))
            return replacement if replacement.resolve() == path.resolve() else path.resolve()
    return path
