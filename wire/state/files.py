"""Locks files, and writes them atomically and durably, so that they survive a kill or a power failure."""

import errno
import fcntl
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
lazy import shutil

_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)


def sync_descriptor(descriptor: int) -> None:
    """Flush an open file. On macOS, `fsync` stops at the drive's cache, so use `F_FULLFSYNC` where it is supported."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
    os.fsync(descriptor)


def sync_file(path: Path) -> None:
    """Flush the content of the file at `path`. Its directory entry needs `sync_directory`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def sync_directory(path: Path) -> None:
    """Flush the creation, renaming and deletion of entries in `path`, if its file system supports that."""
    try:
        sync_file(path)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def sync_ancestors(path: Path) -> None:
    """Flush the directory entries that lead to `path`, for a caller that cannot know which of them are new."""
    device = path.parent.stat().st_dev
    for directory in path.absolute().parents:
        with suppress(PermissionError):  # this user did not create an unreadable directory
            if directory.stat().st_dev == device:
                sync_directory(directory)


def create_directory(path: Path) -> None:
    """Create `path` and its missing parents with mode 0700, and flush their entries. An existing one costs no flush."""
    if not path.is_dir():
        create_directory(path.parent)
        path.mkdir(0o700, exist_ok=True)
        sync_directory(path.parent)


def delete_directory(directory: Path) -> None:
    """Delete `directory`, also if a tool has left read-only directories in it."""
    try:
        shutil.rmtree(directory)
    except PermissionError:
        for parent, names, _ in os.walk(directory):
            for child in (Path(parent, name) for name in names):
                if not child.is_symlink():
                    child.chmod(0o700)
        shutil.rmtree(directory)


def measure_size(paths: Iterable[Path]) -> int:
    """Return the total size in bytes of the files that are `paths` or below them. It follows no symlink in them."""
    byte_count = 0
    for path in paths:
        files = [path] if path.is_file() else (parent / name for parent, _, names in path.walk() for name in names)
        for file in files:
            with suppress(FileNotFoundError):
                byte_count += file.lstat().st_size
    return byte_count


def try_lock(path: Path) -> int | None:
    """Lock a file or directory exclusively, and return the descriptor that holds the lock; None if it is taken."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def write_file_atomically(path: Path, content: bytes, *, sync: bool = True) -> None:
    """Write a private file so that a reader, or a crash, sees all of the old content or all of the new.

    With `sync`, the new content and its directory entry are on disk when this returns.
    """
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(content)
            if sync:
                file.flush()
                sync_descriptor(file.fileno())
        temporary_path.replace(path)
        if sync:
            sync_directory(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_user_file(path: Path, content: bytes) -> None:
    """Write a file that the user edits, atomically. A symlink at `path` and the mode of an existing file stay."""
    path = Path(os.path.realpath(path))
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    write_file_atomically(path, content)
    if mode is not None:
        path.chmod(mode)
