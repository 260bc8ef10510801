"""Sends and receives the frames of all actors over one ZeroMQ socket."""

import logging
from collections.abc import Callable
from contextlib import suppress

import anyio
from msgspec import DecodeError, msgpack

from yak.wire.protocol.frames import FromActor, ToActor
from yak.wire.protocol.sockets import AsyncSocket, PeerDisconnectedError

log = logging.getLogger(__name__)
_decode_frames = msgpack.Decoder(list[FromActor]).decode


class ActorTransport:
    """A ROUTER socket bound to `address`. Frames are transferred only while `run` is running."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.frame_handlers: dict[bytes, Callable[[FromActor], None]] = {}
        """The handler of each live process, by socket identity. Frames from other identities are stale and dropped."""
        self.socket = AsyncSocket.bind_router(address)
        self._queued_frames: dict[bytes, list[ToActor]] = {}
        self._frame_queued = anyio.Event()

    def send_frame(self, identity: bytes, frame: ToActor) -> None:
        """Queue `frame` for the process with `identity`.

        Frames queued in one iteration of the event loop are sent as one message, and share one commit in the actor.
        """
        self._queued_frames.setdefault(identity, []).append(frame)
        self._frame_queued.set()

    async def run(self) -> None:
        """Send and receive frames until cancelled, then close the socket."""
        try:
            async with anyio.create_task_group() as task_group:
                task_group.start_soon(self._write_frames)
                await self._read_frames()
        finally:
            self.socket.close()

    async def _read_frames(self) -> None:
        while True:
            for identity, *_, body in await self.socket.receive():
                if handle_frame := self.frame_handlers.get(identity.bytes):
                    try:
                        for frame in _decode_frames(body.buffer):
                            handle_frame(frame)
                    except DecodeError:
                        log.exception("The actor %s sent a malformed message.", identity.bytes)

    async def _write_frames(self) -> None:
        while True:
            await self._frame_queued.wait()
            batches = self._queued_frames
            self._queued_frames = {}
            self._frame_queued = anyio.Event()
            for identity, frames in batches.items():
                # The liveness socket reports the exit of a disconnected actor, and its open calls are then resent.
                with suppress(PeerDisconnectedError):
                    self.socket.send(msgpack.encode(frames), identity)
