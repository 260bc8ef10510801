"""The proxy for HTTP MCP servers, between a plain client and a plain server."""

import asyncio
import socket
from contextlib import aclosing, asynccontextmanager

import httpx
import pytest

from yak.actors.backends.codex.mcp_proxy import McpProxy

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def open_proxy(directory, problems):
    proxy = McpProxy(directory, problems.append)
    try:
        yield proxy
    finally:
        await proxy.close()


async def test_event_is_forwarded_at_once_and_an_abandoned_stream_is_closed(tmp_path):
    stream_closed = asyncio.Event()

    async def serve_stream(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b'HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\nid: 7\ndata: {"a": 1}\n\n')
        await reader.read()
        writer.close()
        stream_closed.set()

    server = await asyncio.start_server(serve_stream, "127.0.0.1", 0)
    async with server, asyncio.timeout(60), open_proxy(tmp_path, []) as proxy:
        url = await proxy.add_server("events", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        client = httpx.AsyncClient(trust_env=False, timeout=60)
        async with client, client.stream("GET", url) as response, aclosing(response.aiter_lines()) as lines:
            assert [await anext(lines), await anext(lines)] == ["id: 7", 'data: {"a": 1}']
        await stream_closed.wait()


async def test_unreachable_server_is_reported_and_an_unknown_path_is_refused(tmp_path):
    problems = []
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        async with open_proxy(tmp_path, problems) as proxy, httpx.AsyncClient(trust_env=False) as client:
            url = await proxy.add_server("down", f"http://127.0.0.1:{unused_socket.getsockname()[1]}/?key=private")
            responses = [await client.post(target, timeout=60) for target in (url, url, url[:-1])]
    assert [response.status_code for response in responses] == [502, 502, 404]
    assert set(problems) == {responses[0].text} == {"The MCP server 'down' cannot be reached: ConnectError."}
