"""Handles the backend's callbacks during one turn, and enforces the policy and the task's limits."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from yak.actors.backends.base import ElicitationResponse, Permission
from yak.actors.backends.outages import ProviderOutage
from yak.actors.backends.tool_calls import ObservedCall, ToolCall, ToolCallUpdate
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.tool_call_recorder import ToolCallRecorder
from yak.actors.execution.tools import call_host_tool
from yak.actors.execution.turns.call_authorization import CallAuthorizer
from yak.actors.execution.turns.failed_commands import FailedCommandMonitor
from yak.actors.execution.turns.provider_wait import ProviderWaiter
from yak.actors.execution.turns.running_calls import RunningCalls
from yak.actors.execution.turns.suspension import TurnSuspension
from yak.actors.execution.turns.timing import TaskStopwatch, TurnDeadline
from yak.actors.execution.verification.verifier import TaskVerifier
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.policy.actions import Action
from yak.actors.tasks.active_task import ActiveTask
from yak.wire.errors import ErrorCode, YakError
from yak.wire.ids import generate_id
from yak.wire.models.input_requests import InputRequest


class TurnHandler:
    """The `TurnListener` of one turn of `task`. The turn runs inside `deadline.timeout`.

    `prepare_request` and `on_suspended` are those of `TurnSuspension`.
    """

    def __init__(
        self,
        task: ActiveTask,
        resources: WorkspaceResources,
        *,
        authorizer: TaskAuthorizer,
        verifier: TaskVerifier,
        stopwatch: TaskStopwatch,
        prepare_request: Callable[[InputRequest], Awaitable[None]],
        on_suspended: Callable[[], None],
        provider_waiter: ProviderWaiter,
    ) -> None:
        self.config = resources.config
        """The configuration when the turn started."""
        self.deadline = TurnDeadline(resources.settings.turn_timeout)
        self.has_refusal_or_question = False
        """Whether a call was refused or the model asked a question. Either may explain a missing change."""
        self.command_monitor = FailedCommandMonitor(task, verifier)
        self._calls = RunningCalls(verifier)
        self.suspension = TurnSuspension(
            task,
            calls=self._calls,
            deadline=self.deadline,
            stopwatch=stopwatch,
            prepare_request=prepare_request,
            on_suspended=on_suspended,
        )
        self._task = task
        self._provider_waiter = provider_waiter
        self._ledger_client = resources.ledger_client
        self._recorder = ToolCallRecorder(task, resources.get_directory(task.execution.worktree))
        self._authorizer = authorizer
        authorizer.set_input_waiter(self.suspension.wait_for_result)
        self._call_authorizer = CallAuthorizer(
            authorizer=authorizer,
            verifier=verifier,
            calls=self._calls,
            suspension=self.suspension,
            deadline=self.deadline,
        )
        self._verifier = verifier
        self._is_open = True

    @property
    def guards_credentials(self) -> bool:
        """Whether a search of a directory must omit its credential files."""
        return self._authorizer.policy != "open"

    def close(self) -> None:
        """Flush the result, end any wait for a person, and ignore later output."""
        self._task.flush_result()
        self._recorder.close()
        self._is_open = False
        self.deadline.close()
        self.suspension.end_wait()

    def describe_timeout(self) -> str:
        """Return the error message for a turn whose deadline has expired."""
        if self.deadline.expiry_message:
            return self.deadline.expiry_message
        timeout_seconds = self.config.settings.turn_timeout
        return self._format_limit_message(f"its deadline of {timeout_seconds:g} s", "--turn-timeout SECONDS")

    def append_text(self, delta: str) -> None:
        """Append `delta` to the task's result."""
        if delta and self._is_open:
            self._task.append_result(delta)

    def reset_text(self) -> None:
        """Turn the result so far into a progress message."""
        if self._is_open:
            self._task.reset_result()

    def report_progress(self, line: str) -> None:
        """Publish `line`, unless the task is paused."""
        if self._is_open:
            self._task.report_progress(line)

    def start_tool_call(self, call: ToolCall) -> None:
        """Count and record `call`. Raise `YakError` if it exceeds `max_tool_calls`."""
        turn = self._task.execution.turn
        limit = self.config.settings.max_tool_calls
        if turn.usage.tool_calls >= limit:
            message = self._format_limit_message(f"the limit of {limit:,} tool calls", "--max-tool-calls N")
            raise YakError(ErrorCode.WORK_FAILED, message)
        turn.record_tool_call()
        self._provider_waiter.record_reply()
        self._recorder.start_call(call)
        self.command_monitor.start_call(call)

    def update_tool_call(self, call_id: str, update: ToolCallUpdate) -> None:
        """Record `update` in the task's transcript."""
        self._recorder.update_call(call_id, update)
        self.command_monitor.update_call(call_id, update)

    def record_usage(self, input_tokens: int, output_tokens: int) -> None:
        """Count a model call's tokens. Raise `YakError` if they exceed `max_tokens` or the assignment's budget."""
        turn = self._task.execution.turn
        limit = self.config.settings.max_tokens
        turn.record_tokens(input_tokens, output_tokens)
        self._provider_waiter.record_reply()
        if turn.token_count > limit:
            message = self._format_limit_message(f"the limit of {limit:,} tokens", "--max-tokens N")
            raise YakError(ErrorCode.WORK_FAILED, message)
        assignment = self._task.execution.delegation.assignment
        if assignment and turn.token_count > assignment.tokens:
            raise YakError(
                ErrorCode.WORK_FAILED, f"Request {assignment.revision.request} and those around it are out of tokens."
            )

    def record_cost(self, cost_usd: float) -> None:
        """Add `cost_usd` to the task's usage."""
        usage = self._task.execution.turn.usage
        usage.cost_usd = round((usage.cost_usd or 0) + cost_usd, 8)

    async def track_whole_turn(self) -> None:
        """Take the baseline and a snapshot of the whole tree. Raise `YakError` unless the policy is `open`."""
        if self._authorizer.policy != "open":
            raise YakError(ErrorCode.FORBIDDEN, self._describe_unenforceable_policy())
        with self.deadline.suspend():  # each check has its own timeout
            await self._verifier.install_remaining_dependencies()
            await self._calls.track_whole_turn(self._authorizer)

    async def observe_tool_call(self, call: ObservedCall) -> None:
        """Record `call` as evidence of what the agent wrote."""
        await self._calls.observe_call(call)

    async def wait_for_provider(self, outage: ProviderOutage) -> None:
        """Wait for the next attempt, outside the turn's timeout. Raise `TurnReleased` to end the turn instead."""
        with self.deadline.suspend():
            await self._provider_waiter.wait_in_turn(outage)

    async def authorize_tool_call(self, *actions: Action, requires_approval: bool = False) -> Permission:
        """Decide on one tool call, which may wait for a person, and start tracking what it may write."""
        has_failure = self.command_monitor.has_failure
        if self._verifier.deferred_installs.has_pending_installs:  # first, as the policy examines installed programs
            with self.deadline.suspend():
                await self.command_monitor.install_after_failure()
                await self._verifier.install_dependencies(actions)
        permission = await self._call_authorizer.authorize_call(actions, requires_approval=requires_approval)
        self.suspension.update_pause_notice()
        if permission.refusal is None:
            self.command_monitor.record_allowed_actions(actions)
            instruction = self.command_monitor.pop_instruction() if has_failure else ""
            return replace(permission, notice=self._append_change_notice(instruction).strip())
        self.has_refusal_or_question = True
        return Permission(self._append_change_notice(permission.refusal))

    async def flush_changes(self, *finished_actions: Action) -> None:
        """Record what `finished_actions` wrote, once no other call may be writing."""
        await self._calls.finish_actions(finished_actions)
        self.suspension.update_pause_notice()

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        """Run the host tool `name`, which may wait for approval, and return its result."""
        result = await call_host_tool(
            name, arguments, task=self._task, authorizer=self._authorizer, ledger_client=self._ledger_client
        )
        return self._append_change_notice(result)

    async def request_input(self, question: str, choices: list[str], *, allow_freeform: bool) -> str:
        """Return a person's answer to the model's `question`."""
        self.has_refusal_or_question = True
        request = InputRequest(
            request_id=generate_id(),
            kind="user_input",
            question=question,
            choices=choices,
            allow_freeform=allow_freeform or not choices,
        )
        answer = await self.suspension.wait_for_result(request)
        assert isinstance(answer, str)
        return self._append_change_notice(answer)

    async def request_elicitation(
        self, server: str, question: str, schema: dict[str, Any] | None
    ) -> ElicitationResponse:
        """Return a person's response to the form of the MCP server `server`."""
        request = InputRequest(
            request_id=generate_id(),
            kind="elicitation",
            question=question,
            choices=_get_enum_choices(schema),
            allow_freeform=True,
            requested_schema=schema,
            server_name=server,
        )
        response = await self.suspension.wait_for_result(request)
        assert isinstance(response, ElicitationResponse)
        return response

    @contextmanager
    def show_sign_in_url(self, server: str, url: str) -> Iterator[None]:
        """Pause the task with the sign-in `url` of the MCP server `server`, until the context exits."""
        request = InputRequest(
            request_id=generate_id(),
            kind="local_mcp_oauth",
            question=f"Sign in to the MCP server {server}. The task then goes on by itself.",
            choices=[],
            allow_freeform=False,
            server_name=server,
            authorization_url=url,
        )
        with self.suspension.show_request(request):
            yield

    def _append_change_notice(self, text: str) -> str:
        notice = self._calls.pop_change_notice()
        return f"{text}\n\n{notice}" if notice else text

    def _describe_unenforceable_policy(self) -> str:
        cause = "This agent's backend may write files and run commands without asking"
        if self.config.settings.policy == "open":
            return f"{cause}, so it cannot take a question or a plan, which are read-only. Use `yakctl run`."
        return f"{cause}, so it needs `yakctl set {self.config.agent} --policy open`."

    def _format_limit_message(self, limit: str, flag: str) -> str:
        return f"The turn was stopped at {limit}. `yakctl set {self.config.agent} {flag}` allows more."


def _get_enum_choices(schema: dict[str, Any] | None) -> list[str]:
    """Return the allowed values of a form's only field; empty if it has several fields or no `enum`."""
    properties = (schema or {}).get("properties") or {}
    if len(properties) != 1:
        return []
    (field_schema,) = properties.values()
    return [str(choice) for choice in field_schema.get("enum", ())]
