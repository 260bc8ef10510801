"""JSON-RPC 2.0 with one message on each line. It does no I/O itself: its owner feeds it bytes."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from yak.actors.backends.json_messages import decode_message
from yak.wire.text import quote_json, truncate_end

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
MAX_OPEN_REQUEST_COUNT = 256
"""The most requests of the agent that may be unanswered at once."""
AUTHENTICATION_REQUIRED = -32000
METHOD_NOT_FOUND = -32601
_INTERNAL_ERROR = -32603
_MAX_QUOTED_LENGTH = 200


class ProtocolError(Exception):
    """The agent has violated the protocol or a limit. The message completes "The agent ..."."""


class RpcError(Exception):
    """The error response to a request."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data


class MessageHandler(Protocol):
    """Receives the agent's messages in order. Either method may raise `msgspec.ValidationError`."""

    def handle_notification(self, method: str, params: Any) -> None:
        """Apply a notification."""

    def handle_request(self, method: str, params: Any) -> Awaitable[Any]:
        """Return the pending result of a request. Raise `RpcError` to refuse it."""


class _ErrorObject(Struct):
    code: int
    message: str = ""
    data: Any = None


class _Envelope(Struct):
    jsonrpc: str
    id: int | str | None = None
    method: str | None = None
    params: Any = None
    result: Any = None
    error: _ErrorObject | None = None


class JsonRpcConnection:
    """One side of a connection, which sends with `write_bytes`."""

    def __init__(self, write_bytes: Callable[[bytes], None], handler: MessageHandler) -> None:
        self._write_bytes = write_bytes
        self._handler = handler
        self._partial_line = bytearray()
        self._request_ids = itertools.count(1)
        self._responses: dict[int | str | None, asyncio.Future[Any]] = {}
        self._response_tasks: set[asyncio.Task[None]] = set()
        self._close_error: Exception | None = None

    @property
    def is_waiting(self) -> bool:
        """Whether a request of the client is unanswered."""
        return bool(self._responses)

    async def send_request(self, method: str, params: dict[str, Any]) -> Any:
        """Return the result of a request. Raise `RpcError`, or the error that the connection was closed with."""
        if self._close_error:
            raise self._close_error
        request_id = next(self._request_ids)
        response = self._responses[request_id] = asyncio.get_running_loop().create_future()
        try:
            self._send_message(id=request_id, method=method, params=params)
            return await response
        finally:
            del self._responses[request_id]

    def send_notification(self, method: str, params: dict[str, Any]) -> None:
        """Send a message that has no response."""
        self._send_message(method=method, params=params)

    def receive_bytes(self, data: bytes) -> None:
        """Handle each message that `data` completes. Raise `ProtocolError` for one that is invalid or too large."""
        *line_ends, remainder = data.split(b"\n")
        for line_end in line_ends:
            self._extend_line(line_end)
            line = bytes(self._partial_line).removeprefix(b"\xef\xbb\xbf").strip()
            self._partial_line.clear()
            if line and not self._close_error:
                self._handle_line(line)
        self._extend_line(remainder)

    def close(self, error: Exception) -> None:
        """Make open and later requests raise `error`, and abandon those of the agent."""
        self._close_error = error
        for response in self._responses.values():
            if not response.done():
                response.set_exception(error)
        for task in self._response_tasks:
            task.cancel()

    def _extend_line(self, data: bytes) -> None:
        if len(self._partial_line) + len(data) > MAX_MESSAGE_BYTES:
            raise ProtocolError(f"sent a message of more than {MAX_MESSAGE_BYTES // 1024 // 1024} MiB")
        self._partial_line += data

    def _handle_line(self, line: bytes) -> None:
        try:
            message = decode_message(line, _Envelope)
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            text = truncate_end(line[: 4 * _MAX_QUOTED_LENGTH].decode(errors="replace"), _MAX_QUOTED_LENGTH)
            raise ProtocolError(f"printed a line that is not a JSON-RPC message: {quote_json(text)}") from None
        try:
            if message.method is None:
                self._handle_response(message)
            elif message.id is None:
                self._handler.handle_notification(message.method, message.params)
            else:
                self._handle_request(message.id, message.method, message.params)
        except msgspec.ValidationError as error:
            raise ProtocolError(f"sent an invalid `{message.method}`: {error}") from None

    def _handle_response(self, message: _Envelope) -> None:
        if message.id is None and message.error:
            raise ProtocolError(f"could not read a request: {truncate_end(message.error.message, _MAX_QUOTED_LENGTH)}")
        response = self._responses.get(message.id)
        if not response or response.done():
            return
        if error := message.error:
            response.set_exception(RpcError(error.code, error.message, error.data))
        else:
            response.set_result(message.result)

    def _handle_request(self, request_id: int | str, method: str, params: Any) -> None:
        if len(self._response_tasks) >= MAX_OPEN_REQUEST_COUNT:
            raise ProtocolError(f"sent more than {MAX_OPEN_REQUEST_COUNT} requests at once")
        try:
            result = asyncio.ensure_future(self._handler.handle_request(method, params))
        except RpcError as error:
            self._send_error(request_id, error.code, error.message)
            return
        task = asyncio.create_task(self._send_response(request_id, result))
        self._response_tasks.add(task)
        task.add_done_callback(self._response_tasks.discard)

    async def _send_response(self, request_id: int | str, result: Awaitable[Any]) -> None:
        try:
            self._send_message(id=request_id, result=await result)
        except Exception:
            log.exception("A request of the agent failed.")
            self._send_error(request_id, _INTERNAL_ERROR, "Internal error")

    def _send_error(self, request_id: int | str, code: int, message: str) -> None:
        self._send_message(id=request_id, error=_ErrorObject(code, message))

    def _send_message(self, **fields: Any) -> None:
        if not self._close_error:
            self._write_bytes(msgspec.json.encode({"jsonrpc": "2.0", **fields}) + b"\n")
