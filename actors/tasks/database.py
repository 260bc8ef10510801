"""The SQLite connection and schema of an agent's `tasks.sqlite3`.

Each table has one owner: `TaskStore` (tasks, entries), `IdempotencyStore` (sends), `MetricsStore` (runs),
`TranscriptStore` (tool_calls), `ChangeStateStore` (change_states), `PushConfigStore` (push_configs) and
`NotificationQueue` (push_queue). Only they and `deletion.py` call `execute`.
"""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from yak.wire.state.database import Migration, compact_database, open_database
from yak.wire.state.files import sync_ancestors, sync_file

_INITIAL_SCHEMA = """
-- `updated` is the status time in microseconds. It is unique, so it is also the paging cursor.
CREATE TABLE tasks (
    seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, context TEXT NOT NULL, state TEXT NOT NULL,
    updated INTEGER NOT NULL, status BLOB NOT NULL, work BLOB NOT NULL
);
CREATE INDEX by_time ON tasks (updated);
CREATE INDEX by_state ON tasks (state, updated);
CREATE INDEX by_context ON tasks (context, updated);
-- `key` is the task's seq times 2^32 plus the entry's number, so a task's entries lie together, in order.
CREATE TABLE entries (key INTEGER PRIMARY KEY, kind INTEGER NOT NULL, body BLOB NOT NULL);
-- The result of each send that has an idempotency key: a task id, or the response to a slash command.
CREATE TABLE sends (key TEXT PRIMARY KEY, digest BLOB NOT NULL, outcome BLOB NOT NULL);
CREATE TABLE push_configs (seq INTEGER PRIMARY KEY, task TEXT NOT NULL, config BLOB NOT NULL, v0_3 INTEGER NOT NULL);
CREATE INDEX by_task ON push_configs (task);
-- The statuses that each push config has yet to be sent. `due` is the time of the next attempt, in seconds.
CREATE TABLE push_queue (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, config INTEGER NOT NULL, status BLOB NOT NULL,
    failures INTEGER NOT NULL DEFAULT 0, due REAL NOT NULL DEFAULT 0
);
CREATE INDEX by_config ON push_queue (config);
CREATE TABLE runs (
    seq INTEGER PRIMARY KEY, state TEXT NOT NULL, verdict TEXT, repairs INTEGER NOT NULL, seconds REAL NOT NULL,
    toolCalls INTEGER NOT NULL, inputTokens INTEGER NOT NULL, outputTokens INTEGER NOT NULL
);
-- How many tasks have ended in each state. The others are few enough to count.
CREATE TABLE tally (state TEXT PRIMARY KEY, n INTEGER NOT NULL) WITHOUT ROWID;
"""
_ADD_TOOL_CALLS = """
-- Each task's transcript. `status` overrides the one in `body`.
CREATE TABLE tool_calls (
    task TEXT NOT NULL, number INTEGER NOT NULL, status TEXT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (task, number)
);
"""
_ADD_COST = "ALTER TABLE runs ADD COLUMN costUsd REAL;"
_ADD_CHANGE_STATES = """
-- What has become of each task's changes. A row is tracked while an undo, an apply or a discard can change it.
-- Each write replaces the row, so `seq` orders the changes.
CREATE TABLE change_states (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, task TEXT NOT NULL UNIQUE, is_tracked INTEGER NOT NULL, body BLOB NOT NULL
);
CREATE INDEX tracked_changes ON change_states (task) WHERE is_tracked;
"""
_DROP_TIME_INDEX_AND_TALLY = """
-- Each cost every commit a page. `by_state` answers the same queries.
DROP INDEX by_time;
DROP TABLE tally;
"""
_ADD_CLOCK_OFFSET = """
-- `updated` never decreases. After the clock has gone back, it exceeds the status time by this many microseconds.
ALTER TABLE tasks ADD COLUMN clock_offset INTEGER NOT NULL DEFAULT 0;
"""
MIGRATIONS: tuple[Migration, ...] = (
    _INITIAL_SCHEMA,
    _ADD_TOOL_CALLS,
    _ADD_COST,
    _ADD_CHANGE_STATES,
    _DROP_TIME_INDEX_AND_TALLY,
    _ADD_CLOCK_OFFSET,
)
"""Append only: a released migration is never edited. See "Stored formats" in docs/architecture.md."""
SCHEMA_VERSION = len(MIGRATIONS)


class TaskDatabase:
    """The database at `path`, or in memory if it is None. Writes accumulate in one transaction until `commit`."""

    def __init__(self, path: Path | None) -> None:
        self.connection = open_database(path, "task store", MIGRATIONS, sync_commits=False)
        self.is_persistent = path is not None
        self.has_unsynced_state = True
        """Whether more than streamed text and progress awaits `sync`. A killed actor may have left such writes."""
        self.ended_task_counts: Counter[str] | None = None
        """Caches how many tasks have ended in each state. None until a listing needs it, and after a deletion."""
        self._path = path
        self._synced_change_count: int | None = None
        self._fatal_error: sqlite3.DatabaseError | None = None

    def execute(self, statement: str, values: Sequence[object] = (), *, is_progress: bool = False) -> sqlite3.Cursor:
        """Run `statement`. A write sets `has_unsynced_state`, unless it `is_progress` that a power failure may lose."""
        change_count = self.connection.total_changes
        try:
            cursor = self.connection.execute(statement, values)
        except sqlite3.DatabaseError as error:
            # SQLite may have rolled back earlier writes, so no later commit may succeed, even if this is caught.
            self._fatal_error = error
            raise
        if not is_progress and self.connection.total_changes != change_count:
            self.has_unsynced_state = True
        return cursor

    def commit(self) -> None:
        """Commit the transaction. Raise the error of any earlier statement or `sync` that failed."""
        if self._fatal_error:
            raise self._fatal_error
        self.connection.commit()

    def sync(self) -> None:
        """Commit, and flush every write so far to disk. After a failure, every later commit fails too."""
        self.commit()
        if self._path and self._synced_change_count != self.connection.total_changes:
            try:
                # What `synchronous=FULL` adds to a commit. That setting cannot change once a transaction has begun.
                sync_file(Path(f"{self._path}-wal"))
                if self._synced_change_count is None:
                    sync_ancestors(self._path)
            except OSError as error:
                self._fatal_error = sqlite3.OperationalError(f"it could not be flushed to disk ({error.strerror})")
                raise self._fatal_error from error
        self._synced_change_count = self.connection.total_changes
        self.has_unsynced_state = False

    def compact_file(self, *, has_deletions: bool) -> None:
        """Commit, and run `compact_database`, whose failure does not affect later commits."""
        self.commit()
        compact_database(self.connection, has_deletions=has_deletions)

    def close(self) -> None:
        """Close the connection, and roll back uncommitted writes."""
        self.connection.close()
