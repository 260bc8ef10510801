"""Every use of a private name of the Copilot SDK. All of it depends on the pinned SDK version."""

import asyncio
import logging
import os
import select
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from copilot import CopilotClient, CopilotSession, client
from copilot._cli_download import ensure_runtime_wrapper
from copilot._jsonrpc import JsonRpcClient
from copilot._jsonrpc import JsonRpcError as JsonRpcError
from copilot._jsonrpc import ProcessExitedError as ProcessExitedError
from copilot.generated import rpc, session_events

from yak.actors.backends.copilot.sdk.rpc_framing import FrameDecoder, RpcMessage, encode_frame

log = logging.getLogger(__name__)

_READ_BYTES = 1 << 16

for _module in (client, rpc, session_events):  # they use dateutil, which takes longer than the rest of an event
    vars(_module)["from_datetime"] = datetime.fromisoformat

_load_known_permission_request = session_events._load_PermissionRequest
_load_known_permission_prompt = session_events._load_PermissionPromptRequest


def _load_permission_request(document: dict[str, Any]) -> session_events.PermissionRequest:
    """Parse a kind that only a newer runtime has as a custom tool. The SDK would leave the request unanswered."""
    try:
        return _load_known_permission_request(document)
    except ValueError:
        return session_events.PermissionRequestCustomTool(
            tool_description="",
            tool_name=str(document.get("kind")),
            args=document,
            tool_call_id=document.get("toolCallId"),
            managed_approval_required=document.get("managedApprovalRequired"),
        )


def _load_permission_prompt(document: dict[str, Any]) -> session_events.PermissionPromptRequest | None:
    try:
        return _load_known_permission_prompt(document)
    except ValueError:
        return None


vars(session_events).update(
    _load_PermissionRequest=_load_permission_request, _load_PermissionPromptRequest=_load_permission_prompt
)


class _PendingRequests(dict[str, asyncio.Future[Any]]):
    """Ignores the reply to a cancelled request, on whose future the SDK would raise `InvalidStateError`."""

    def __setitem__(self, request_id: str, reply: asyncio.Future[Any]) -> None:
        for name in ("set_result", "set_exception"):
            setattr(reply, name, partial(_call_unless_done, reply, getattr(reply, name)))
        super().__setitem__(request_id, reply)


def _call_unless_done(reply: asyncio.Future[Any], set_outcome: Callable[[Any], None], outcome: object) -> None:
    if not reply.done():
        set_outcome(outcome)


class _PipeConnection(JsonRpcClient):
    """Reads and writes on the event loop. The SDK would pass each message through a thread, in both directions."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        super().__init__(process)  # type: ignore[no-untyped-call]
        self.pending_requests = _PendingRequests()
        self._decoder = FrameDecoder()
        self._output_descriptor: int | None = None
        """A duplicate, so that it stays open for as long as the loop polls it."""
        self._input_poll = select.poll()
        self._input_poll.register(self.process.stdin, select.POLLOUT)

    def start(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        """Start reading the runtime's output and its error output."""
        self._running = True
        self._loop = loop or asyncio.get_running_loop()
        self._stderr_thread = threading.Thread(target=self._stderr_loop, daemon=True)
        self._stderr_thread.start()
        self._output_descriptor = os.dup(self.process.stdout.fileno())
        self._loop.add_reader(self._output_descriptor, self._read_messages, self._output_descriptor)

    async def stop(self) -> None:
        """Stop reading."""
        self._close_output()
        await super().stop()  # type: ignore[no-untyped-call]

    def _read_messages(self, descriptor: int) -> None:
        try:
            if data := os.read(descriptor, _READ_BYTES):
                for message in self._decoder.decode_messages(data):
                    self._handle_message(message)
                return
        except BlockingIOError:
            return
        except Exception:
            log.exception("The output of the Copilot runtime cannot be read.")
        self._close_output()
        threading.Thread(target=self._report_closure, daemon=True).start()

    def _close_output(self) -> None:
        if self._loop and self._output_descriptor is not None:
            self._loop.remove_reader(self._output_descriptor)
            os.close(self._output_descriptor)
            self._output_descriptor = None

    def _report_closure(self) -> None:
        """Fail the pending requests. Blocks for up to a second, until the error output has ended."""
        with suppress(RuntimeError):  # the loop has closed
            self._fail_pending_requests()  # type: ignore[no-untyped-call]
            if self.on_close:
                self.on_close()

    async def _send_message(self, message: RpcMessage, **options: Any) -> None:
        """Write `message` at once if that cannot block. Otherwise the SDK writes it, or reports why it cannot."""
        if options or not self._try_write(encode_frame(message)):
            await super()._send_message(message, **options)

    def _try_write(self, frame: bytes) -> bool:
        if len(frame) > select.PIPE_BUF or not self._write_lock.acquire(blocking=False):
            return False
        try:
            is_writable = [events for _, events in self._input_poll.poll(0)] == [select.POLLOUT]
            return is_writable and not self._transport_closed and bool(self.process.stdin.write(frame))
        except OSError, ValueError:
            return False
        finally:
            self._write_lock.release()


def download_runtime() -> None:
    """Download the runtime into the directory that `COPILOT_CLI_EXTRACT_DIR` names. Blocks.

    On failure, exit the process with the cause and no traceback.
    """
    try:
        ensure_runtime_wrapper()
    except Exception as error:  # the SDK has no common exception class
        raise SystemExit(str(error)) from error


class PatchedCopilotClient(CopilotClient):
    """The SDK's client with a faster connection, tolerance of late replies, and access to the runtime's process."""

    @property
    def runtime_process(self) -> subprocess.Popen[bytes] | None:
        """The runtime's process, if it has been started. The SDK has no public handle or exit event for it."""
        return self._cli_process

    @property
    def pending_requests(self) -> dict[str, asyncio.Future[Any]]:
        """The future of each request that awaits its reply, by request id."""
        return self._client.pending_requests if self._client else {}

    async def resume_session(self, session_id: str, **options: Any) -> CopilotSession:
        """Resume a session, and clear its stored reasoning effort if `options` have none.

        Only an explicit null clears it, which the SDK omits from every request.
        """
        session = await super().resume_session(session_id, **options)
        if not options.get("reasoning_effort") and self._client:
            current = await session.rpc.model.get_current()
            if current.reasoning_effort and current.model_id:
                parameters = {"sessionId": session_id, "modelId": current.model_id, "reasoningEffort": None}
                await self._client.request("session.model.switchTo", parameters)
        return session

    async def stop(self) -> None:
        """Stop the runtime, and close its output pipes, which the SDK leaves open."""
        process = self.runtime_process
        await super().stop()
        if process:
            for pipe in filter(None, (process.stdout, process.stderr)):
                pipe.close()

    async def _connect_via_stdio(self) -> None:
        """Connect with a `_PipeConnection`. The SDK's method never yields, so no other client sees the replacement."""
        vars(client)["JsonRpcClient"] = _PipeConnection
        try:
            await super()._connect_via_stdio()
        finally:
            vars(client)["JsonRpcClient"] = JsonRpcClient
