"""Accepts HTTP connections and runs Hypercorn on each.

Hypercorn's own accept loop can neither identify a connection's peer nor abort a connection at shutdown.
"""

import asyncio
import errno
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, cast, override

import anyio
from hypercorn.asyncio.tcp_server import MAX_RECV, TCPServer
from hypercorn.asyncio.worker_context import AsyncioSingleTask, WorkerContext
from hypercorn.config import Config
from hypercorn.events import Closed, RawData
from hypercorn.protocol import ProtocolWrapper
from hypercorn.typing import ASGIFramework

from yak.supervisor.control.client_waits import DISCONNECT_GRACE_SECONDS, ClientWaits
from yak.supervisor.control.descriptor_limits import HTTP_SHARE, DescriptorQuota
from yak.supervisor.gateway.app import Gateway
from yak.supervisor.gateway.errors import encode_error
from yak.supervisor.gateway.hypercorn_adapters import ClosingH11Protocol, DiscardingAppWrapper
from yak.supervisor.gateway.peer_credentials import PeerClosedError
from yak.supervisor.gateway.peer_identity import PeerIdentifier
from yak.supervisor.gateway.plain_requests import PlainRequestProtocol
from yak.supervisor.gateway.services import GatewayServices
from yak.supervisor.processes.caller_origin import OriginResolver
from yak.wire.errors import ErrorCode, YakError

_LISTEN_BACKLOG = 2048
_IDLE_TIMEOUT_SECONDS = 75
"""Longer than the idle timeout of clients, so that they close first and never write to a closing connection."""
_SHUTDOWN_GRACE_SECONDS = 0.4

log = logging.getLogger(__name__)


def open_listener(port: int) -> socket.socket:
    """Return a socket that listens on loopback at `port`. Raise `YakError` if the port cannot be bound."""
    # asyncio sets TCP_NODELAY on accepted sockets only if the protocol is explicit.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        listener.bind(("127.0.0.1", port))
        listener.listen(_LISTEN_BACKLOG)
    except OSError as error:
        listener.close()
        reason = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error.strerror})"
        raise YakError(ErrorCode.UNAVAILABLE, f"Port {port} {reason}. Choose another with --port.") from None
    return listener


async def serve_http(services: GatewayServices, listener: socket.socket, token: str) -> None:
    """Serve the gateway on `listener` until cancelled, then close every connection within a second."""
    connection_manager = _ConnectionManager(Gateway(services, token), services.origin_resolver)
    server = await asyncio.start_server(connection_manager.accept_connection, sock=listener, backlog=_LISTEN_BACKLOG)
    try:
        await anyio.sleep_forever()
    finally:
        with anyio.CancelScope(shield=True):
            server.close()
            await connection_manager.close_connections()


class _IdleTimer(AsyncioSingleTask):
    """Closes an idle connection. A request only records a time, where Hypercorn creates new tasks for each."""

    def __init__(self, close_connection: Callable[[], None]) -> None:
        self._close_connection = close_connection
        self._loop = asyncio.get_running_loop()
        self._idle_start_time: float | None = None
        self._timer_handle = self._loop.call_later(_IDLE_TIMEOUT_SECONDS, self._check_timeout)

    @property
    def is_running(self) -> bool:
        """Whether the connection is idle, with no request in progress."""
        return self._idle_start_time is not None

    @override
    async def restart(self, task_group: object, action: object) -> None:
        self._idle_start_time = self._loop.time()

    @override
    async def stop(self) -> None:
        self._idle_start_time = None

    def close(self) -> None:
        """Cancel the event loop's timer."""
        self._timer_handle.cancel()

    def _check_timeout(self) -> None:
        idle_seconds = 0 if self._idle_start_time is None else self._loop.time() - self._idle_start_time
        if idle_seconds < _IDLE_TIMEOUT_SECONDS:
            self._timer_handle = self._loop.call_later(_IDLE_TIMEOUT_SECONDS - idle_seconds, self._check_timeout)
        else:
            self._close_connection()


class _ConnectionServer(TCPServer):
    """Serves one connection, with `PlainRequestProtocol` in front of Hypercorn's own protocols."""

    @override
    async def _read_data(self) -> None:
        general = self.protocol
        general.protocol = ClosingH11Protocol(
            general.app,
            general.config,
            general.context,
            general.task_group,
            general.state,
            general.ssl,
            general.client,
            general.server,
            general.send,
        )
        self.protocol = cast(ProtocolWrapper, PlainRequestProtocol(general))
        with suppress(OSError):
            while not self.reader.at_eof():
                await self.protocol.handle(RawData(await self.reader.read(MAX_RECV)))
        await self.protocol.handle(Closed())
        if waits := self.lifespan_state["waits"]:  # The client has disconnected during a blocking call.
            self.loop.call_later(DISCONNECT_GRACE_SECONDS, waits.cancel_waits)


class _Connection(NamedTuple):
    writer: asyncio.StreamWriter
    idle_timer: _IdleTimer


class _ConnectionManager:
    """Owns one task for each open connection."""

    def __init__(self, gateway: Gateway, origin_resolver: OriginResolver) -> None:
        self._app = DiscardingAppWrapper(cast(ASGIFramework, gateway))
        self._peer_identifier = PeerIdentifier(origin_resolver)
        self._loop = asyncio.get_running_loop()
        self._config = _build_hypercorn_config()
        self._worker_context = WorkerContext(max_requests=None)
        self._connections: dict[asyncio.Task[None], _Connection] = {}
        self._quota = DescriptorQuota("HTTP", HTTP_SHARE)

    def accept_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Start a task that serves a new connection, or refuse it if too few file descriptors are left."""
        if not self._quota.admit_descriptor(writer.get_extra_info("socket").fileno()):
            writer.write(_build_refusal_response())
            writer.close()
            return
        idle_timer = _IdleTimer(writer.close)
        task = self._loop.create_task(self._serve_connection(reader, writer, idle_timer))
        self._connections[task] = _Connection(writer, idle_timer)
        task.add_done_callback(self._connections.pop)

    async def close_connections(self) -> None:
        """Close the idle connections, and abort the others after a grace period."""
        await self._worker_context.terminated.set()
        for connection in self._connections.values():
            if connection.idle_timer.is_running:
                connection.writer.close()
        await self._wait_for_connections()  # Calls that the shutdown has just failed are still sending their errors.
        for task, connection in self._connections.items():
            connection.writer.transport.abort()
            task.cancel()
        await self._wait_for_connections()

    async def _serve_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, idle_timer: _IdleTimer
    ) -> None:
        try:
            if client_address := writer.get_extra_info("peername"):
                uid, origin = await self._peer_identifier.identify_peer(
                    client_address, writer.get_extra_info("sockname")
                )
                state = {"peer_uid": uid, "origin": origin, "waits": ClientWaits()}
                server = _ConnectionServer(
                    self._app, self._loop, self._config, self._worker_context, state, reader, writer
                )
                server.idle_task = idle_timer
                await server.run()
        except PeerClosedError:
            log.debug("A connection was dropped, because its client closed it before it was identified.")
        except Exception:
            log.exception("A connection failed")
        finally:
            idle_timer.close()
            writer.close()

    async def _wait_for_connections(self) -> None:
        if self._connections:
            await asyncio.wait(self._connections, timeout=_SHUTDOWN_GRACE_SECONDS)


def _build_refusal_response() -> bytes:
    error = YakError(ErrorCode.UNAVAILABLE, "The host has too many open connections. Try again later.")
    body = encode_error(error)
    headers = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n" % len(body)
    return b"HTTP/1.1 %d \r\n%b\r\n%b" % (error.error_code.http_status, headers, body)


def _build_hypercorn_config() -> Config:
    config = Config()
    config.errorlog = log
    config.include_date_header = False
    config.include_server_header = False
    config.keep_alive_max_requests = 2**62
    # 0 is unbounded. A bounded queue deadlocks when a rejected body fills it, and `HttpContext` limits the body's size.
    config.max_app_queue_size = 0
    return config
