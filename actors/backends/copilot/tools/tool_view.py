"""Selects and shortens the tool definitions in a model request.

The runtime has no option that shortens a definition. A tool that is omitted here stays registered, so a model that
calls it anyway gets the policy's decision.
"""

from typing import Any, NamedTuple

from msgspec import Struct

from yak.actors.backends.copilot.tools.file_guard import EDIT_TOOLS
from yak.wire.providers.prompt_profiles import ResolvedProfile


class _ShortDefinition(NamedTuple):
    description: str
    parameters: str
    """The names of the parameters to keep. An optional one ends with a question mark."""


_GREP = _ShortDefinition("List the files that match a regex.", "pattern")
_COMPACT_TOOLS = {
    "view": _ShortDefinition("Read a file or list a directory.", "path view_range?"),
    "edit": _ShortDefinition(
        "Replace old_str, which must occur exactly once in the file, with new_str.", "path old_str new_str"
    ),
    "create": _ShortDefinition("Create a new file.", "path file_text"),
    "bash": _ShortDefinition("Run a shell command, such as git or the tests.", "command"),
    "read_bash": _ShortDefinition("Get a background command's output after delay seconds.", "shellId delay"),
    "grep": _GREP,
    "rg": _GREP,
    "skill": _ShortDefinition("Load a listed skill.", "skill"),
    "ask_user": _ShortDefinition("Ask the user, only if you cannot go on otherwise.", "question"),
    "yak_agents": _ShortDefinition("List the agents of other repositories.", ""),
    "yak_ask": _ShortDefinition("Ask another repository's agent a question.", "agent question"),
    "yak_request": _ShortDefinition(
        "Order work from another repository's agent. The outcome comes in a later turn.", "to type title goal"
    ),
    "yak_step": _ShortDefinition(
        "Take a step on a request, when a message tells you to.",
        "request step text? passed? option? options? breaking? to?",
    ),
}
_UNCHANGED_TOOL_PREFIXES = ("apply_patch", "str_replace_editor", "tool_search")
"""Tools that replace the core tools for some models, or that find deferred MCP tools."""
_SUB_AGENT_OVERRIDES = ("model", "reasoning_effort", "context_tier")
"""The agent's settings choose these."""
_WRITE_TOOLS = EDIT_TOOLS - {"str_replace_editor"}  # which also reads


class ToolView(Struct, frozen=True):
    """Which tools the model is offered during a turn."""

    profile: ResolvedProfile
    is_read_only: bool

    def filter_tools(self, body: Any) -> Any:
        """Return the request `body` with its tools filtered, in the chat completions, Responses or Messages API."""
        if not isinstance(body, dict) or not body.get("tools"):
            return body
        return body | {"tools": [converted for tool in body["tools"] if (converted := self._convert_tool(tool))]}

    def _convert_tool(self, tool: dict[str, Any]) -> dict[str, Any] | None:
        for wrapper_key in ("function", "custom"):
            if wrapper_key in tool:
                definition = self._convert_tool(tool[wrapper_key])
                return tool | {wrapper_key: definition} if definition else None
        name = tool.get("name", "")
        schema_key = "input_schema" if "input_schema" in tool else "parameters"
        if self.is_read_only and name in _WRITE_TOOLS:
            return None
        if self.profile == "full":
            return tool | {schema_key: _remove_overrides(tool[schema_key])} if name == "task" else tool
        if short := _COMPACT_TOOLS.get(name):
            return tool | {"description": short.description, schema_key: _shorten_schema(tool[schema_key], short)}
        is_mcp_tool = "-" in name  # the runtime names them SERVER-TOOL
        return tool if is_mcp_tool or not name or name.startswith(_UNCHANGED_TOOL_PREFIXES) else None


def _remove_overrides(schema: dict[str, Any]) -> dict[str, Any]:
    properties = {name: value for name, value in schema["properties"].items() if name not in _SUB_AGENT_OVERRIDES}
    return schema | {"properties": properties}


def _shorten_schema(schema: dict[str, Any], short: _ShortDefinition) -> dict[str, Any]:
    names = [name for name in short.parameters.split() if name.rstrip("?") in schema["properties"]]
    properties = {
        name: {key: value for key, value in schema["properties"][name].items() if key in ("type", "enum", "items")}
        for name in (name.rstrip("?") for name in names)
    }
    return {"type": "object", "properties": properties, "required": [name for name in names if name in properties]}
