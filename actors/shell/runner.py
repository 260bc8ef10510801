"""Runs one shell command with a timeout and an output limit, and kills every process that it starts."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from uuid import uuid4

from msgspec import Struct

from yak.actors.shell.system_sleep import start_awake_timeout
from yak.wire.system.processes import PROCESS_TAG_VARIABLE, kill_tagged_processes, list_process_keys

MAX_END_BYTES = 4 << 20
"""The bytes retained from each end of the output: enough for one line about each of 50,000 tests."""
TRUNCATION_MARKER = "\n[... output left out ...]\n"
DRAIN_TIMEOUT_SECONDS = 2


class CommandResult(Struct):
    """The exit code of a command, and its combined stdout and stderr."""

    exit_code: int | None
    """None if it timed out."""
    output: str


type CommandExecutor = Callable[[str, dict[str, str]], Awaitable[CommandResult]]
"""Runs a command in the workspace, with these variables added to its environment."""


class _OutputCaptureProtocol(asyncio.SubprocessProtocol):
    """Captures output. Exit and end of output are separate events, since a background process can hold the pipe."""

    def __init__(self, on_output: Callable[[bytes], None] | None) -> None:
        self._on_output = on_output
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()
        self._head = bytearray()
        self._tail = bytearray()
        self._is_truncated = False

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if self._on_output:
            self._on_output(data)
            return
        remaining_bytes = MAX_END_BYTES - len(self._head)
        self._head += data[:remaining_bytes]
        self._tail += data[remaining_bytes:]
        self._is_truncated |= len(self._tail) > MAX_END_BYTES
        del self._tail[:-MAX_END_BYTES]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()

    def get_text(self) -> str:
        return (
            (TRUNCATION_MARKER.encode() if self._is_truncated else b"")
            .join((self._head, self._tail))
            .decode(errors="replace")
        )


async def run_command(
    command: str,
    directory: Path,
    env: dict[str, str],
    timeout: float | None,
    on_output: Callable[[bytes], None] | None = None,
) -> CommandResult:
    """Run `command` with Bash in `directory`, with `env` as its whole environment, for at most `timeout` seconds.

    A command that cannot be started has the exit code 127. `on_output` gets the output in place of the result.
    """
    shell = "/bin/bash" if Path("/bin/bash").exists() else "bash"
    process_tag = f"{env.get(PROCESS_TAG_VARIABLE, '')}check-{uuid4().hex}/"
    kill_processes = partial(kill_tagged_processes, process_tag, list_process_keys())
    spawn_task = asyncio.create_task(
        asyncio.get_running_loop().subprocess_exec(
            lambda: _OutputCaptureProtocol(on_output),
            shell,
            "-c",
            command,
            cwd=directory,
            env=env | {PROCESS_TAG_VARIABLE: process_tag},
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
            start_new_session=True,
        )
    )
    try:
        # Cancelled while it starts, asyncio would wait for whatever the command has left in the background.
        process, capture = await asyncio.shield(spawn_task)
    except (OSError, ValueError) as error:
        return CommandResult(127, f"The command did not start: {error}")
    except asyncio.CancelledError:
        kill_processes()
        with suppress(OSError, ValueError):
            await _stop_command(*await spawn_task, kill_processes)
        raise
    try:
        await _wait_for_events(timeout, capture.exited)
        exit_code = process.get_returncode()
    finally:
        await _stop_command(process, capture, kill_processes)
    return CommandResult(exit_code, capture.get_text())


async def _stop_command(
    process: asyncio.SubprocessTransport, capture: _OutputCaptureProtocol, kill_processes: Callable[[], None]
) -> None:
    """Call `kill_processes`, kill `process`, and wait until it is reaped and its output is read."""
    try:
        kill_processes()  # not in a thread, so that a second cancel cannot skip it
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.get_pid(), signal.SIGKILL)
        await _wait_for_events(DRAIN_TIMEOUT_SECONDS, capture.exited, capture.drained)
    finally:
        process.close()


async def _wait_for_events(timeout: float | None, *events: asyncio.Event) -> None:
    """Return when all `events` are set, or after `timeout` seconds."""
    with suppress(TimeoutError):
        async with start_awake_timeout(asyncio.timeout(timeout)):
            for event in events:
                await event.wait()
