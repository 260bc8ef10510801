"""A light HTTP load generator: prebuilt requests over kept-alive loopback connections, one in flight on each."""

import asyncio
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import httptools
import msgspec
import uvloop
from msgspec import Struct

from bench.timing import Operation

_RESPONSE_TIMEOUT_SECONDS = 300
"""The timeout of one response."""


class LoadResult(Struct, frozen=True):
    """The duration and the request latencies of one load run, in seconds."""

    seconds: float
    cpu_seconds: float
    """The CPU time of the load generator."""
    latencies: list[float]

    @property
    def rate(self) -> float:
        """The number of requests per second."""
        return len(self.latencies) / self.seconds


def build_get_request(port: int, path: str) -> bytes:
    """Return the bytes of a GET request for `path`."""
    return _build_request_head("GET", port, path) + b"\r\n"


def build_post_request(port: int, path: str, document: object, version: str = "1.0") -> bytes:
    """Return the bytes of a POST request with `document` as JSON, for the A2A `version`."""
    body = msgspec.json.encode(document)
    fields = b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
    return _build_request_head("POST", port, path, version) + fields + body


def _build_request_head(method: str, port: int, path: str, version: str = "1.0") -> bytes:
    accept = "Accept: application/json, text/event-stream"
    return f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nA2A-Version: {version}\r\n{accept}\r\n".encode()


class KeepAliveConnection:
    """A connection that is reused, and replaced before a server would close it as idle."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._connection: Connection | None = None
        self._last_use_time = 0.0

    def prepare_call(self, request: bytes) -> Operation:
        """Connect if necessary, and return an operation that sends `request`."""
        if not self._connection or time.monotonic() - self._last_use_time > 4:
            self.close()
            self._connection = Connection(self._port)
        self._last_use_time = time.monotonic()
        return partial(self._connection.call, request)

    def close(self) -> None:
        """Close the current connection, if there is one."""
        if self._connection:
            self._connection.close()


class Connection:
    """A blocking HTTP connection with minimal overhead, for one call at a time."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), _RESPONSE_TIMEOUT_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.body = bytearray()
        self.is_complete = False
        self._parser = httptools.HttpResponseParser(self)

    def call(self, request: bytes) -> str:
        """Send `request`, and return the body of its response."""
        self.body, self.is_complete = bytearray(), False
        self.socket.sendall(request)
        while not self.is_complete:
            self.read()
        return self.body.decode()

    def read(self) -> None:
        """Parse the next bytes from the socket. Raise `ConnectionError` at the end of the stream."""
        if not (data := self.socket.recv(1 << 18)):
            raise ConnectionError("The server closed the connection.")
        self._parser.feed_data(data)

    def close(self) -> None:
        """Close the socket."""
        self.socket.close()

    def on_body(self, chunk: bytes) -> None:
        """Append `chunk` to the body. The parser calls this."""
        self.body += chunk

    def on_message_complete(self) -> None:
        """Mark the response as complete. The parser calls this."""
        self.is_complete = True


def generate_load(port: int, requests: Sequence[bytes], seconds: float, check: Callable[[bytes], None]) -> LoadResult:
    """Repeat each request on its own connection for `seconds`. `check` gets every body, and raises to fail the run."""

    async def run() -> LoadResult:
        loop = asyncio.get_running_loop()
        callers = [_ClientProtocol(request, check) for request in requests]
        try:
            for caller in callers:
                await loop.create_connection(lambda caller=caller: caller, "127.0.0.1", port)
            start, cpu = time.perf_counter(), time.process_time()
            async with asyncio.timeout(seconds + _RESPONSE_TIMEOUT_SECONDS):
                latencies = await asyncio.gather(*(caller.call_until(start + seconds) for caller in callers))
            spent = time.perf_counter() - start, time.process_time() - cpu
            return LoadResult(*spent, [latency for item in latencies for latency in item])
        finally:
            for caller in callers:
                caller.close()

    return uvloop.run(run())


class _ClientProtocol(asyncio.Protocol):
    def __init__(self, request: bytes, check: Callable[[bytes], None]) -> None:
        self._request = request
        self._check = check
        self._parser = httptools.HttpResponseParser(self)
        self._done: asyncio.Future[list[float]] = asyncio.get_running_loop().create_future()
        self._latencies: list[float] = []
        self._body: list[bytes] = []

    def call_until(self, deadline: float) -> asyncio.Future[list[float]]:
        self._deadline = deadline
        self._send()
        return self._done

    def close(self) -> None:
        self._done.cancel()
        if hasattr(self, "_transport"):
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(error or ConnectionError("The server closed a connection in mid-round."))

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError as error:
            self._fail(error.__context__ or error)

    def on_body(self, chunk: bytes) -> None:
        self._body.append(chunk)

    def on_message_complete(self) -> None:
        now, body = time.perf_counter(), b"".join(self._body)
        self._body.clear()
        if (status := self._parser.get_status_code()) != 200:
            raise RuntimeError(f"HTTP {status}: {body[:500]!r}")
        self._check(body)
        self._latencies.append(now - self._send_time)
        if now < self._deadline:
            self._send()
        else:
            self._done.set_result(self._latencies)

    def _send(self) -> None:
        self._send_time = time.perf_counter()
        self._transport.write(self._request)

    def _fail(self, error: BaseException) -> None:
        if not self._done.done():
            self._done.set_exception(error)
