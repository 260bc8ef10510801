"""Sends a message, follows its task and prompts for its input requests, until the task ends or stays paused."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from yak.cli.app.errors import INTERRUPTED_EXIT_CODE
from yak.cli.app.group import GlobalOptions
from yak.cli.client.displayed_requests import Display, record_displayed
from yak.cli.output import prompts, terminal
from yak.cli.output.ids import shorten_id
from yak.cli.output.inbox import format_inbox_entry, format_reply_hint
from yak.cli.output.receipts import get_status_without_receipt, print_changes
from yak.cli.output.task_stream import TaskStreamPrinter
from yak.cli.tasks.watcher import BlockedOnRequestError, TaskWatcher
from yak.wire.a2a.types import StreamResponse, TaskState, join_text_parts
from yak.wire.errors import ErrorCode, ExitCode, NoModelError, YakError
from yak.wire.models.input_requests import InboxEntry, InputRequest
from yak.wire.protocol.operations import SendMessage, SubscribeToTask


def follow_task(
    options: GlobalOptions,
    agent: str,
    operation: SendMessage,
    *,
    on_no_model: Callable[[str], bool] | None = None,
    printer: TaskStreamPrinter | None = None,
    read_line: prompts.LineReader = prompts.read_stdin_line,
) -> int:
    """Send `operation` to `agent`, print the response, and return the exit code. Ctrl+C cancels the task.

    `on_no_model` is called with the status text if the task failed because no model can be reached. If it returns
    True, the failure is not printed.
    """
    printer = printer or TaskStreamPrinter(is_streaming=sys.stdout.isatty() and not options.json)
    return _TaskFollower(options, agent, printer, read_line).follow_operation(operation, on_no_model)


class _TaskFollower:
    """Follows one task in the foreground, and handles its input requests and SIGINT."""

    def __init__(
        self, options: GlobalOptions, agent: str, printer: TaskStreamPrinter, read_line: prompts.LineReader
    ) -> None:
        self._options = options
        self._agent = agent
        self._agent_flags = f"-a {agent}{options.host_flags}"
        self._printer = printer
        self._read_line = read_line
        self._watcher = TaskWatcher(
            options.paths,
            agent,
            printer,
            on_event=lambda _event: self._cancel_if_interrupted(),  # SIGINT may arrive before the task has an id
            on_blockers=self._handle_blockers,
        )
        self._is_interrupted = False
        self._is_cancel_sent = False
        self._is_blocked = False
        self._printed_blockers: list[InboxEntry] = []

    def follow_operation(self, operation: SendMessage, on_no_model: Callable[[str], bool] | None) -> int:
        with self._cancel_on_interrupt():
            try:
                self._watcher.stream_until_stopped(operation)
                while input_request := self._watcher.input_request:
                    if not self._handle_input_request(input_request):
                        break
            except BlockedOnRequestError:
                self._is_blocked = True
            except YakError as error:
                if not self._printer.task_id:
                    raise
                hint = f"`yakctl show {self._printer.task_id} {self._agent_flags}` tells what became of the task."
                raise YakError(error.error_code, f"{error.message} {hint}") from None
            self._print_result()
        message = self._printer.status.message if self._printer.status else None
        has_no_model = message and any(part.data == NoModelError.DATA for part in message.parts)
        if message and has_no_model and on_no_model and on_no_model(join_text_parts(message.parts)):
            return ExitCode.FAILED
        exit_code = self._report_final_state()
        if exit_code and self._is_interrupted:
            return INTERRUPTED_EXIT_CODE
        return exit_code

    @property
    def _can_prompt(self) -> bool:
        return not self._options.json and prompts.is_interactive()

    def _handle_input_request(self, input_request: InputRequest) -> bool:
        """Answer, cancel or wait out `input_request`. Return False if the task stays paused."""
        if self._is_interrupted:
            self._cancel_if_interrupted()
            self._subscribe_to_task(ignored_request=input_request)
        elif not self._can_prompt:
            return False
        elif input_request.kind == "local_mcp_oauth":
            hint = "Open the link. The task goes on once you have signed in."
            terminal.print_stderr(f"{prompts.format_input_request(input_request)}\n{hint}")
            self._subscribe_to_task(ignored_request=input_request)
        else:
            return self._prompt_and_send_answer(input_request)
        return True

    def _prompt_and_send_answer(self, input_request: InputRequest) -> bool:
        """Prompt for the answer to `input_request`, and send it. Return False at the end of input."""
        self._record_displayed(input_request)
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # only an exception interrupts a read
            answer = prompts.prompt_for_answer(input_request, self._read_line)
            signal.signal(signal.SIGINT, self._handle_interrupt)
        except KeyboardInterrupt:
            terminal.print_stderr("")
            self._is_interrupted = True
            return True
        if answer is None:
            return False
        try:
            operation = SendMessage.from_answer(answer, self._printer.task_id, input_request.request_id)
            self._watcher.stream_until_stopped(operation)
        except YakError as error:
            # These mean that the answer is invalid, or that another client has answered or cancelled.
            if error.error_code not in (ErrorCode.INVALID_PARAMS, ErrorCode.UNSUPPORTED_OPERATION):
                raise
            terminal.print_stderr(error.message)
            self._subscribe_to_task()
        return True

    def _record_displayed(self, input_request: InputRequest) -> None:
        record_displayed(self._options.paths, [Display(self._printer.task_id, input_request.request_id)])

    def _subscribe_to_task(self, ignored_request: InputRequest | None = None) -> None:
        try:
            self._watcher.stream_until_stopped(SubscribeToTask(self._printer.task_id), ignored_request)
        except YakError as error:
            if error.error_code is not ErrorCode.UNSUPPORTED_OPERATION:  # which means that the task has ended
                raise
            self._printer.handle_event(StreamResponse(task=self._watcher.fetch_task()))
            self._printer.stop_output()

    def _handle_blockers(self, blockers: list[InboxEntry]) -> None:
        """Print each new blocker. Raise `BlockedOnRequestError` if no user is present to resolve them."""
        heading = "A request that this task waits for needs a person"
        if self._can_prompt:
            heading += ", in another terminal"
        for entry in blockers:
            if entry not in self._printed_blockers:
                self._printed_blockers.append(entry)
                record_displayed(self._options.paths, [entry])
                self._printer.stop_output()
                terminal.print_stderr(f"{heading}:\n{format_inbox_entry(self._options, entry)}")
        if not (self._can_prompt or self._is_interrupted):
            raise BlockedOnRequestError

    def _print_result(self) -> None:
        if self._options.json:
            terminal.print_json(self._printer.message or self._watcher.fetch_task())
            return
        self._printer.print_result()
        if self._printer.receipt:
            task = self._watcher.fetch_task(history_length=0)
            print_changes(task, self._agent_flags, include_checks=not self._printer.is_verification)

    def _report_final_state(self) -> ExitCode:
        """Print to stderr why the task is waiting or has failed, and return the exit code."""
        task_id = self._printer.task_id
        status = self._printer.status
        if not status:
            return ExitCode.DONE
        if self._is_blocked:
            show_command = f"yakctl show {shorten_id(task_id)} {self._agent_flags}"
            terminal.print_stderr(
                f"Task {task_id} waits, and goes on by itself after that. For its result: {show_command}"
            )
            return ExitCode.WAITING
        if input_request := self._watcher.input_request:
            if not self._can_prompt:
                self._record_displayed(input_request)
                terminal.print_stderr(prompts.format_input_request(input_request))
            hint = format_reply_hint(self._options, self._agent, task_id, input_request)
            terminal.print_stderr(f"Task {task_id} waits. {hint}")
            return ExitCode.WAITING
        printed_receipt = None if self._options.json else self._printer.receipt
        reason = get_status_without_receipt(status, printed_receipt)
        if status.state is TaskState.COMPLETED:
            if reason:
                terminal.print_stderr(reason)
            return self._printer.exit_code
        suffix = f": {reason}" if reason else "."
        terminal.print_stderr(f"Task {task_id} {status.state.label}{suffix}")
        return ExitCode.FAILED

    @contextmanager
    def _cancel_on_interrupt(self) -> Iterator[None]:
        """Make the first SIGINT cancel the task, and a second one raise `KeyboardInterrupt`."""
        previous_handler = signal.signal(signal.SIGINT, self._handle_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous_handler)

    def _handle_interrupt(self, *_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self._is_interrupted = True
        self._cancel_if_interrupted()

    def _cancel_if_interrupted(self) -> None:
        if self._is_interrupted and not self._is_cancel_sent and self._printer.task_id:
            self._is_cancel_sent = True
            self._watcher.cancel_task()
