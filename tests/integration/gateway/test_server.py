"""The real HTTP server with a fake router, whose streams can stall or fail, unlike those of an echo agent."""

import asyncio
import re
import socket
import struct
import sys
from contextlib import aclosing, asynccontextmanager
from types import SimpleNamespace

import anyio
import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.utils.errors import A2AError

from yak.supervisor.gateway import http as gateway_http
from yak.supervisor.gateway import server as gateway_server
from yak.supervisor.gateway.auth import Authenticator
from yak.supervisor.gateway.server import open_listener, serve_http
from yak.supervisor.gateway.services import GatewayServices
from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import HostOptions

pytestmark = pytest.mark.anyio

TOKEN = "a-token-for-this-test"
TASK_EVENT = b'{"task":{"id":"t","contextId":"c","status":{"state":"TASK_STATE_WORKING"}}}'
SUBSCRIBE_PATH = "/agents/one/tasks/t:subscribe"


class FakeRouter:
    """Fails every call, and streams the batches of `generate_batches`."""

    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.generate_batches = None
        self.is_healthy = True
        self.stream_closed = anyio.Event()
        self.call_count = 0

    async def call(self, agent, operation, origin):
        self.call_count += 1
        raise RuntimeError("a private detail")

    @asynccontextmanager
    async def stream(self, agent, operation, origin):
        try:
            async with aclosing(self.generate_batches()) as batches:
                yield batches
        finally:
            self.stream_closed.set()


@pytest.fixture
async def router(tmp_path):
    listener = open_listener(0)
    router = FakeRouter(listener.getsockname()[1])
    agents = {"one": SimpleNamespace(id="one", workspace=tmp_path)}
    services = GatewayServices(
        router=router,
        control_service=None,
        registry=SimpleNamespace(host_id="h", port=router.port, agents=agents, list_members=lambda _: list(agents)),
        pool=SimpleNamespace(is_advertised=lambda _: router.is_healthy),
        change_notifier=None,
        origin_resolver=SimpleNamespace(list_agent_sockets=dict),
        options=HostOptions(),
        url=router.url,
    )
    router.server_task = asyncio.create_task(serve_http(services, listener, TOKEN))
    yield router
    router.server_task.cancel()
    await asyncio.wait([router.server_task])


@pytest.fixture
async def http(router):
    headers = {"authorization": f"Bearer {TOKEN}"}
    async with httpx.AsyncClient(base_url=router.url, headers=headers, trust_env=False, timeout=30) as http:
        yield http


@pytest.mark.parametrize("binding", ["HTTP+JSON", "JSONRPC"])
async def test_stream_error_is_raised_by_sdk_client(router, http, binding):
    async def generate_batches():
        yield [TASK_EVENT]
        raise YakError(ErrorCode.UNAVAILABLE, "The actor died.")

    router.generate_batches = generate_batches
    config = ClientConfig(httpx_client=http, supported_protocol_bindings=[binding])
    client = await create_client(f"{router.url}/agents/one/", config)
    events = client.subscribe(types.SubscribeToTaskRequest(id="t"))
    assert (await anext(events)).task.id == "t"
    with pytest.raises(A2AError, match="The actor died"):
        await anext(events)


async def test_idle_stream_sends_keep_alive_until_disconnect(router, http, monkeypatch):
    async def generate_batches():
        yield [TASK_EVENT]
        await anyio.sleep_forever()

    router.generate_batches = generate_batches
    monkeypatch.setattr(gateway_http, "KEEP_ALIVE_SECONDS", 0.01)
    async with http.stream("GET", SUBSCRIBE_PATH) as response, aclosing(response.aiter_lines()) as lines:
        assert [await anext(lines) for _ in range(3)] == [f"data: {TASK_EVENT.decode()}", "", ": keep-alive"]
        assert not router.stream_closed.is_set()
    await router.stream_closed.wait()


async def test_shutdown_with_stalled_client_releases_port(router, http):
    async def generate_batches():
        for _ in range(256):
            yield [b"1" * 2**20]

    router.generate_batches = generate_batches
    async with http.stream("GET", SUBSCRIBE_PATH):
        await http.get("/healthz")
        with pytest.raises(YakError, match=f"Port {router.port} is in use"):
            open_listener(router.port)
        assert not router.stream_closed.is_set()
        router.server_task.cancel()
        await asyncio.wait([router.server_task])
        assert router.stream_closed.is_set()
        open_listener(router.port).close()


async def test_unexpected_exception_is_logged_and_not_exposed(http, caplog):
    response = await http.get("/agents/one/tasks")
    assert response.json()["error"]["code"] == 500
    assert "a private detail" in caplog.text
    assert "a private detail" not in response.text


async def test_failed_agent_is_omitted_from_discovery(router, http):
    assert len((await http.get("/catalog")).json()["entries"]) == 1
    router.is_healthy = False
    assert (await http.get("/catalog")).json()["entries"] == []
    assert (await http.get("/agents/one")).status_code == 503


async def start_upload(router, sent_byte_count):
    """Send all but the last byte of a request, and return the connection's reader and writer."""
    reader, writer = await asyncio.open_connection("127.0.0.1", router.port)
    writer.write(
        f"POST /agents/one/message:send HTTP/1.1\r\nHost: 127.0.0.1:{router.port}\r\nAuthorization: Bearer {TOKEN}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {sent_byte_count + 1}\r\n\r\n".encode()
        + b" " * sent_byte_count
    )
    return reader, writer


@pytest.mark.parametrize("sent_byte_count", [0, 1000])
async def test_stalled_upload_times_out(router, monkeypatch, sent_byte_count):
    monkeypatch.setattr(gateway_http, "BODY_TIMEOUT_SECONDS", 0.05)
    reader, writer = await start_upload(router, sent_byte_count)
    assert (await reader.readline()).startswith(b"HTTP/1.1 408")
    writer.close()


async def test_uploads_share_a_memory_limit_that_exempts_small_requests(router, http, monkeypatch):
    monkeypatch.setattr(gateway_http, "MAX_TOTAL_UPLOAD_BYTES", 2**20 + 1)
    reader, writer = await start_upload(router, 2**20)

    async def post_body(byte_count):
        headers = {"content-type": "application/json"}
        return (await http.post("/agents/one/message:send", content=b" " * byte_count, headers=headers)).status_code

    while gateway_http.HttpContext.total_upload_bytes < 2**20:
        await anyio.sleep(0.01)
    assert [await post_body(2**17), await post_body(100)] == [429, 400]
    writer.write(b" ")
    assert (await reader.readline()).startswith(b"HTTP/1.1 400")
    assert await post_body(2**20) == 400
    writer.close()


HEALTH_REQUEST = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
CLOSING_REQUEST = HEALTH_REQUEST.replace(b"Host", b"Connection: close\r\nHost")


async def read_status_codes(reader, writer):
    """Return the status of each response until the server closes the connection."""
    responses = await reader.read()
    writer.close()
    return [int(code) for code in re.findall(rb"HTTP/1\.1 (\d+)", responses)]


@pytest.mark.parametrize(
    ("last_request", "expected_code"),
    [(CLOSING_REQUEST, 200), (b"GET /healthz HTTP/1.1\r\n\r\n", 400), (b"GET / HTTP/1.1\r\nA: " + b"b" * 2**15, 431)],
    ids=["close", "no host", "long head"],
)
async def test_pipelined_requests_are_answered_in_order(router, last_request, expected_code):
    reader, writer = await start_upload(router, 0)
    writer.write(b" " + HEALTH_REQUEST + last_request)
    assert await read_status_codes(reader, writer) == [400, 200, expected_code]


async def test_truncated_body_is_a_bad_request(router):
    reader, writer = await start_upload(router, 10)
    writer.write_eof()
    assert await read_status_codes(reader, writer) == [400]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells which process calls.")
async def test_request_of_a_client_that_closed_before_identification_is_dropped(router):
    request = f"GET /agents/one/tasks HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode()
    with socket.create_connection(("127.0.0.1", router.port)) as client:  # The server shares this event loop.
        client.sendall(request)
    reader, writer = await asyncio.open_connection("127.0.0.1", router.port)
    writer.write(request.replace(b"\r\n\r\n", b"\r\nConnection: close\r\n\r\n"))
    assert await read_status_codes(reader, writer) == [500]
    assert router.call_count == 1


async def test_reset_before_the_head_of_a_large_response_ends_the_connection(router, monkeypatch):
    client = socket.create_connection(("127.0.0.1", router.port))
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    request_task = asyncio.get_running_loop().create_future()

    def reset_and_refuse(*_):
        client.close()
        request_task.set_result(asyncio.current_task())
        raise YakError(ErrorCode.FORBIDDEN, "x" * (1 << 20))

    monkeypatch.setattr(Authenticator, "check_same_origin", reset_and_refuse)
    client.sendall(b"POST /a2a HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\n")
    _, pending_tasks = await asyncio.wait([await request_task], timeout=10)
    assert not pending_tasks


async def test_unread_body_is_never_parsed_as_a_request(router, monkeypatch):
    monkeypatch.setattr(gateway_http, "_LINGER_SECONDS", 0)
    reader, writer = await asyncio.open_connection("127.0.0.1", router.port)
    writer.write(b"POST /a2a HTTP/1.1\r\nHost: other\r\nContent-Length: 1000\r\n\r\n" + HEALTH_REQUEST)
    assert await read_status_codes(reader, writer) == [403]


async def test_stalled_chunked_upload_is_disconnected(router, monkeypatch):
    monkeypatch.setattr(gateway_http, "BODY_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(gateway_http, "_LINGER_SECONDS", 0)
    reader, writer = await asyncio.open_connection("127.0.0.1", router.port)
    headers = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\nTransfer-Encoding: chunked"
    writer.write(f"POST /a2a HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    with anyio.fail_after(10):
        assert await read_status_codes(reader, writer) == [408]


async def test_response_to_a_client_that_has_left_logs_no_error(router, monkeypatch, caplog):
    reader, writer = await asyncio.open_connection("127.0.0.1", router.port)
    request_task = asyncio.get_running_loop().create_future()

    async def answer_after_disconnect(_agent, _operation, _origin):
        request_task.set_result(asyncio.current_task())
        writer.write_eof()
        await anyio.sleep(0.05)
        return b"{}"

    monkeypatch.setattr(router, "call", answer_after_disconnect)
    writer.write(f"GET /agents/one/tasks HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode())
    await (await request_task)
    assert (await read_status_codes(reader, writer), caplog.messages) == ([], [])


async def test_idle_timeout_spares_a_request_in_progress(router, monkeypatch):
    monkeypatch.setattr(gateway_server, "_IDLE_TIMEOUT_SECONDS", 0.3)
    reader, writer = await start_upload(router, 0)
    assert await read_status_codes(*await asyncio.open_connection("127.0.0.1", router.port)) == []
    writer.write(b" ")
    assert await read_status_codes(reader, writer) == [400]
