"""Tracks the calls in flight to an actor and buffers their replies, so that the socket's reader never waits."""

from collections.abc import Callable

import anyio
from msgspec import DecodeError, json

from yak.wire.a2a.types import SendMessageRequest, join_text_parts
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.frames import Call, CallError, CallReply, CallResult, CancelCall, StreamItem
from yak.wire.protocol.operations import CancelTask, SendMessage

MAX_BACKLOG_BYTES = 64 * 1024 * 1024
MAX_CALL_COUNT = 4096
RESERVED_CANCEL_COUNT = 64
"""The cancels that are accepted beyond MAX_CALL_COUNT, since a cancel is what ends the calls that wait for a task."""
MAX_TOTAL_REQUEST_BYTES = 256 * 1024 * 1024
MAX_RETRY_COUNT = 2
"""Below MAX_RESTART_COUNT, so that a call that crashes its actor fails before the agent does."""


class PendingCall:
    """One call and its unread replies.

    Iteration yields the stream items that arrived since the previous batch, and raises the call's error if it failed.
    """

    def __init__(self, call: Call) -> None:
        self.call = call
        self.request_bytes = len(call.operation.request) if isinstance(call.operation, SendMessage) else 0
        self.is_open_in_actor = False
        """True from when the call is sent to a process until that process finishes it or exits."""
        self.outcome: bytes | YakError | None = None
        """The result or error; None while the call is in flight."""
        self._items: list[bytes] = []
        self._backlog_bytes = 0
        self._reply_event: anyio.Event | None = None

    def add_reply(self, reply: CallReply) -> None:
        """Buffer `reply` and wake the reader. Fail the call if more than MAX_BACKLOG_BYTES are unread."""
        if not isinstance(reply, StreamItem):
            self.outcome = reply.body if isinstance(reply, CallResult) else reply.to_error()
        elif self._backlog_bytes > MAX_BACKLOG_BYTES:
            self._items = []
            self.outcome = YakError(
                ErrorCode.BUSY, "This stream was read too slowly. The task continues: subscribe to it again."
            )
        else:
            self.call.begun = True
            self._items.append(reply.body)
            self._backlog_bytes += len(reply.body)
        if self._reply_event:
            self._reply_event.set()

    async def wait_for_result(self) -> bytes:
        """Return the call's result, or raise its `YakError`."""
        while self.outcome is None:
            await self._wait_for_reply()
        if isinstance(self.outcome, YakError):
            raise self.outcome
        return self.outcome

    def __aiter__(self) -> PendingCall:
        return self

    async def __anext__(self) -> list[bytes]:
        while not self._items and self.outcome is None:
            await self._wait_for_reply()
        if not self._items:
            await self.wait_for_result()
            raise StopAsyncIteration
        batch = self._items
        self._items = []
        self._backlog_bytes = 0
        return batch

    async def _wait_for_reply(self) -> None:
        self._reply_event = anyio.Event()
        await self._reply_event.wait()


class PendingCallTable:
    """The calls in flight to one agent, in arrival order. It outlives the agent's processes.

    `send_frame` sends to the current process, and `on_call_closed` runs once for each call that leaves the table.
    """

    def __init__(
        self, agent_id: str, send_frame: Callable[[Call | CancelCall], None], on_call_closed: Callable[[Call], None]
    ) -> None:
        self._agent_id = agent_id
        self._send_frame = send_frame
        self._on_call_closed = on_call_closed
        self._calls: dict[int, PendingCall] = {}
        self._total_request_bytes = 0

    def __len__(self) -> int:
        return len(self._calls)

    @property
    def starts_with_prompt(self) -> bool:
        """Whether the oldest call is expected to start a model's turn. Only the actor can tell for certain."""
        oldest_call = next(iter(self._calls.values()), None)
        return oldest_call is not None and _is_new_prompt(oldest_call.call)

    def add_call(self, pending_call: PendingCall) -> None:
        """Add `pending_call` unsent. Raise BUSY if that would exceed MAX_CALL_COUNT or MAX_TOTAL_REQUEST_BYTES."""
        total_request_bytes = self._total_request_bytes + pending_call.request_bytes
        reserved_count = RESERVED_CANCEL_COUNT if isinstance(pending_call.call.operation, CancelTask) else 0
        if len(self._calls) >= MAX_CALL_COUNT + reserved_count or total_request_bytes > MAX_TOTAL_REQUEST_BYTES:
            raise YakError(ErrorCode.BUSY, f"The agent {self._agent_id} has too many open calls. Try again later.")
        self._calls[pending_call.call.id] = pending_call
        self._total_request_bytes = total_request_bytes

    def close_call(self, pending_call: PendingCall) -> None:
        """Remove `pending_call`, and cancel it in the actor if it is still open there. Idempotent."""
        if self._calls.pop(pending_call.call.id, None) is None:
            return
        self._total_request_bytes -= pending_call.request_bytes
        self._on_call_closed(pending_call.call)
        if pending_call.is_open_in_actor:
            self._send_frame(CancelCall(pending_call.call.id))

    def send_call(self, pending_call: PendingCall) -> None:
        """Send `pending_call` to the current process, which must be running."""
        pending_call.is_open_in_actor = True
        self._send_frame(pending_call.call)

    def send_buffered_calls(self) -> None:
        """Send every call that the current process has not received."""
        for pending_call in self._calls.values():
            if not pending_call.is_open_in_actor:
                self.send_call(pending_call)

    def handle_reply(self, reply: CallReply) -> None:
        """Pass `reply` to its call, and close the call if it has ended. Drop a reply whose caller has left."""
        if pending_call := self._calls.get(reply.id):
            pending_call.add_reply(reply)
            if pending_call.outcome is not None:
                # A stream item ends a call only by overflowing its buffer, and the actor does not know of that.
                pending_call.is_open_in_actor = isinstance(reply, StreamItem)
                self.close_call(pending_call)

    def requeue_sent_calls(self, *, is_store_persistent: bool) -> None:
        """Keep the calls that an exited process left unanswered for the next one, which finds their tasks in the store.

        Fail a call after MAX_RETRY_COUNT retries, or at once if the store is not persistent.
        """
        max_retry_count = MAX_RETRY_COUNT if is_store_persistent else 0
        error = YakError(
            ErrorCode.UNAVAILABLE, f"The actor of {self._agent_id} ended during this call. List its tasks."
        )
        for pending_call in list(self._calls.values()):
            if pending_call.is_open_in_actor:
                pending_call.is_open_in_actor = False
                pending_call.call.repeats += 1
                if pending_call.call.repeats > max_retry_count:
                    self._fail_call(pending_call, error)

    def fail_all_calls(self, error: YakError) -> None:
        """End every call with `error`."""
        for pending_call in list(self._calls.values()):
            self._fail_call(pending_call, error)

    def _fail_call(self, pending_call: PendingCall, error: YakError) -> None:
        pending_call.add_reply(CallError.from_error(pending_call.call.id, error))
        self.close_call(pending_call)


def _is_new_prompt(call: Call) -> bool:
    """Return whether `call` creates a task from text that is neither a slash command nor a script."""
    if call.repeats or not isinstance(call.operation, SendMessage):
        return False
    try:
        message = json.decode(call.operation.request, type=SendMessageRequest).message
    except DecodeError, UnicodeDecodeError, RecursionError:
        return False
    if message.task_id or "script" in (message.metadata or {}):
        return False
    text = join_text_parts(message.parts).lstrip()
    return bool(text) and not text.startswith("/")
