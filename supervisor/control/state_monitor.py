"""Stops a host whose state directory was deleted or replaced, since its open databases would lose every write."""

import os
from contextlib import suppress
from pathlib import Path

import anyio

from yak.wire.errors import ErrorCode, YakError

_POLL_SECONDS = 1.0


async def monitor_state_directory(state_directory: Path) -> None:
    """Raise `YakError` once `state_directory` names another directory than it did at the call, or none."""
    descriptor = os.open(state_directory, os.O_RDONLY)  # while it is open, its inode number is not reused
    try:
        while not _is_replaced(state_directory, descriptor):
            await anyio.sleep(_POLL_SECONDS)
    finally:
        os.close(descriptor)
    message = f"The state directory {state_directory} was deleted or replaced, so the host has stopped."
    raise YakError(ErrorCode.MISCONFIGURED, message)


def _is_replaced(directory: Path, descriptor: int) -> bool:
    with suppress(OSError):  # such as a network file system's timeout
        try:
            return not os.path.samestat(os.fstat(descriptor), directory.stat())
        except FileNotFoundError:
            return True
    return False
