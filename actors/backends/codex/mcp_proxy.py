"""Redacts what the user's HTTP MCP servers send to Codex, through a reverse proxy on loopback."""

import asyncio
import http.client
import io
import logging
import re
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import anyio
import httpx

from yak.actors.backends.codex.mcp_filter import redact_message
from yak.actors.backends.tool_server.connection_tasks import ConnectionTasks
from yak.actors.backends.tool_server.endpoint import MAX_MESSAGE_BYTES
from yak.wire.providers.network import create_ssl_context, find_proxy

log = logging.getLogger(__name__)

PROXY_HOST = "127.0.0.1"
_CONNECT_TIMEOUT_SECONDS = 30
_DROPPED_REQUEST_HEADERS = ("host", "connection", "content-length", "accept-encoding")
_RESPONSE_HEADERS = (b"content-type", b"mcp-protocol-version", b"mcp-session-id")
_UNAUTHORIZED_MESSAGE = (
    "The MCP server {name!r} needs a valid token, and a sign-in by `codex mcp login` does not apply under yakd. "
    "Set `bearer_token_env_var` or `http_headers` for it in Codex's config.toml."
)
_REQUEST_ERRORS = (httpx.HTTPError, httpx.InvalidURL, http.client.HTTPException, ValueError, asyncio.LimitOverrunError)
_EVENT_END = re.compile(rb"\r?\n\r?\n")


class _Upstream(NamedTuple):
    name: str
    url: str


class McpProxy:
    """Forwards the requests of one Codex process that works in `directory`. It adds no credentials.

    It passes to `report_problem` why a server cannot be used, since Codex knows only the proxy's URL.
    """

    def __init__(self, directory: Path, report_problem: Callable[[str], None]) -> None:
        self._report_problem = report_problem
        self._directory = directory
        self._server: asyncio.Server | None = None
        self._upstreams_by_path: dict[str, _Upstream] = {}
        self._connection_tasks = ConnectionTasks(self._serve_request)

    async def add_server(self, name: str, url: str) -> str:
        """Return the URL that Codex must use in place of `url`. Its path is random, since `url` may hold a key."""
        self._server = self._server or await asyncio.start_server(self._connection_tasks.start_task, PROXY_HOST, 0)
        path = f"/{secrets.token_hex(16)}"
        self._upstreams_by_path[path] = _Upstream(name, url)
        return f"http://{PROXY_HOST}:{self._server.sockets[0].getsockname()[1]}{path}"

    async def close(self) -> None:
        """Stop listening, and end every request."""
        if self._server:
            self._server.close()
        await self._connection_tasks.cancel_tasks()

    async def _serve_request(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                method, path, _ = (await reader.readuntil(b"\r\n")).decode().split()
                fields = http.client.parse_headers(io.BytesIO(await reader.readuntil(b"\r\n\r\n")))
                if not (upstream := self._upstreams_by_path.get(path)):
                    writer.write(_encode_head(HTTPStatus.NOT_FOUND, []))
                    return
                headers = [item for item in fields.items() if item[0].lower() not in _DROPPED_REQUEST_HEADERS]
                body = await reader.readexactly(int(fields.get("content-length", 0)))
                request = httpx.Request(method, upstream.url, headers=headers, content=body)
                with anyio.CancelScope() as scope:  # A stream that Codex has left may never send another event.
                    close_task = asyncio.create_task(_cancel_when_closed(reader, scope))
                    try:
                        await self._forward_request(upstream.name, request, writer)
                    finally:
                        close_task.cancel()
        except _REQUEST_ERRORS as error:
            log.warning("A request to an MCP server failed: %s", type(error).__name__)  # its text may have the URL

    async def _forward_request(self, name: str, request: httpx.Request, writer: asyncio.StreamWriter) -> None:
        transport = httpx.AsyncHTTPTransport(verify=create_ssl_context(), proxy=find_proxy(request.url))
        timeout = httpx.Timeout(None, connect=_CONNECT_TIMEOUT_SECONDS)  # Codex has its own timeouts
        async with httpx.AsyncClient(transport=transport, timeout=timeout, follow_redirects=True) as client:
            try:
                response = await client.send(request, stream=True)
            except httpx.HTTPError as error:
                self._refuse_request(writer, f"The MCP server {name!r} cannot be reached: {type(error).__name__}.")
                return
            if response.status_code == HTTPStatus.UNAUTHORIZED:
                self._refuse_request(writer, _UNAUTHORIZED_MESSAGE.format(name=name))
                return
            writer.write(_encode_head(response.status_code, response.headers.raw))
            is_stream = response.headers.get("content-type", "").startswith("text/event-stream")
            async for message in _iter_messages(response, is_stream=is_stream):
                redact = _redact_event if is_stream else redact_message
                writer.write(await asyncio.to_thread(redact, message, self._directory))
                await writer.drain()

    def _refuse_request(self, writer: asyncio.StreamWriter, problem: str) -> None:
        """Answer with status 502, because after a 401 Codex would advise `codex mcp login`."""
        writer.write(_encode_head(HTTPStatus.BAD_GATEWAY, [(b"content-type", b"text/plain")]) + problem.encode())
        self._report_problem(problem)


async def _cancel_when_closed(reader: asyncio.StreamReader, scope: anyio.CancelScope) -> None:
    with suppress(ConnectionError):
        await reader.read(1)
    scope.cancel()


def _encode_head(status_code: int, headers: list[tuple[bytes, bytes]]) -> bytes:
    """Return the head of a response whose body ends with the connection."""
    lines = [b"%b: %b\r\n" % header for header in headers if header[0].lower() in _RESPONSE_HEADERS]
    return b"HTTP/1.1 %d \r\n%bconnection: close\r\n\r\n" % (status_code, b"".join(lines))


async def _iter_messages(response: httpx.Response, *, is_stream: bool) -> AsyncIterator[bytes]:
    """Yield each event of a stream, or else the whole body. Raise `ValueError` if one exceeds `MAX_MESSAGE_BYTES`."""
    buffer = b""
    async for chunk in response.aiter_bytes():
        buffer += chunk
        if is_stream and b"\n" in chunk:
            *events, buffer = _EVENT_END.split(buffer)
            for event in events:
                yield event
        if len(buffer) > MAX_MESSAGE_BYTES:
            raise ValueError("The message exceeds MAX_MESSAGE_BYTES.")
    if buffer and not is_stream:
        yield buffer


def _redact_event(event: bytes, directory: Path) -> bytes:
    """Return the server-sent `event` with its data redacted. Blocks."""
    lines = event.splitlines()
    data = b"\n".join(line.removeprefix(b"data:") for line in lines if line.startswith(b"data:"))
    fields = b"".join(line + b"\n" for line in lines if not line.startswith(b"data:"))
    message = redact_message(data, directory)
    return fields + (b"data: " + message if message else b"") + b"\n"
