"""Measures a task's running time and a turn's deadline, without the time in which they wait for a person."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from yak.actors.tasks.execution_state import TurnState


class TaskStopwatch:
    """Adds the time between `start` and `stop` to the usage of `turn`."""

    def __init__(self, turn: TurnState) -> None:
        self._turn = turn
        self._start_time: float | None = None

    def start(self) -> None:
        """Start measuring."""
        self._start_time = time.monotonic()

    def stop(self) -> None:
        """Record the time since `start`, unless it has been recorded."""
        if self._start_time is not None:
            self._turn.record_duration(time.monotonic() - self._start_time)
            self._start_time = None


class TurnDeadline:
    """A timeout of `timeout_seconds` that can be suspended. The turn runs inside `timeout`."""

    def __init__(self, timeout_seconds: float) -> None:
        self.timeout = asyncio.timeout(timeout_seconds)
        self.expiry_message = ""
        """The argument of `expire`; empty if the turn used up `timeout_seconds`."""
        self._remaining_seconds = timeout_seconds
        self._suspension_count = 0
        self._is_closed = False

    @property
    def is_active(self) -> bool:
        """Whether the turn has neither ended nor timed out."""
        return not (self._is_closed or self.expiry_message or self.timeout.expired())

    def close(self) -> None:
        """Leave `timeout` unchanged from now on, because the turn has ended."""
        self._is_closed = True

    def expire(self, message: str) -> None:
        """Time the turn out now, with the error `message`."""
        if self.is_active:
            self.expiry_message = message
            self.timeout.reschedule(0)

    @contextmanager
    def suspend(self) -> Iterator[None]:
        """Exclude the time in the context from the timeout. Contexts may overlap."""
        loop = asyncio.get_running_loop()
        if self.is_active and (expiry_time := self.timeout.when()) is not None:
            self._remaining_seconds = expiry_time - loop.time()
            self.timeout.reschedule(None)
        self._suspension_count += 1
        try:
            yield
        finally:
            self._suspension_count -= 1
            if self.is_active and not self._suspension_count:
                self.timeout.reschedule(loop.time() + self._remaining_seconds)
