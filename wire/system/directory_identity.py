"""Identifies a directory in a way that a rename keeps, and that a copy or a new clone does not."""

import os
import struct
import sys
from contextlib import suppress
from pathlib import Path
lazy import ctypes

type DirectoryIdentity = tuple[int, int]
"""The inode number and the birth time in nanoseconds. A file system reuses inode numbers, and may renumber devices."""

_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX_LAYOUT = struct.Struct("=I76xqI164x")
"""The fields `stx_mask` and `stx_btime` of Linux's `struct statx`."""


def read_directory_identity(directory: Path) -> DirectoryIdentity | None:
    """Return the identity of `directory`, or None if it is missing or its file system records no birth time."""
    try:
        stat_result = directory.stat()
    except OSError:
        return None
    if sys.platform == "linux":
        birth_time_ns = _read_linux_birth_time(directory)
    else:
        birth_time_ns = int(getattr(stat_result, "st_birthtime", 0) * 10**9)
    return (stat_result.st_ino, birth_time_ns) if birth_time_ns > 0 else None


def find_renamed_directory(identity: DirectoryIdentity, parent: Path, descriptor: int | None) -> Path | None:
    """Return the directory with `identity`, if it is in `parent` or, on Linux, is open as `descriptor`."""
    candidates = [] if descriptor is None else [Path(os.path.realpath(f"/proc/self/fd/{descriptor}"))]
    with suppress(OSError), os.scandir(os.path.realpath(parent)) as entries:
        candidates += [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]
    return next((candidate for candidate in candidates if read_directory_identity(candidate) == identity), None)


def is_real_path(path: Path, descriptor: int) -> bool:
    """Return whether `path`, which names the directory that is open as `descriptor`, has no symlink."""
    with suppress(OSError):  # one system call on Linux, instead of one for each component
        if os.readlink(f"/proc/self/fd/{descriptor}") == str(path):
            return True
    return os.path.realpath(path) == str(path)


def _read_linux_birth_time(path: Path) -> int:
    """Return the birth time in nanoseconds, or 0. Not every build of Python has `os.statx`."""
    statx = getattr(ctypes.pythonapi, "statx", None)
    buffer = ctypes.create_string_buffer(_STATX_LAYOUT.size)
    if statx is None or statx(_AT_FDCWD, bytes(path), 0, _STATX_BTIME, buffer):
        return 0
    mask, seconds, nanoseconds = _STATX_LAYOUT.unpack(buffer.raw)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else 0
