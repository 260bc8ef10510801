"""The SQLite database of batches, their entries and their cached patches."""

import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from anyio import to_thread
from msgspec import json, structs

from yak.supervisor.batches.records import Batch, Entry
from yak.supervisor.batches.transitions import is_valid_transition
from yak.supervisor.change_notifier import ChangeNotifier
from yak.wire.errors import ErrorCode, YakError
from yak.wire.state.database import Migration, open_database
from yak.wire.state.disk_space import DISK_FULL_CAUSE, is_disk_full
from yak.wire.state.files import sync_file
from yak.wire.text import format_list

BATCHES_FILE = "batches.sqlite3"

_INITIAL_SCHEMA = """
CREATE TABLE batches (name TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE entries (batch TEXT, agent TEXT, state TEXT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (batch, agent));
-- `source` names the commits or the task that `patch` was read from.
CREATE TABLE patches (batch TEXT, agent TEXT, source TEXT NOT NULL, patch TEXT NOT NULL, PRIMARY KEY (batch, agent));
"""
MIGRATIONS: tuple[Migration, ...] = (_INITIAL_SCHEMA,)
"""Append only: a released migration is never edited. See "Stored formats" in docs/architecture.md."""


class BatchStore:
    """The database at `path`, created by the first write. Each write signals `change_notifier`.

    A write is flushed to disk before it returns, except in a block of `defer_flush` or `flush_in_thread`.
    Records are immutable and cached, so reads are cheap: read an entry again after every `await`.
    Methods raise UNAVAILABLE on a database error.
    """

    def __init__(self, path: Path, change_notifier: ChangeNotifier) -> None:
        self.version = 0
        """The number of changes of batches and entries since the host started."""
        self._path = path
        self._change_notifier = change_notifier
        self._connection: sqlite3.Connection | None = None
        self._batches: dict[str, Batch] = {}
        self._entries: dict[str, dict[str, Entry]] = {}
        self._breaking_names: list[str] | None = None
        self._deferred_version = 0
        """The latest `version` whose flush was deferred."""
        self._flushed_version = 0

    def close(self) -> None:
        """Close the connection if it is open."""
        if self._connection:
            self._connection.close()

    def require_disk_space(self) -> None:
        """Raise UNAVAILABLE if the store's disk is full, so that no entry's progress can be stored."""
        if is_disk_full(self._path):
            message = f"Batches cannot be stored in {self._path.parent}, because {DISK_FULL_CAUSE}."
            raise YakError(ErrorCode.UNAVAILABLE, f"{message} Free some space, and they continue.")

    @contextmanager
    def defer_flush(self) -> Iterator[None]:
        """Let the writes of a block with no `await` survive a kill, and a power failure only after the next flush."""
        self._set_sync_mode("NORMAL")
        try:
            yield
        finally:
            self._deferred_version = self.version
            self._set_sync_mode("FULL")

    @asynccontextmanager
    async def flush_in_thread(self) -> AsyncIterator[None]:
        """Flush the writes of a block with no `await` when it exits. Other entries advance during that flush."""
        with self.defer_flush():
            yield
        await self.flush_writes()

    async def flush_writes(self) -> None:
        """Return once every write so far is on disk."""
        version = self._deferred_version
        if version > self._flushed_version:
            try:
                await to_thread.run_sync(sync_file, Path(f"{self._path}-wal"))
            except OSError as error:
                raise self._build_error(error) from error
            self._flushed_version = max(self._flushed_version, version)

    def list_batches(self) -> list[Batch]:
        """Return all batches, newest first."""
        return sorted(self._load_batches().values(), key=lambda batch: batch.created, reverse=True)

    def list_active_names(self) -> list[str]:
        """Return the names of the batches that have an active entry."""
        if not self._load_batches():
            return []
        with self._open_transaction() as database:
            query = "SELECT DISTINCT batch FROM entries WHERE state IN ('queued', 'working', 'waiting')"
            return [name for (name,) in database.execute(query)]

    def list_publishing_names(self) -> list[str]:
        """Return the names of the batches that have an entry with a publish intent."""
        if not self._load_batches():
            return []
        with self._open_transaction() as database:
            query = "SELECT DISTINCT batch FROM entries WHERE json_type(CAST(body AS TEXT), ?) = 'object'"
            return [name for (name,) in database.execute(query, ("$.publish_intent",))]

    def list_breaking_entries(self) -> list[Entry]:
        """Return the entries whose receipt has a broken consumer. It loads no batch that has none."""
        if not self._load_batches():
            return []
        if self._breaking_names is None:
            with self._open_transaction() as database:
                query = "SELECT DISTINCT batch FROM entries WHERE json_array_length(CAST(body AS TEXT), ?) > 0"
                self._breaking_names = [name for (name,) in database.execute(query, ("$.receipt.consumers",))]
        # An entry is written only through the cache, so any later one is in a loaded batch.
        names = sorted({*self._breaking_names, *self._entries}.intersection(self._batches))
        entries = (entry for name in names for entry in self._load_entries(name).values())
        return [entry for entry in entries if entry.receipt and entry.receipt.broken_consumers]

    def find_entry(self, name: str, agent: str) -> Entry | None:
        """Return the entry of `agent` in the batch `name`, or None."""
        return self._load_entries(name).get(agent) if self.find_batch(name) else None

    def find_batch(self, name: str) -> Batch | None:
        """Return the batch `name`, or None."""
        return self._load_batches().get(name)

    def get_batch(self, name: str) -> Batch:
        """Return the batch `name`. Raise NOT_FOUND if there is none."""
        if batch := self.find_batch(name):
            return batch
        raise YakError(ErrorCode.NOT_FOUND, f"There is no batch {name!r}. `yakctl batch list` names the batches.")

    def list_entries(self, name: str, agents: Sequence[str] = ()) -> list[Entry]:
        """Return the entries of `agents`, or all of them, sorted by agent. Raise NOT_FOUND for a missing one."""
        if agents:
            return [self.get_entry(name, agent) for agent in sorted(set(agents))]
        entries = self._load_entries(name)
        return [entries[agent] for agent in sorted(entries)]

    def get_entry(self, name: str, agent: str) -> Entry:
        """Return the entry of `agent` in the batch `name`. Raise NOT_FOUND if there is none."""
        entries = self._load_entries(name)
        if entry := entries.get(agent):
            return entry
        agents = format_list(sorted(entries), 10)
        raise YakError(ErrorCode.NOT_FOUND, f"The batch {name} has no agent {agent!r}. Its agents are {agents}.")

    def save_batch(self, batch: Batch, entries: Sequence[Entry]) -> None:
        """Store `batch` and add or replace `entries`, in one transaction. Its other entries are kept."""
        cached_entries = self._load_entries(batch.name) if self.find_batch(batch.name) else {}
        for entry in entries:
            if earlier_entry := cached_entries.get(entry.agent):
                _require_transition(earlier_entry, entry)
        with self._open_transaction() as database:
            database.execute("REPLACE INTO batches VALUES (?, ?)", (batch.name, json.encode(batch)))
            for entry in entries:
                _write_entry(database, entry)
        self._batches[batch.name] = batch
        self._entries[batch.name] = cached_entries | {entry.agent: entry for entry in entries}
        self._announce_change()

    def update_entry(self, name: str, agent: str, **changes: Any) -> Entry:
        """Store and return the entry with the fields `changes`. Raise CONFLICT for a state that cannot follow."""
        entry = self.get_entry(name, agent)
        updated_entry = structs.replace(entry, **changes)
        _require_transition(entry, updated_entry)
        if not updated_entry.is_active and updated_entry.state != "failed":
            updated_entry = structs.replace(updated_entry, settled_state=updated_entry.state)
        if updated_entry != entry:
            with self._open_transaction() as database:
                _write_entry(database, updated_entry)
            self._entries[name][agent] = updated_entry
            self._announce_change()
        return updated_entry

    def update_attempt(self, name: str, agent: str, **changes: Any) -> Entry:
        """Store and return the entry with the fields `changes` in its latest attempt."""
        return self.update_entry(name, agent, attempt=structs.replace(self.get_entry(name, agent).attempt, **changes))

    def delete_batch(self, name: str) -> None:
        """Delete the batch `name` with its entries and patches."""
        with self._open_transaction() as database:
            database.execute("DELETE FROM batches WHERE name = ?", (name,))
            database.execute("DELETE FROM entries WHERE batch = ?", (name,))
            database.execute("DELETE FROM patches WHERE batch = ?", (name,))
        self._batches.pop(name, None)
        self._entries.pop(name, None)
        self._announce_change()

    def find_patch(self, entry: Entry, source: str) -> str | None:
        """Return the cached patch of `entry` if it was read from `source`, and otherwise None."""
        with self._open_transaction() as database:
            query = "SELECT patch FROM patches WHERE batch = ? AND agent = ? AND source = ?"
            row = database.execute(query, (entry.batch, entry.agent, source)).fetchone()
        return row[0] if row else None

    def save_patch(self, entry: Entry, source: str, patch: str) -> None:
        """Replace the cached patch of `entry`, unless its batch has been deleted."""
        if self.find_batch(entry.batch):
            with self._open_transaction() as database:
                database.execute("REPLACE INTO patches VALUES (?, ?, ?, ?)", (entry.batch, entry.agent, source, patch))

    def _load_batches(self) -> dict[str, Batch]:
        if self._connection is None and self._path.exists():
            with self._open_transaction() as database:
                rows = database.execute("SELECT name, body FROM batches")
                self._batches = {name: json.decode(body, type=Batch) for name, body in rows}
        return self._batches

    def _announce_change(self) -> None:
        self.version += 1
        self._change_notifier.notify_waiters()

    def _load_entries(self, name: str) -> dict[str, Entry]:
        if name not in self._entries:
            self.get_batch(name)
            with self._open_transaction() as database:
                rows = database.execute("SELECT agent, body FROM entries WHERE batch = ?", (name,))
                self._entries[name] = {agent: json.decode(body, type=Entry) for agent, body in rows}
        return self._entries[name]

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            if self._connection is None:
                self._connection = open_database(self._path, "batch store", MIGRATIONS, sync_commits=True)
            with self._connection:
                yield self._connection
        except sqlite3.DatabaseError as error:
            raise self._build_error(error) from error

    def _set_sync_mode(self, mode: str) -> None:
        with self._open_transaction() as database:
            database.execute(f"PRAGMA synchronous = {mode}")

    def _build_error(self, cause: Exception) -> YakError:
        message = f"The batch store {self._path} cannot be used: {cause}. Nothing was deleted."
        return YakError(ErrorCode.UNAVAILABLE, message)


def _require_transition(entry: Entry, next_entry: Entry) -> None:
    if not is_valid_transition(entry.state, next_entry.state):
        message = f"{entry.agent} is {entry.state} in the batch {entry.batch}, and cannot become {next_entry.state}."
        raise YakError(ErrorCode.CONFLICT, message)


def _write_entry(database: sqlite3.Connection, entry: Entry) -> None:
    row = (entry.batch, entry.agent, entry.state, json.encode(entry))
    database.execute("REPLACE INTO entries VALUES (?, ?, ?, ?)", row)
