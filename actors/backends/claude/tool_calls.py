"""Converts the calls of Claude Code's tools to policy actions and to transcript entries."""

import json
import os
import re
from pathlib import Path

from msgspec.structs import replace

from yak.actors.backends.acp import call_conversion
from yak.actors.backends.acp.call_conversion import get_argument
from yak.actors.backends.acp.messages import AgentToolCall
from yak.actors.backends.claude.shell import CommandOutput
from yak.actors.backends.tool_calls import ToolCall, ToolCallUpdate
from yak.actors.backends.tool_server.server import SERVER_NAME
from yak.actors.policy.actions import Action, FetchAction, ReadAction, ShellAction, ToolAction, WriteAction

HOST_TOOL_PREFIX = f"mcp__{SERVER_NAME}__"
READ_TOOLS = ("Read", "Grep", "Glob")
WRITE_TOOLS = ("Edit", "Write", "NotebookEdit")
TOOLS = ("Bash", *READ_TOOLS, *WRITE_TOOLS, "WebFetch")
"""The others start sub-agents, run a skill's inline commands, or outlast the turn."""
_BACKGROUND_NOTE = ", with processes left running"
_EXIT_CODE_SUFFIX = re.compile(rf"\n?\(exit code (\d+)({_BACKGROUND_NOTE})?\)\Z")
_REFUSAL = re.compile(
    r"Permission to use \S+ .*has been denied|PreToolUse:\S+ hook error: "
    r"|<tool_use_error>[^\n]* denied by your permission settings",
    re.DOTALL,
)
"""The start of the result of a call that a deny rule or the host's hook has refused, before any permission request."""
_GLOB_CHARACTER = re.compile(r"[*?\[{]")


def convert_to_actions(call: AgentToolCall, directory: Path) -> list[Action]:
    """Return what `call` would do in `directory`, from the arguments that the tool will run with."""
    path = resolve_path(directory, get_argument(call, "file_path", "notebook_path", "path") or ".")
    match call.name:
        case "Bash":
            return [ShellAction(get_argument(call, "command") or "")]
        case "Read" | "Grep":
            return [ReadAction(str(path))]
        case "Glob":
            return [ReadAction(str(_get_glob_root(path, get_argument(call, "pattern") or "")))]
        case name if name in WRITE_TOOLS:
            diff = "".join(call_conversion.format_diff(call, changed) for changed in call_conversion.list_paths(call))
            return [WriteAction(str(path), diff or get_argument(call, "new_source") or "")]
        case "WebFetch":
            return [FetchAction(get_argument(call, "url") or "")]
    return [ToolAction(_get_tool_name(call), json.dumps(call.raw_input))]


def describe_call(call: AgentToolCall) -> ToolCall:
    """Return the transcript's entry for `call`."""
    description = call_conversion.describe_call(call)
    if call.name in TOOLS:
        return description
    return replace(description, tool=_get_tool_name(call), title="", detail=None)


def _get_tool_name(call: AgentToolCall) -> str:
    """Return the name of a host's tool, or `SERVER-TOOL` for another MCP tool, as the other backends do."""
    return (call.name or "unknown").removeprefix(HOST_TOOL_PREFIX).removeprefix("mcp__").replace("__", "-", 1)


def resolve_path(directory: Path, path: str) -> Path:
    """Return the absolute path that Claude Code opens for the argument `path`: it removes `..` before any symlink."""
    return Path(os.path.normpath(directory / os.path.expanduser(path.strip())))


def _get_glob_root(directory: Path, pattern: str) -> Path:
    """Return the directory that `pattern` lists, which is not `directory` if the pattern is absolute or has `..`."""
    return resolve_path(directory, os.path.dirname(_GLOB_CHARACTER.split(pattern)[0]))


def format_command_result(text: str, output: CommandOutput) -> str:
    """Return `text`, the model's version of `output`, with the suffix that `describe_result` parses."""
    if output.exit_code is None:
        return text
    note = _BACKGROUND_NOTE if output.has_background_processes else ""
    return f"{text}\n(exit code {output.exit_code}{note})".lstrip("\n")


def describe_result(call: AgentToolCall) -> ToolCallUpdate:
    """Return the status, exit code and output of `call`, without the Markdown that the adapter adds."""
    update = call_conversion.describe_result(call)
    if not isinstance(call.raw_output, str):
        return update
    if call.status == "failed" and _REFUSAL.match(call.raw_output):
        return ToolCallUpdate("refused", output=call.raw_output)
    if call.name == "Bash" and (suffix := _EXIT_CODE_SUFFIX.search(call.raw_output)):
        output = call.raw_output[: suffix.start()]
        if suffix[2]:
            return ToolCallUpdate("background", output=output)
        exit_code = int(suffix[1])
        return ToolCallUpdate("failed" if exit_code else "completed", exit_code, output)
    return ToolCallUpdate(update.status, output=call.raw_output)
