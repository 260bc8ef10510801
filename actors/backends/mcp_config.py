"""Validates a JSON file of MCP servers. The agents skip an invalid file or entry, or fail without naming the file."""

import codecs
import json
import os
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

MCP_CONFIG_FILE = ".mcp.json"
MAX_FILE_BYTES = 1 << 20
_SERVERS_KEY = "mcpServers"


class _Declaration(Struct):
    type: Literal["stdio", "local", "http", "streamable-http", "sse", "ws"] = "stdio"
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}


class McpConfig(Struct, frozen=True):
    """The content of one file."""

    servers: dict[str, Any] = {}
    """The valid declarations, by name."""
    warnings: list[str] = []
    """Progress lines that name the file and a cause. They quote no URL, header or variable, which may be a key."""
    has_bom: bool = False


def read_mcp_config(path: Path, *, allows_top_level_servers: bool = False) -> McpConfig:
    """Return the servers in `path`, or none if it is missing or invalid. Blocks.

    With `allows_top_level_servers`, the file may omit the key `mcpServers`.
    """
    if not os.path.isfile(path):
        return McpConfig()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it exceeds {MAX_FILE_BYTES:,} bytes")
        content = path.read_bytes()
        declarations = _parse_declarations(content, allows_top_level_servers=allows_top_level_servers)
    except (OSError, ValueError, RecursionError) as error:
        return McpConfig(warnings=[f"Going on without the MCP servers of {path}: {error}."])
    errors = {name: _find_error(declaration) for name, declaration in declarations.items()}
    return McpConfig(
        servers={name: declaration for name, declaration in declarations.items() if not errors[name]},
        warnings=[f"The MCP server {name!r} in {path} is invalid: {error}." for name, error in errors.items() if error],
        has_bom=content.startswith(codecs.BOM_UTF8),
    )


def _parse_declarations(content: bytes, *, allows_top_level_servers: bool) -> dict[str, Any]:
    """Return the entries of `content` by name. Raise `ValueError` if it is not a JSON object of them."""
    try:
        document = json.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"invalid JSON at line {error.lineno}, column {error.colno} ({error.msg})") from None
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    if isinstance(servers := document.get(_SERVERS_KEY), dict):
        return servers
    if not document or (allows_top_level_servers and not all(map(_find_error, document.values()))):
        return document
    raise ValueError(f'it has no object "{_SERVERS_KEY}"')


def _find_error(declaration: object) -> str:
    try:
        server = msgspec.convert(declaration, _Declaration)
    except msgspec.ValidationError as error:
        return str(error)
    return "" if server.command or server.url else 'it has neither "command" nor "url"'
