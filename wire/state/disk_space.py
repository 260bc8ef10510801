"""Detects a full disk, and copies files without filling the one that the task stores need. Functions block."""

import errno
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from yak.wire.state.files import measure_size

MIN_FREE_BYTES = 64 << 20
"""The disk space that snapshots and copies leave to the task stores of all agents."""
DISK_FULL_CAUSE = "the disk is full or over quota"
_FULL_DISK_BYTES = 1 << 20
"""A disk with less free space counts as full."""
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


def is_disk_full(path: Path, byte_count: int = 0) -> bool:
    """Return whether the disk of `path`, which need not exist, is full or would be after writing `byte_count` bytes.

    A disk on which the user's quota is reached counts as full. Only an allocation shows that, and some file systems
    must write its bytes, so it has no margin beyond a given `byte_count`.
    """
    for directory in filter(os.path.isdir, (path, *path.parents)):
        with suppress(OSError):
            usage = shutil.disk_usage(directory)
            if usage.total and usage.free < byte_count + _FULL_DISK_BYTES:  # FUSE may report no sizes
                return True
            return _is_allocation_refused(directory, byte_count or _FULL_DISK_BYTES)
    return False


def is_disk_full_error(error: BaseException, path: Path | None = None) -> bool:
    """Return whether `error`, or an error that caused it, reports a full disk or an exceeded quota.

    SQLite reports a quota as an I/O error, which counts only if `path` is given and its disk is full.
    """
    if isinstance(error, OSError) and error.errno in _DISK_FULL_ERRNOS:
        return True
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
        return True
    if path and isinstance(error, sqlite3.OperationalError) and is_disk_full(path):
        return True
    cause = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    return cause is not None and is_disk_full_error(cause, path)


def _is_allocation_refused(directory: Path, byte_count: int) -> bool:
    """Allocate `byte_count` bytes in an unnamed file, since the free space shows neither a quota nor free inodes."""
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            if sys.platform == "linux":
                os.posix_fallocate(file.fileno(), 0, byte_count)
            else:
                file.write(bytes(min(byte_count, MIN_FREE_BYTES)))
    except OSError as error:
        return error.errno in _DISK_FULL_ERRNOS
    return False


def describe_unexpected_error(error: BaseException) -> str:
    """Return the type of `error`, whose text may hold a secret. Name a full disk, which cannot be logged."""
    return DISK_FULL_CAUSE if is_disk_full_error(error) else type(error).__name__


def has_free_space(directory: Path | str, byte_count: int) -> bool:
    """Return whether writing `byte_count` bytes in the existing `directory` would leave `MIN_FREE_BYTES`."""
    return shutil.disk_usage(directory).free >= byte_count + MIN_FREE_BYTES


def require_free_space(directory: Path | str, byte_count: int) -> None:
    """Raise `OSError` unless `has_free_space`."""
    if not has_free_space(directory, byte_count):
        message = f"The disk is too full for a copy, which must leave {MIN_FREE_BYTES >> 20} MiB free"
        raise OSError(errno.ENOSPC, message, str(directory))


def copy_file(source: Path, target: Path, *, follow_symlinks: bool = False) -> None:
    """Copy `source` with its metadata. Raise `OSError` if that would leave less than `MIN_FREE_BYTES`."""
    require_free_space(os.path.dirname(target), os.stat(source, follow_symlinks=follow_symlinks).st_size)
    shutil.copy2(source, target, follow_symlinks=follow_symlinks)


def copy_tree(source: Path, target: Path) -> None:
    """Copy the directory `source` and its symlinks. Raise `OSError` if that would leave less than `MIN_FREE_BYTES`."""
    require_free_space(target.parent, measure_size([source]))
    shutil.copytree(source, target, symlinks=True)
