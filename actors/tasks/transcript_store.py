"""Stores the transcripts of an agent's tasks, apart from the tasks, so that reading a task does not read them."""

from msgspec import json, structs

from yak.actors.tasks.database import TaskDatabase
from yak.wire.a2a.types import TERMINAL_STATES, TaskState
from yak.wire.models.transcripts import CallStatus, TranscriptEntry

MAX_CALL_COUNT = 1000
"""A task retains this many of its newest calls."""
MAX_OUTPUT_COUNT = 200
"""A task retains the output of this many of its newest calls."""
_UNFINISHED_STATUSES = ("waiting", "running", "background")
_decode_entry = json.Decoder(TranscriptEntry).decode


class TranscriptStore:
    """The table `tool_calls`. A task's calls are numbered from 0. Every write counts as progress."""

    def __init__(self, database: TaskDatabase) -> None:
        self._database = database

    def insert_entry(self, task_id: str, entry: TranscriptEntry) -> int:
        """Append `entry` to the transcript of `task_id`, drop what exceeds the limits, and return its number."""
        query = "SELECT coalesce(max(number) + 1, 0) FROM tool_calls WHERE task = ?"
        number: int = self._database.execute(query, (task_id,)).fetchone()[0]
        self._execute_write(
            "INSERT INTO tool_calls VALUES (?, ?, ?, ?)", task_id, number, entry.status, json.encode(entry)
        )
        if number >= MAX_OUTPUT_COUNT:
            self._drop_output(task_id, number - MAX_OUTPUT_COUNT)
            self._execute_write(
                "DELETE FROM tool_calls WHERE task = ? AND number <= ?", task_id, number - MAX_CALL_COUNT
            )
        return number

    def update_entry(self, task_id: str, number: int, entry: TranscriptEntry) -> None:
        """Replace an entry. A denied call stays denied, although its backend reports it as refused."""
        self._execute_write(
            "UPDATE tool_calls SET status = CASE status WHEN 'denied' THEN status ELSE ? END, body = ? "
            "WHERE task = ? AND number = ?",
            entry.status,
            json.encode(entry),
            task_id,
            number,
        )

    def set_status(self, task_id: str, number: int, status: CallStatus) -> None:
        """Change the status of one entry."""
        self._execute_write("UPDATE tool_calls SET status = ? WHERE task = ? AND number = ?", status, task_id, number)

    def find_entries(self, task_id: str, status: CallStatus) -> dict[int, TranscriptEntry]:
        """Return the entries of `task_id` that have `status`, by number, oldest first."""
        query = "SELECT number, body FROM tool_calls WHERE task = ? AND status = ? ORDER BY number"
        return {number: _decode_entry(body) for number, body in self._database.execute(query, (task_id, status))}

    def list_entries(self, task_id: str, task_state: TaskState) -> list[TranscriptEntry]:
        """Return the transcript of `task_id`. If the task has ended, its unfinished calls ended with it."""
        query = "SELECT number, status, body FROM tool_calls WHERE task = ? ORDER BY number"
        entries: list[TranscriptEntry] = []
        for number, status, body in self._database.execute(query, (task_id,)):
            entry = structs.replace(_decode_entry(body), status=status, omitted_calls=0 if entries else number)
            if task_state in TERMINAL_STATES and status in _UNFINISHED_STATUSES:
                entry.status = "canceled" if task_state is TaskState.CANCELED else "interrupted"
            entries.append(entry)
        return entries

    def _drop_output(self, task_id: str, number: int) -> None:
        query = "SELECT body FROM tool_calls WHERE task = ? AND number = ?"
        entry = _decode_entry(self._database.execute(query, (task_id, number)).fetchone()[0])
        entry.omitted_characters += len(entry.output)
        entry.output = ""
        self._execute_write(
            "UPDATE tool_calls SET body = ? WHERE task = ? AND number = ?", json.encode(entry), task_id, number
        )

    def _execute_write(self, statement: str, *values: object) -> None:
        self._database.execute(statement, values, is_progress=True)
