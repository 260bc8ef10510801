"""The warnings about a JSON file of MCP servers."""

import json

import pytest

from yak.actors.backends.mcp_config import MAX_FILE_BYTES, McpConfig, read_mcp_config

SERVERS = {"shop": {"url": "http://127.0.0.1:1/hush"}}
VALID_TEXT = json.dumps({"mcpServers": SERVERS}, indent=1)


def read_content(directory, content, **options):
    (directory / ".mcp.json").write_bytes(content)
    return read_mcp_config(directory / ".mcp.json", **options)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(VALID_TEXT[:-1].encode(), "invalid JSON at line 7, column 1", id="truncated"),
        pytest.param(b"", "invalid JSON at line 1, column 1", id="empty"),
        pytest.param(VALID_TEXT.encode("utf-16"), "it is not UTF-8", id="utf-16"),
        pytest.param(b"[]", "it is not a JSON object", id="array"),
        pytest.param(json.dumps({"servers": SERVERS}).encode(), 'it has no object "mcpServers"', id="other-key"),
        pytest.param(b'{"mcpServers": []}', 'it has no object "mcpServers"', id="server-array"),
        pytest.param(b" " * (MAX_FILE_BYTES + 1), "it exceeds 1,048,576 bytes", id="large"),
    ],
)
def test_invalid_file_is_named_with_its_cause(tmp_path, content, cause):
    config = read_content(tmp_path, content, allows_top_level_servers=True)
    [warning] = config.warnings
    assert f"{tmp_path}/.mcp.json: {cause}" in warning
    assert "hush" not in warning
    assert not config.servers


def test_invalid_entry_is_named_and_the_others_remain(tmp_path):
    servers = SERVERS | {"typo": {"comand": "x"}, "text": {"command": "x", "args": "hush"}}
    config = read_content(tmp_path, json.dumps({"mcpServers": servers}).encode())
    assert config.servers == SERVERS
    assert config.warnings == [
        f'The MCP server \'typo\' in {tmp_path}/.mcp.json is invalid: it has neither "command" nor "url".',
        f"The MCP server 'text' in {tmp_path}/.mcp.json is invalid: Expected `array`, got `str` - at `$.args`.",
    ]


def test_bom_and_crlf_are_valid(tmp_path):
    assert read_content(tmp_path, VALID_TEXT.replace("\n", "\r\n").encode("utf-8-sig")) == McpConfig(SERVERS, [], True)


def test_top_level_servers_are_valid_only_if_allowed(tmp_path):
    content = json.dumps(SERVERS).encode()
    assert read_content(tmp_path, content, allows_top_level_servers=True) == McpConfig(SERVERS)
    assert 'no object "mcpServers"' in read_content(tmp_path, content).warnings[0]
