"""Runs blocking functions on threads that delay neither the exit of the process nor its foreground work."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager


class BackgroundWorkController:
    """Pauses background threads while a caller waits for other work, with which they would share the GIL."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._pause_count = 0

    @contextmanager
    def pause_work(self) -> Iterator[None]:
        """Make `wait_until_resumed` wait while the block runs. Blocks may overlap, on any threads."""
        with self._condition:
            self._pause_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._pause_count -= 1
                self._condition.notify_all()

    def wait_until_resumed(self, timeout_seconds: float) -> bool:
        """Return whether no `pause_work` block is running, after waiting up to `timeout_seconds` for that."""
        with self._condition:
            return self._condition.wait_for(lambda: not self._pause_count, timeout_seconds)


background_work = BackgroundWorkController()


async def run_in_daemon_thread[T](function: Callable[[], T]) -> T:
    """Return the result of `function`, run on a new thread. In a pool, a call that hangs would block others."""
    future: Future[T] = Future()
    threading.Thread(target=complete_future, args=(future, function), daemon=True).start()
    return await asyncio.wrap_future(future)


def complete_future[T](future: Future[T], function: Callable[[], T]) -> None:
    """Call `function` and set its result or exception on `future`, unless `future` was cancelled."""
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(function())
    except Exception as error:
        future.set_exception(error)
