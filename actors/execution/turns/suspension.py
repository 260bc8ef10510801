"""Makes a running turn wait for the response to an input request."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager

from yak.actors.backends.base import InputResult, TurnPaused
from yak.actors.execution.conversations.prompts import format_pause_notice
from yak.actors.execution.turns.running_calls import RunningCalls
from yak.actors.execution.turns.timing import TaskStopwatch, TurnDeadline
from yak.actors.policy.actions import Action
from yak.actors.tasks.active_task import ActiveTask
from yak.wire.models.input_requests import InputRequest

SUSPENSION_TIMEOUT_SECONDS = 600


class TurnSuspension:
    """Shows the input requests of one turn of `task`, one at a time, while the turn stays alive.

    An approval or a question is durable: it is stored as if the turn had ended, so `pause_turn` or a kill loses nothing
    but the turn, and a later turn gets the response. An MCP server's request exists only as long as the turn.

    `prepare_request` runs before each request is shown, and `on_suspended` after.
    """

    def __init__(
        self,
        task: ActiveTask,
        *,
        calls: RunningCalls,
        deadline: TurnDeadline,
        stopwatch: TaskStopwatch,
        prepare_request: Callable[[InputRequest], Awaitable[None]],
        on_suspended: Callable[[], None],
    ) -> None:
        self.is_paused = False
        """The turn must end, and leave its request open."""
        self.resume_count = 0
        self._task = task
        self._turn = task.execution.turn
        self._calls = calls
        self._deadline = deadline
        self._stopwatch = stopwatch
        self._prepare_request = prepare_request
        self._on_suspended = on_suspended
        self._lock = asyncio.Lock()
        self._request: InputRequest | None = None
        self._result: asyncio.Future[InputResult | None] | None = None
        """Gets None if the turn is paused."""

    async def wait_for_result(
        self, request: InputRequest, *, actions: tuple[Action, ...] = (), commands: Iterable[str] = ()
    ) -> InputResult:
        """Show `request`, which may ask to approve `actions` or `commands`, and return the result of its response.

        Raise `TurnPaused` if the turn is paused first.
        """
        async with self._lock:
            self._require_active_turn()
            try:
                with self._deadline.suspend():
                    await self._calls.begin_wait()
                    await self._prepare_request(request)
                with self.show_request(request, actions=actions, commands=commands) as future:
                    result = await asyncio.shield(future)
                if result is None:
                    raise TurnPaused
                self._task.save(commit=True)  # after a kill, the resumed call must not be replayed
                return result
            finally:
                if self._deadline.is_active and not self.is_paused:
                    await self._calls.end_wait()
                    self.resume_count += 1

    @contextmanager
    def show_request(
        self, request: InputRequest, *, actions: tuple[Action, ...] = (), commands: Iterable[str] = ()
    ) -> Iterator[asyncio.Future[InputResult | None]]:
        """Store and publish `request`, and yield the future of its result. On exit, end a wait that is still open."""
        self._require_active_turn()
        loop = asyncio.get_running_loop()
        self._request = request
        self._result = loop.create_future()
        self._stopwatch.stop()
        if _is_durable(request):
            self._turn.suspend(format_pause_notice(self._calls.list_commands()))
        self._task.execution.approval.open_request(request, actions=actions, commands=commands)
        self._task.pause()
        timer = loop.call_later(SUSPENSION_TIMEOUT_SECONDS, self._handle_timeout, request)
        try:
            with self._deadline.suspend():
                self._on_suspended()
                yield self._result
        finally:
            timer.cancel()
            self.end_wait()

    def resume_turn(self, result: InputResult) -> bool:
        """Pass `result` to the suspended call, and return whether there is one. The caller then resumes the task."""
        if not self._set_result(result):
            return False
        self._turn.resume()
        self._stopwatch.start()
        return True

    def pause_turn(self) -> None:
        """End the turn if it waits for a durable request, which stays open."""
        if self._request and _is_durable(self._request) and self._set_result(None):
            self.is_paused = True

    def end_wait(self) -> None:
        """Stop waiting, because the call has ended: pause the turn, or withdraw a request that is not durable."""
        self.pause_turn()
        if self._set_result(None):
            self._stopwatch.start()
            self._task.resume()

    def update_pause_notice(self) -> None:
        """Store which commands are running, if the turn may end without being resumed."""
        notice = self._turn.pause_notice and format_pause_notice(self._calls.list_commands())
        if notice != self._turn.pause_notice:
            self._turn.suspend(notice)
            self._task.save()

    def _require_active_turn(self) -> None:
        if self.is_paused or not self._deadline.is_active:
            raise TurnPaused

    def _set_result(self, result: InputResult | None) -> bool:
        if not self._result or self._result.done():
            return False
        self._result.set_result(result)
        return True

    def _handle_timeout(self, request: InputRequest) -> None:
        if _is_durable(request):
            self.pause_turn()
        else:
            self._deadline.expire(
                f"Nobody answered the MCP server {request.server_name} within {SUSPENSION_TIMEOUT_SECONDS} s."
            )


def _is_durable(request: InputRequest) -> bool:
    return request.kind in ("approval", "user_input")
