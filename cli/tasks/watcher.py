"""The calls on one task that following and fan-out share: streaming, fetching, cancelling and listing blockers."""

from collections.abc import Callable

from yak.cli.client.connection import ControlClient
from yak.cli.output.task_stream import TaskStreamPrinter
from yak.wire.a2a.types import StreamResponse, Task
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.input_requests import InboxEntry, InputRequest
from yak.wire.protocol.control import CallAgent, ListBlockers
from yak.wire.protocol.operations import CancelTask, GetTask, Operation
from yak.wire.state.paths import HostPaths


class BlockedOnRequestError(Exception):
    """The task waits for a work request that needs a person, so the caller stops following it."""


class TaskWatcher:
    """Passes the events of one task of `agent` to `printer`, which holds the task's id and state.

    `on_event` is called after each event. `on_blockers` is called while the stream is idle, with the inbox entries
    that block the task's work requests, if there are any; it may raise `BlockedOnRequestError` to end the stream.

    Each call opens a new connection: the host may restart while the user types, and SIGINT may arrive during a read.
    """

    def __init__(
        self,
        paths: HostPaths,
        agent: str,
        printer: TaskStreamPrinter,
        *,
        on_event: Callable[[StreamResponse], None],
        on_blockers: Callable[[list[InboxEntry]], None],
    ) -> None:
        self._paths = paths
        self._agent = agent
        self._printer = printer
        self._on_event = on_event
        self._on_blockers = on_blockers

    @property
    def input_request(self) -> InputRequest | None:
        """The input request on which the task is paused, according to the latest event."""
        status = self._printer.status
        return InputRequest.from_status(status) if status else None

    def stream_until_stopped(self, operation: Operation, ignored_request: InputRequest | None = None) -> None:
        """Stream `operation` until the task ends, or pauses on an input request other than `ignored_request`.

        Raise `YakError` if the call fails or the stream ends before that.
        """
        try:
            self._printer.start_output()
            with ControlClient(self._paths, on_idle=self._report_blockers) as client:
                for event in client.stream(CallAgent(self._agent, operation, streamed=True), StreamResponse):
                    self._printer.handle_event(event)
                    self._on_event(event)
                    if self._printer.has_stopped and not self._is_paused_on(ignored_request):
                        return
        finally:
            self._printer.stop_output()
        raise YakError(ErrorCode.UNAVAILABLE, "The answer broke off.")

    def fetch_task(self, history_length: int | None = None) -> Task:
        """Return the task with its last `history_length` messages, or with all of them by default."""
        return self._call_agent(GetTask(self._printer.task_id, history_length))

    def cancel_task(self) -> None:
        """Request cancellation, whose outcome the stream reports. Do nothing if the task has already ended."""
        try:
            self._call_agent(CancelTask(self._printer.task_id))
        except YakError as error:
            if error.error_code is not ErrorCode.TASK_NOT_CANCELABLE:
                raise

    def _call_agent(self, operation: Operation) -> Task:
        with ControlClient(self._paths) as client:
            return client.call(CallAgent(self._agent, operation), Task)

    def _is_paused_on(self, input_request: InputRequest | None) -> bool:
        current_request = self.input_request
        return bool(input_request and current_request and current_request.request_id == input_request.request_id)

    def _report_blockers(self) -> None:
        """Poll for blockers, because the task's own stream has no events about its work requests."""
        if not self._printer.task_id:
            return
        try:
            with ControlClient(self._paths) as client:
                blockers = client.call(ListBlockers(self._agent, self._printer.task_id), list[InboxEntry])
        except YakError:  # the stream reports a host that has exited
            return
        if blockers:
            self._on_blockers(blockers)
