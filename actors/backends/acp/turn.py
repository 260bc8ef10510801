"""Runs one turn as a sequence of prompts, and stops the agent for a refusal, a pause, a failure or a cancellation."""

import asyncio
import time
from collections.abc import Awaitable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from yak.actors.backends.acp import messages
from yak.actors.backends.acp.allowed_calls import AllowedCalls
from yak.actors.backends.acp.call_reports import END_STATUSES, CallReporter
from yak.actors.backends.acp.permissions import CallPermissions
from yak.actors.backends.acp.profile import AgentProfile, SessionContext
from yak.actors.backends.acp.prompts import PromptContent, build_feedback_prompt
from yak.actors.backends.acp.session import AgentRefusedError, AgentSession, format_cause
from yak.actors.backends.base import Permission, TurnListener, TurnPaused
from yak.actors.backends.tool_calls import ObservedCall, ToolCallUpdate
from yak.actors.policy.actions import Action
from yak.wire.errors import ErrorCode, YakError

CANCEL_TIMEOUT_SECONDS = 5.0
"""An agent that takes longer to end a cancelled prompt is killed."""
RUNNING_CALL_TIMEOUT_SECONDS = 30.0
"""How long a pause or a refusal waits for the other calls to return."""
MAX_TEXT_LENGTH = 16_000_000
"""Of all the messages of one turn."""
_STOP_REASONS = {
    "max_tokens": "reached its model's limit of tokens",
    "max_turn_requests": "reached its limit of model requests",
    "refusal": "refused to continue",
    "cancelled": "cancelled the turn by itself",
}


class AgentTurn:
    """The `SessionObserver` and the `RunningTurn` of one turn."""

    def __init__(
        self, profile: AgentProfile, context: SessionContext, session: AgentSession, listener: TurnListener
    ) -> None:
        self.listener = listener
        self.has_model_output = False
        self._profile = profile
        self._context = context
        self._session = session
        self._reporter = CallReporter(profile, listener)
        self._allowed_calls = AllowedCalls(listener, session.process)
        self._permissions = CallPermissions(profile, context, listener, self._allowed_calls)
        self._message_id: str | None = None
        self._text_length = 0
        self._streamed_error = ""
        self._observed_actions: dict[str, tuple[Action, ...]] = {}
        self._error: Exception | None = None
        self._failed = asyncio.Event()
        self._interrupted = asyncio.Event()
        """Set while the open prompt must end. New permission requests are then held."""
        self._prompt_ended = asyncio.Event()
        """Set once the open prompt has been cancelled or answered."""
        self._waits: set[asyncio.Task[Any]] = set()
        """The decisions that the listener has yet to make."""
        self._monitors: set[asyncio.Task[Any]] = set()
        self._recordings: set[asyncio.Task[Any]] = set()
        """The journal updates, which the turn's end waits for."""

    async def run_prompts(self, content: PromptContent) -> None:
        """Send `content`, and a further prompt for as long as there is feedback for the model."""
        if not self._profile.asks_permission:
            await self._allowed_calls.begin_commands()
        while True:
            response = await self._run_prompt(content)
            if self._error:
                raise self._error
            if not (feedback := self.take_feedback()):
                break
            self._reporter.cancel_calls(self._allowed_calls.background_ids)
            await self._allowed_calls.finish_returned_calls()
            self.listener.reset_text()
            content = build_feedback_prompt(feedback)
        if response and (reason := _STOP_REASONS.get(response.stop_reason)):
            raise YakError(ErrorCode.WORK_FAILED, f"{self._profile.name} {reason}.")

    async def close(self, *, is_complete: bool) -> None:
        """End the turn's waits and commands, and record the remaining changes. Raise a failure of that."""
        for task in self._waits | self._monitors:
            task.cancel()
        await asyncio.gather(*self._waits, *self._monitors, return_exceptions=True)
        # Without permission requests, a command cannot be told from a helper process that the agent still needs.
        if self._profile.asks_permission or not is_complete:
            await self._allowed_calls.kill_commands()
        await asyncio.gather(*self._recordings)
        await self._allowed_calls.finish_calls()
        if is_complete and self._error:
            raise self._error

    def end_turn(self, error: Exception) -> None:
        """Make the turn raise `error`. After `TurnPaused`, the running calls may finish first."""
        is_pause = isinstance(error, TurnPaused)
        if not self._error or not (is_pause or self._failed.is_set()):
            self._error = error
        if not is_pause:
            self._failed.set()
        self._interrupted.set()

    def get_permission(self, call_id: str) -> Permission | None:
        """Return the listener's latest decision on the call `call_id`."""
        return self._permissions.decisions.get(call_id)

    def report_model_call(self) -> None:
        """Count the tokens of the model call that has just ended."""
        self._session.report_model_call()

    def take_feedback(self) -> str:
        """Return the refusal reasons and notices that the model has not got."""
        return self._permissions.take_feedback()

    async def authorize_actions(self, call_id: str, actions: list[Action]) -> Permission:
        """Decide on a call of one of the profile's own tools, and track it until `finish_call`."""
        return await self._permissions.authorize_actions(call_id, actions)

    async def finish_call(self, call_id: str) -> None:
        """Record what the call `call_id` wrote."""
        await self._allowed_calls.finish_call(call_id)

    def handle_text(self, chunk: messages.MessageChunk) -> None:
        """Append `chunk` to the response, which another message replaces."""
        if self._is_reporting and chunk.content.type == "text" and chunk.content.text:
            self.has_model_output = True
            with self._catch_errors():
                self._text_length += len(chunk.content.text)
                if self._text_length > MAX_TEXT_LENGTH:
                    message = f"{self._profile.name} sent more than {MAX_TEXT_LENGTH:,} characters in one turn."
                    raise YakError(ErrorCode.WORK_FAILED, message)
                if self._profile.streams_errors:
                    self._streamed_error = "" if chunk.message_id else chunk.content.text
                if chunk.message_id and self._message_id not in (None, chunk.message_id):
                    self.listener.reset_text()
                self._message_id = chunk.message_id or self._message_id
                self.listener.append_text(chunk.content.text)

    def handle_tool_call(self, update: messages.AgentToolCall, *, is_new: bool) -> None:
        """Report `update`, and record the changes of a call that has ended."""
        if not self._is_reporting:
            return
        with self._catch_errors():
            call = self._merge_update(update, is_new=is_new)
            has_ended = update.status in END_STATUSES
            if not self._profile.asks_permission:
                self._observe_call(call, has_ended=has_ended)
            if has_ended or call.status == "in_progress":
                # The result of a call that has already ended tells whether it ran.
                self._reporter.start_call(call, needs_authorization=has_ended)
            if has_ended:
                self._end_call(call)

    def handle_tokens(self, input_tokens: int, output_tokens: int) -> None:
        """Add the tokens to the task's usage."""
        with self._catch_errors():
            self.listener.record_usage(input_tokens, output_tokens)

    def handle_cost(self, cost_usd: float) -> None:
        """Add `cost_usd` to the task's cost."""
        with self._catch_errors():
            self.listener.record_cost(cost_usd)

    def request_permission(self, request: messages.PermissionRequest) -> Awaitable[str | None]:
        """Return the id of the option that the listener's decision selects, or None once the prompt has ended."""
        decision = None
        if self._is_reporting:
            with self._catch_errors():
                call = self._merge_update(request.tool_call)
                self._reporter.start_call(call, needs_authorization=True)
                self._reporter.update_call(call.tool_call_id, ToolCallUpdate("waiting"))
                if not self._interrupted.is_set():
                    decision = self._start_task(self._choose_option(call, request.options), self._waits)
        return self._wait_for_option(decision, self._prompt_ended)

    @property
    def _is_reporting(self) -> bool:
        return not (self._failed.is_set() or self._prompt_ended.is_set())

    def _merge_update(self, update: messages.AgentToolCall, *, is_new: bool = False) -> messages.AgentToolCall:
        self.has_model_output = True
        return self._reporter.merge_update(update, is_new=is_new)

    def _observe_call(self, call: messages.AgentToolCall, *, has_ended: bool) -> None:
        """Pass `call` to the listener as evidence, unless only its output has changed."""
        call_id = call.tool_call_id
        actions = tuple(self._profile.convert_to_actions(call, self._context))
        if self._reporter.has_ended(call_id) or (actions == self._observed_actions.get(call_id) and not has_ended):
            return
        self._observed_actions[call_id] = () if has_ended else actions
        observed_call = ObservedCall(id=call_id, actions=actions, time_ns=time.time_ns(), has_ended=has_ended)
        self._start_task(self.listener.observe_tool_call(observed_call), self._recordings)

    def _end_call(self, call: messages.AgentToolCall) -> None:
        call_id = call.tool_call_id
        self._profile.handle_call_end(call, self._context)
        result = self._profile.describe_result(call)
        self._reporter.update_call(call_id, result)
        if result.status == "background":
            self._allowed_calls.move_to_background(call_id)
            self._start_task(self._finish_background_call(call_id), self._monitors)
        else:
            self._start_task(self._allowed_calls.finish_call(call_id), self._recordings)

    async def _finish_background_call(self, call_id: str) -> None:
        await self._allowed_calls.finish_when_idle(call_id)
        self._reporter.update_call(call_id, ToolCallUpdate("completed"))

    async def _choose_option(
        self, call: messages.AgentToolCall, options: list[messages.PermissionOption]
    ) -> str | None:
        """Return the option for `call`, or None if the prompt must be cancelled. `always` options are never chosen."""
        option_ids = {option.kind: option.option_id for option in reversed(options)}
        if "allow_once" not in option_ids:
            message = f"{self._profile.name} asked for a permission that cannot be granted for one call only."
            raise YakError(ErrorCode.WORK_FAILED, message)
        permission = await self._permissions.authorize_call(call)
        if permission.refusal is None:
            self._reporter.update_call(call.tool_call_id, ToolCallUpdate("running"))
            return option_ids["allow_once"]
        self._reporter.update_call(call.tool_call_id, ToolCallUpdate("refused", output=permission.refusal))
        if "reject_once" in option_ids and not self._profile.interrupts_on_refusal:
            return option_ids["reject_once"]
        self._interrupted.set()
        return None

    async def _wait_for_option(self, decision: asyncio.Task[str | None] | None, ended: asyncio.Event) -> str | None:
        if decision:
            await asyncio.wait([decision])
            is_usable = not (decision.cancelled() or self._failed.is_set() or ended.is_set())
            if is_usable and (option_id := decision.result()) is not None:
                return option_id
        await ended.wait()  # the agent does not call the model while a request is unanswered
        return None

    async def _run_prompt(self, content: PromptContent) -> messages.PromptResponse | None:
        """Return the response to `content`, or None if the turn's error explains why there is none."""
        self._prompt_ended = asyncio.Event()
        self._interrupted.clear()
        if self._error:
            return None
        request = asyncio.create_task(self._session.send_prompt(content))
        request.add_done_callback(lambda _: request.cancelled() or request.exception())  # so that it is not logged
        try:
            await _wait_for_first(request, self._wait_until_interruptible(), self._failed.wait())
        finally:
            if not request.done():
                self._session.cancel_prompt()
            self._prompt_ended.set()
            await asyncio.wait([request], timeout=CANCEL_TIMEOUT_SECONDS)
            if not request.done():
                await self._session.process.stop_agent(
                    f"did not stop within {CANCEL_TIMEOUT_SECONDS:g} s of a cancellation"
                )
        try:
            return await request
        except YakError as error:
            if self._error:
                return None
            if self._streamed_error and isinstance(error, AgentRefusedError):
                message = f"{self._profile.name} failed: {format_cause(self._streamed_error)}."
                raise AgentRefusedError(message, error.code) from None
            raise

    async def _wait_until_interruptible(self) -> None:
        await self._interrupted.wait()
        if self._waits:
            await asyncio.wait(self._waits)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._profile.wait_for_tools(self._context), RUNNING_CALL_TIMEOUT_SECONDS)
        await self._allowed_calls.wait_for_calls(RUNNING_CALL_TIMEOUT_SECONDS)

    def _start_task[T](self, work: Coroutine[Any, Any, T], tasks: set[asyncio.Task[Any]]) -> asyncio.Task[T | None]:
        """Run `work` as a member of `tasks`. If it raises, the turn ends and the result is None."""

        async def run_work() -> T | None:
            with self._catch_errors():
                return await work
            return None

        task = asyncio.create_task(run_work())
        tasks.add(task)
        task.add_done_callback(tasks.discard)
        task.add_done_callback(lambda _: work.close())  # it never starts if the task is cancelled at once
        return task

    @contextmanager
    def _catch_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.end_turn(error)


async def _wait_for_first(request: asyncio.Task[Any], *conditions: Coroutine[Any, Any, object]) -> None:
    tasks = [asyncio.create_task(condition) for condition in conditions]
    try:
        await asyncio.wait([request, *tasks], return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
