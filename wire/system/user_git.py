"""Runs Git with the user's hooks, filters and signing settings, for the commits and pushes that a person asks for."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from yak.wire.errors import ErrorCode, YakError
from yak.wire.system.processes import stop_process_tree

DEFAULT_TIMEOUT_SECONDS = 600


def run_user_git(
    directory: Path,
    *arguments: str,
    env: Mapping[str, str],
    stdin: bytes = b"",
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
) -> subprocess.CompletedProcess[bytes]:
    """Run Git in `directory`, with `env` as its whole environment and no terminal. Blocks.

    After `timeout` seconds, kill its process group and raise `YakError`.
    """
    # Files, because a background process that a hook starts would keep a pipe open.
    with TemporaryFile() as stdout, TemporaryFile() as stderr:
        with subprocess.Popen(
            ["git", "--no-pager", "-C", directory, *arguments],
            env={"GIT_TERMINAL_PROMPT": "0", **env},
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        ) as process:
            try:
                process.communicate(stdin, timeout)
            except subprocess.TimeoutExpired:
                stop_process_tree(process)
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                message = f"Git or one of its hooks took more than {timeout:g} s in {directory}, and was killed."
                raise YakError(ErrorCode.TIMED_OUT, message) from None
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout.read(), stderr.read())
