"""The entry point of the script worker, which serves the supervisor's requests until its socket closes."""

import asyncio
import logging
import os
import socket
import sys
import traceback
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NoReturn

from msgspec import json

from yak.actors.redaction.stored_keys import mask_stored_keys
from yak.actors.script_worker.diffs import read_patch
from yak.actors.script_worker.jobs import JobRunner
from yak.wire.models.batches import MAX_JOB_COUNT
from yak.wire.protocol.script_worker import (
    CancelRequest,
    CommitScript,
    ReadPatch,
    RunScript,
    WorkerReply,
    WorkerRequest,
)
from yak.wire.state.disk_space import describe_unexpected_error
from yak.wire.system.process_marks import set_process_mark
from yak.wire.system.processes import PROCESS_TAG_VARIABLE, kill_tagged_processes

log = logging.getLogger(__name__)

_MAX_REQUEST_BYTES = 16 << 20


class ScriptWorker:
    """Runs requests concurrently, and writes one reply for each to `writer`."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._runners: dict[int, JobRunner] = {}
        self._uncommitted_runners: dict[str, JobRunner] = {}
        """By job id. They are kept for the commit, which then need not load the secrets and the toolchain again."""

    async def serve_requests(self, reader: asyncio.StreamReader) -> None:
        """Serve until the supervisor closes `reader` or is killed, and then stop every script and hook."""
        with suppress(ConnectionError):
            while (line := await reader.readline()).endswith(b"\n"):
                self._dispatch_request(json.decode(line, type=WorkerRequest))
        for runner in self._runners.values():
            runner.cancel_script()
            kill_tagged_processes(runner.job.process_tag)
        await asyncio.gather(*self._tasks.values())

    def _dispatch_request(self, request: WorkerRequest) -> None:
        operation = request.operation
        if isinstance(operation, CancelRequest):
            if runner := self._runners.get(request.id):
                runner.cancel_script()
            return
        if isinstance(operation, ReadPatch):
            workspace, pending_reply = operation.workspace, asyncio.to_thread(read_patch, operation)
        else:
            self._runners[request.id] = self._uncommitted_runners.pop(operation.job.id, JobRunner(operation.job))
            workspace, pending_reply = operation.job.config.workspace, self._run_job(request.id, operation)
        self._tasks[request.id] = asyncio.create_task(self._send_reply(request.id, workspace, pending_reply))

    async def _run_job(self, request_id: int, operation: RunScript | CommitScript) -> WorkerReply:
        runner = self._runners[request_id]
        try:
            reply = await runner.run_operation(operation)
        finally:
            del self._runners[request_id]
        if reply.receipt:
            self._uncommitted_runners[runner.job.id] = runner
        return reply

    async def _send_reply(self, request_id: int, workspace: str, pending_reply: Awaitable[WorkerReply]) -> None:
        try:
            reply = await pending_reply
        except Exception as error:
            log.exception("The script worker failed in %s.", workspace)
            cause = describe_unexpected_error(error)
            reply = WorkerReply(error=f"The script worker failed ({cause}). See the host's log.")
        reply.id = request_id
        del self._tasks[request_id]
        if not self._writer.is_closing():
            self._writer.write(json.encode(reply) + b"\n")


def run_worker_process(descriptor: int) -> NoReturn:
    """Serve the socket `descriptor`, and exit the process."""
    try:
        os.set_inheritable(descriptor, False)  # noqa: FBT003 (positional-only)
        mask_stored_keys()
        set_process_mark(os.environ[PROCESS_TAG_VARIABLE])
        asyncio.run(_serve_socket(socket.socket(fileno=descriptor)))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


async def _serve_socket(supervisor_socket: socket.socket) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(MAX_JOB_COUNT))
    reader, writer = await asyncio.open_connection(sock=supervisor_socket, limit=_MAX_REQUEST_BYTES)
    await ScriptWorker(writer).serve_requests(reader)


if __name__ == "__main__":
    run_worker_process(int(sys.argv[1]))
