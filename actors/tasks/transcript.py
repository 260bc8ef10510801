"""Writes the transcript of one active task."""

import time
from collections.abc import Callable, Iterable

from yak.actors.policy.actions import Action, FetchAction, ReadAction, ShellAction, ToolAction, WriteAction
from yak.actors.redaction.tool_output import redact_argument
from yak.actors.tasks.transcript_store import TranscriptStore
from yak.wire.models.transcripts import CallSource, CallStatus, TranscriptEntry

HOST_COMMAND_TOOL = "host-command"
"""The tool of a command of the host that a person denied."""


def create_entry(
    tool: str,
    source: CallSource,
    *,
    command: str | None = None,
    path: str | None = None,
    detail: str | None = None,
) -> TranscriptEntry:
    """Return the entry of a call that has just started, with its arguments redacted and truncated."""
    return TranscriptEntry(
        tool=" ".join(redact_argument(tool).split()),
        command=command and redact_argument(command),
        path=path and redact_argument(path),
        detail=detail and redact_argument(detail),
        source=source,
        status="running",
        exit_code=None,
        seconds=0.0,
        output="",
    )


class Transcript:
    """The transcript of `task_id`. `request_flush` is called after each write."""

    def __init__(self, store: TranscriptStore, task_id: str, request_flush: Callable[[], None]) -> None:
        self._store = store
        self._task_id = task_id
        self._request_flush = request_flush
        self._paused_seconds = 0.0
        self._pause_time: float | None = None

    def get_unpaused_time(self) -> float:
        """Return the time of a monotonic clock that stops while the task is paused."""
        return (self._pause_time or time.monotonic()) - self._paused_seconds

    def set_paused(self, *, is_paused: bool) -> None:
        """Stop or restart the clock of `get_unpaused_time`."""
        if self._pause_time:
            self._paused_seconds += time.monotonic() - self._pause_time
        self._pause_time = time.monotonic() if is_paused else None

    def append_entry(self, entry: TranscriptEntry) -> int:
        """Store `entry`, and return its number."""
        self._request_flush()
        return self._store.insert_entry(self._task_id, entry)

    def update_entry(self, number: int, entry: TranscriptEntry) -> None:
        """Store `entry` in place of the entry `number`."""
        self._request_flush()
        self._store.update_entry(self._task_id, number, entry)

    def replace_status(self, old_status: CallStatus, new_status: CallStatus) -> None:
        """Give `new_status` to every entry that has `old_status`."""
        for number in self._store.find_entries(self._task_id, old_status):
            self._store.set_status(self._task_id, number, new_status)
            self._request_flush()

    def record_denial(self, actions: tuple[Action, ...], host_commands: Iterable[str]) -> None:
        """Record that a person denied the waiting call that needs `actions`, or the host's `host_commands`."""
        for command in host_commands:
            entry = create_entry(HOST_COMMAND_TOOL, "host", command=command)
            entry.status = "denied"
            self.append_entry(entry)
        for status in ("waiting", "running", "interrupted"):  # a host tool asks for approval once it has started
            for number, entry in self._store.find_entries(self._task_id, status).items():
                is_candidate = status == "waiting" or entry.tool.startswith("yak_")
                if is_candidate and any(_matches_action(entry, action) for action in actions):
                    self._store.set_status(self._task_id, number, "denied")
                    return


def _matches_action(entry: TranscriptEntry, action: Action) -> bool:
    match action:
        case ShellAction():
            return entry.command == redact_argument(action.command)
        case ReadAction() | WriteAction():
            return not entry.command and action.path.endswith((entry.path or "").lstrip("./"))
        case FetchAction():
            return entry.detail == redact_argument(action.url)
        case ToolAction():
            return action.name in entry.tool or entry.tool in action.name
