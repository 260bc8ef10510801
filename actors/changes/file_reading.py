"""Reads many files with few system calls, and lets the disk fetch several at once. It follows no final symlink."""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

READ_AHEAD_FILE_COUNT = 32 if sys.platform == "linux" else 1
"""How many files to pass to `read_files` at a time. Each takes a descriptor."""
_READ_AHEAD_BYTES = 128 << 10


@contextmanager
def read_files(files: Sequence[tuple[bytes, os.stat_result]]) -> Iterator[Iterator[bytes | None]]:
    """Yield an iterator of the contents of `files`, each a path with its `lstat`. None stands for an unreadable one.

    The content of a symlink is its target.
    """
    with ExitStack() as exit_stack:
        descriptors = [_open_file(path, stat_result, exit_stack) for path, stat_result in files]
        yield (_read_file(*file, descriptor) for file, descriptor in zip(files, descriptors, strict=True))


def _open_file(path: bytes, stat_result: os.stat_result, exit_stack: ExitStack) -> int | None:
    """Return a descriptor of the regular file `path` that `exit_stack` closes, or None. Start its read-ahead."""
    descriptor = None
    if stat.S_ISREG(stat_result.st_mode):
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            exit_stack.callback(os.close, descriptor)
            if sys.platform == "linux":
                os.posix_fadvise(descriptor, 0, _READ_AHEAD_BYTES, os.POSIX_FADV_WILLNEED)
    return descriptor


def _read_file(path: bytes, stat_result: os.stat_result, descriptor: int | None) -> bytes | None:
    try:
        if descriptor is None:
            return os.readlink(path) if stat.S_ISLNK(stat_result.st_mode) else None
        content = os.read(descriptor, stat_result.st_size + 1)
        if len(content) == stat_result.st_size:
            return content
        with open(descriptor, "rb", closefd=False) as file:
            return content + (file.read() or b"")
    except OSError:
        return None
