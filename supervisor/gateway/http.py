"""Reads a size-limited request body and sends JSON or server-sent events, on plain ASGI."""

import asyncio
import mmap
from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import ClassVar
from urllib.parse import parse_qsl

import anyio
from starlette.types import Receive, Scope, Send

from yak.supervisor.control.client_waits import ClientWaits
from yak.supervisor.gateway.errors import convert_to_client_error, encode_error
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.operations import MAX_REQUEST_BYTES

KEEP_ALIVE_SECONDS = 3.0
"""Less than the 5 s read timeout of httpx, which the official A2A client uses."""
BODY_TIMEOUT_SECONDS = 60.0
MAX_TOTAL_UPLOAD_BYTES = 128 << 20
"""The memory for all incomplete request bodies together."""
_SMALL_BODY_BYTES = 64 << 10
"""A body up to this size is always accepted, so that stalled uploads do not block other requests."""
_LINGER_SECONDS = 2.0
_JSON_TYPE = b"application/json"
_A2A_JSON_TYPE = b"application/a2a+json"
_STREAM_HEADERS = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
)

type EventStream = AbstractAsyncContextManager[AsyncIterable[list[bytes]]]
"""Yields batches of JSON-encoded events while it is open."""
type ErrorEncoder = Callable[[YakError], bytes]


class ClientDisconnectedError(Exception):
    """The client closed the connection before its request was complete."""


def check_request_size(byte_count: int) -> None:
    """Raise `YakError` if `byte_count` exceeds `MAX_REQUEST_BYTES`."""
    if byte_count > MAX_REQUEST_BYTES:
        message = f"The request is over {MAX_REQUEST_BYTES >> 20} MiB. Put large files in the workspace instead."
        raise YakError(ErrorCode.TOO_LARGE, message)


class HttpContext:
    """One HTTP request and its response. `body` is empty until `read_body` returns."""

    __slots__ = ("_has_unread_body", "_is_streaming", "_receive", "_send", "body", "headers", "scope")
    total_upload_bytes: ClassVar[int] = 0

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.body = b""
        self._receive = receive
        self._send = send
        self._has_unread_body = True
        self._is_streaming = False

    @property
    def waits(self) -> ClientWaits:
        """The connection's blocking calls, which are cancelled after the client has disconnected."""
        waits: ClientWaits = self.scope["state"]["waits"]
        return waits

    def parse_query(self) -> dict[str, str]:
        """Return the query parameters. Raise `YakError` if they are not UTF-8."""
        if not self.scope["query_string"]:
            return {}
        try:
            return dict(parse_qsl(self.scope["query_string"].decode(), errors="strict"))
        except UnicodeDecodeError:
            raise YakError(ErrorCode.INVALID_PARAMS, "The query string is not UTF-8.") from None

    def get_a2a_version(self) -> str:
        """Return the `A2A-Version` header or query parameter, or an empty string if there is neither."""
        return self.headers.get(b"a2a-version", b"").decode("latin-1") or self.parse_query().get("A2A-Version", "")

    async def read_body(self) -> None:
        """Read the request into `body`.

        Raise `YakError` if it is too large or too slow, if its content type is not JSON, or if other uploads hold too
        much memory. Raise `ClientDisconnectedError` if the client disconnects first.
        """
        content_length = self.headers.get(b"content-length", b"")
        if content_length.isdigit():
            check_request_size(int(content_length))
        if self.scope["state"].get("has_complete_body"):  # It needs no buffer and no timer.
            body = await self._read_chunk()
            self._validate_body(len(body))
            self.body = body
        else:
            self.body = await self._read_upload()

    async def send_response(
        self,
        body: bytes,
        status_code: int = 200,
        headers: Iterable[tuple[bytes, bytes]] = (),
        content_type: bytes | None = None,
    ) -> None:
        """Send a complete response. `content_type` defaults to the JSON type that the client accepts."""
        if content_type is None:
            content_type = _A2A_JSON_TYPE if _A2A_JSON_TYPE in self.headers.get(b"accept", b"") else _JSON_TYPE
        all_headers = [(b"content-type", content_type), (b"content-length", b"%d" % len(body)), *headers]
        await self._send({"type": "http.response.start", "status": status_code, "headers": all_headers})
        if self._has_unread_body:
            # Closing while the client is still sending resets the connection, and the response may be lost.
            await self._write_chunk(body)
            body = b""
            with anyio.move_on_after(_LINGER_SECONDS):
                while self._has_unread_body:
                    self._has_unread_body = (await self._receive()).get("more_body", False)
        await self._send({"type": "http.response.body", "body": body})

    async def send_error(self, error: YakError, error_encoder: ErrorEncoder = encode_error) -> None:
        """Send `error` with its HTTP status and the headers that the status calls for."""
        headers = []
        if self._has_unread_body:
            headers.append((b"connection", b"close"))
        if error.error_code is ErrorCode.UNAUTHENTICATED:
            headers.append((b"www-authenticate", b"Bearer"))
        elif error.error_code is ErrorCode.BUSY:
            headers.append((b"retry-after", b"1"))
        await self.send_response(error_encoder(error), error.error_code.http_status, headers)

    async def send_method_not_allowed(self, allowed_methods: str) -> None:
        """Send status 405 with `allowed_methods` as the `Allow` header."""
        error = YakError(ErrorCode.INVALID_REQUEST, f"This path takes {allowed_methods}.")
        await self.send_response(encode_error(error, 405), 405, [(b"allow", allowed_methods.encode())])

    async def send_events(
        self,
        stream: EventStream,
        event_encoder: Callable[[bytes], bytes] = bytes,
        error_encoder: ErrorEncoder = encode_error,
    ) -> None:
        """Send `stream` as server-sent events until it ends or the client disconnects.

        Raise an error that precedes the first event, so that the caller can send its HTTP status. Send a later one as
        an `error` event.
        """
        client_error = None
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(self._monitor_connection, task_group.cancel_scope)
            try:
                async with stream as batches:
                    async for batch in batches:
                        await self._start_stream()
                        await self._write_chunk(b"".join([b"data: %b\n\n" % event_encoder(event) for event in batch]))
            except Exception as error:
                client_error = convert_to_client_error(error)
            task_group.cancel_scope.cancel()
        if client_error is None:
            await self.end_stream()
        elif self._is_streaming:
            await self.end_stream(error_encoder(client_error))
        else:
            raise client_error

    async def end_stream(self, error_body: bytes | None = None) -> None:
        """End the event stream, starting it first if necessary. Send `error_body` as a final `error` event."""
        await self._start_stream()
        final_chunk = b"event: error\ndata: %b\n\n" % error_body if error_body else b""
        await self._send({"type": "http.response.body", "body": final_chunk})

    async def _monitor_connection(self, stream_scope: anyio.CancelScope) -> None:
        """Send keep-alive comments, and cancel `stream_scope` when the client disconnects."""
        while not stream_scope.cancel_called:
            with anyio.move_on_after(KEEP_ALIVE_SECONDS) as timeout_scope:
                await self._receive()  # The body has been read, so the next message can only be a disconnect.
                stream_scope.cancel()
            if timeout_scope.cancelled_caught and self._is_streaming:
                await self._write_chunk(b": keep-alive\n\n")

    async def _start_stream(self) -> None:
        if not self._is_streaming:
            await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            self._is_streaming = True

    async def _write_chunk(self, chunk: bytes) -> None:
        await self._send({"type": "http.response.body", "body": chunk, "more_body": True})

    async def _read_chunk(self) -> bytes:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnectedError
        self._has_unread_body = message.get("more_body", False)
        chunk: bytes = message.get("body", b"")
        return chunk

    async def _read_upload(self) -> bytes:
        byte_count = 0
        # A mapping uses only the pages that are written, and returns them to the system, which the heap would not.
        with mmap.mmap(-1, MAX_REQUEST_BYTES, mmap.MAP_PRIVATE) as buffer:
            try:
                async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                    while self._has_unread_body:
                        chunk = await self._read_chunk()
                        byte_count += len(chunk)
                        HttpContext.total_upload_bytes += len(chunk)
                        self._validate_body(byte_count)
                        buffer.write(chunk)
            except TimeoutError:
                message = f"The request's body was incomplete after {BODY_TIMEOUT_SECONDS:g} s."
                raise YakError(ErrorCode.REQUEST_TIMEOUT, message) from None
            finally:
                HttpContext.total_upload_bytes -= byte_count
            return buffer[:byte_count]

    def _validate_body(self, byte_count: int) -> None:
        check_request_size(byte_count)
        if byte_count and not self._has_json_content_type():
            raise YakError(ErrorCode.NOT_JSON, "The body must be JSON. Send `Content-Type: application/json`.")
        if byte_count > _SMALL_BODY_BYTES and HttpContext.total_upload_bytes > MAX_TOTAL_UPLOAD_BYTES:
            message = f"Uploads in progress hold {MAX_TOTAL_UPLOAD_BYTES >> 20} MiB. Try again later."
            raise YakError(ErrorCode.BUSY, message)

    def _has_json_content_type(self) -> bool:
        media_type = self.headers.get(b"content-type", b"").partition(b";")[0]
        return media_type.strip().lower() in (_JSON_TYPE, _A2A_JSON_TYPE)
