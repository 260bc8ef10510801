"""Stores an agent's tasks in SQLite. A task's messages, result chunks and artifacts are appended as entries."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from msgspec import json, structs

from yak.actors.tasks.change_state_store import ChangeStateStore
from yak.actors.tasks.database import TaskDatabase
from yak.actors.tasks.idempotency import IdempotencyStore
from yak.actors.tasks.listing import (
    ANY_STATE,
    STATUS_TIME,
    build_condition,
    get_page_size,
    parse_page_token,
    to_microseconds,
)
from yak.actors.tasks.metrics import MetricsStore
from yak.actors.tasks.progress_lines import present_message
from yak.actors.tasks.transcript_store import TranscriptStore
from yak.wire.a2a.types import (
    RESULT_ARTIFACT,
    TERMINAL_STATES,
    Artifact,
    ListTasksResponse,
    Message,
    Part,
    Task,
    TaskState,
    TaskStatus,
)
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.operations import ListTasks

RESULT_ARTIFACT_ID = "result"
MAX_PAGE_BYTES = 32 * 1024 * 1024
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_MAX_IGNORED_CLOCK_STEP = timedelta(minutes=1)
_KEYS_PER_TASK = 1 << 32

_SELECT_ROWS = "SELECT seq, id, context, status, work, updated FROM tasks"
_ACTIVE_STATES = tuple(state.value for state in TaskState if state not in TERMINAL_STATES)
_WHERE_ACTIVE = f"INDEXED BY by_state WHERE state IN {_ACTIVE_STATES}"
_WHERE_ANY_STATE = f"INDEXED BY by_state WHERE {ANY_STATE}"

_decode_status = json.Decoder(TaskStatus).decode
_decode_message = json.Decoder(Message).decode
_decode_artifact = json.Decoder(Artifact).decode


class EntryKind(IntEnum):
    """The type of an entry's body. The values are stored."""

    MESSAGE = 1
    RESULT_TEXT = 2
    ARTIFACT = 3


type Entry = tuple[int, bytes]
"""The `EntryKind` and the body of an entry."""


class TaskRow(NamedTuple):
    """A row of the table `tasks`."""

    row_id: int
    task_id: str
    context_id: str
    status_json: bytes
    execution_json: bytes
    sort_key: int
    """The column `updated`, which orders the statuses of all tasks."""

    def decode_status(self) -> TaskStatus:
        """Return the stored status."""
        return _decode_status(self.status_json)


def create_result_artifact(text: str) -> Artifact:
    """Return the artifact that carries a task's result `text`."""
    return Artifact(RESULT_ARTIFACT_ID, [Part(text=text)], RESULT_ARTIFACT)


class TaskStore:
    """The tables `tasks` and `entries` of the database at `path`, or in memory if `path` is None."""

    def __init__(self, path: Path | None) -> None:
        self.database = TaskDatabase(path)
        self.idempotency = IdempotencyStore(self.database)
        self.metrics = MetricsStore(self.database)
        self.transcripts = TranscriptStore(self.database)
        self.change_states = ChangeStateStore(self.database)
        self.status_overrides: dict[str, TaskStatus] = {}
        """By task id: a status to return in place of the stored one, because it holds what must not be stored."""
        self._execute = self.database.execute
        self._working_row_ids: set[int] = set()
        query = f"SELECT updated, {STATUS_TIME} FROM tasks {_WHERE_ANY_STATE} ORDER BY 1 DESC LIMIT 1"
        latest_sort_key, latest_time = self._execute(query).fetchone() or (0, 0)
        self._latest_sort_key: int = latest_sort_key
        self._latest_timestamp: datetime = _EPOCH + latest_time * _MICROSECOND

    def close(self) -> None:
        """Close the database, and roll back uncommitted writes."""
        self.database.close()

    def next_timestamp(self) -> datetime:
        """Return a status time that is later than the previous one, unless the clock has gone back a minute or more."""
        now = datetime.now(UTC)
        is_slightly_behind = now <= self._latest_timestamp < now + _MAX_IGNORED_CLOCK_STEP
        self._latest_timestamp = self._latest_timestamp + _MICROSECOND if is_slightly_behind else now
        return self._latest_timestamp

    def insert_task(self, task_id: str, context_id: str, status: TaskStatus, execution_json: bytes) -> int:
        """Add a task, and return its row id."""
        sort_key, clock_offset = self._allocate_sort_key(status)
        values = (task_id, context_id, str(status.state), sort_key, json.encode(status), execution_json, clock_offset)
        return self._execute("INSERT INTO tasks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values).lastrowid or 0

    def update_status(self, row_id: int, status: TaskStatus, execution_json: bytes) -> None:
        """Replace a task's status and execution state. A repeated `WORKING` status counts only as progress."""
        values = (str(status.state), *self._allocate_sort_key(status), json.encode(status), execution_json, row_id)
        statement = "UPDATE tasks SET state = ?, updated = ?, clock_offset = ?, status = ?, work = ? WHERE seq = ?"
        if status.state is TaskState.WORKING:
            self._execute(statement, values, is_progress=row_id in self._working_row_ids)
            self._working_row_ids.add(row_id)
        else:
            self._execute(statement, values)
            self._working_row_ids.discard(row_id)
        if self.database.ended_task_counts is not None and status.state in TERMINAL_STATES:
            self.database.ended_task_counts[status.state] += 1

    def update_execution_state(self, row_id: int, execution_json: bytes) -> None:
        """Replace a task's execution state."""
        self._execute("UPDATE tasks SET work = ? WHERE seq = ?", (execution_json, row_id))

    def append_entry(self, row_id: int, index: int, kind: EntryKind, body: bytes) -> None:
        """Add an entry. It survives a power failure only together with an insert or update of its task."""
        values = (row_id * _KEYS_PER_TASK + index, int(kind), body)
        self._execute("INSERT INTO entries VALUES (?, ?, ?)", values, is_progress=True)

    def append_artifact(self, task_id: str, artifact: Artifact) -> None:
        """Add `artifact` to a task that has ended."""
        row_id = self.get_row(task_id).row_id
        index, _ = self.get_entry_counts(row_id)
        self.append_entry(row_id, index, EntryKind.ARTIFACT, json.encode(artifact))

    def get_entry_counts(self, row_id: int) -> tuple[int, int]:
        """Return the index of a task's next entry, and the number of chunks in its result."""
        query = f"SELECT max(key), sum(kind = {EntryKind.RESULT_TEXT}) FROM entries WHERE key BETWEEN ? AND ?"
        last_key, chunk_count = self._execute(query, get_key_range(row_id)).fetchone()
        return last_key - row_id * _KEYS_PER_TASK + 1, chunk_count

    def get_message(self, row_id: int, index: int) -> Message:
        """Return the message in the entry `index` of a task."""
        key = row_id * _KEYS_PER_TASK + index
        return _decode_message(self._execute("SELECT body FROM entries WHERE key = ?", (key,)).fetchone()[0])

    def pop_result_text(self, row_id: int, start_index: int) -> str:
        """Delete a task's result chunks from the entry `start_index` on, and return their text."""
        condition = f"key BETWEEN ? AND ? AND kind = {EntryKind.RESULT_TEXT}"
        key_range = get_key_range(row_id, start_index)
        chunks = self._execute(f"SELECT body FROM entries WHERE {condition} ORDER BY key", key_range).fetchall()
        self._execute(f"DELETE FROM entries WHERE {condition}", key_range, is_progress=True)
        return b"".join(chunk for (chunk,) in chunks).decode()

    def list_active_rows(self) -> Iterator[TaskRow]:
        """Return the rows of the tasks that have not ended, oldest status first."""
        return map(TaskRow._make, self._execute(f"{_SELECT_ROWS} {_WHERE_ACTIVE} ORDER BY updated").fetchall())

    def list_rows_after(self, sort_key: int, limit: int) -> tuple[list[TaskRow], int]:
        """Return the first `limit` rows that follow `sort_key`, and the sort key of the last one."""
        statement = f"{_SELECT_ROWS} {_WHERE_ANY_STATE} AND updated > ? ORDER BY updated LIMIT ?"
        rows = list(map(TaskRow._make, self._execute(statement, (sort_key, limit))))
        return rows, rows[-1].sort_key if rows else sort_key

    def count_tasks(self) -> int:
        """Return the number of stored tasks."""
        task_count: int = self._execute("SELECT count(*) FROM tasks").fetchone()[0]
        return task_count

    def find_row(self, task_id: str) -> TaskRow | None:
        """Return the row of `task_id`, or None."""
        row = self._execute(f"{_SELECT_ROWS} WHERE id = ?", (task_id,)).fetchone()
        return TaskRow._make(row) if row else None

    def get_row(self, task_id: str) -> TaskRow:
        """Return the row of `task_id`. Raise `YakError` if there is none."""
        if not (row := self.find_row(task_id)):
            raise YakError(ErrorCode.TASK_NOT_FOUND, f"This agent has no task {task_id[:100]!r}.")
        return row

    def find_task_ids(self, suffix: str) -> list[str]:
        """Return at most two task ids that end in `suffix`, which is enough to detect an ambiguous one."""
        if self.find_row(suffix):
            return [suffix]
        query = "SELECT id FROM tasks WHERE substr(id, ?) = ? LIMIT 2"
        return [task_id for (task_id,) in self._execute(query, (-len(suffix), suffix))]

    def get_task(self, task_id: str, history_length: int | None = None, *, for_person: bool = False) -> Task:
        """Return a task with its last `history_length` messages, or all. Raise `YakError` if there is none.

        Its progress lines have their arguments only if it is `for_person`.
        """
        task, _ = self._load_task(self.get_row(task_id), history_length, include_artifacts=True, for_person=for_person)
        return task

    def list_tasks(self, query: ListTasks, *, for_person: bool = False) -> ListTasksResponse:
        """Return a page of tasks, newest status first. A page of very large tasks ends early, at `MAX_PAGE_BYTES`."""
        page_size = get_page_size(query)
        condition, values = build_condition(query)
        if query.context_id or query.status_timestamp_after:
            (total_size,) = self._execute(f"SELECT count(*) FROM tasks {condition}", values).fetchone()
        else:
            state_counts = self._count_by_state()
            total_size = state_counts.total() if query.status is TaskState.UNSPECIFIED else state_counts[query.status]
        statement = f"{_SELECT_ROWS} {condition} AND updated < ? ORDER BY updated DESC LIMIT ?"
        rows = self._execute(statement, [*values, parse_page_token(query.page_token), page_size + 1]).fetchall()
        tasks: list[Task] = []
        remaining_bytes = MAX_PAGE_BYTES
        for row in map(TaskRow._make, rows[:page_size]):
            task, byte_count = self._load_task(
                row, query.history_length, include_artifacts=query.include_artifacts, for_person=for_person
            )
            tasks.append(task)
            remaining_bytes -= byte_count
            if remaining_bytes <= 0:
                break
        next_page_token = str(TaskRow._make(rows[len(tasks) - 1]).sort_key) if len(rows) > len(tasks) else ""
        return ListTasksResponse(
            tasks=tasks, next_page_token=next_page_token, page_size=page_size, total_size=total_size
        )

    def fill_task(self, task: Task, entries: Iterable[Entry], history_length: int | None, *, for_person: bool) -> None:
        """Give `task`, which has only its ids and its stored status, the rest of what `get_task` returns."""
        bodies: dict[int, list[bytes]] = {EntryKind.MESSAGE: [], EntryKind.RESULT_TEXT: [], EntryKind.ARTIFACT: []}
        for kind, body in entries:
            bodies[kind].append(body)
        messages, result_chunks, artifact_bodies = bodies.values()
        task.artifacts = [_decode_artifact(body) for body in artifact_bodies]
        if result_chunks:
            task.artifacts.insert(0, create_result_artifact(b"".join(result_chunks).decode()))
        if history_length is not None:
            messages = messages[-history_length:] if history_length else []
        task.history = [present_message(_decode_message(body), for_person=for_person) for body in messages]
        status = task.status = self.status_overrides.get(task.id, task.status)
        if status.state is TaskState.WORKING and status.message and task.history:
            is_latest = task.history[-1].message_id == status.message.message_id
            task.status = structs.replace(status, message=task.history[-1]) if is_latest else status
        if status.state in TERMINAL_STATES and (change_state := self.change_states.get_state(task.id)):
            change_state.annotate_task(task)

    def _allocate_sort_key(self, status: TaskStatus) -> tuple[int, int]:
        """Return the columns `updated` and `clock_offset` for the new `status`."""
        status_time = to_microseconds(status.timestamp)
        self._latest_sort_key = max(status_time, self._latest_sort_key + 1)
        return self._latest_sort_key, self._latest_sort_key - status_time

    def _load_task(
        self, row: TaskRow, history_length: int | None, *, include_artifacts: bool, for_person: bool
    ) -> tuple[Task, int]:
        """Return the task of `row`, and the number of bytes read for it."""
        if history_length is not None and history_length < 0:
            raise YakError(ErrorCode.INVALID_PARAMS, f"historyLength is {history_length}; it must not be negative.")
        min_kind = EntryKind.RESULT_TEXT if history_length == 0 else EntryKind.MESSAGE
        max_kind = EntryKind.ARTIFACT if include_artifacts else EntryKind.MESSAGE
        query = "SELECT kind, body FROM entries WHERE key BETWEEN ? AND ? AND kind BETWEEN ? AND ? ORDER BY key"
        entries = self._execute(query, (*get_key_range(row.row_id), int(min_kind), int(max_kind))).fetchall()
        task = Task(id=row.task_id, context_id=row.context_id, status=row.decode_status())
        self.fill_task(task, entries, history_length, for_person=for_person)
        return task, len(row.status_json) + sum([len(body) for _, body in entries])

    def _count_by_state(self) -> Counter[str]:
        query = "SELECT state, count(*) FROM tasks {} GROUP BY state"
        active_counts = Counter(dict(self._execute(query.format(_WHERE_ACTIVE))))
        if self.database.ended_task_counts is None:
            self.database.ended_task_counts = Counter(dict(self._execute(query.format("")))) - active_counts
        return self.database.ended_task_counts + active_counts


def get_key_range(row_id: int, start_index: int = 0) -> tuple[int, int]:
    """Return the first and the last key of a task's entries, from the entry `start_index` on."""
    return row_id * _KEYS_PER_TASK + start_index, (row_id + 1) * _KEYS_PER_TASK - 1
