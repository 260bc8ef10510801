"""Stores the task summaries of all agents in SQLite, and queries them. It holds nothing that cannot be read again."""

import re
import sqlite3
from collections.abc import Collection, Mapping
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from msgspec import UNSET, json, structs

from yak.wire.a2a.types import TERMINAL_STATES
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.history import HistoryPage, HistoryTotals, TaskSummary, UsageTotal
from yak.wire.protocol.history_commands import HistoryFilter, ListHistory
from yak.wire.protocol.history_feed import FeedCursor, SummaryPage, SummaryRecord
from yak.wire.state.database import compact_database, open_database

HISTORY_FILE = "history.sqlite3"

_SCHEMA = """
-- How far each agent's task store has been read. It changes in one transaction with the agent's tasks.
CREATE TABLE sources (
    agent TEXT PRIMARY KEY, directory TEXT NOT NULL, cursor BLOB NOT NULL, signature TEXT
);
-- `updated` is in microseconds, and `reversed_id` makes a lookup by id suffix a range scan.
CREATE TABLE tasks (
    seq INTEGER PRIMARY KEY, agent TEXT NOT NULL, reversed_id TEXT NOT NULL, updated INTEGER NOT NULL,
    day TEXT NOT NULL, state TEXT NOT NULL, verdict TEXT,
    input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL, seconds REAL NOT NULL, cost_usd REAL,
    title TEXT NOT NULL, search_text TEXT NOT NULL, summary BLOB NOT NULL,
    UNIQUE (reversed_id, agent)
);
CREATE INDEX by_time ON tasks (updated, agent, state, verdict, day, input_tokens, output_tokens, seconds, cost_usd);
CREATE INDEX by_agent ON tasks (agent, updated);
"""
_TERMINAL_LABELS = tuple(state.label for state in TERMINAL_STATES)
# An ended task keeps its text: a later redactor may not know a secret that has been replaced since.
_UPSERT_TASK = f"""
INSERT INTO tasks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    updated = excluded.updated, day = excluded.day, state = excluded.state, verdict = excluded.verdict,
    input_tokens = excluded.input_tokens, output_tokens = excluded.output_tokens, seconds = excluded.seconds,
    cost_usd = excluded.cost_usd, summary = excluded.summary,
    title = iif(state IN {_TERMINAL_LABELS}, title, excluded.title),
    search_text = iif(state IN {_TERMINAL_LABELS}, search_text, excluded.search_text)
"""
_SUMS = """
    count(*), CAST(total(input_tokens) AS INTEGER), CAST(total(output_tokens) AS INTEGER), round(total(seconds), 3),
    round(sum(cost_usd), 8)
"""

_decode_summary = json.Decoder(TaskSummary).decode


class SourceState(NamedTuple):
    """How far one agent's task store has been read."""

    directory: str = ""
    cursor: FeedCursor = FeedCursor()
    signature: str | None = None
    """The store's signature at `cursor`; None if it is unknown."""


class HistoryIndex:
    """The index at `path`, or in memory if it is None. Methods block, and may run on any one thread at a time.

    The constructor raises `sqlite3.DatabaseError` if the file is damaged or has a later format.
    """

    def __init__(self, path: Path | None) -> None:
        try:
            self._connection = open_database(path, "history index", [_SCHEMA], sync_commits=False, any_thread=True)
        except YakError as error:
            raise sqlite3.DatabaseError(error.message) from error
        try:
            if (result := self._connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(result)
            self.sources = {
                agent_id: SourceState(directory, json.decode(cursor, type=FeedCursor), signature)
                for agent_id, directory, cursor, signature in self._connection.execute("SELECT * FROM sources")
            }
            """A copy of the table `sources`, in which any thread may look up an agent."""
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the database."""
        self._connection.close()

    def retain_agents(self, directories: Mapping[str, str]) -> bool:
        """Delete each agent that does not have its state directory in `directories`, and return whether any was."""
        stale_ids = [key for key, source in self.sources.items() if directories.get(key) != source.directory]
        for agent_id in stale_ids:
            self._delete_agent(agent_id)
        return bool(stale_ids)

    def store_page(self, agent_id: str, directory: str, page: SummaryPage) -> bool:
        """Store `page` and its cursor atomically.

        If it is the last page and the task store has another number of tasks than the index, tasks were deleted or
        the store was replaced. Then delete the agent, so that it is read from the start, and return False.
        """
        source = SourceState(directory, page.cursor, None if page.task_count is None else page.signature)
        with self._connection:
            self._connection.executemany(_UPSERT_TASK, (_build_row(agent_id, record) for record in page.records))
            if page.task_count is not None and page.task_count != self._count_tasks(agent_id):
                self._delete_agent(agent_id)
                return False
            if source != self.sources.get(agent_id):
                values = (agent_id, directory, json.encode(source.cursor), source.signature)
                self._connection.execute("INSERT OR REPLACE INTO sources VALUES (?, ?, ?, ?)", values)
        self.sources[agent_id] = source
        return True

    def delete_tasks(self, agent_id: str, before: datetime, kept_ids: Collection[str]) -> None:
        """Delete the tasks of `agent_id` indexed before `before`, except `kept_ids`. An indexed state may be stale."""
        statement = """
            DELETE FROM tasks WHERE agent = ? AND updated < ?
            AND reversed_id NOT IN (SELECT value FROM json_each(?))
        """
        reversed_ids = json.encode([task_id[::-1] for task_id in kept_ids]).decode()
        with self._connection:
            self._connection.execute(statement, (agent_id, round(before.timestamp() * 1e6), reversed_ids))

    def compact_file(self) -> None:
        """Return the space of deleted tasks to the file system."""
        compact_database(self._connection, has_deletions=True)

    def list_tasks(self, query: ListHistory, agent_ids: Collection[str]) -> HistoryPage:
        """Return a page of the tasks of `agent_ids` that match `query`. Raise `YakError` for an invalid page token."""
        condition, values = _build_condition(query, agent_ids)
        if query.page_token:
            condition += " AND (updated, seq) < (?, ?)"
            values += _parse_page_token(query.page_token)
        statement = f"SELECT seq, updated FROM tasks WHERE {condition} ORDER BY updated DESC, seq DESC LIMIT ?"
        keys = self._connection.execute(statement, [*values, query.limit + 1]).fetchall()
        page = HistoryPage([self._load_summary(sequence) for sequence, _ in keys[: query.limit]])
        if len(keys) > query.limit:
            sequence, updated = keys[query.limit - 1]
            page.next_page_token = f"{updated}-{sequence}"
        return page

    def find_tasks(self, id_suffix: str, agent_ids: Collection[str]) -> HistoryPage:
        """Return at most two tasks of `agent_ids` whose ids end in `id_suffix`."""
        condition = "reversed_id BETWEEN ?1 AND ?1 || char(0x10FFFF) AND +agent IN (SELECT value FROM json_each(?2))"
        values = (id_suffix[::-1], json.encode(list(agent_ids)).decode())
        rows = self._connection.execute(f"SELECT seq FROM tasks WHERE {condition} LIMIT 2", values).fetchall()
        return HistoryPage([self._load_summary(sequence) for (sequence,) in rows])

    def compute_totals(self, query: HistoryFilter, agent_ids: Collection[str]) -> HistoryTotals:
        """Return the totals of the tasks of `agent_ids` that match `query`."""
        condition, values = _build_condition(query, agent_ids)
        statement = f"""
            WITH matches AS MATERIALIZED (
                SELECT agent, day, input_tokens, output_tokens, seconds, cost_usd FROM tasks WHERE {condition}
            )
            SELECT 'total', '', {_SUMS} FROM matches
            UNION ALL SELECT 'agents', agent, {_SUMS} FROM matches GROUP BY agent
            UNION ALL SELECT 'days', day, {_SUMS} FROM matches GROUP BY day
            ORDER BY 1, 2
        """
        groups: dict[str, list[UsageTotal]] = {"total": [], "agents": [], "days": []}
        for group, *sums, cost_usd in self._connection.execute(statement, values):
            total = UsageTotal(*sums)
            total.cost_usd = UNSET if cost_usd is None else cost_usd
            groups[group].append(total)
        return HistoryTotals(groups["total"][0], groups["agents"], groups["days"][::-1])

    def _count_tasks(self, agent_id: str) -> int:
        statement = "SELECT count(*) FROM tasks WHERE agent = ?"
        task_count: int = self._connection.execute(statement, (agent_id,)).fetchone()[0]
        return task_count

    def _delete_agent(self, agent_id: str) -> None:
        with self._connection:
            self._connection.execute("DELETE FROM tasks WHERE agent = ?", (agent_id,))
            self._connection.execute("DELETE FROM sources WHERE agent = ?", (agent_id,))
        self.sources.pop(agent_id, None)

    def _load_summary(self, sequence: int) -> TaskSummary:
        statement = "SELECT agent, title, summary FROM tasks WHERE seq = ?"
        agent_id, title, summary_json = self._connection.execute(statement, (sequence,)).fetchone()
        summary = _decode_summary(summary_json)
        summary.agent = agent_id
        summary.title = title
        return summary


def delete_index_files(path: Path) -> None:
    """Delete the closed index at `path`, with its write-ahead log."""
    for suffix in ("-wal", "-shm", "-journal", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _build_row(agent_id: str, record: SummaryRecord) -> tuple[object, ...]:
    summary = record.summary
    usage = summary.usage
    return (
        agent_id,
        summary.id[::-1],
        round(summary.updated.timestamp() * 1e6),
        summary.updated.astimezone().date().isoformat(),
        summary.state,
        summary.verdict,
        usage.input_tokens,
        usage.output_tokens,
        usage.seconds,
        None if usage.cost_usd is UNSET else usage.cost_usd,
        summary.title,
        f"{record.search_text}\n{summary.id}".casefold(),
        json.encode(structs.replace(summary, title="")),
    )


def _build_condition(query: HistoryFilter, agent_ids: Collection[str]) -> tuple[str, list[object]]:
    """Return the SQL condition of `query`, and its parameters."""
    filters: list[tuple[str, object]] = []
    if len(agent_ids) == 1:
        filters.append(("agent = ?", next(iter(agent_ids))))
    else:  # `+` makes SQLite scan the time index, which needs no sort.
        filters.append(("+agent IN (SELECT value FROM json_each(?))", json.encode(list(agent_ids)).decode()))
    if query.since:
        filters.append(("updated >= ?", round(query.since.timestamp() * 1e6)))
    if query.state:
        filters.append(("state = ?", query.state))
    if query.verdict:
        filters.append(("verdict = ?", query.verdict))
    filters += [("instr(search_text, ?)", word) for word in query.text.casefold().split()]
    return " AND ".join(condition for condition, _ in filters), [value for _, value in filters]


def _parse_page_token(token: str) -> list[int]:
    if not (match := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", token)):
        raise YakError(ErrorCode.INVALID_PARAMS, "page_token is not one that the history has returned.")
    return [int(number) for number in match.groups()]
