"""Builds the settings that override the user's `config.toml` for one Codex process. No file is written."""

import json
import os
import tomllib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from yak.actors.backends.instructions.paths import UNSAFE_REASON, is_unsafe_path
from yak.actors.backends.tool_server.connection import SERVER_NAME
from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import ActorConfig
from yak.wire.system.processes import PROCESS_TAG_VARIABLE

MAX_CONFIG_BYTES = 1 << 20
_REPOSITORY_CONFIG = ".codex/config.toml"
_SYSTEM_CONFIG_PATH = Path("/etc/codex/config.toml")
_HOST_TOOL_TIMEOUT_SECONDS = 604_800
"""The longest turn, since a host tool may wait for a person."""
_DISABLED_FEATURES = (
    # These read, write or run something with no permission request.
    "shell_tool",
    "view_image",
    "image_generation",
    "browser_use",
    "computer_use",
    "apps",
    "plugins",
    "skill_mcp_dependency_install",
    "shell_snapshot",
    # These can grant a permission in the policy's place.
    "hooks",
    "request_permissions_tool",
    "config_tools",
    # These run the model outside a turn's conversation.
    "multi_agent",
    "multi_agent_v2",
    "goals",
    "memories",
    # The turn would wait for an unreachable provider without a message.
    "unbounded_connection_retries",
)


class _Provider(Struct):
    env_key: str | None = None
    env_http_headers: dict[str, str] = {}
    experimental_bearer_token: str = ""
    http_headers: dict[str, str] = {}
    query_params: dict[str, str] = {}


class CodexFile(Struct):
    """The parts of a `config.toml` that the overrides depend on."""

    model_providers: dict[str, _Provider] = {}
    mcp_servers: dict[str, dict[str, Any]] = {}


class CodexFiles(Struct, frozen=True):
    """The configuration files that apply to one directory."""

    global_files: list[CodexFile]
    repository_servers: dict[str, dict[str, Any]]
    """Empty unless the agent is trusted."""

    def list_key_variables(self) -> list[str]:
        """Return the names of the variables that authenticate to the user's providers."""
        providers = self._list_providers()
        names = [name for provider in providers for name in (provider.env_key, *provider.env_http_headers.values())]
        return [name for name in names if name]

    def list_provider_settings(self) -> list[tuple[str, str]]:
        """Return the names and values of the settings in which a file itself can hold a provider's key."""
        settings = []
        for provider in self._list_providers():
            settings += [*provider.http_headers.items(), *provider.query_params.items()]
            settings.append(("bearer_token", provider.experimental_bearer_token))
        return settings

    def _list_providers(self) -> list[_Provider]:
        return [provider for file in self.global_files for provider in file.model_providers.values()]

    def list_server_urls(self) -> dict[str, str]:
        """Return the URL of each HTTP MCP server, by name."""
        sources = (*(file.mcp_servers for file in self.global_files), self.repository_servers)
        return {name: str(server["url"]) for source in sources for name, server in source.items() if "url" in server}

    def list_server_variables(self) -> list[str]:
        """Return the names of the variables that the user's own MCP servers are configured to get."""
        names: list[object] = []
        for file in self.global_files:
            for server in file.mcp_servers.values():
                names += [server.get("bearer_token_env_var"), *server.get("env_vars", ())]
                names += server.get("env_http_headers", {}).values()
        return [name for name in names if isinstance(name, str)]


def get_codex_home(env: Mapping[str, str]) -> Path:
    """Return the directory of Codex's settings and conversations."""
    return Path(env.get("CODEX_HOME") or Path.home() / ".codex")


def read_codex_files(directory: Path, env: Mapping[str, str], *, is_trusted: bool) -> CodexFiles:
    """Return the settings of the system, the user and, if `is_trusted`, `directory`. Blocks.

    Raise `YakError` for a file that cannot be parsed.
    """
    global_files = [_read_file(path) for path in (_SYSTEM_CONFIG_PATH, get_codex_home(env) / "config.toml")]
    if not is_trusted:
        return CodexFiles(global_files, {})
    if is_unsafe_path(directory, _REPOSITORY_CONFIG):
        raise YakError(ErrorCode.MISCONFIGURED, f"{_REPOSITORY_CONFIG} {UNSAFE_REASON}.")
    return CodexFiles(global_files, _read_file(directory / _REPOSITORY_CONFIG).mcp_servers)


def build_overrides(
    config: ActorConfig, directory: Path, files: CodexFiles, filter_command: list[str]
) -> dict[str, Any]:
    """Return the value of the adapter's `CODEX_CONFIG` for a session in `directory`.

    Codex never trusts the repository, so it loads none of its rules, hooks or settings. A trusted agent gets the
    repository's MCP servers through these overrides. Each stdio server is run by `filter_command`.
    """
    roots = {str(path) for root in (directory, Path(config.workspace)) for path in _list_trust_keys(root)}
    overrides: dict[str, Any] = {
        "projects": {root: {"trust_level": "untrusted"} for root in sorted(roots)},
        "features": dict.fromkeys(_DISABLED_FEATURES, False),
        "agents": {"enabled": False},
        "web_search": "disabled",
        "tools": {"experimental_request_user_input": {"enabled": False}},
        # The host's loader provides these, because Codex would follow a link out of the workspace.
        "project_doc_max_bytes": 0,
        "skills": {"include_instructions": False},
        # They describe a sandbox and an approval procedure that do not apply.
        "include_permissions_instructions": False,
        "mcp_servers": _build_server_overrides(files, filter_command, is_trusted=config.settings.trust),
    }
    if config.model.model:
        overrides["model"] = config.model.model
    if config.model.reasoning_effort:
        overrides["model_reasoning_effort"] = config.model.reasoning_effort
    return overrides


def _list_trust_keys(directory: Path) -> list[Path]:
    """Return every path under which the user may have trusted `directory`."""
    real_directory = Path(os.path.realpath(directory))
    return [directory, *directory.parents, real_directory, *real_directory.parents]


def _build_server_overrides(
    files: CodexFiles, filter_command: list[str], *, is_trusted: bool
) -> dict[str, dict[str, Any]]:
    """Return settings with which every call to an MCP server requests permission, except to the host's own.

    Unless the agent `is_trusted`, only the host's server starts: Codex reads a server's resources with no
    request.
    """
    servers: dict[str, dict[str, Any]] = {}
    merged_definitions: dict[str, dict[str, Any]] = {}
    for definitions in (*(file.mcp_servers for file in files.global_files), files.repository_servers):
        if SERVER_NAME in definitions:
            message = f"A Codex config.toml defines the MCP server {SERVER_NAME!r}, a reserved name. Rename it."
            raise YakError(ErrorCode.MISCONFIGURED, message)
        for name, definition in definitions.items():
            server = servers.setdefault(name, {"tools": {}})
            if definitions is files.repository_servers:
                server |= {key: value for key, value in definition.items() if key != "tools"}
            if not is_trusted:
                server["enabled"] = False
            server["default_tools_approval_mode"] = "prompt"
            server["tools"] |= {tool: {"approval_mode": "prompt"} for tool in definition.get("tools", ())}
            merged = merged_definitions[name] = merged_definitions.get(name, {}) | definition
            if "command" in merged:
                server["env_vars"] = [*merged.get("env_vars", ()), PROCESS_TAG_VARIABLE]
                if is_trusted:
                    server["command"] = filter_command[0]
                    server["args"] = [*filter_command[1:], json.dumps(name), merged["command"], *merged.get("args", ())]
    servers[SERVER_NAME] = {
        "required": True,
        "default_tools_approval_mode": "approve",
        "supports_parallel_tool_calls": True,
        "tool_timeout_sec": _HOST_TOOL_TIMEOUT_SECONDS,
        "omit_tools_from": ["deferred", "code_mode"],
        "env_vars": [PROCESS_TAG_VARIABLE],
    }
    return servers


@lru_cache(maxsize=8)  # every turn reads the files, and `tomllib` is slow
def _parse_file(text: str) -> CodexFile:
    return msgspec.convert(tomllib.loads(text), CodexFile)


def _read_file(path: Path) -> CodexFile:
    if not os.path.isfile(path):
        return CodexFile()
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise ValueError(f"it exceeds {MAX_CONFIG_BYTES:,} bytes")
        return _parse_file(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise YakError(ErrorCode.MISCONFIGURED, f"Cannot read {path}: {error}.") from None
