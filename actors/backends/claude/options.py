"""Builds the options and variables with which Claude Code loads no configuration itself, and asks before each call."""

from pathlib import Path
from typing import Any

from yak.actors.backends.claude.hooks import HOOK_EVENTS, HOOK_NAME
from yak.actors.backends.claude.tool_calls import TOOLS
from yak.actors.backends.claude.user_settings import UserSettings
from yak.actors.backends.tool_server.server import SERVER_NAME
from yak.wire.settings import ActorConfig

_HOOK_FIELDS = ("hook_event_name", "tool_name", "tool_use_id", "tool_input", "tool_response", "error")
_HOOK_TIMEOUT_SECONDS = 3600
_TOOL_TIMEOUT_MILLISECONDS = 24 * 3600 * 1000
_FIXED_VARIABLES = {
    # The policy assumes that each command starts in the working directory.
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
    # These would read or write files with no permission request.
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
    # The status would give the model commit subjects and paths with no masks.
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",
    # The exit of a background task would call the model between turns.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_EAGER_FLUSH": "1",  # so that the history survives a kill just after an answer
    "ENABLE_TOOL_SEARCH": "false",
    "MCP_TOOL_TIMEOUT": str(_TOOL_TIMEOUT_MILLISECONDS),
}


def build_environment(config: ActorConfig, user_settings: UserSettings, shell_path: Path) -> dict[str, str]:
    """Return the variables to add to the environment of the adapter, and so of Claude Code."""
    variables = user_settings.variables | _FIXED_VARIABLES | {"CLAUDE_CODE_SHELL": str(shell_path)}
    if config.model.model:
        variables["ANTHROPIC_MODEL"] = config.model.model
    if config.model.reasoning_effort:
        variables["CLAUDE_CODE_EFFORT_LEVEL"] = config.model.reasoning_effort
    return variables


def build_options(config: ActorConfig, user_settings: UserSettings, mcp_config_path: Path | None) -> dict[str, Any]:
    """Return the Claude Agent SDK's options for a session that starts the MCP servers in `mcp_config_path`."""
    hook = {
        "type": "mcp_tool",
        "server": SERVER_NAME,
        "tool": HOOK_NAME,
        "input": {name: f"${{{name}}}" for name in _HOOK_FIELDS},
        "timeout": _HOOK_TIMEOUT_SECONDS,
        "onFailure": "block",
    }
    options: dict[str, Any] = {
        "settingSources": [],
        "strictMcpConfig": True,
        "verbatimPrompts": True,  # `@path` would send a file, and `/name` would run a command
        "allowDangerouslySkipPermissions": False,
        "tools": list(TOOLS),
        "settingsDelivery": "initialize",  # not as an argument, which every user can list
        "settings": user_settings.settings
        | {
            "permissions": {"ask": ["*"], "deny": user_settings.deny_rules},
            "hooks": {event: [{"hooks": [hook]}] for event in HOOK_EVENTS},
            "bashEditDiffEnabled": False,
        },
    }
    if config.model.model:
        options["model"] = config.model.model
    if config.model.reasoning_effort:
        options["effort"] = config.model.reasoning_effort
    if mcp_config_path:
        options["extraArgs"] = {"mcp-config": str(mcp_config_path)}
    return options
