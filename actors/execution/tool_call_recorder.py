"""Turns the tool calls of one turn, and the host's own commands, into progress lines and transcript entries."""

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from yak.actors.backends.tool_calls import ToolCall, ToolCallUpdate
from yak.actors.redaction.redactor import get_redactor
from yak.actors.redaction.tool_output import OutputTail, collect_secrets
from yak.actors.shell.runner import CommandResult
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.transcript import create_entry
from yak.wire.models.transcripts import CallSource, CallStatus, TranscriptEntry

SAVE_INTERVAL_SECONDS = 1.0
"""The interval at which the output and duration of running calls are stored."""
_RUNNING_STATUSES = ("running", "background")


class _OpenCall:
    """A call that has not ended, with its unredacted output. `get_time` is the clock of its duration."""

    def __init__(self, task: ActiveTask, entry: TranscriptEntry, get_time: Callable[[], float]) -> None:
        self.entry = entry
        self.output = OutputTail()
        self.has_unsaved_output = False
        self.pending_title = ""
        """The title of its progress line, until that is published."""
        self._transcript = task.transcript
        self._number = task.transcript.append_entry(entry)
        self._get_time = get_time
        self._save_time = get_time()

    def save_status(self, status: CallStatus) -> None:
        """Store the entry with `status`, and add the time that it has run since it was last stored."""
        current_time = self._get_time()
        if self.entry.status in _RUNNING_STATUSES:
            self.entry.seconds = round(self.entry.seconds + current_time - self._save_time, 3)
        self._save_time = current_time
        self.entry.status = status
        self._transcript.update_entry(self._number, self.entry)

    def redact_output(self, output: OutputTail, *, is_complete: bool) -> None:
        """Copy the redacted end of `output`, which may be an earlier copy of the call's, to the entry."""
        entry = self.entry
        collect_secrets(output.text, command=entry.command or "", path=entry.path or "")
        entry.output, entry.omitted_characters = output.redact_end(is_complete=is_complete)
        self.has_unsaved_output = output.text != self.output.text


class ToolCallRecorder:
    """Records the tool calls of one turn of `task`, which runs in `directory`."""

    def __init__(self, task: ActiveTask, directory: Path) -> None:
        self._task = task
        self._directory = directory
        self._is_open = True
        self._calls: dict[str, _OpenCall] = {}
        self._save_task: asyncio.Task[None] | None = None
        if task.execution.turn.count:  # an earlier turn ended before these were authorized
            task.transcript.replace_status("waiting", "not-run")

    def start_call(self, call: ToolCall) -> None:
        """Record `call`, and publish its progress line, unless it needs authorization or the task is paused."""
        if not self._is_open:
            return
        path = call.path and call.path.removeprefix(f"{self._directory}/")
        source: CallSource = "sub-agent" if call.is_sub_agent else "model"
        entry = create_entry(call.tool, source, command=call.command, path=path, detail=call.detail)
        # A command runs on during a pause. Any other call that spans one is waiting for the answer.
        get_time = time.monotonic if call.command else self._task.transcript.get_unpaused_time
        self._calls[call.id] = _OpenCall(self._task, entry, get_time)
        self._save_task = self._save_task or asyncio.create_task(self._save_periodically())
        self._calls[call.id].pending_title = call.title or entry.tool
        if not call.needs_authorization:
            self._publish_progress(self._calls[call.id], "running")

    def update_call(self, call_id: str, update: ToolCallUpdate) -> None:
        """Apply `update` to the call `call_id`, unless that has ended."""
        if not (call := self._calls.get(call_id)):
            return
        self._publish_progress(call, update.status or "running")
        if update.output:
            call.output.append_text(update.output)
            call.has_unsaved_output = True
        if not update.status:
            return
        if update.status not in ("waiting", *_RUNNING_STATUSES):
            del self._calls[call_id]
            if call.entry.status == "background":
                self._refresh_secrets()
            call.entry.exit_code = update.exit_code
            call.redact_output(call.output, is_complete=update.status not in ("canceled", "detached"))
        call.save_status(update.status)

    def close(self) -> None:
        """Store the calls that have not ended, and ignore later ones.

        Those of a task that is ending stay unfinished: its final state tells whether they were cancelled.
        """
        self._is_open = False
        if self._save_task:
            self._save_task.cancel()
        is_pausing = self._task.execution.approval.input_request is not None
        for call in self._calls.values():
            if call.output.text:
                self._refresh_secrets()
                call.redact_output(call.output, is_complete=False)
            status = call.entry.status
            if status == "background" or (status == "running" and is_pausing):
                status = "interrupted"
            call.save_status(status)
        self._calls.clear()

    def _publish_progress(self, call: _OpenCall, status: CallStatus) -> None:
        """Publish the progress line of `call` once, when `status` shows whether it runs."""
        if not call.pending_title or status == "waiting":
            return
        title = f"Did not run {call.entry.tool}" if status in ("refused", "canceled") else call.pending_title
        call.pending_title = ""
        self._task.report_progress(title, argument=call.entry.argument)

    async def _save_periodically(self) -> None:
        while True:
            await asyncio.sleep(SAVE_INTERVAL_SECONDS)
            for call_id, call in list(self._calls.items()):
                if call.has_unsaved_output:
                    # The copy excludes output that arrives meanwhile, whose secrets may not be known yet.
                    output = copy.copy(call.output)
                    await asyncio.to_thread(get_redactor().refresh, self._directory)
                    if call_id in self._calls:
                        call.redact_output(output, is_complete=False)
                if call_id in self._calls and call.entry.status in _RUNNING_STATUSES:
                    call.save_status(call.entry.status)

    def _refresh_secrets(self) -> None:
        """Read the credential files that a command may have written. A backend does so only when a call returns."""
        get_redactor().refresh(self._directory, include_history=False)


async def record_host_command(
    task: ActiveTask, tool: str, command: str, run_command: Callable[[], Awaitable[CommandResult]]
) -> CommandResult:
    """Return the result of `run_command`, and record it in the transcript of `task` as `command`, run by `tool`."""
    call = _OpenCall(task, create_entry(tool, "host", command=command), time.monotonic)
    status: CallStatus = "running"  # if it raises, the task's final state tells whether it was cancelled
    try:
        result = await run_command()
        call.entry.exit_code = result.exit_code
        call.output.append_text(result.output)
        call.redact_output(call.output, is_complete=result.exit_code is not None)
        status = "failed" if result.exit_code else "completed"
        if result.exit_code is None:
            status = "timed-out"
        return result
    finally:
        call.save_status(status)
