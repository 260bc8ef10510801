"""Makes a task wait while its provider has an outage."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from yak.actors.backends.base import TurnPaused
from yak.actors.backends.outages import ProviderOutage
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.execution_state import PendingMessage

MAX_HOLD_SECONDS = 600.0
"""How long a turn stays alive in an outage. Afterwards the task waits with no runtime."""
_CONTINUATION = (
    "The model provider was unavailable, which ended your previous turn. Calls that returned a result have finished, "
    "so do not repeat them. Sub-agents and background commands were stopped. Go on with the task."
)


class TurnReleased(TurnPaused):
    """Ends a turn that waits for its provider. The task continues in a later turn."""


class ProviderWaiter:
    """The outages of one run of `task`. `on_change` is called when a wait begins or ends.

    A turn first waits alive. Until the model's first reply it has done nothing, so it is stored as not started.
    It is released when its runtime slot is needed, at a change of settings, or after `MAX_HOLD_SECONDS`.
    """

    def __init__(self, task: ActiveTask, resources: WorkspaceResources, on_change: Callable[[], None]) -> None:
        self.reason = ""
        """Why the task waits; empty if it does not."""
        self._task = task
        self._turn = task.execution.turn
        self._resources = resources
        self._on_change = on_change
        self._config = resources.config
        self._outage: ProviderOutage | None = None
        self._retry_count = 0
        self._retry_time = 0.0
        self._hold_deadline: float | None = None
        self._progress_line = ""
        self._waiting_request_count = 0
        self._unanswered_input: tuple[list[PendingMessage], list[str]] | None = None
        self._woken = asyncio.Event()

    @property
    def is_holding_turn(self) -> bool:
        """Whether a live turn waits."""
        return bool(self._waiting_request_count)

    def begin_turn(self) -> None:
        """Record the input and the settings of the turn that is about to start."""
        self._unanswered_input = (list(self._turn.pending_messages), list(self._turn.pending_instructions))
        self._config = self._resources.config
        self._hold_deadline = None
        self._woken.clear()

    def record_reply(self) -> None:
        """Record that the model has replied, so that the turn is never started again and the backoff is reset."""
        self._unanswered_input = None
        self._retry_count = 0
        self._hold_deadline = None
        self._progress_line = ""

    def release_turn(self) -> None:
        """End the turn if it waits."""
        if self.is_holding_turn:
            self._woken.set()

    def check_settings(self) -> None:
        """Stop waiting if the settings have changed since the turn started."""
        if self._has_new_settings():
            self._woken.set()

    def end_wait(self) -> None:
        """Stop reporting an outage."""
        if self.reason and not self.is_holding_turn:
            self.reason = ""
            self._on_change()

    async def wait_in_turn(self, outage: ProviderOutage) -> None:
        """Return when the request that met `outage` is due again, or raise `TurnReleased`."""
        unanswered_input = self._unanswered_input if self._turn.is_running else None
        if unanswered_input:
            self._turn.revert_start(*unanswered_input)
            self._task.save()
        self._hold_deadline = self._hold_deadline or time.monotonic() + MAX_HOLD_SECONDS
        self._waiting_request_count += 1
        try:
            self._schedule_retry(outage)
            if self._retry_time > self._hold_deadline or self._has_new_settings() or await self._wait_for_retry():
                raise TurnReleased
        finally:
            self._waiting_request_count -= 1
        if unanswered_input:
            self._turn.repeat_start(*unanswered_input)
            self._task.save(commit=True)
        self.end_wait()

    def _store_released_turn(self) -> None:
        """Make the next turn continue the released one, unless that is stored as not started."""
        if self._turn.is_running:
            self._turn.stop()
            self._turn.add_instruction(_CONTINUATION)
            self._task.save()
            self._on_change()

    async def wait_until_available(self) -> None:
        """Return when the outage that released the last turn has ended, or the settings have changed."""
        self._store_released_turn()
        while self.reason and self._outage and not self._has_new_settings():
            self._woken.clear()
            if not await self._wait_for_retry() and (outage := await self._outage.probe()):
                self._schedule_retry(outage)
            else:
                break
        if self._has_new_settings():
            self._retry_count = 0
            self._progress_line = ""
        self.end_wait()

    def _has_new_settings(self) -> bool:
        config = self._resources.config
        return (config.model, config.settings) != (self._config.model, self._config.settings)

    def _schedule_retry(self, outage: ProviderOutage) -> None:
        delay_seconds = outage.compute_delay(self._retry_count)
        self._outage = outage
        self._retry_count += 1
        self._retry_time = time.monotonic() + delay_seconds
        self.reason = outage.reason
        line = f"{outage.reason} Waiting: the next attempt is in {delay_seconds:g} s."
        if line != self._progress_line:  # a long outage must not fill the history
            self._progress_line = line
            self._task.report_progress(line)
        self._on_change()

    async def _wait_for_retry(self) -> bool:
        """Sleep until the next attempt is due, and return whether the sleep was interrupted."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._retry_time - time.monotonic()):
                await self._woken.wait()
        return self._woken.is_set()
