"""A Hypercorn protocol for plain HTTP/1.1 requests, which httptools parses several times faster than h11.

At the first request that is malformed or not plain, Hypercorn's own protocol takes the connection.
"""

import asyncio
import re
from typing import NamedTuple

import httptools
from hypercorn import events as connection_events
from hypercorn.protocol import ProtocolWrapper
from hypercorn.protocol import events as stream_events
from hypercorn.protocol.h11 import STREAM_ID
from hypercorn.protocol.http_stream import HTTPStream

type Headers = list[tuple[bytes, bytes]]

_HEAD_END = b"\r\n\r\n"
_PLAIN_REQUEST_LINE = re.compile(rb"(GET|POST|DELETE) ([!-~]+) HTTP/1\.1\r\n")
_SPECIAL_HEADER_NAMES = frozenset((b"transfer-encoding", b"expect", b"upgrade"))
_MAX_CONTENT_LENGTH_DIGITS = 20
_MAX_JOINED_BODY_BYTES = 64 << 10
"""Copying a larger body behind its head takes longer than a second write."""
_STATUS_CODES_WITHOUT_BODY = (204, 304)
_TRUNCATED_BODY_RESPONSE = b"HTTP/1.1 400 \r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
_STREAM_CLOSED = stream_events.StreamClosed(STREAM_ID)
_IDLE = connection_events.Updated(idle=True)
_BUSY = connection_events.Updated(idle=False)


class PlainRequest(NamedTuple):
    """The head of a request that keeps its connection open, and has a `Content-Length` or no body."""

    method: str
    target: bytes
    headers: Headers
    head_length: int
    body_length: int


class _HeaderCollector:
    def __init__(self) -> None:
        self.headers: Headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value.strip()))


def parse_plain_request(data: bytes, max_head_length: int) -> PlainRequest | None:
    """Return the request that `data` starts with, or None if its head is incomplete, invalid or not plain."""
    request_line = _PLAIN_REQUEST_LINE.match(data)
    head_end_index = data.find(_HEAD_END, 0, max_head_length)
    if not request_line or head_end_index < 0:
        return None
    head_length = head_end_index + len(_HEAD_END)
    collector = _HeaderCollector()
    try:
        httptools.HttpRequestParser(collector).feed_data(data[:head_length])
    except httptools.HttpParserError, httptools.HttpParserUpgrade:
        return None
    values = dict(collector.headers)
    content_length = values.get(b"content-length", b"0")
    is_plain = (
        len(values) == len(collector.headers)
        and b"host" in values
        and _SPECIAL_HEADER_NAMES.isdisjoint(values)
        and values.get(b"connection", b"keep-alive").lower() == b"keep-alive"
        and content_length.isdigit()
        and len(content_length) <= _MAX_CONTENT_LENGTH_DIGITS
    )
    if not is_plain:
        return None
    method, target = request_line.groups()
    return PlainRequest(method.decode(), target, collector.headers, head_length, int(content_length))


class ResponseEncoder:
    """Frames one response. The head of a short body is held back, so that both share one write."""

    def __init__(self) -> None:
        self.has_started = False
        self.is_reusable = False
        """Whether the response is complete, and another may follow it on the connection."""
        self._held_head = b""
        self._remaining_length: int | None = None
        """None for a chunked body."""
        self._closes_connection = False

    def encode_head(self, status_code: int, headers: Headers) -> bytes:
        """Return the bytes to send now. Raise `ValueError` if `headers` contain a line break."""
        self.has_started = True
        lines = [b"HTTP/1.1 %d " % status_code]
        for name, value in headers:
            lines.append(b"%b: %b" % (name, value))
            if name.lower() == b"content-length":
                self._remaining_length = int(value)
            elif name.lower() == b"connection":
                self._closes_connection = b"close" in value.lower()
        if status_code in _STATUS_CODES_WITHOUT_BODY:
            self._remaining_length = 0
        if self._remaining_length is None:
            lines.append(b"transfer-encoding: chunked")
        head = b"\r\n".join(lines) + _HEAD_END
        if not head.count(b"\r") == head.count(b"\n") == len(lines) + 1:
            raise ValueError("A response header contains a line break.")
        if self._remaining_length is None or self._remaining_length > _MAX_JOINED_BODY_BYTES:
            return head
        self._held_head = head
        return b""

    def encode_body(self, data: bytes) -> bytes:
        """Return the bytes to send for `data`. Raise `ValueError` if it exceeds the `Content-Length`."""
        if self._remaining_length is None:
            return b"%x\r\n%b\r\n" % (len(data), data)
        self._remaining_length -= len(data)
        if self._remaining_length < 0:
            raise ValueError("The response's body exceeds its Content-Length.")
        data = self._held_head + data
        self._held_head = b""
        return data

    def encode_end(self) -> bytes:
        """Return the last bytes of the response, which may be none."""
        self.is_reusable = not (self._closes_connection or self._remaining_length)
        return self.encode_body(b"")


class PlainRequestProtocol:
    """Connects plain requests to Hypercorn's `HTTPStream`, with the settings of `general_protocol`."""

    def __init__(self, general_protocol: ProtocolWrapper) -> None:
        self._general_protocol = general_protocol
        self._send = general_protocol.send
        self._is_handed_over = False
        self._is_closed = False
        self._stream: HTTPStream | None = None
        self._stream_ended = asyncio.Event()
        self._unread_body_length = 0
        self._encoder = ResponseEncoder()

    async def handle(self, event: connection_events.Event) -> None:
        """Handle received bytes or the end of the connection. Hypercorn fixes this name."""
        if self._is_handed_over:
            await self._general_protocol.handle(event)
        elif isinstance(event, connection_events.RawData):
            await self._receive_data(event.data)
        elif not self._is_closed:
            self._is_closed = True
            # A failed write of the response also calls this, and holds the lock that `_send` takes.
            if self._unread_body_length and not self._encoder.has_started:
                await self._send(connection_events.RawData(_TRUNCATED_BODY_RESPONSE))
                await self._send(connection_events.Closed())
            await self._close_stream()

    async def _receive_data(self, data: bytes) -> None:
        while data and not self._is_closed:
            if not self._stream:
                data = await self._start_request(data)
            elif self._unread_body_length:
                data = await self._receive_body(self._stream, data)
            else:  # A pipelined request. Nothing more is read until the response before it has ended.
                self._stream_ended.clear()
                await self._stream_ended.wait()

    async def _start_request(self, data: bytes) -> bytes:
        """Start the request at the beginning of `data`, and return the bytes that follow it."""
        general = self._general_protocol
        request = parse_plain_request(data, general.config.h11_max_incomplete_size)
        if request is None:
            self._is_handed_over = True
            await general.handle(connection_events.RawData(data))
            return b""
        await self._send(_BUSY)
        self._unread_body_length = request.body_length
        self._encoder = ResponseEncoder()
        stream = self._stream = HTTPStream(
            general.app,
            general.config,
            general.context,
            general.task_group,
            general.ssl,
            general.client,
            general.server,
            self._handle_stream_event,
            STREAM_ID,
        )
        await stream.handle(
            stream_events.Request(STREAM_ID, request.headers, "1.1", request.method, request.target, general.state)
        )
        remaining_data = await self._receive_body(stream, data[request.head_length :])
        stream.scope["state"]["has_complete_body"] = not self._unread_body_length
        return remaining_data

    async def _receive_body(self, stream: HTTPStream, data: bytes) -> bytes:
        """Pass the part of `data` that is the request's body to the application, and return the rest."""
        chunk = data[: self._unread_body_length]
        self._unread_body_length -= len(chunk)
        await stream.app_put({"type": "http.request", "body": chunk, "more_body": self._unread_body_length > 0})
        return data[len(chunk) :]

    async def _handle_stream_event(self, event: stream_events.Event) -> None:
        data = b""
        match event:
            case stream_events.Response():
                data = self._encoder.encode_head(event.status_code, event.headers)
            case stream_events.Body():
                data = self._encoder.encode_body(event.data)
            case stream_events.EndBody():
                data = self._encoder.encode_end()
            case stream_events.StreamClosed():
                await self._end_request()
        if data:
            await self._send(connection_events.RawData(data))

    async def _end_request(self) -> None:
        is_terminated = self._general_protocol.context.terminated.is_set()
        if is_terminated or self._unread_body_length or not self._encoder.is_reusable:
            self._is_closed = True
        await self._close_stream()
        await self._send(connection_events.Closed() if self._is_closed else _IDLE)

    async def _close_stream(self) -> None:
        if stream := self._stream:
            self._stream = None
            self._stream_ended.set()
            await stream.handle(_STREAM_CLOSED)
