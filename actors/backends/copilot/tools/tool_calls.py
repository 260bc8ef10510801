"""Translates the session events of tool calls to `ToolCall` and `ToolCallUpdate`."""

import re
from typing import Any, Literal

from copilot import session_events as events
from msgspec import Struct

from yak.actors.backends.base import TurnListener
from yak.actors.backends.tool_calls import ToolCall, ToolCallUpdate

_SHELL_TOOL = "bash"
_AUTHORIZED_TOOLS = (_SHELL_TOOL, "create", "edit", "apply_patch", "str_replace_editor", "view", "web_fetch")
_DETAIL_ARGUMENTS = ("pattern", "url", "query", "question", "skill", "description", "shellId")
_BACKGROUND_NOTICE = re.compile(r"<command [^<>\n]*?shellId: ([^\s>]+)[^\n]*>\s*\Z")
_EXIT_NOTICE = re.compile(r"\n?<shellId: [^\n]*>\Z")
_PATCHED_PATH = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)$", re.MULTILINE)


class _OpenCall(Struct):
    tool: str
    arguments: dict[str, Any]
    parent_id: str | None
    """The call that started the sub-agent that made this one."""
    has_streamed_output: bool = False


class ToolCallTranslator:
    """Reports the tool calls of one turn to `listener`, those of sub-agents too."""

    def __init__(self, listener: TurnListener) -> None:
        self._listener = listener
        self._open_calls: dict[str, _OpenCall] = {}
        self._background_call_ids: dict[tuple[str | None, str], str] = {}
        """The call that started each background command, by agent id and shell id."""

    def handle_event(self, event: events.SessionEvent) -> None:
        """Call the listener if `event` starts or changes a tool call."""
        match data := event.data:
            case events.ToolExecutionStartData():
                self._start_call(data, is_sub_agent=bool(event.agent_id))
            case events.PermissionRequestedData():
                self._update_with_parents(getattr(data.permission_request, "tool_call_id", None), "waiting")
            case events.PermissionCompletedData():
                call_id = data.tool_call_id
                if not data.result.kind.startswith("approved") and (call := self._open_calls.get(call_id or "")):
                    call_id = call.parent_id  # the call's own result reports the refusal
                self._update_with_parents(call_id, "running")
            case events.ToolShellOutputData():
                if call := self._open_calls.get(data.tool_call_id):
                    call.has_streamed_output = True
                self._listener.update_tool_call(data.tool_call_id, ToolCallUpdate(output=data.text))
            case events.ToolExecutionCompleteData() if call := self._open_calls.pop(data.tool_call_id, None):
                self._listener.update_tool_call(data.tool_call_id, self._convert_result(call, data, event.agent_id))
                self._handle_shell_result(call, data, event.agent_id)
            case events.SystemNotificationData(kind=events.SystemNotificationShellCompleted() as shell):
                self._end_background_command(event.agent_id, shell.shell_id, shell.exit_code)

    def _start_call(self, data: events.ToolExecutionStartData, *, is_sub_agent: bool) -> None:
        arguments = data.arguments if isinstance(data.arguments, dict) else {"input": data.arguments}
        self._open_calls[data.tool_call_id] = _OpenCall(data.tool_name, arguments, data.parent_tool_call_id)
        command = _get_text(arguments, "command") if data.tool_name == _SHELL_TOOL else None
        patched_paths = _PATCHED_PATH.findall(_get_text(arguments, "input") or "")
        call = ToolCall(
            data.tool_call_id,
            data.tool_name,
            data.tool_title or "",
            command=command,
            path=_get_text(arguments, "path", "paths") or ", ".join(patched_paths) or None,
            detail=None if command else _get_text(arguments, *_DETAIL_ARGUMENTS),
            is_sub_agent=is_sub_agent,
            needs_authorization=data.tool_name in _AUTHORIZED_TOOLS,
        )
        self._listener.start_tool_call(call)

    def _update_with_parents(self, call_id: str | None, status: Literal["waiting", "running"]) -> None:
        """Set the status of a call and of the calls that contain it, which wait with it."""
        while call_id and (call := self._open_calls.get(call_id)):
            self._listener.update_tool_call(call_id, ToolCallUpdate(status))
            call_id = call.parent_id if call.parent_id != call_id else None

    def _convert_result(
        self, call: _OpenCall, data: events.ToolExecutionCompleteData, agent_id: str | None
    ) -> ToolCallUpdate:
        if data.error:
            is_refused = data.error.code in ("denied", "rejected")
            return ToolCallUpdate("refused" if is_refused else "failed", output=data.error.message)
        content = data.result.content if data.result else ""
        if call.tool == _SHELL_TOOL:
            if data.shell_execution:
                output = None if call.has_streamed_output else _EXIT_NOTICE.sub("", content)
                return _describe_exit(data.shell_execution.exit_code, output)
            if notice := _BACKGROUND_NOTICE.search(content):
                self._background_call_ids[agent_id, notice[1]] = data.tool_call_id
                return ToolCallUpdate("detached" if call.arguments.get("detach") else "background")
        return ToolCallUpdate("completed" if data.success else "failed", output=content)

    def _handle_shell_result(
        self, call: _OpenCall, data: events.ToolExecutionCompleteData, agent_id: str | None
    ) -> None:
        """End the background command that `call` has stopped, or whose exit it has read."""
        for content in (data.result and data.result.contents) or ():
            if isinstance(content, events.ToolExecutionCompleteContentShellExit):
                self._end_background_command(agent_id, content.shell_id, content.exit_code)
        if call.tool == "stop_bash" and data.success:
            self._end_background_command(agent_id, str(call.arguments.get("shellId")), None)

    def _end_background_command(self, agent_id: str | None, shell_id: str, exit_code: int | None) -> None:
        if call_id := self._background_call_ids.pop((agent_id, shell_id), None):
            update = ToolCallUpdate("canceled") if exit_code is None else _describe_exit(exit_code)
            self._listener.update_tool_call(call_id, update)


def _describe_exit(exit_code: int, output: str | None = None) -> ToolCallUpdate:
    return ToolCallUpdate("failed" if exit_code else "completed", exit_code, output)


def _get_text(arguments: dict[str, Any], *names: str) -> str | None:
    """Return the first of the arguments `names` that is a non-empty string or list."""
    for name in names:
        value = arguments.get(name)
        if value and isinstance(value, str | list):
            return value if isinstance(value, str) else ", ".join(map(str, value))
    return None
