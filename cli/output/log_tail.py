"""Reads the end of a log, and follows it as it grows and is rotated."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_POLL_INTERVAL_SECONDS = 0.1
_BACKUP_COUNT = 3


def read_log(path: Path, line_count: int, *, follow: bool) -> Iterator[list[str]]:
    """Yield the last `line_count` lines of `path` and its backups, then with `follow` each batch of new lines.

    The file need not exist yet.
    """
    file = _open_if_exists(path)
    try:
        lines = deque(_read_lines(file, complete_only=follow), maxlen=line_count)
        _prepend_backup_lines(path, lines, line_count)
        yield list(lines)
        while follow:
            time.sleep(_POLL_INTERVAL_SECONDS)
            is_rotated = _is_rotated(path, file)  # checked before the read, or the old file's last lines could be lost
            if file and os.fstat(file.fileno()).st_size < file.tell():
                file.seek(0)
            if new_lines := list(_read_lines(file, complete_only=not is_rotated)):
                yield new_lines
            if is_rotated:
                if file:
                    file.close()
                file = _open_if_exists(path)
    finally:
        if file:
            file.close()


def _prepend_backup_lines(path: Path, lines: deque[str], line_count: int) -> None:
    """Fill `lines` up to `line_count` from the rotated copies of `path`."""
    for number in range(1, _BACKUP_COUNT + 1):
        if len(lines) < line_count and (backup := _open_if_exists(Path(f"{path}.{number}"))):
            with backup:
                older_lines = deque(_read_lines(backup, complete_only=False), maxlen=line_count - len(lines))
            lines.extendleft(reversed(older_lines))


def _open_if_exists(path: Path) -> BinaryIO | None:
    with suppress(FileNotFoundError):
        return path.open("rb")
    return None


def _is_rotated(path: Path, file: BinaryIO | None) -> bool:
    with suppress(FileNotFoundError):
        return not file or not os.path.samestat(path.stat(), os.fstat(file.fileno()))
    return False


def _read_lines(file: BinaryIO | None, *, complete_only: bool) -> Iterator[str]:
    """Yield the remaining lines of `file`. With `complete_only`, leave an unterminated line for the next read."""
    while file and (line := file.readline()):
        if complete_only and not line.endswith(b"\n"):
            file.seek(-len(line), os.SEEK_CUR)
            return
        yield line.decode(errors="replace").rstrip("\r\n")
