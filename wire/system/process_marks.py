"""Marks an actor's descendants in a way that can be read when their environment is cleared or hidden.

A mark is a hash of the host's tag followed by a hash of the actor's. On Linux it is the soft limit on file locks, which
every process inherits, anyone can read, and the kernel does not enforce. Other systems have no such limit, so each
shell opens a file that is named after the mark, on a descriptor that its commands inherit.
"""

import hashlib
import os
import re
import resource
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

lazy import psutil

USES_RESOURCE_LIMIT = sys.platform == "linux"
_RLIMIT_LOCKS = 10
_LIMIT_PATTERN = re.compile(rb"^Max file locks +(\d+) ", re.MULTILINE)
_MARK_DESCRIPTOR = 213
"""Required as well as the file's name, so that a backup program that reads the file is not marked."""
_FILE_PREFIX = "process-mark-"
_ACTOR_TAG_DEPTH = 3

_mark_file: Path | None = None


def set_process_mark(tag: str, directory: Path | None = None) -> None:
    """Give the mark of `tag` to the processes that this one starts. Except on Linux, it needs a file in `directory`."""
    global _mark_file
    mark = _compute_mark_prefix(tag)
    if not mark:
        return
    with suppress(OSError, ValueError):  # The tag in the environment still identifies most processes.
        if USES_RESOURCE_LIMIT:
            resource.setrlimit(_RLIMIT_LOCKS, (int(mark), resource.getrlimit(_RLIMIT_LOCKS)[1]))
        elif directory:
            for stale_file in directory.glob(f"{_FILE_PREFIX}*"):
                stale_file.unlink()
            path = directory / f"{_FILE_PREFIX}{mark}"
            path.touch(0o600)
            _mark_file = path


def build_mark_statement() -> str:
    """Return the statement that a shell must run to be marked. It is empty on Linux."""
    if not _mark_file:
        return ""
    return f"{{ command exec {_MARK_DESCRIPTOR}<{shlex.quote(str(_mark_file))}; }} 2>/dev/null;"


def find_marked_processes(tag: str) -> Iterator[psutil.Process]:
    """Yield the processes that have the mark of `tag`, a host's or an actor's. Any other tag has no mark."""
    prefix = _compute_mark_prefix(tag)
    if not prefix:
        return
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if _read_mark(pid).startswith(prefix):
                process = psutil.Process(pid)
                if _read_mark(pid).startswith(prefix):  # From here on, psutil detects a reuse of the pid.
                    yield process


def _compute_mark_prefix(tag: str) -> str:
    """Return the 19 digits of an actor's mark, the first 11 for a host's `tag`, and an empty string for any other."""
    *segments, remainder = tag.split("/")
    if remainder or len(segments) not in (1, _ACTOR_TAG_DEPTH):
        return ""
    host_digits = f"7{_hash_to_digits(segments[0], 10)}"  # The whole mark is below 2**63.
    return host_digits if len(segments) == 1 else host_digits + _hash_to_digits(tag, 8)


def _hash_to_digits(text: str, digit_count: int) -> str:
    return str(int.from_bytes(hashlib.sha256(os.fsencode(text)).digest()))[-digit_count:]


def _read_mark(pid: int) -> str:
    if USES_RESOURCE_LIMIT:
        with suppress(PermissionError):  # the file is far slower, but can be read for another user's process too
            return str(resource.prlimit(pid, _RLIMIT_LOCKS)[0])
        with open(f"/proc/{pid}/limits", "rb", buffering=0) as limits_file:
            match = _LIMIT_PATTERN.search(limits_file.readall())
        return match[1].decode() if match else ""
    for open_file in psutil.Process(pid).open_files():
        name = os.path.basename(open_file.path)
        if open_file.fd == _MARK_DESCRIPTOR and name.startswith(_FILE_PREFIX):
            return name.removeprefix(_FILE_PREFIX)
    return ""
