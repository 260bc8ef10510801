"""Reads the environment with which another process was started."""

import os
import sys
import time

lazy import psutil

_USUAL_ENVIRONMENT_BYTES = 64 << 10
_MAX_ENVIRONMENT_BYTES = 6 << 20
"""The limit of Linux."""
_EXEC_TIMEOUT_SECONDS = 1.0
_EXEC_POLL_SECONDS = 0.0005
_MEMORY_SIZE_FIELD = 20
_CODE_START_FIELD = 23
_ENVIRONMENT_START_FIELD = 47
_ENVIRONMENT_END_FIELD = 48
"""Indexes among the fields of `/proc/PID/stat` that follow the name."""


def get_process_environment(process: psutil.Process) -> dict[str, str]:
    """Return the variables of `process`, or none if it has exited or cannot be read."""
    if sys.platform == "linux":
        assignments = (entry.partition("=") for entry in os.fsdecode(read_environment_block(process.pid)).split("\0"))
        return {name: value for name, separator, value in assignments if separator}
    try:
        return process.environ()
    except psutil.Error, OSError:
        return {}


def read_environment_block(pid: int) -> bytes:
    """Return the content of `/proc/PID/environ`, which is empty if `pid` has exited or cannot be read.

    Linux also shows an empty one during an `exec`, so this waits for that to finish.
    """
    deadline = time.monotonic() + _EXEC_TIMEOUT_SECONDS
    try:
        while True:
            block = _read_at_once(f"/proc/{pid}/environ")
            if block or _has_no_environment(pid) or time.monotonic() > deadline:
                return block
            time.sleep(_EXEC_POLL_SECONDS)
    except OSError:
        return b""


def _read_at_once(path: str) -> bytes:
    """Return the result of a single read, since an `exec` between two would truncate the content."""
    with open(path, "rb", buffering=0) as file:
        block = file.read(_USUAL_ENVIRONMENT_BYTES)
        return block if len(block) < _USUAL_ENVIRONMENT_BYTES else os.pread(file.fileno(), _MAX_ENVIRONMENT_BYTES, 0)


def _has_no_environment(pid: int) -> bool:
    """Return whether `pid` is a kernel thread, is exiting, or has finished an `exec` with no variables."""
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        fields = file.readall().rpartition(b")")[2].split()
    is_loaded = fields[_CODE_START_FIELD] != b"0"
    is_empty = fields[_ENVIRONMENT_START_FIELD] == fields[_ENVIRONMENT_END_FIELD]
    return fields[_MEMORY_SIZE_FIELD] == b"0" or (is_loaded and is_empty)
