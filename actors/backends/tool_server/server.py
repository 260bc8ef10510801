"""Serves the host's tools to one session of an external agent, on behalf of its running turn."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from yak.actors.backends.base import ToolDefinition, TurnInput, TurnListener
from yak.actors.backends.tool_server.calls import NO_TURN_RESULT, QUESTION_TOOL, ToolResult, TurnCalls
from yak.actors.backends.tool_server.connection import SERVER_NAME as SERVER_NAME
from yak.actors.backends.tool_server.connection import McpConnection
from yak.actors.backends.tool_server.endpoint import PrivateEndpoint

log = logging.getLogger(__name__)

DEFAULT_MAX_WAIT_SECONDS = 50.0
"""Below the default request timeout of the MCP SDKs."""
TOOL_LIST_TIMEOUT_SECONDS = 2.0

type ToolHandler = Callable[[dict[str, Any]], Awaitable[str]]


class BackendTool(Struct, frozen=True):
    """A tool that a backend implements. Its `handler` has no timeout, and must redact and limit its own result."""

    definition: ToolDefinition
    handler: ToolHandler


class ToolServer:
    """The MCP server of one session, which lists `backend_tools`, the turn's `tools` and the question tool.

    A result that is too long is saved in `overflow_directory`, which the model must be allowed to read. A call that
    takes `max_wait_seconds` tells the model to repeat it; pass None if the agent has no timeout for tool calls.
    `hooks` are unlisted tools, which the agent's own hooks call.
    """

    def __init__(
        self,
        tools: tuple[ToolDefinition, ...],
        overflow_directory: Path,
        *,
        max_wait_seconds: float | None = DEFAULT_MAX_WAIT_SECONDS,
        backend_tools: Sequence[BackendTool] = (),
        hooks: Mapping[str, ToolHandler] = {},
    ) -> None:
        self._tools = tools
        self._overflow_directory = overflow_directory
        self._max_wait_seconds = max_wait_seconds
        self._backend_tools = {tool.definition.name: tool for tool in backend_tools}
        self._hooks = hooks
        self._endpoint = PrivateEndpoint(self._serve_connection)
        self._connections: set[McpConnection] = set()
        self._calls: TurnCalls | None = None

    @property
    def is_connected(self) -> bool:
        """Whether the agent has a connection."""
        return bool(self._connections)

    async def start_listening(self) -> list[str]:
        """Start listening, and return the command that the agent must run as a stdio MCP server. It holds no secret."""
        return await self._endpoint.start_listening()

    @asynccontextmanager
    async def bind_turn(
        self, turn: TurnInput, listener: TurnListener, on_error: Callable[[Exception], None]
    ) -> AsyncIterator[None]:
        """Serve the tools of `turn` through `listener`, and cancel the open calls on exit.

        An exception from the listener or a hook, including `TurnPaused`, goes to `on_error`, which must end the turn.
        That call and later tool calls stay unanswered until the exit.
        """
        await self._update_tools(turn.tools)
        calls = TurnCalls(
            turn,
            listener,
            on_error=on_error,
            overflow_directory=self._overflow_directory,
            max_wait_seconds=self._max_wait_seconds,
        )
        self._calls = calls
        try:
            yield
        finally:
            self._calls = None
            await calls.close()

    async def close(self) -> None:
        """Stop listening, and end the relays."""
        await self._endpoint.close()

    async def _update_tools(self, tools: tuple[ToolDefinition, ...]) -> None:
        if tools == self._tools:
            return
        self._tools = tools
        connections = list(self._connections)
        for connection in connections:
            connection.announce_tool_change()
        try:
            async with asyncio.timeout(TOOL_LIST_TIMEOUT_SECONDS):
                for connection in connections:
                    await connection.has_current_tools.wait()
        except TimeoutError:
            log.warning("The agent did not list its tools again after they changed.")

    async def _serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = McpConnection(writer, self._list_tools, self._call_tool)
        self._connections.add(connection)
        try:
            await connection.serve_requests(reader)
        finally:
            self._connections.discard(connection)

    def _list_tools(self) -> list[ToolDefinition]:
        return [*(tool.definition for tool in self._backend_tools.values()), QUESTION_TOOL, *self._tools]

    async def _call_tool(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        if not self._calls:
            return NO_TURN_RESULT
        if hook := self._hooks.get(name):
            return await self._calls.call_handler(partial(hook, arguments), is_hook=True)
        if tool := self._backend_tools.get(name):
            return await self._calls.call_handler(partial(tool.handler, arguments), is_hook=False)
        return await self._calls.call_tool(name, arguments)
