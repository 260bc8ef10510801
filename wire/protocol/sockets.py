"""A ZeroMQ socket for anyio, on asyncio or trio. One task receives; any task sends, without waiting."""

import socket
import struct
from collections.abc import Callable
from contextlib import suppress

import anyio
import anyio.lowlevel
import zmq

# Plain ints: arithmetic on pyzmq's enums costs more than the calls that take them.
_NO_WAIT = int(zmq.DONTWAIT)
_NO_WAIT_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)
_READABLE = int(zmq.POLLIN)
_EVENTS = int(zmq.EVENTS)
_BackendSocket = zmq.backend.Socket
_MAX_BATCH_SIZE = 64
_MONITOR_ADDRESS = "inproc://monitor"
_MONITOR_EVENT = struct.Struct("=HI")
"""The type of an event, and its file descriptor."""


class PeerDisconnectedError(Exception):
    """The router has no connection to the peer. Nothing was sent."""


class SendBufferFullError(Exception):
    """The peer's backlog is full. Nothing was sent."""


def get_sender_pid(part: zmq.Frame) -> int | None:
    """Return the pid of the process that opened the ipc connection of `part`, or None except on Linux."""
    try:
        fields = str(part.get("Peer-Address")).split(":")  # host:uid:gid:pid
    except zmq.ZMQError:
        return None
    return int(fields[3]) if len(fields) == 4 and fields[3].isdecimal() else None


def _shut_down_connection(descriptor: int, path: str) -> None:
    """Make ZeroMQ close `descriptor`, unless it has been reused for something other than a connection to `path`."""
    with suppress(OSError):
        connection = socket.socket(fileno=descriptor)
        try:
            if connection.getsockname() == path:
                connection.shutdown(socket.SHUT_RDWR)
        finally:
            connection.detach()


class AsyncSocket:
    """A ZeroMQ socket. Without `context` it has its own, so it must be created after any fork."""

    def __init__(self, socket_type: int, backlog: int, context: zmq.Context[zmq.Socket[bytes]] | None = None) -> None:
        self._context = context or zmq.Context()
        self._socket = self._context.socket(socket_type)
        self._socket.linger = 0
        self._socket.sndhwm = backlog
        self._descriptor = self._socket.fileno()
        self._is_waiting = False

    @classmethod
    def bind_router(cls, address: str, backlog: int = 0) -> AsyncSocket:
        """Bind a ROUTER to `address`. `backlog` limits the unsent messages for each peer; 0 is no limit."""
        instance = cls(zmq.ROUTER, backlog)
        instance._socket.router_mandatory = True  # or it drops messages silently
        instance._socket.backlog = 1024
        instance.bind_address(address)
        return instance

    @classmethod
    def connect_dealer(cls, address: str, identity: bytes) -> AsyncSocket:
        """Connect a DEALER with this `identity` to `address`."""
        instance = cls(zmq.DEALER, 0)
        instance._socket.identity = identity
        instance._socket.connect(address)
        return instance

    def bind_address(self, address: str) -> None:
        """Accept connections at `address`, and keep those that are open. Raise `OSError` on failure."""
        try:
            self._socket.bind(address)
        except zmq.ZMQError as error:
            raise OSError(error.errno, error.strerror) from error

    def send(self, body: bytes, peer: bytes | None = None) -> None:
        """Send `body` without blocking. Raise `SendBufferFullError`, or `PeerDisconnectedError` for a lost `peer`."""
        try:
            if peer is not None:
                _BackendSocket.send(self._socket, peer, _NO_WAIT_MORE)
            _BackendSocket.send(self._socket, body, _NO_WAIT)
        except zmq.Again:
            raise SendBufferFullError from None
        except zmq.ZMQError as error:
            if error.errno == zmq.EHOSTUNREACH:
                raise PeerDisconnectedError from None
            raise
        finally:
            # The descriptor is edge-triggered, and a send can use up the edge that the receiver waits for.
            if self._is_waiting and self._is_readable():
                anyio.notify_closing(self._descriptor)  # only wakes the receiver, for less than a cancel scope costs

    async def receive(self) -> list[list[zmq.Frame]]:
        """Wait for one or more messages, and return each as its parts. Cancellation loses none."""
        if self._is_readable():
            await anyio.lowlevel.checkpoint()
        while not self._is_readable():
            self._is_waiting = True
            try:
                await anyio.wait_readable(self._descriptor)
            except anyio.ClosedResourceError:
                pass
            finally:
                self._is_waiting = False
        messages = [self._receive_message()]
        while len(messages) < _MAX_BATCH_SIZE and self._is_readable():
            messages.append(self._receive_message())
        return messages

    async def filter_connections(self, admit_descriptor: Callable[[int], bool]) -> None:
        """Until cancelled, disconnect each new peer of a bound ipc socket that `admit_descriptor` refuses."""
        path = self._socket.get_string(zmq.LAST_ENDPOINT).removeprefix("ipc://")
        monitor = AsyncSocket(zmq.PAIR, 0, self._context)
        monitor._socket.rcvhwm = 0  # ZeroMQ's I/O thread blocks while a monitor's queue is full
        self._socket.monitor(_MONITOR_ADDRESS, zmq.EVENT_ACCEPTED)
        try:
            monitor._socket.connect(_MONITOR_ADDRESS)
            while True:
                for event, _ in await monitor.receive():
                    _, descriptor = _MONITOR_EVENT.unpack(event.bytes)
                    if not admit_descriptor(descriptor):
                        _shut_down_connection(descriptor, path)
        finally:
            self._socket.disable_monitor()
            monitor._socket.close()

    def close(self) -> None:
        """Close the socket and its context, and discard unsent messages."""
        self._socket.close()
        self._context.term()

    def _is_readable(self) -> bool:
        events = self._socket.get(_EVENTS)
        return isinstance(events, int) and bool(events & _READABLE)

    def _receive_message(self) -> list[zmq.Frame]:
        parts = [self._socket.recv(_NO_WAIT, copy=False)]
        while parts[-1].more:
            parts.append(self._socket.recv(_NO_WAIT, copy=False))
        return parts
