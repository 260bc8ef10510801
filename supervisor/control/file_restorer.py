"""Restores the host's temporary directory and sockets after a cleaner or the end of a session has deleted them."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

import anyio

from yak.wire.errors import YakError
from yak.wire.protocol.sockets import AsyncSocket
from yak.wire.state.paths import HostPaths

log = logging.getLogger(__name__)
_POLL_SECONDS = 2.0


class FileRestorer:
    """Restores the `TMPDIR` of `env`, which every process of the host inherits, and `sockets`, given by name."""

    def __init__(self, paths: HostPaths, sockets: Mapping[str, AsyncSocket], env: Mapping[str, str]) -> None:
        self._paths = paths
        self._sockets = sockets
        self._temporary_directory = env.get("TMPDIR", "")
        self._last_error = ""

    async def monitor_files(self) -> None:
        """Restore the files until cancelled."""
        while True:
            await anyio.sleep(_POLL_SECONDS)
            self.restore_files()

    def restore_files(self) -> None:
        """Create what is missing. A repeated failure is logged once."""
        try:
            self._restore_sockets()
            self._restore_temporary_directory()
        except (OSError, YakError) as error:
            if str(error) != self._last_error:
                log.warning("A deleted file of the host cannot be restored: %s", error)
            self._last_error = str(error)

    def _restore_sockets(self) -> None:
        directory = self._paths.socket_directory
        for name, bound_socket in self._sockets.items():
            if not os.path.lexists(directory / name):
                directory.mkdir(0o700, exist_ok=True)
                bound_socket.bind_address(self._paths.get_socket_address(name))
                log.warning("Restored the deleted socket %s.", directory / name)

    def _restore_temporary_directory(self) -> None:
        if os.path.isabs(self._temporary_directory) and not os.path.lexists(self._temporary_directory):
            Path(self._temporary_directory).mkdir(0o700, parents=True, exist_ok=True)
            log.warning("Restored the deleted TMPDIR %s.", self._temporary_directory)
