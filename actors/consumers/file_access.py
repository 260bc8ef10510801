"""Tells from access times whether any program has read a library's files. Functions block."""

import os
from collections.abc import Collection
from pathlib import Path

_UNREAD_TIME_NS = 1_000_000_000 * 10**9
"""An access time before every modification, so that even a `relatime` mount records the next read."""


def mark_files_unread(root: Path, suffixes: Collection[str] = ()) -> list[Path]:
    """Reset the access time of the files below `root` that have one of `suffixes`, or of all, and return them."""
    files = []
    for parent, children, names in root.walk():
        children[:] = [name for name in children if name not in (".git", "node_modules")]
        for file in (parent / name for name in names if name != "package.json"):
            if (not suffixes or file.suffix in suffixes) and not file.is_symlink():
                mark_file_unread(file)
                files.append(file)
    return files


def mark_file_unread(file: Path) -> None:
    """Reset the access time of `file`."""
    os.utime(file, ns=(_UNREAD_TIME_NS, file.stat().st_mtime_ns))


def is_file_read(file: Path) -> bool:
    """Return whether `file` has been read since `mark_file_unread`."""
    return file.exists() and file.stat().st_atime_ns != _UNREAD_TIME_NS


def is_any_file_read(files: list[Path]) -> bool:
    """Return whether one of `files` has been read since `mark_files_unread`."""
    return any(map(is_file_read, files))


def records_access_times(scratch_directory: Path) -> bool:
    """Return whether the file system of `scratch_directory` records reads."""
    probe = scratch_directory / "access.probe"
    probe.write_text("probe")
    mark_file_unread(probe)
    probe.read_text()
    return is_file_read(probe)
