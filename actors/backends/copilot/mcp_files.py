"""Reads the files from which the Copilot runtime takes MCP servers, since it silently skips an invalid one."""

from pathlib import Path

from yak.actors.backends.copilot_home import get_copilot_home
from yak.actors.backends.mcp_config import MCP_CONFIG_FILE, McpConfig, read_mcp_config

_USER_FILE = "mcp-config.json"
_REPOSITORY_FILES = (".github/mcp.json", MCP_CONFIG_FILE)


def list_mcp_files(directory: Path, *, is_trusted: bool) -> list[Path]:
    """Return the user's file and, if `is_trusted`, those of `directory`, in rising precedence. They may not exist."""
    repository_files = [directory / name for name in _REPOSITORY_FILES] if is_trusted else []
    return [get_copilot_home() / _USER_FILE, *repository_files]


def read_skipped_servers(paths: list[Path]) -> McpConfig:
    """Return the warnings about `paths`, and the servers that the runtime skips because of a BOM. Blocks."""
    servers = {}
    warnings = []
    for path in paths:
        config = read_mcp_config(path, allows_top_level_servers=path.name != _USER_FILE)
        warnings += config.warnings
        for name, declaration in config.servers.items():
            if config.has_bom:
                servers[name] = {"tools": ["*"]} | declaration
            else:
                servers.pop(name, None)
    return McpConfig(servers, warnings)
