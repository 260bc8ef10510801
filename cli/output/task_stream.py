"""Prints a task's event stream: the result to stdout, and progress to stderr."""

from collections.abc import Callable

from yak.cli.output import terminal
from yak.cli.output.task_requests import is_verification
from yak.wire.a2a.types import (
    PAUSED_STATES,
    RESULT_ARTIFACT,
    TERMINAL_STATES,
    Message,
    StreamResponse,
    TaskState,
    TaskStatus,
    get_result_text,
    get_status_text,
    join_text_parts,
)
from yak.wire.errors import ExitCode
from yak.wire.models.receipts import Receipt


def _print_progress(text: str) -> None:
    terminal.print_stderr(f"· {text}")


class TaskStreamPrinter:
    """Accumulates the state of a task from its events, and prints its result and progress.

    The agent may discard the result text and start again. With `is_streaming`, text is printed as it arrives, which
    suits a terminal. A pipe cannot retract text, so otherwise it is buffered until `print_result`.
    """

    def __init__(self, *, is_streaming: bool, on_progress: Callable[[str], None] = _print_progress) -> None:
        self.task_id = ""
        self.status: TaskStatus | None = None
        self.message: Message | None = None
        """The response, if the agent replied without creating a task."""
        self.receipt: Receipt | None = None
        self.is_verification = False
        """Whether the task is `/verify`, whose result lists the checks."""
        self._is_streaming = is_streaming
        self._on_progress = on_progress
        self._result_artifact_id = ""
        self._chunks: list[str] = []
        self._discarded_text = ""
        self._is_mid_line = False

    @property
    def has_stopped(self) -> bool:
        """Whether the response is complete or the task is paused, so that no event follows without input."""
        return bool(self.message or (self.status and self.status.state in TERMINAL_STATES | PAUSED_STATES))

    @property
    def exit_code(self) -> ExitCode:
        """The exit code for the current state of the task."""
        if not self.status:
            return ExitCode.DONE
        if self.status.state in PAUSED_STATES:
            return ExitCode.WAITING
        if self.status.state is not TaskState.COMPLETED:
            return ExitCode.FAILED
        if self.is_verification and self.receipt and self.receipt.verdict in ("already-failing", "breaking"):
            return ExitCode.FAILED
        return ExitCode.DONE

    def handle_event(self, event: StreamResponse) -> None:
        """Update the state from `event`, and print its progress and, if streaming, its result text."""
        if event.message:
            self.message = event.message
        elif event.task:
            self.task_id = event.task.id
            self.status = event.task.status
            self.receipt = Receipt.from_artifacts(event.task.artifacts)
            self.is_verification |= is_verification(event.task)
            self._update_result(get_result_text(event.task), append=False)
            if not self.has_stopped:  # a task that waits may send no update for a long time
                self._report_progress(get_status_text(self.status))
        elif event.status_update:
            self.status = event.status_update.status
            if not self.has_stopped:
                self._report_progress(get_status_text(self.status))
        elif update := event.artifact_update:
            self.receipt = Receipt.from_artifacts([update.artifact]) or self.receipt
            if update.artifact.name == RESULT_ARTIFACT:
                self._result_artifact_id = update.artifact.artifact_id
            if update.artifact.artifact_id == self._result_artifact_id:
                self._update_result(join_text_parts(update.artifact.parts, ""), append=update.append)

    def print_result(self) -> None:
        """Print the response message, or the buffered result of a task that completed or has a receipt."""
        if self.message:
            terminal.print_stdout(join_text_parts(self.message.parts))
        elif not self._is_streaming and self.status and (self.status.state is TaskState.COMPLETED or self.receipt):
            terminal.print_stdout("".join(self._chunks))

    def start_output(self) -> None:
        """Prepare the terminal before a stream opens. Subclasses override this."""

    def stop_output(self) -> None:
        """End the current line, so that other output can follow."""
        self._end_text()

    def _write_text(self, text: str) -> None:
        terminal.write_text(text)
        self._is_mid_line = not text.endswith("\n")

    def _end_text(self) -> None:
        if self._is_mid_line:
            terminal.write_text("\n")
            self._is_mid_line = False

    def _update_result(self, text: str, *, append: bool) -> None:
        if not append:
            previous_text = "".join(self._chunks)
            self._chunks = []
            if previous_text and text.startswith(previous_text):  # the same result, sent again from its start
                self._chunks = [previous_text]
                text = text.removeprefix(previous_text)
            elif previous_text:
                self._discarded_text = previous_text
                self._end_text()
        self._chunks.append(text)
        if self._is_streaming and text:
            self._write_text(text)

    def _report_progress(self, text: str) -> None:
        if not text:
            return
        # Discarded result text is sent again as progress, and streaming has already printed it.
        if self._is_streaming and text.strip() in (self._discarded_text.strip(), "".join(self._chunks).strip()):
            return
        self._end_text()
        self._on_progress(text)
