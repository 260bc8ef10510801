"""Detects an actor process that has stopped responding, and kills it."""

import signal
from collections.abc import Callable

import anyio

from yak.supervisor.processes.launcher import START_TIMEOUT_SECONDS, ActorProcess

_PINGS_PER_TIMEOUT = 4
_STACK_DUMP_SECONDS = 0.1


class HangWatchdog:
    """Counts missed pings instead of elapsed time, so that a machine's resume from suspend is not taken for a hang."""

    def __init__(self, timeout_seconds: float, send_ping: Callable[[], None], is_booting: Callable[[], bool]) -> None:
        self.missed_ping_count = 0
        """The owner resets it to 0 whenever the process sends a frame."""
        self._timeout_seconds = timeout_seconds
        self._send_ping = send_ping
        self._is_booting = is_booting

    async def watch_process(self, process: ActorProcess) -> None:
        """Ping `process` until it has missed the timeout, then make it log its stack and kill it."""
        interval = self._timeout_seconds / _PINGS_PER_TIMEOUT
        while self.missed_ping_count * interval < self._get_current_timeout():
            self.missed_ping_count += 1
            self._send_ping()
            await anyio.sleep(interval)
        process.send_signal(signal.SIGUSR1)  # The actor's handler writes its stack to its log.
        process.send_signal(signal.SIGCONT)
        process.kill_reason = f"it did not answer for {self._timeout_seconds:g} s; its stack is in its log"
        await anyio.sleep(_STACK_DUMP_SECONDS)
        process.send_signal(signal.SIGKILL)

    def _get_current_timeout(self) -> float:
        if self._is_booting():
            return max(self._timeout_seconds, START_TIMEOUT_SECONDS)
        return self._timeout_seconds
