"""A Unix socket that admits only the relays that one agent process starts.

There is no token, since an agent passes the settings of its MCP servers in arguments, which every user can list.
The kernel identifies the peer instead.
"""

import asyncio
import logging
import os
import secrets
import socket
import struct
import sys
import tempfile
from pathlib import Path

import psutil

from yak.actors.backends.tool_server.connection_tasks import ConnectionHandler, ConnectionTasks

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 16 << 20
_RELAY_PATH = Path(__file__).with_name("relay.py")
_SOL_LOCAL = 0
_LOCAL_PEERPID = 2


class PrivateEndpoint:
    """Passes each admitted connection to `handle_connection`, and closes it when that returns.

    The first peer must descend from this process. A later one must have the same parent as the first, which excludes
    other agents and the processes that the model's shell starts.
    """

    def __init__(self, handle_connection: ConnectionHandler) -> None:
        self._connection_tasks = ConnectionTasks(handle_connection)
        self._server: asyncio.Server | None = None
        self._directory: tempfile.TemporaryDirectory[str] | None = None
        self._agent_process: psutil.Process | None = None

    async def start_listening(self) -> list[str]:
        """Start listening, and return the command of a relay."""
        if sys.platform == "linux":  # an abstract address leaves no file behind after a kill
            address = f"@yakd-{secrets.token_hex(16)}"
        else:
            self._directory = tempfile.TemporaryDirectory(prefix="yakd-", dir="/tmp")
            address = f"{self._directory.name}/tools"
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(address.replace("@", "\0"))
        self._server = await asyncio.start_unix_server(self._accept_connection, sock=listener, limit=MAX_MESSAGE_BYTES)
        return [sys.executable, "-I", "-S", str(_RELAY_PATH), address]

    async def close(self) -> None:
        """Stop listening and close every connection, which ends the relays."""
        if self._server:
            self._server.close()
        await self._connection_tasks.cancel_tasks()
        if self._directory:
            self._directory.cleanup()

    def _accept_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not self._admit_peer(writer.get_extra_info("socket")):
            log.warning("Refused a connection to the tool server from a process that the agent did not start.")
            writer.close()
            return
        self._connection_tasks.start_task(reader, writer)

    def _admit_peer(self, connection: socket.socket) -> bool:
        try:
            peer = psutil.Process(_get_peer_pid(connection))
            if peer.uids().effective != os.geteuid():
                return False
            if self._agent_process:
                return peer.parent() == self._agent_process
            if psutil.Process() not in peer.parents():
                return False
            self._agent_process = peer.parent()
        except psutil.Error, OSError:
            return False
        return True


def _get_peer_pid(connection: socket.socket) -> int:
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        return int(struct.unpack("3i", credentials)[0])
    return connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
