"""Answers the hooks through which Claude Code waits for the host before and after each tool call."""

import asyncio
import json
from pathlib import Path
from typing import Any

from msgspec import Struct, convert, field

from yak.actors.backends.acp.profile import SessionContext
from yak.actors.backends.claude.shell import CapturingShell, CommandOutput
from yak.actors.backends.claude.tool_calls import HOST_TOOL_PREFIX, WRITE_TOOLS, format_command_result, resolve_path
from yak.actors.backends.edit_guard import ToolCallRefusedError, read_editable_file, restore_edit_masks
from yak.actors.redaction.documents import redact_document
from yak.actors.redaction.redactor import get_redactor
from yak.actors.redaction.search_output import SearchFilter
from yak.actors.redaction.tool_output import redact_result
from yak.wire.text import truncate_middle

HOOK_NAME = "handle_hook"
HOOK_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch")
_MAX_OUTPUT_LENGTH = 19_000
"""Claude Code saves a longer result outside the workspace, where the model would need approval to read it."""


class _HookInput(Struct):
    hook_event_name: str
    tool_name: str = ""
    tool_use_id: str = ""
    tool_input: dict[str, Any] = field(default_factory=dict)
    tool_response: Any = None
    error: str = ""


class SessionHooks:
    """The hooks of the session of `context`, whose commands run in `shell`."""

    def __init__(self, context: SessionContext, shell: CapturingShell, checked_call_ids: set[str]) -> None:
        self._context = context
        self._directory = context.turn_input.working_directory
        self._shell = shell
        self._checked_call_ids = checked_call_ids

    async def handle_event(self, document: dict[str, Any]) -> str:
        """Return the JSON output of the hook whose input is `document`."""
        objects = {name: _decode_field(document.get(name) or "{}") for name in ("tool_input", "tool_response")}
        event = convert(document | objects, _HookInput)
        match event.hook_event_name:
            case "PreToolUse":
                output = await self._check_call(event)
            case "PostToolUse":
                output = await self._replace_result(event)
            case "PostToolUseFailure":
                output = await self._complete_failure(event)
            case _:
                output = self._finish_batch()
        return json.dumps({"hookSpecificOutput": {"hookEventName": event.hook_event_name, **output}})

    def _finish_batch(self) -> dict[str, Any]:
        """Count the model call whose tool calls have all ended, and give the model the reasons of refusals."""
        if not (turn := self._context.running_turn):
            return {}
        turn.report_model_call()
        feedback = turn.take_feedback()
        return {"additionalContext": feedback} if feedback else {}

    async def _check_call(self, event: _HookInput) -> dict[str, Any]:
        if event.tool_name.startswith(HOST_TOOL_PREFIX):
            return {}
        try:
            arguments = await asyncio.to_thread(_restore_arguments, event, self._directory)
        except ToolCallRefusedError as error:
            return {"permissionDecision": "deny", "permissionDecisionReason": str(error)}
        self._checked_call_ids.add(event.tool_use_id)
        changes = {} if arguments == event.tool_input else {"updatedInput": arguments}
        return {"permissionDecision": "ask", **changes}

    async def _finish_call(self, event: _HookInput, output: CommandOutput | None) -> bool:
        """Record what the call of `event` wrote, unless it runs on. Return whether a person approved it as a read."""
        if not (turn := self._context.running_turn):
            return False
        permission = turn.get_permission(event.tool_use_id)
        if not (output and output.has_background_processes):
            await turn.finish_call(event.tool_use_id)
        return bool(permission and permission.is_approved_read)

    async def _replace_result(self, event: _HookInput) -> dict[str, Any]:
        output = None
        if event.tool_name == "Bash":
            output = await asyncio.to_thread(self._shell.read_output, event.tool_response["stdout"])
        is_approved_read = await self._finish_call(event, output)
        response = await asyncio.to_thread(self._filter_response, event, output, is_approved_read=is_approved_read)
        return {} if response == event.tool_response else {"updatedToolOutput": response}

    async def _complete_failure(self, event: _HookInput) -> dict[str, Any]:
        """Give the model the output of a command that was killed."""
        await self._finish_call(event, None)
        output = await asyncio.to_thread(self._shell.read_output, event.error)
        if not (output and output.text):
            return {}
        text = await asyncio.to_thread(self._redact_text, output.text, event)
        return {"additionalContext": f"The command's output, as a JSON string: {json.dumps(_truncate_output(text))}"}

    def _filter_response(self, event: _HookInput, output: CommandOutput | None, *, is_approved_read: bool) -> Any:
        def redact_text(text: str) -> str:
            redacted = self._redact_text(text, event)  # even if it is unused, the redactor learns the secrets
            return text if is_approved_read else redacted

        response = event.tool_response
        if output:
            return response | {"stdout": format_command_result(_truncate_output(redact_text(output.text)), output)}
        if event.tool_name == "Grep":
            response = self._filter_search(response, event.tool_input.get("path"))
            if content := response.get("content"):
                return response | {"content": _truncate_output(redact_text(content))}
        if event.tool_name == "Read" and response["type"] == "text":
            return response | {"file": response["file"] | {"content": redact_text(response["file"]["content"])}}
        get_redactor().refresh(self._directory)
        return redact_document(response)

    def _redact_text(self, text: str, event: _HookInput) -> str:
        path = event.tool_input.get("file_path") or event.tool_input.get("path") or ""
        return redact_result(text, self._directory, command=str(event.tool_input.get("command", "")), path=str(path))

    def _filter_search(self, response: dict[str, Any], path: str | None) -> dict[str, Any]:
        """Return the `response` of a search without credential files, and without the totals that count them."""
        search_filter = SearchFilter(self._directory, path and resolve_path(self._directory, path))
        turn = self._context.running_turn
        if not search_filter.has_directory or (turn and not turn.listener.guards_credentials):
            return response
        names = [name for name in response["filenames"] if not search_filter.is_hidden_line(name)]
        filtered = {"mode": response.get("mode"), "filenames": names, "numFiles": len(names)}
        filtered |= {key: response[key] for key in ("appliedLimit", "appliedOffset", "timedOut") if key in response}
        if response.get("mode") in ("content", "count"):
            filtered |= {"mode": "content", "content": search_filter.filter_output(response.get("content") or "")}
        return filtered


def _decode_field(text: str) -> Any:
    """Return the value that Claude Code has interpolated as `text`: JSON for an object or a list, else a string."""
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return value if isinstance(value, dict | list) else text


def _restore_arguments(event: _HookInput, directory: Path) -> dict[str, Any]:
    """Return the arguments with an edit's masks restored. Raise `ToolCallRefusedError` if it would lose data."""
    arguments = event.tool_input
    if event.tool_name in WRITE_TOOLS:
        path = resolve_path(directory, str(arguments.get("file_path") or arguments.get("notebook_path")))
        content = read_editable_file(path)
        return {
            name: restore_edit_masks(value, content) if isinstance(value, str) else value
            for name, value in arguments.items()
        }
    if event.tool_name != "Grep":
        restore_edit_masks(json.dumps(arguments), "")  # raises for any mask
    return arguments


def _truncate_output(text: str) -> str:
    return truncate_middle(text.rstrip("\n"), _MAX_OUTPUT_LENGTH)
