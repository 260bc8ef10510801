"""The `/mcp` endpoint, which imports the MCP SDK on first use and in a worker thread."""

import anyio
import anyio.to_thread
from starlette.types import ASGIApp, Receive, Scope, Send

from yak.supervisor.control.service import ControlService
from yak.wire.protocol.operations import CallerOrigin
lazy from yak.supervisor.mcp.http import build_app


class McpEndpoint:
    """An ASGI application that keeps one MCP server for each caller origin."""

    def __init__(self, control_service: ControlService) -> None:
        self._control_service = control_service
        self._apps_by_origin: dict[CallerOrigin, ASGIApp] = {}
        self._load_lock = anyio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass an authenticated request to the MCP server of its origin."""
        origin = scope["state"]["origin"].to_mcp_origin()
        async with self._load_lock:
            if origin not in self._apps_by_origin:
                self._apps_by_origin[origin] = await anyio.to_thread.run_sync(self._load_app, origin)
        await self._apps_by_origin[origin](scope, receive, send)

    def _load_app(self, origin: CallerOrigin) -> ASGIApp:
        return build_app(self._control_service, origin)  # Resolves the lazy import in the worker thread.
