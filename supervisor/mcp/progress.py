"""The deadline, progress notifications and retries of a long-running tool call."""

import itertools
from collections.abc import Awaitable, Callable

import anyio
from mcp.server.mcpserver import Context

from yak.wire.errors import ErrorCode, YakError

_HEARTBEAT_SECONDS = 1
_MAX_RETRY_SECONDS = 15
_RETRY_DELAY_SECONDS = 0.2


class ProgressReporter:
    """Tracks the deadline of one tool call and sends its progress notifications."""

    def __init__(self, context: Context, timeout_seconds: float) -> None:
        self._message = "Waiting."
        self._message_changed = anyio.Event()
        self._context = context
        self._deadline = anyio.current_time() + timeout_seconds
        self._progress_counter = itertools.count(1)

    @property
    def remaining_seconds(self) -> float:
        """The time until the deadline, or 0 after it."""
        return max(0, self._deadline - anyio.current_time())

    def set_message(self, message: str) -> None:
        """Send `message` immediately if it has changed, and repeat it with every heartbeat."""
        if message != self._message:
            self._message = message
            self._message_changed.set()

    async def run_with_progress[T](self, operation: Awaitable[T]) -> T:
        """Return the result of `operation`, sending progress notifications while it runs."""
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(self._send_heartbeats)
            try:
                return await operation
            except YakError as error:
                operation_error = error
            finally:
                task_group.cancel_scope.cancel()
        raise operation_error  # Inside the task group, it would be wrapped in an ExceptionGroup.

    async def retry_while_unavailable[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        """Return the result of the idempotent `operation`, retrying it while the host or the agent restarts."""
        retry_deadline = None
        while True:
            start_time = anyio.current_time()
            try:
                return await operation()
            except YakError as error:
                is_new_outage = anyio.current_time() - start_time > _MAX_RETRY_SECONDS
                if retry_deadline is None or is_new_outage:
                    retry_deadline = anyio.current_time() + min(self.remaining_seconds, _MAX_RETRY_SECONDS)
                if error.error_code is not ErrorCode.UNAVAILABLE or anyio.current_time() >= retry_deadline:
                    raise
            await anyio.sleep(_RETRY_DELAY_SECONDS)

    async def _send_heartbeats(self) -> None:
        while True:
            with anyio.move_on_after(_HEARTBEAT_SECONDS):
                await self._message_changed.wait()
                self._message_changed = anyio.Event()
            await self._context.report_progress(next(self._progress_counter), message=self._message)
