"""Runs `yakctl` as an interactive user does, on a pseudo-terminal."""

import os
import pty
import select
import time
from contextlib import contextmanager

_TIMEOUT_SECONDS = 60


class Terminal:
    """A pseudo-terminal, as a context manager. The commands that it runs share one terminal device."""

    def __init__(self, host):
        self._host = host
        self._controller_fd, self._device_fd = pty.openpty()

    def run(self, *arguments, **options):
        """Run `yakctl` with stdin on the terminal and its output captured, and return its `CompletedProcess`."""
        return self._host.run_program("yakctl", *arguments, input=None, stdin=self._device_fd, **options)

    def spawn_yakctl(self, *arguments):
        """Return a context manager that yields a `yakctl` process with all three streams on the terminal."""
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self._device_fd)
        return self._host.spawn_yakctl(*arguments, **streams)

    def read_until(self, text):
        """Read the terminal's output until it contains `text`, and return all that this call read."""
        output = b""
        deadline = time.monotonic() + _TIMEOUT_SECONDS  # not per read, since a progress display never stops writing
        while text.encode() not in output:
            readable, _, _ = select.select([self._controller_fd], [], [], max(0, deadline - time.monotonic()))
            assert readable, f"timed out waiting for {text!r} in {output!r}"
            output += os.read(self._controller_fd, 4096)
        return output.decode()

    def send_keys(self, keys):
        """Type `keys` on the terminal."""
        os.write(self._controller_fd, keys.encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._controller_fd)
        os.close(self._device_fd)


@contextmanager
def spawn_on_terminal(host, *arguments):
    """Start `yakctl` on a new terminal, and yield its `Popen` and the `Terminal`."""
    with Terminal(host) as terminal, terminal.spawn_yakctl(*arguments) as process:
        yield process, terminal
