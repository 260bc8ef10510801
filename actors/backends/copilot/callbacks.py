"""Answers the runtime's requests during a turn: permissions, tool hooks, host tools and questions for a person."""

import asyncio
from pathlib import Path
from typing import Any

from copilot import PermissionRequestResult, rpc
from copilot import session_events as events
from copilot.session import ElicitationResult, McpAuthRequest, McpAuthResult, UserInputRequest, UserInputResponse
from copilot.tools import Tool, ToolInvocation, ToolResult

from yak.actors.backends.base import Permission, ToolDefinition
from yak.actors.backends.context_window.request_fitter import RequestFitter
from yak.actors.backends.copilot.model_requests import Disclosures
from yak.actors.backends.copilot.process import RuntimeProcess
from yak.actors.backends.copilot.shell_processes import ShellProcessTracker
from yak.actors.backends.copilot.tools.failure_guidance import format_guidance
from yak.actors.backends.copilot.tools.file_guard import check_tool_call
from yak.actors.backends.copilot.tools.file_hints import explain_failed_call
from yak.actors.backends.copilot.tools.grep_filter import remove_credential_matches
from yak.actors.backends.copilot.tools.permissions import convert_permission_request
from yak.actors.backends.copilot.tools.tool_results import redact_tool_result
from yak.actors.backends.copilot.turn_state import TurnState
from yak.actors.backends.edit_guard import ToolCallRefusedError
from yak.actors.policy.actions import Action, ReadAction, ShellAction
from yak.actors.redaction.redactor import get_redactor
from yak.actors.shell.command_environment import EnvironmentLoader

_NOTIFICATION_PREFIX = "<system_notification>"


class SessionCallbacks:
    """The callbacks of one session. The SDK needs them before it creates the session."""

    def __init__(self, runtime: RuntimeProcess, directory: Path) -> None:
        self.turn: TurnState | None = None
        """The running turn, which the `SessionRunner` sets."""
        self.disclosures = Disclosures()
        self.load_environment: EnvironmentLoader | None = None
        """The running turn's `TurnInput.load_environment`."""
        self.request_fitter: RequestFitter | None = None
        """The session's fitter, which the `SessionRunner` sets."""
        self._runtime = runtime
        self._directory = directory

    def build_options(self, tools: tuple[ToolDefinition, ...]) -> dict[str, Any]:
        """Return the session options that register these callbacks and the host's `tools`."""
        return {
            "on_permission_request": self._handle_permission_request,
            "on_user_input_request": self._handle_input_request,
            "on_elicitation_request": self._handle_elicitation,
            "on_mcp_auth_request": self._handle_mcp_auth_request,
            "hooks": {
                "on_user_prompt_submitted": self._check_prompt,
                "on_pre_tool_use": self._check_tool_call,
                "on_post_tool_use": self._handle_tool_result,
                "on_post_tool_use_failure": self._handle_tool_result,
            },
            "tools": [
                Tool(
                    tool.name,
                    tool.description,
                    handler=self._call_host_tool,
                    parameters=tool.schema,
                    skip_permission=True,
                )
                for tool in tools
            ],
        }

    async def _check_prompt(self, call: dict[str, Any], _: object) -> dict[str, Any] | None:
        """Block the notification with which the exit of a detached command would resume the model between turns.

        The next turn's prompt would be queued behind that work, which would run with the next turn's permissions.
        """
        prompt = call["prompt"]
        is_part_of_turn = self.turn and (self.turn.translator.is_prompt_accepted or prompt == self.turn.sent_prompt)
        if prompt.startswith(_NOTIFICATION_PREFIX) and not is_part_of_turn:
            return {"decision": "block", "reason": "The turn has ended."}
        return None

    async def _handle_permission_request(self, request: events.PermissionRequest, _: object) -> PermissionRequestResult:
        if turn := self.turn:
            call_id = getattr(request, "tool_call_id", None) or ""
            turn.translator.running_call_ids.discard(call_id)  # one call may request permission more than once
            if not turn.translator.is_interrupted:
                turn.authorizing_call_ids.add(call_id)
                decision = await turn.run_request(self._decide_permission(turn, request, call_id))
                turn.authorizing_call_ids.discard(call_id)
                if decision and turn is self.turn and not turn.translator.failure:
                    return decision
            await turn.stopped.wait()  # the runtime does not call the model while a request is unanswered
        return rpc.PermissionDecisionReject()  # with no feedback, which stops the model

    async def _decide_permission(
        self, turn: TurnState, request: events.PermissionRequest, call_id: str
    ) -> PermissionRequestResult:
        requires_approval = bool(getattr(request, "managed_approval_required", False))
        actions = convert_permission_request(request, self._directory)
        permission = Permission()
        is_exempt = not requires_approval and all(self._is_session_file_read(turn, action) for action in actions)
        if not is_exempt:
            permission = await turn.listener.authorize_tool_call(*actions, requires_approval=requires_approval)
        if permission.refusal is not None:
            return rpc.PermissionDecisionReject(
                feedback=await self._offload_text(permission.refusal or "This is not allowed.")
            )
        # A person who approves a read of saved output cannot know that it contains secrets.
        if permission.is_approved_read and self._runtime.temporary_directory.name not in repr(actions):
            turn.approved_read_ids.add(call_id)
        if permission.notice:
            turn.notices[call_id] = permission.notice
        if any(isinstance(action, ShellAction) for action in actions):
            if self.load_environment:
                self._runtime.write_shell_prelude(turn.session, (await self.load_environment()).build_prelude())
            turn.process_tracker = turn.process_tracker or asyncio.create_task(
                asyncio.to_thread(ShellProcessTracker, self._runtime.process_tag, turn.session.session_id)
            )
            await asyncio.shield(turn.process_tracker)
        turn.record_allowed_call(call_id, [] if is_exempt else actions)
        return rpc.PermissionDecisionApproveOnce()

    async def _offload_text(self, text: str) -> str:
        return await self.request_fitter.offload_message(text) if self.request_fitter else text

    def _is_session_file_read(self, turn: TurnState, action: Action) -> bool:
        """Return whether `action` reads an attachment, or a long tool result that the runtime saved."""
        directories = (turn.attachment_directory, self._runtime.temporary_directory)
        return isinstance(action, ReadAction) and Path(action.path).resolve().parent in directories

    async def _check_tool_call(self, call: dict[str, Any], _: object) -> dict[str, Any] | None:
        """Refuse or modify `call`. The runtime waits for this before it opens a file or requests permission."""
        name = call["toolName"]
        original = call["toolArgs"]
        try:
            arguments = await asyncio.to_thread(
                check_tool_call, name, original, self._directory, saw_runtime_mask=self.disclosures.saw_runtime_mask
            )
        except ToolCallRefusedError as error:
            return {"permissionDecision": "deny", "permissionDecisionReason": str(error)}
        if arguments == original:
            return None
        if self.turn:
            self.turn.translator.replace_arguments(name, original, arguments)
        return {"modifiedArgs": arguments}

    async def _handle_tool_result(self, call: dict[str, Any], _: object) -> dict[str, Any] | None:
        """Flush changes and redact the result of `call`. The runtime waits for this before it calls the model."""
        call_id = None
        if turn := self.turn:
            call_id = turn.translator.finish_call(call["toolName"], call["toolArgs"])
            await turn.run_request(turn.flush_finished_actions())
        notice = turn.notices.pop(call_id, "") if turn and call_id else ""
        context = {"additionalContext": notice} if notice else {}
        result = call.get("toolResult")
        if not result:
            # The result of a failed call is redacted in the model request, with the values that are known by then.
            await asyncio.to_thread(get_redactor().refresh, self._directory)
            hint = await asyncio.to_thread(explain_failed_call, call["toolName"], call["toolArgs"], self._directory)
            if hint:
                return {"additionalContext": format_guidance(call["toolArgs"], f"{hint} {notice}".strip())}
            return context or None
        text = result["textResultForLlm"]
        if call["toolName"] in ("grep", "rg") and (not turn or turn.listener.guards_credentials):
            text = await asyncio.to_thread(remove_credential_matches, text, call["toolArgs"], self._directory)
        if turn and call_id in turn.approved_read_ids and not result.get("binaryResultsForLlm"):
            reference = self.disclosures.add_result(f"{text}\n\n{notice}" if notice else text)
            context = {"additionalContext": f"{notice}\n{reference}".lstrip()}
        text = await asyncio.to_thread(redact_tool_result, text, call["toolArgs"], self._directory)
        if text == result["textResultForLlm"]:
            return context or None
        return context | {"modifiedResult": {"textResultForLlm": text, "resultType": result["resultType"]}}

    async def _call_host_tool(self, call: ToolInvocation) -> ToolResult:
        if turn := self.turn:
            if not turn.translator.is_interrupted:
                arguments = call.arguments if isinstance(call.arguments, dict) else {}
                result = await turn.run_request(turn.listener.call_tool(call.tool_name, arguments))
                if result is not None and turn is self.turn and not turn.translator.failure:
                    return ToolResult(text_result_for_llm=result)
            await turn.stopped.wait()
        return ToolResult(text_result_for_llm="The turn has ended.", result_type="rejected")

    async def _handle_input_request(self, request: UserInputRequest, _: object) -> UserInputResponse:
        if turn := self.turn:
            if not turn.translator.is_interrupted:
                choices = request["choices"]
                answer = await turn.run_request(
                    turn.listener.request_input(request["question"], choices, allow_freeform=request["allowFreeform"])
                )
                if answer is not None and turn is self.turn and not turn.translator.failure:
                    return UserInputResponse(answer=await self._offload_text(answer), wasFreeform=answer not in choices)
            await turn.stopped.wait()
        return UserInputResponse(answer="Nobody can answer now.", wasFreeform=True)

    async def _handle_elicitation(self, _: object) -> ElicitationResult:
        async def request_elicitation(turn: TurnState) -> ElicitationResult:
            async with turn.input_lock:
                response = await turn.mcp_handler.answer_elicitation()
            result = ElicitationResult(action=response.action)
            if response.content is not None:
                result["content"] = response.content
            return result

        if self.turn and (result := await self.turn.run_request(request_elicitation(self.turn))):
            return result
        return ElicitationResult(action="cancel")

    async def _handle_mcp_auth_request(self, request: McpAuthRequest, _: object) -> McpAuthResult:
        """Allow only a token refresh. A sign-in happens before a prompt, never during a tool call."""
        return McpAuthResult(kind="runtimeRefresh" if request.get("runtimeRefreshSupported") else "cancelled")
