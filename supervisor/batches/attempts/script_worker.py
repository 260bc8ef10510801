"""Starts the script worker process on demand, sends it requests, and ends it when it is idle."""

import math
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

import anyio
from anyio.abc import TaskGroup, UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from msgspec import json

from yak.supervisor.processes.launcher import ExecLauncher
from yak.wire.protocol.script_worker import (
    SCRIPT_WORKER_MODULE,
    CancelRequest,
    CommitScript,
    ReadPatch,
    RunScript,
    WorkerReply,
    WorkerRequest,
)

_IDLE_TIMEOUT_SECONDS = 2.0
_MAX_REPLY_BYTES = 256 << 20


class PendingRequest:
    """A request that has been queued for the worker."""

    def __init__(self, request_id: int, outbox: MemoryObjectSendStream[WorkerRequest]) -> None:
        self.done = anyio.Event()
        self.reply: WorkerReply | None = None
        """Once `done` is set, None means that the worker has exited."""
        self._id = request_id
        self._outbox = outbox

    def cancel_request(self) -> None:
        """Ask the worker to stop the request's script."""
        if not self.done.is_set():
            self._outbox.send_nowait(WorkerRequest(self._id, CancelRequest()))


class ScriptWorkerClient:
    """The supervisor's end of the worker's socket."""

    def __init__(self, task_group: TaskGroup, launcher: ExecLauncher) -> None:
        self._task_group = task_group
        self._launcher = launcher
        self._request_ids = count(1)
        self._requests: dict[int, PendingRequest] = {}
        self._outbox: MemoryObjectSendStream[WorkerRequest] | None = None

    @contextmanager
    def send_request(self, operation: RunScript | CommitScript | ReadPatch) -> Iterator[PendingRequest]:
        """Queue `operation`, and cancel it if the block exits before its reply."""
        if self._outbox is None:
            self._outbox, queue = anyio.create_memory_object_stream[WorkerRequest](math.inf)
            self._task_group.start_soon(self._run_worker, self._outbox, queue)
        request_id = next(self._request_ids)
        request = self._requests[request_id] = PendingRequest(request_id, self._outbox)
        self._outbox.send_nowait(WorkerRequest(request_id, operation))
        try:
            yield request
        finally:
            request.cancel_request()

    async def _run_worker(
        self, outbox: MemoryObjectSendStream[WorkerRequest], queue: MemoryObjectReceiveStream[WorkerRequest]
    ) -> None:
        parent_socket, child_socket = socket.socketpair()
        process: subprocess.Popen[bytes] | None = None
        try:
            with suppress(OSError), child_socket:  # if it does not start, the stream ends at once
                process = self._launcher.start_worker(SCRIPT_WORKER_MODULE, child_socket)
            async with anyio.create_task_group() as task_group:
                stream = await UNIXSocketStream.from_socket(parent_socket)
                task_group.start_soon(_send_requests, queue, stream)
                await self._receive_replies(BufferedByteReceiveStream(stream))
                task_group.cancel_scope.cancel()
        finally:
            self._outbox = None
            while self._requests:
                self._requests.popitem()[1].done.set()
            for resource in (outbox, queue, parent_socket):
                resource.close()
            if process:
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(_reap_process, process)

    async def _receive_replies(self, stream: BufferedByteReceiveStream) -> None:
        """Deliver replies until the worker exits, or has had no request for `_IDLE_TIMEOUT_SECONDS`."""
        with suppress(anyio.IncompleteRead, anyio.BrokenResourceError):
            while True:
                with anyio.move_on_after(_IDLE_TIMEOUT_SECONDS) as timeout_scope:
                    reply = json.decode(await stream.receive_until(b"\n", _MAX_REPLY_BYTES), type=WorkerReply)
                    request = self._requests.pop(reply.id)
                    request.reply = reply
                    request.done.set()
                if timeout_scope.cancelled_caught and not self._requests:
                    return


async def _send_requests(queue: MemoryObjectReceiveStream[WorkerRequest], stream: UNIXSocketStream) -> None:
    with suppress(anyio.BrokenResourceError):  # the receiving side reports the exit
        async for request in queue:
            await stream.send(json.encode(request) + b"\n")


def _reap_process(process: subprocess.Popen[bytes]) -> None:
    """Wait for the worker, which exits when its socket closes, and kill it if it does not."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(_IDLE_TIMEOUT_SECONDS)
    process.kill()
    process.wait()
