"""Serves `yakctl` on a ZeroMQ socket that only the host's own user can connect to."""

import functools
import logging
from collections import defaultdict
from contextlib import nullcontext, suppress

import anyio
from msgspec import DecodeError, msgpack

from yak.supervisor.control.client_waits import DISCONNECT_GRACE_SECONDS, ClientWaits, is_wait_command
from yak.supervisor.control.descriptor_limits import CONTROL_SHARE, DescriptorQuota
from yak.supervisor.control.service import ControlService
from yak.supervisor.processes.caller_origin import OriginResolver
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol import control
from yak.wire.protocol.frames import CallError, CallReply, CallResult, StreamItem
from yak.wire.protocol.operations import CallerOrigin
from yak.wire.protocol.sockets import AsyncSocket, PeerDisconnectedError, SendBufferFullError, get_sender_pid
from yak.wire.version import BUILD_ID, read_installed_build_id

log = logging.getLogger(__name__)
_MAX_QUEUED_MESSAGE_COUNT = 256
_ORIGIN_CACHE_SIZE = 256
_SEND_RETRY_SECONDS = 0.05


class ControlServer:
    """Decodes the requests that arrive at `address`, and sends the replies of `service`."""

    def __init__(self, address: str, service: ControlService, origin_resolver: OriginResolver) -> None:
        self._service = service
        # The peer id is part of the cache key, so the origin is resolved once per connection.
        self._resolve_origin = functools.lru_cache(_ORIGIN_CACHE_SIZE)(
            lambda peer_id, pid: origin_resolver.resolve_process(pid)
        )
        self.socket = AsyncSocket.bind_router(address, _MAX_QUEUED_MESSAGE_COUNT)
        self._waits_by_peer: defaultdict[bytes, ClientWaits] = defaultdict(ClientWaits)
        self._recent_peer_ids: set[bytes] = set()
        """The peers that have sent a request since the last probe."""

    async def run(self) -> None:
        """Handle each request in its own async task until cancelled, then close the socket."""
        try:
            async with anyio.create_task_group() as task_group:
                quota = DescriptorQuota("control", CONTROL_SHARE)
                task_group.start_soon(self.socket.filter_connections, quota.admit_descriptor)
                task_group.start_soon(self._probe_peers)
                while True:
                    for parts in await self.socket.receive():
                        if len(parts) != 3:
                            continue
                        peer_id, build_id, body = parts
                        self._recent_peer_ids.add(peer_id.bytes)
                        origin = self._resolve_origin(peer_id.bytes, get_sender_pid(body))
                        task_group.start_soon(self._handle_request, peer_id.bytes, origin, build_id.bytes, body.bytes)
        finally:
            self.socket.close()

    async def _probe_peers(self) -> None:
        """Cancel the waits of the peers that have disconnected, which ZeroMQ reports only by failing a send.

        A waiting client pings more often than this probes, so a probe never delays its idle callback.
        """
        while True:
            await anyio.sleep(DISCONNECT_GRACE_SECONDS)
            for peer_id, waits in list(self._waits_by_peer.items()):
                if not waits:
                    del self._waits_by_peer[peer_id]
                elif peer_id not in self._recent_peer_ids:
                    try:
                        with suppress(SendBufferFullError):
                            self.socket.send(msgpack.encode([]), peer_id)
                    except PeerDisconnectedError:
                        waits.cancel_waits()
            self._recent_peer_ids.clear()

    async def _handle_request(self, peer_id: bytes, origin: CallerOrigin | None, build_id: bytes, body: bytes) -> None:
        request_id = 0
        with suppress(PeerDisconnectedError):
            try:
                request = _parse_request(build_id, body)
                request_id = request.id
                if origin is None:
                    raise YakError(ErrorCode.FORBIDDEN, "The process that connected exited before it was identified.")
                with self._waits_by_peer[peer_id].track_wait() if is_wait_command(request.command) else nullcontext():
                    reply: CallReply = CallResult(request_id, await self._execute_request(peer_id, origin, request))
            except YakError as error:
                reply = CallError.from_error(request_id, error)
            except PeerDisconnectedError:
                raise
            except Exception as error:
                log.exception("A control request failed.")
                reply = CallError(request_id, ErrorCode.INTERNAL_ERROR.name, f"The host failed: {error}")
            await self._send_replies(peer_id, [reply])

    async def _execute_request(self, peer_id: bytes, origin: CallerOrigin, request: control.ControlRequest) -> bytes:
        """Return the result of `request`. For a stream, send its items and return an empty result."""
        if request.mcp:
            origin = origin.to_mcp_origin()
        stream = self._service.stream(request.command, origin)
        if stream is None:
            return await self._service.execute_command(request.command, origin)
        async with stream as batches:
            async for batch in batches:
                await self._send_replies(peer_id, [StreamItem(request.id, body) for body in batch])
        return b""

    async def _send_replies(self, peer_id: bytes, replies: list[CallReply]) -> None:
        """Send `replies`, polling while the buffer is full: ZeroMQ does not signal when one peer's buffer drains."""
        body = msgpack.encode(replies)
        while True:
            with suppress(SendBufferFullError):
                return self.socket.send(body, peer_id)
            await anyio.sleep(_SEND_RETRY_SECONDS)


def _parse_request(build_id: bytes, body: bytes) -> control.ControlRequest:
    """Decode `body`. A client with another `build_id` may only get the status and stop the host."""
    is_same_build = build_id == BUILD_ID.encode()
    try:
        request = msgpack.decode(body, type=control.ControlRequest)
    except DecodeError as error:
        if is_same_build:
            raise YakError(ErrorCode.INVALID_REQUEST, str(error)) from None
        raise _build_version_error(build_id) from None
    if not is_same_build and not isinstance(request.command, control.GetStatus | control.StopHost):
        raise _build_version_error(build_id)
    return request


def _build_version_error(build_id: bytes) -> YakError:
    hint = "Run `yakd restart`: running turns finish first, and queued tasks are kept."
    if read_installed_build_id() == BUILD_ID:
        hint = (
            "The host is up to date, so start this program again, such as a chat or your editor's MCP server. "
            "If it is from another installation of yakd, run `yakd stop` first."
        )
    builds = f"The host runs build {BUILD_ID}, and this command is build {build_id.decode(errors='replace')}."
    return YakError(ErrorCode.VERSION_NOT_SUPPORTED, f"{builds} {hint}")
