"""A blocking client of the host's control socket, which detects an absent, exited or unresponsive host."""

import itertools
from collections.abc import Callable, Iterator
from typing import Self

import zmq
from msgspec import json, msgpack

from yak.cli.app.errors import create_too_large_error
from yak.cli.client.toolchain import attach_toolchain
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.control import CONTROL_SOCKET, ControlCommand, ControlRequest, GetStatus
from yak.wire.protocol.frames import CallError, CallReply, CallResult, StreamItem
from yak.wire.protocol.operations import MAX_REQUEST_BYTES
from yak.wire.state.paths import HostPaths
from yak.wire.version import BUILD_ID

_PING_INTERVAL_MS = 2000
"""The time without a reply after which the client pings the host."""
_MAX_MISSED_PINGS = 8
"""The host is unresponsive after this many. It is a count, not a duration, so that a system suspend is no failure."""
_PING_REQUEST = ControlRequest(-1, GetStatus())
_UNKNOWN_REQUEST_ID = 0
"""The id in the host's error reply to a request that it does not decode, such as one from another build."""


class HostUnavailableError(YakError):
    """No host listens on the control socket, or the host has exited."""

    def __init__(self, message: str) -> None:
        super().__init__(ErrorCode.UNAVAILABLE, message)


class ControlClient:
    """One connection to the host. The constructor raises `HostUnavailableError` if no host is running.

    `on_idle` is called whenever a pending call has received nothing for one ping interval; it may raise to abandon
    the call. `mcp` marks the requests as made by an MCP client, not by the user.
    """

    def __init__(self, paths: HostPaths, on_idle: Callable[[], None] = lambda: None, *, mcp: bool = False) -> None:
        self._is_mcp = mcp
        self._paths = paths
        self._on_idle = on_idle
        self._request_ids = itertools.count(1)
        no_host_error = HostUnavailableError(
            f"No host is running for {paths.config}. Start one with `yakd start --background`."
        )
        try:
            address = paths.get_socket_address(CONTROL_SOCKET)
        except FileNotFoundError:
            raise no_host_error from None
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.DEALER)
        self._socket.immediate = True
        self._socket.linger = 0
        self._socket.rcvhwm = 0  # a paused pager must not make the host drop this client as too slow
        self._socket.reconnect_ivl = -1  # a new host cannot answer the calls that were made to the old one
        self._monitor = self._socket.get_monitor_socket(
            zmq.EVENT_CONNECTED | zmq.EVENT_CLOSED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
        )
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)
        self._socket.connect(address)
        has_event = self._monitor.poll(_PING_INTERVAL_MS * _MAX_MISSED_PINGS)
        if not has_event or self._read_monitor_event() != zmq.EVENT_CONNECTED:
            self.close()
            raise no_host_error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection, and discard unsent requests."""
        self._socket.disable_monitor()
        self._context.destroy(linger=0)

    def call[T](self, command: ControlCommand, result_type: type[T]) -> T:
        """Send `command`, and return its result as `result_type`. Raise `YakError` if the call or the host fails."""
        (result,) = self._iterate_replies(command)
        return json.decode(result.body or b"null", type=result_type)

    def stream[T](self, command: ControlCommand, item_type: type[T]) -> Iterator[T]:
        """Send `command`, and yield each item as `item_type`. Raise `YakError` if the call or the host fails."""
        decoder = json.Decoder(item_type)
        return (decoder.decode(reply.body) for reply in self._iterate_replies(command) if isinstance(reply, StreamItem))

    def _iterate_replies(self, command: ControlCommand) -> Iterator[StreamItem | CallResult]:
        if not self._is_mcp:
            command = attach_toolchain(command)
        request = ControlRequest(next(self._request_ids), command, self._is_mcp)
        self._send_request(request)
        while True:
            for reply in self._receive_replies():
                if reply.id not in (request.id, _UNKNOWN_REQUEST_ID):
                    continue
                if isinstance(reply, CallError):
                    raise reply.to_error()
                yield reply
                if isinstance(reply, CallResult):
                    return

    def _send_request(self, request: ControlRequest) -> None:
        try:
            body = msgpack.encode(request)
        except UnicodeEncodeError:  # The message omits the value, which may be a key.
            raise YakError(ErrorCode.INVALID_PARAMS, "A path or text is not UTF-8. Rename or convert it.") from None
        except OverflowError:
            raise YakError(ErrorCode.INVALID_PARAMS, "A number is too large: it must fit in 64 bits.") from None
        if len(body) > MAX_REQUEST_BYTES:
            raise create_too_large_error()
        zmq.select([self._monitor], [self._socket], [], _PING_INTERVAL_MS * _MAX_MISSED_PINGS / 1000)
        try:
            self._socket.send_multipart([BUILD_ID.encode(), body], zmq.NOBLOCK)
        except zmq.Again:
            if self._monitor.poll(_PING_INTERVAL_MS):
                raise self._create_disconnected_error() from None
            raise self._create_unresponsive_error() from None

    def _receive_replies(self) -> list[CallReply]:
        for missed_ping_count in range(_MAX_MISSED_PINGS):
            ready_sockets = dict(self._poller.poll(_PING_INTERVAL_MS))
            if self._socket in ready_sockets:
                return msgpack.decode(self._socket.recv(), type=list[CallReply])
            if ready_sockets:
                raise self._create_disconnected_error()
            self._send_request(_PING_REQUEST)
            if missed_ping_count == 0:  # an unresponsive host would block the callback's own calls too
                self._on_idle()
        raise self._create_unresponsive_error()

    def _read_monitor_event(self) -> int:
        # `zmq.utils.monitor` would parse this, but it imports asyncio.
        return memoryview(self._monitor.recv_multipart()[0])[:2].cast("H")[0]

    def _create_unresponsive_error(self) -> YakError:
        return YakError(
            ErrorCode.UNAVAILABLE, f"The host does not answer. See {self._paths.log_file}, and end its process."
        )

    def _create_disconnected_error(self) -> HostUnavailableError:
        return HostUnavailableError(
            "The host stopped before it had answered. Start it again with `yakd start --background`."
        )
