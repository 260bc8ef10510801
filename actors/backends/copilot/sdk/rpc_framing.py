"""Encodes and decodes the runtime's JSON-RPC frames, and drops the notifications that nothing reads."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

type RpcMessage = dict[str, Any]

_HEADER_PREFIX = b"Content-Length:"
_HEADER_END = b"\r\n\r\n"
_MAX_HEADER_BYTES = 64
UNUSED_EVENT_TYPES = frozenset(
    {
        "assistant.message_start",
        "assistant.streaming_delta",
        "assistant.turn_end",
        "hook.end",
        "hook.start",
        "model.call_final_result",
        "model.call_finished",
        "model.call_start",
        "pending_messages.modified",
        "session.indexed_search",
        "session.info",
        "session.managed_settings_resolved",
        "session.mcp_servers_loaded",
        "session.resume",
        "session.skills_loaded",
        "session.start",
        "session.title_changed",
        "session.tools_updated",
        "session.usage_info",
        "system.message",
    }
)
"""Two thirds of a turn's events. Neither the SDK nor the backend reads them, but the SDK would convert each one."""


class FrameDecoder:
    """Splits the runtime's output into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def decode_messages(self, data: bytes) -> Iterator[RpcMessage]:
        """Yield the used messages that `data` completes. Raise `ValueError` for an invalid frame."""
        self._buffer += data
        while (body := self._pop_body()) is not None:
            message = _decode_body(body)
            if not _is_unused(message):
                yield message

    def _pop_body(self) -> bytearray | None:
        buffer = self._buffer
        header_length = buffer.find(_HEADER_END, 0, _MAX_HEADER_BYTES)
        if header_length < 0 and len(buffer) < _MAX_HEADER_BYTES:
            return None
        if header_length < 0 or not buffer.startswith(_HEADER_PREFIX):
            raise ValueError("The runtime's output has no Content-Length header.")
        start = header_length + len(_HEADER_END)
        end = start + int(buffer[len(_HEADER_PREFIX) : header_length])
        if len(buffer) < end:
            return None
        body = buffer[start:end]
        del buffer[:end]
        return body


def encode_frame(message: RpcMessage) -> bytes:
    """Return `message` with its header."""
    body = json.dumps(message, separators=(",", ":")).encode()
    return b"%s %d%s%s" % (_HEADER_PREFIX, len(body), _HEADER_END, body)


def _decode_body(body: bytearray) -> RpcMessage:
    try:
        return msgspec.json.decode(body, type=dict[str, Any])
    except msgspec.DecodeError:  # It is faster, but refuses a lone surrogate and a number out of range.
        return dict(json.loads(body))


def _is_unused(message: RpcMessage) -> bool:
    method = message.get("method")
    if method == "session.event":
        return message["params"]["event"]["type"] in UNUSED_EVENT_TYPES
    return method == "session.lifecycle"
