"""The server's side of one MCP connection. It implements only tools, since the SDK takes a second to import."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, field

from yak.actors.backends.base import ToolDefinition
from yak.actors.backends.json_messages import decode_message
from yak.actors.backends.tool_server.calls import ToolResult
from yak.actors.backends.tool_server.endpoint import MAX_MESSAGE_BYTES
from yak.wire.version import VERSION

log = logging.getLogger(__name__)

SERVER_NAME = "yakd"
PROGRESS_INTERVAL_SECONDS = 10.0
_PROTOCOL_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_INVALID_REQUEST = -32600
_METHOD_NOT_FOUND = -32601
_INVALID_PARAMS = -32602

type RequestId = int | str
type ToolCaller = Callable[[str, dict[str, Any]], Awaitable[ToolResult]]


class _Message(Struct):
    method: str = ""
    id: RequestId | None = None
    params: dict[str, Any] | None = None


class _CallParams(Struct):
    name: str
    arguments: dict[str, Any] | None = None
    meta: dict[str, Any] = field(default_factory=dict, name="_meta")


class McpConnection:
    """Answers one client with the tools of `list_tools` and the results of `call_tool`."""

    def __init__(
        self, writer: asyncio.StreamWriter, list_tools: Callable[[], Sequence[ToolDefinition]], call_tool: ToolCaller
    ) -> None:
        self.has_current_tools = asyncio.Event()
        """Set once the client has listed the tools since they last changed."""
        self._writer = writer
        self._list_tools = list_tools
        self._call_tool = call_tool
        self._calls: dict[RequestId, asyncio.Task[None]] = {}

    async def serve_requests(self, reader: asyncio.StreamReader) -> None:
        """Handle messages until the client disconnects."""
        try:
            with suppress(ConnectionError):
                while line := await _read_line(reader):
                    self._handle_line(line)
                    await self._writer.drain()
        finally:
            for call in self._calls.values():
                call.cancel()

    def announce_tool_change(self) -> None:
        """Ask the client to list the tools again, unless it has yet to list them."""
        if self.has_current_tools.is_set():
            self.has_current_tools.clear()
            self._send_message(method="notifications/tools/list_changed")

    def _handle_line(self, line: bytes) -> None:
        try:
            message = decode_message(line, _Message)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            self._send_error(None, _INVALID_REQUEST, f"The message is not valid: {error}")
            return
        params = message.params or {}
        if message.method and message.id is not None:
            self._handle_request(message.id, message.method, params)
        elif message.method == "notifications/cancelled":
            for request_id, call in self._calls.items():
                if request_id == params.get("requestId"):
                    call.cancel()

    def _handle_request(self, request_id: RequestId, method: str, params: dict[str, Any]) -> None:
        match method:
            case "initialize":
                version = params.get("protocolVersion")
                result = {
                    "protocolVersion": version if version in _PROTOCOL_VERSIONS else _PROTOCOL_VERSIONS[-1],
                    "capabilities": {"tools": {"listChanged": True}},
                    "serverInfo": {"name": SERVER_NAME, "version": VERSION},
                }
                self._send_message(id=request_id, result=result)
            case "ping":
                self._send_message(id=request_id, result={})
            case "tools/list":
                self._send_message(id=request_id, result={"tools": list(map(_encode_tool, self._list_tools()))})
                self.has_current_tools.set()
            case "tools/call":
                call = asyncio.create_task(self._answer_call(request_id, params))
                self._calls[request_id] = call
                call.add_done_callback(lambda _: self._calls.pop(request_id, None))
            case _:
                self._send_error(request_id, _METHOD_NOT_FOUND, f"The method {method!r} is not supported.")

    async def _answer_call(self, request_id: RequestId, params: dict[str, Any]) -> None:
        try:
            call = msgspec.convert(params, _CallParams)
        except msgspec.ValidationError as error:
            self._send_error(request_id, _INVALID_PARAMS, str(error))
            return
        heartbeat = asyncio.create_task(self._send_progress(call.meta.get("progressToken")))
        try:
            result = await self._call_tool(call.name, call.arguments or {})
        finally:
            heartbeat.cancel()
        content = [{"type": "text", "text": result.text.encode(errors="replace").decode()}]
        self._send_message(id=request_id, result={"content": content, "isError": result.is_error})

    async def _send_progress(self, token: object) -> None:
        """Keep the client's idle timeout from expiring."""
        if token is not None:
            for count in itertools.count(1):
                await asyncio.sleep(PROGRESS_INTERVAL_SECONDS)
                self._send_message(method="notifications/progress", params={"progressToken": token, "progress": count})

    def _send_error(self, request_id: RequestId | None, code: int, message: str) -> None:
        self._send_message(id=request_id, error={"code": code, "message": message})

    def _send_message(self, **fields: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(msgspec.json.encode({"jsonrpc": "2.0", **fields}) + b"\n")


async def _read_line(reader: asyncio.StreamReader) -> bytes:
    """Return the next line. An oversized one counts as a disconnect, which fails the client's call at once."""
    try:
        return await reader.readline()
    except ValueError:
        log.warning("The agent sent a message of more than %d bytes to the tool server.", MAX_MESSAGE_BYTES)
        return b""


def _encode_tool(tool: ToolDefinition) -> dict[str, Any]:
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.schema,
        "_meta": {"anthropic/alwaysLoad": True},
    }
