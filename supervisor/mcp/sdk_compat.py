"""Every dependency on the internals of the MCP SDK. Review this module when the SDK is upgraded."""

import logging
from typing import Any, override

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types import CallToolResult, InputRequiredResult, TextContent
from starlette.types import ASGIApp, Receive, Scope, Send

from yak.wire.protocol.operations import MAX_REQUEST_BYTES


class StrictMcpServer(MCPServer):
    """Rejects unknown arguments, which the SDK drops. A misspelled `agent` or `worktree` would misdirect a task."""

    @override
    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context | None = None
    ) -> CallToolResult | InputRequiredResult:
        parameters_by_tool = {tool.name: tool.input_schema["properties"] for tool in await self.list_tools()}
        parameters = parameters_by_tool.get(name)
        if parameters and (unknown_names := arguments.keys() - parameters):
            message = f"{name} has no argument {min(unknown_names)!r}. It takes: {', '.join(parameters)}."
            return build_error_result(message)
        return await super().call_tool(name, arguments, context)


def build_error_result(message: str) -> CallToolResult:
    """Return a failed tool result whose text is `message`."""
    return CallToolResult(content=[TextContent(text=message)], is_error=True)


def build_stateless_app(server: MCPServer) -> ASGIApp:
    """Return an ASGI application that serves `server` without sessions and needs no lifespan events."""
    logging.getLogger("mcp").setLevel(logging.WARNING)
    server.streamable_http_app()  # Creates `session_manager`, the only public reference to the low-level server.
    low_level_server = server.session_manager.app

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        # Each request has its own manager, so that the tasks that it starts end with it.
        manager = StreamableHTTPSessionManager(
            low_level_server, stateless=True, max_request_body_size=MAX_REQUEST_BYTES
        )
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    return handle_request
