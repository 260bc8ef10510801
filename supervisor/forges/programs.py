"""Runs `git`, `gh` and `glab` with the user's settings, and without any way to prompt."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import anyio
from anyio import to_thread

from yak.wire.errors import ErrorCode, YakError
from yak.wire.text import strip_control_characters, truncate_middle

MAX_OUTPUT_BYTES = 16 * 1024 * 1024
_HEAD_BYTES = 64 * 1024
_MAX_ERROR_LENGTH = 2000


class ProgramResult(NamedTuple):
    """The result of a process. Output over `MAX_OUTPUT_BYTES` lacks its middle."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def error_text(self) -> str:
        """The text of `stderr`, fit for an error message."""
        return format_error_text(self.stderr)


def format_error_text(text: str) -> str:
    """Return `text` without control characters, and truncated."""
    return truncate_middle(strip_control_characters(text).strip(), _MAX_ERROR_LENGTH)


async def run_program(
    command: Sequence[str], *, directory: Path, env: Mapping[str, str], timeout: float, stdin: bytes = b""
) -> ProgramResult:
    """Run `command` in a session of its own, in which it has no terminal to prompt on.

    Its process group is killed on cancellation. Raise `YakError` if it cannot start or exceeds `timeout` seconds.
    """
    # Files instead of pipes, which an SSH control master or a credential daemon would keep open.
    with _open_input(stdin) as input_file, TemporaryFile() as output_file, TemporaryFile() as error_file:
        try:
            process = subprocess.Popen(
                command,
                cwd=directory,
                env=env,
                stdin=input_file,
                stdout=output_file,
                stderr=error_file,
                start_new_session=True,
            )
        except OSError as error:
            message = f"`{command[0]}` cannot be started ({error.strerror}: {error.filename})."
            raise YakError(ErrorCode.MISCONFIGURED, message) from None
        try:
            with anyio.move_on_after(timeout):
                exit_code = await to_thread.run_sync(process.wait, abandon_on_cancel=True)
                return ProgramResult(exit_code, _read_output(output_file), _read_output(error_file))
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    raise YakError(ErrorCode.TIMED_OUT, f"`{command[0]}` was stopped after the timeout of {timeout:g} s.")


@contextmanager
def _open_input(content: bytes) -> Iterator[IO[bytes] | int]:
    """Yield a `stdin` for `Popen` that has `content`."""
    if not content:
        yield subprocess.DEVNULL
        return
    with TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file


def _read_output(file: IO[bytes]) -> str:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    if size > MAX_OUTPUT_BYTES:
        file.seek(size - MAX_OUTPUT_BYTES + _HEAD_BYTES)
    return (head + file.read(MAX_OUTPUT_BYTES)).decode(errors="replace")
