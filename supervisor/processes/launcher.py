"""Starts actor processes: by fork from a preloaded zygote on Linux, and by exec where fork is unsafe."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import anyio
import psutil
from msgspec import json

from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.frames import LaunchConfig
from yak.wire.system.processes import KEEP_ASSERTIONS_VARIABLES, PROCESS_TAG_VARIABLE

START_TIMEOUT_SECONDS = 30.0
_TERMINATION_TIMEOUT_SECONDS = 1.0
_TERMINATION_POLL_SECONDS = 0.001
_MAX_LAUNCH_ATTEMPTS = 4
"""A zygote that dies fails every launch that waits for it, which must not count as a crash of those agents."""


class LaunchError(Exception):
    """No actor process started."""


class ActorProcess:
    """An actor process, observed through its liveness socket, which stays open until the process exits."""

    def __init__(self, liveness_socket: socket.socket, popen: subprocess.Popen[bytes] | None = None) -> None:
        liveness_socket.setblocking(False)  # noqa: FBT003 (positional-only)
        self.pid = 0
        self.kill_reason: str | None = None
        """Why the supervisor killed the process, if it did."""
        self._liveness_socket = liveness_socket
        self._popen = popen
        self._received = b""

    async def send_launch_config(self, config: LaunchConfig) -> bool:
        """Send `config` and read the pid. Return False if no process replies within START_TIMEOUT_SECONDS."""
        with anyio.move_on_after(START_TIMEOUT_SECONDS), suppress(OSError):
            unsent = json.encode(config) + b"\n"
            while unsent:
                await anyio.wait_writable(self._liveness_socket)
                unsent = unsent[self._liveness_socket.send(unsent) :]
            while b"\n" not in self._received and await self._receive_chunk():
                pass
        pid_line, _, self._received = self._received.partition(b"\n")
        self.pid = int(pid_line or 0)
        return bool(self.pid)

    async def wait_for_exit(self) -> str | None:
        """Wait until the process exits. Return the fatal error that it reported, if any."""
        while await self._receive_chunk():
            pass
        return self._received.decode(errors="replace") or None

    async def wait_for_termination(self) -> None:
        """Wait until the process is gone or a zombie. The kernel closes the liveness socket slightly before that."""
        with anyio.move_on_after(_TERMINATION_TIMEOUT_SECONDS), suppress(psutil.Error):
            while psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE:
                await anyio.sleep(_TERMINATION_POLL_SECONDS)

    def send_signal(self, signal_number: signal.Signals) -> None:
        """Send `signal_number` to the process, unless it has exited."""
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal_number)

    def allow_exit(self) -> None:
        """Send the EOF that an actor waits for after completing its shutdown."""
        with suppress(OSError):
            self._liveness_socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Close the liveness socket. If the process is a direct child, kill and reap it."""
        self._liveness_socket.close()
        if self._popen:
            self._popen.kill()
            self._popen.wait()

    async def _receive_chunk(self) -> bool:
        """Append received bytes to the buffer. Return False at EOF."""
        await anyio.wait_readable(self._liveness_socket)
        try:
            chunk = self._liveness_socket.recv(4096)
        except ConnectionError:
            return False
        self._received += chunk
        return bool(chunk)


class _Zygote(NamedTuple):
    popen: subprocess.Popen[bytes]
    request_socket: socket.socket


class ExecLauncher:
    """Starts each actor in a new interpreter."""

    def __init__(self, process_tag: str, env: Mapping[str, str]) -> None:
        self._env = {**env, **KEEP_ASSERTIONS_VARIABLES, PROCESS_TAG_VARIABLE: process_tag}
        self._zygote: _Zygote | None = None

    def preload_backend(self, backend_name: str) -> None:
        """Prepare to launch actors with `backend_name` quickly, if this launcher can."""

    async def launch_actor(self, config: LaunchConfig) -> ActorProcess:
        """Start an actor process and send it `config`. Raise `LaunchError` if every attempt fails."""
        for _ in range(_MAX_LAUNCH_ATTEMPTS):
            parent_socket, child_socket = socket.socketpair()
            with child_socket:
                process = ActorProcess(parent_socket, self._start_process(config, child_socket))
            zygote = self._zygote
            try:
                if await process.send_launch_config(config):
                    return process
            finally:
                if not process.pid:
                    process.close()
            if self._zygote is zygote:  # The zygote is dead or hung, and no other launch has replaced it yet.
                self.close()
        raise LaunchError("its process did not start; see the host's log")

    def start_worker(self, module_name: str, worker_socket: socket.socket) -> subprocess.Popen[bytes] | None:
        """Start `module_name` to serve `worker_socket`. Return the process if the caller has to reap it."""
        return self._spawn_module(module_name, worker_socket)

    def close(self) -> None:
        """Kill any helper process. The next launch starts a new one."""

    def _start_process(self, config: LaunchConfig, liveness_socket: socket.socket) -> subprocess.Popen[bytes] | None:
        return self._spawn_module("yak.actors.process.main", liveness_socket)

    def _spawn_module(self, module_name: str, child_socket: socket.socket) -> subprocess.Popen[bytes]:
        # A new session does not receive the terminal's SIGINT, so the host can stop its actors gracefully.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module_name, str(child_socket.fileno())],
            pass_fds=[child_socket.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            cwd="/",
            env=self._env,
            start_new_session=True,
        )


class ZygoteLauncher(ExecLauncher):
    """Forks each actor from a zygote process.

    Each request to the zygote names a backend to preload, and may carry the liveness socket of an actor to fork.
    For the script worker or the history reader, it names that module instead.
    """

    def __init__(self, process_tag: str, env: Mapping[str, str]) -> None:
        super().__init__(process_tag, env)
        self._preloaded_backends: set[str] = set()

    def preload_backend(self, backend_name: str) -> None:
        """Make the zygote import `backend_name`, starting the zygote if necessary."""
        if backend_name not in self._preloaded_backends:
            self._preloaded_backends.add(backend_name)
            self._send_request(backend_name, [])

    def start_worker(self, module_name: str, worker_socket: socket.socket) -> None:
        """Fork `module_name` to serve `worker_socket`. If that fails, the socket closes with no reply."""
        self._send_request(module_name, [worker_socket.fileno()])

    def close(self) -> None:
        """Kill the zygote. The next launch starts a new one."""
        if zygote := self._zygote:
            self._zygote = None
            zygote.popen.kill()
            zygote.popen.wait()
            zygote.request_socket.close()

    def _start_process(self, config: LaunchConfig, liveness_socket: socket.socket) -> None:
        self._send_request(config.config.settings.backend, [liveness_socket.fileno()])

    def _send_request(self, backend_name: str, descriptors: list[int]) -> None:
        if self._zygote and self._zygote.popen.poll() is not None:
            self.close()
        if not self._zygote:
            parent_socket, child_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
            parent_socket.setblocking(False)  # noqa: FBT003 (positional-only)
            with child_socket:
                self._zygote = _Zygote(self._spawn_module("yak.actors.process.zygote", child_socket), parent_socket)
        with suppress(OSError):  # The liveness socket then closes without a reply, which `launch_actor` handles.
            socket.send_fds(self._zygote.request_socket, [backend_name.encode()], descriptors)


def create_launcher(process_tag: str, env: Mapping[str, str]) -> ExecLauncher:
    """Return the launcher that YAK_LAUNCHER names, or the platform's default. Raise MISCONFIGURED if it is unknown."""
    default_name = "zygote" if sys.platform == "linux" else "exec"
    name = env.get("YAK_LAUNCHER") or default_name
    if name == "zygote":
        return ZygoteLauncher(process_tag, env)
    if name == "exec":
        return ExecLauncher(process_tag, env)
    raise YakError(ErrorCode.MISCONFIGURED, f"YAK_LAUNCHER is {name!r}; it must be zygote or exec.")
