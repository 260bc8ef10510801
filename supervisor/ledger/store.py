"""The ledger's SQLite database: requests, their history, token usage, contacts and the outbox."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from msgspec import json

from yak.supervisor.ledger.search_index import IndexReplacement, drop_replacement
from yak.supervisor.ledger.search_terms import build_indexed_text, build_match_expression
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.work_requests import CHANGE_REQUEST_TYPES, HistoryEntry, WorkRequest
from yak.wire.protocol.ledger_messages import CreateAssignedTask, NotifyTask
from yak.wire.protocol.operations import CancelTask
from yak.wire.state.database import Migration, compact_database, open_database
from yak.wire.state.files import measure_size

OutboxMessage = CreateAssignedTask | NotifyTask | CancelTask
type WriteTransaction = Callable[[], AbstractContextManager[None]]
"""Opens a transaction of the store that, once committed, also starts the delivery of its messages."""

LEDGER_FILE = "ledger.sqlite3"

_INITIAL_SCHEMA = """
-- `changed` is the seq of the request's last history entry.
CREATE TABLE requests (
    seq INTEGER PRIMARY KEY, type TEXT, initiator TEXT, recipient TEXT, parent TEXT, tree TEXT, opener TEXT,
    mover TEXT, changed INTEGER, body BLOB
);
CREATE INDEX by_change ON requests (changed);
CREATE INDEX by_mover ON requests (mover, changed) WHERE mover NOTNULL;
CREATE INDEX by_pair ON requests (recipient, initiator, type);
CREATE INDEX by_parent ON requests (parent);
CREATE INDEX by_tree ON requests (tree);
CREATE INDEX by_opener ON requests (opener);
CREATE TABLE history (seq INTEGER PRIMARY KEY, request INTEGER NOT NULL, body BLOB NOT NULL);
CREATE INDEX by_request ON history (request);
-- Its rowid is the seq of a history entry.
CREATE VIRTUAL TABLE words USING fts5 (text, content = '', tokenize = 'trigram');
CREATE TABLE spending (tree TEXT, task TEXT, tokens INTEGER NOT NULL, PRIMARY KEY (tree, task)) WITHOUT ROWID;
CREATE TABLE contacts (initiator TEXT, recipient TEXT, PRIMARY KEY (initiator, recipient)) WITHOUT ROWID;
-- The requests up to `last` were those of an earlier agent with this id.
CREATE TABLE removals (agent TEXT PRIMARY KEY, last INTEGER) WITHOUT ROWID;
CREATE TABLE mail (seq INTEGER PRIMARY KEY AUTOINCREMENT, agent TEXT NOT NULL, body BLOB NOT NULL);
"""
_ADD_PRUNED_PAIRS = """
-- What the pruned requests of each pair still decide: the next id, contacts and dependencies.
CREATE TABLE pruned_pairs (
    initiator TEXT, recipient TEXT, last INTEGER NOT NULL, request_count INTEGER NOT NULL,
    has_closed_change INTEGER NOT NULL, PRIMARY KEY (initiator, recipient)
) WITHOUT ROWID;
"""
MIGRATIONS: tuple[Migration, ...] = (_INITIAL_SCHEMA, _ADD_PRUNED_PAIRS)
"""Append only: a released migration is never edited. See "Stored formats" in docs/architecture.md."""
FORMAT_VERSION = len(MIGRATIONS)

_NOT_BEFORE_REMOVAL = "NOT EXISTS (SELECT 1 FROM removals WHERE agent IN (initiator, recipient) AND seq <= last)"
_IS_COUNTED = f"type != 'notice' AND {_NOT_BEFORE_REMOVAL}"
_IS_CLOSED_CHANGE = (
    f"mover ISNULL AND {_NOT_BEFORE_REMOVAL} AND type IN {tuple(sorted(CHANGE_REQUEST_TYPES))} "
    "AND json_extract(CAST(body AS TEXT), '$.state') = 'closed'"
)
_IN_JSON_ARRAY = "IN (SELECT value FROM json_each(?))"
_MAX_ID_DIGIT_COUNT = 18
"""A longer number could overflow an SQLite integer."""
_NO_LIMIT = -1
_decode_request = json.Decoder(WorkRequest).decode


class LedgerStore:
    """The database at `path`, opened on first use. Every member but `exists` and `close` needs a transaction.

    A request is active while its `mover` column is not null. In queries, `+mover` stops SQLite from choosing the
    index on that column over a more selective one.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None

    @property
    def exists(self) -> bool:
        """Whether the database has been created."""
        return self._connection is not None or self.path.exists()

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Commit the block's writes and flush them to disk. The block must not await.

        Raise UNAVAILABLE on a database error.
        """
        try:
            with self._database:
                yield
        except sqlite3.DatabaseError as error:
            message = f"The ledger {self.path} cannot be used: {error}. Nothing was deleted."
            raise YakError(ErrorCode.UNAVAILABLE, message) from error

    def close(self) -> None:
        """Close the connection if it is open."""
        if self._connection:
            self._connection.close()

    def get_next_request_id(self) -> str:
        """Return an unused request id. It is not reserved until a request is saved with it."""
        last_numbers = "SELECT max(seq) AS last FROM requests UNION ALL SELECT last FROM pruned_pairs"
        (sequence_number,) = self._database.execute(
            f"SELECT coalesce(max(last), 0) + 1 FROM ({last_numbers})"
        ).fetchone()
        return f"r-{sequence_number}"

    def has_request(self, request_id: str) -> bool:
        """Return whether `request_id` is stored. A task may outlast an ended request that is pruned."""
        return bool(self._select_requests("seq = ?", _parse_request_id(request_id)))

    def get_request(self, request_id: str) -> WorkRequest:
        """Return the request with `request_id`, such as "r-7" or "7". Raise NOT_FOUND if there is none."""
        if requests := self._select_requests("seq = ?", _parse_request_id(request_id)):
            return requests[0]
        raise YakError(
            ErrorCode.NOT_FOUND, f"There is no request {request_id[:100]!r}. `yakctl request list --all` names them."
        )

    def save_request(self, request: WorkRequest) -> None:
        """Insert or replace `request`."""
        last_history_query = "SELECT max(seq) FROM history WHERE request = ?1"
        query = f"REPLACE INTO requests VALUES (?1, ?, ?, ?, ?, ?, ?, ?, ({last_history_query}), ?)"
        row = (
            _parse_request_id(request.id),
            request.type,
            request.initiator,
            request.to,
            request.parent,
            request.tree,
            request.opener,
            request.mover,
            json.encode(request),
        )
        self._database.execute(query, row)

    def append_history(self, request: WorkRequest, entry: HistoryEntry) -> None:
        """Append `entry` to the history of `request`, and index it."""
        row = (_parse_request_id(request.id), json.encode(entry))
        cursor = self._database.execute("INSERT INTO history VALUES (NULL, ?, ?)", row)
        text = build_indexed_text(request, entry)
        self._database.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (cursor.lastrowid, text))

    def delete_requests(self, requests: list[WorkRequest]) -> None:
        """Delete `requests`, which are whole trees that have ended. Their ids are never used again.

        The same transaction must replace the search index.
        """
        execute = self._database.execute
        numbers = [json.encode([_parse_request_id(request.id) for request in requests]).decode()]
        execute(
            f"INSERT INTO pruned_pairs SELECT initiator, recipient, max(seq), sum({_IS_COUNTED}), "
            f"max({_IS_CLOSED_CHANGE}) FROM requests WHERE seq {_IN_JSON_ARRAY} GROUP BY 1, 2 "
            "ON CONFLICT DO UPDATE SET last = max(last, excluded.last), "
            "request_count = request_count + excluded.request_count, "
            "has_closed_change = has_closed_change OR excluded.has_closed_change",
            numbers,
        )
        execute(f"DELETE FROM spending WHERE tree IN (SELECT tree FROM requests WHERE seq {_IN_JSON_ARRAY})", numbers)
        execute(f"DELETE FROM history WHERE request {_IN_JSON_ARRAY}", numbers)
        execute(f"DELETE FROM requests WHERE seq {_IN_JSON_ARRAY}", numbers)

    def start_index_replacement(self, omitted_requests: list[WorkRequest]) -> IndexReplacement:
        """Return an empty search index that will omit `omitted_requests`."""
        return IndexReplacement(self._database, (_parse_request_id(request.id) for request in omitted_requests))

    def drop_index_replacement(self) -> None:
        """Delete an unfinished search index."""
        drop_replacement(self._database)

    def compact_file(self) -> int:
        """Return the space of deleted requests to the file system, and return its size in bytes."""
        paths = [self.path, Path(f"{self.path}-wal")]
        initial_size = measure_size(paths)
        compact_database(self._database, has_deletions=True)
        return max(0, initial_size - measure_size(paths))

    def get_history(self, request: WorkRequest, limit: int = _NO_LIMIT) -> list[HistoryEntry]:
        """Return the last `limit` history entries of `request`, oldest first."""
        query = "SELECT body FROM history WHERE request = ? ORDER BY seq DESC LIMIT ?"
        rows = self._database.execute(query, (_parse_request_id(request.id), limit)).fetchall()
        return [json.decode(body, type=HistoryEntry) for (body,) in reversed(rows)]

    def list_children(self, request: WorkRequest) -> list[WorkRequest]:
        """Return the requests whose parent is `request`."""
        return self._select_requests("parent = ?", request.id)

    def list_active_requests_opened_by(self, task_id: str) -> list[WorkRequest]:
        """Return the requests that the task `task_id` opened and that have not ended."""
        return self._select_requests("opener = ? AND +mover NOTNULL", task_id)

    def list_running_leaf_requests(self, tree_id: str) -> list[WorkRequest]:
        """Return the requests in the tree that are assigned to an agent and have no active child."""
        active_child_query = (
            "SELECT 1 FROM requests AS child WHERE child.parent = 'r-' || requests.seq AND +child.mover NOTNULL"
        )
        return self._select_requests(f"tree = ? AND +mover = 'agent' AND NOT EXISTS ({active_child_query})", tree_id)

    def list_requests_awaiting_user(self) -> list[WorkRequest]:
        """Return the requests whose next step is the user's, least recently changed first."""
        return self._select_requests("mover = 'person' ORDER BY changed")

    def list_requests(
        self, agent_id: str = "", *, include_ended: bool = False, limit: int = _NO_LIMIT
    ) -> list[WorkRequest]:
        """Return the requests from or to `agent_id`, or of all agents if it is empty, most recently changed first."""
        condition = "?1 IN ('', initiator, recipient)"
        if not include_ended:
            condition += " AND mover NOTNULL"
        return self._select_requests(f"{condition} ORDER BY changed DESC LIMIT ?2", agent_id, limit)

    def list_closed_requests(self, initiator_id: str, recipient_id: str) -> list[WorkRequest]:
        """Return the closed requests from `initiator_id` to `recipient_id`, oldest first."""
        condition = f"recipient = ? AND initiator = ? AND {_NOT_BEFORE_REMOVAL} ORDER BY seq"
        requests = self._select_requests(condition, recipient_id, initiator_id)
        return [request for request in requests if request.state == "closed"]

    def search_requests(self, text: str, limit: int) -> list[WorkRequest]:
        """Return up to `limit` requests with a history entry that contains every term of `text`, newest first."""
        if not (expression := build_match_expression(text)):
            return []
        query = (
            "SELECT request FROM words JOIN history ON seq = words.rowid WHERE words MATCH ? ORDER BY words.rowid DESC"
        )
        sequence_numbers: dict[int, None] = {}  # An ordered set.
        for (sequence_number,) in self._database.execute(query, (expression,)):
            sequence_numbers[sequence_number] = None
            if len(sequence_numbers) == limit:
                break
        return [self.get_request(str(sequence_number)) for sequence_number in sequence_numbers]

    def count_tree_requests(self, tree_id: str) -> int:
        """Return the number of requests in the tree, including ended ones."""
        return int(self._database.execute("SELECT count(*) FROM requests WHERE tree = ?", (tree_id,)).fetchone()[0])

    def set_token_usage(self, tree_id: str, task_id: str, token_count: int) -> None:
        """Store the total that the task has used, replacing any earlier total."""
        self._database.execute("INSERT OR REPLACE INTO spending VALUES (?, ?, ?)", (tree_id, task_id, token_count))

    def get_token_usage(self, tree_id: str) -> int:
        """Return the number of tokens that the tasks of the tree have used since the last reset."""
        query = "SELECT total(tokens) FROM spending WHERE tree = ?"
        return int(self._database.execute(query, (tree_id,)).fetchone()[0])

    def reset_token_usage(self, tree_id: str) -> None:
        """Set the token usage of the tree to 0."""
        self._database.execute("DELETE FROM spending WHERE tree = ?", (tree_id,))

    def count_requests_by_pair(self) -> dict[tuple[str, str], int]:
        """Return the request count of each (initiator, recipient) pair, without notices and removed agents."""
        query = (
            "SELECT initiator, recipient, sum(request_count) FROM ("
            f"SELECT initiator, recipient, count(*) AS request_count FROM requests WHERE {_IS_COUNTED} GROUP BY 2, 1 "
            "UNION ALL SELECT initiator, recipient, request_count FROM pruned_pairs WHERE request_count) GROUP BY 2, 1"
        )
        rows = self._database.execute(query)
        return {(initiator, recipient): count for initiator, recipient, count in rows if recipient}

    def get_closed_change_pairs(self) -> set[tuple[str, str]]:
        """Return the (initiator, recipient) pairs with a closed request for a change, without removed agents."""
        query = (
            f"SELECT initiator, recipient FROM requests WHERE {_IS_CLOSED_CHANGE} "
            "UNION SELECT initiator, recipient FROM pruned_pairs WHERE has_closed_change"
        )
        return set(self._database.execute(query))

    def record_agent_removal(self, agent_id: str) -> None:
        """Record that the existing requests do not belong to a future agent with `agent_id`."""
        self._database.execute("REPLACE INTO removals SELECT ?, max(seq) FROM requests", (agent_id,))
        query = "UPDATE pruned_pairs SET request_count = 0, has_closed_change = 0 WHERE ? IN (initiator, recipient)"
        self._database.execute(query, (agent_id,))

    def predates_removal(self, request: WorkRequest, agent_id: str) -> bool:
        """Return whether `request` was opened before an agent with `agent_id` was last removed."""
        query = "SELECT 1 FROM removals WHERE agent = ? AND last >= ?"
        return bool(self._database.execute(query, (agent_id, _parse_request_id(request.id))).fetchone())

    def get_approved_pairs(self) -> set[tuple[str, str]]:
        """Return the (initiator, recipient) pairs that the user has approved."""
        return set(self._database.execute("SELECT * FROM contacts"))

    def set_contact_approval(self, initiator_id: str, recipient_id: str, *, approved: bool) -> None:
        """Grant or revoke the permission of `initiator_id` to contact `recipient_id`."""
        if approved:
            query = "REPLACE INTO contacts VALUES (?, ?)"
        else:
            query = "DELETE FROM contacts WHERE (initiator, recipient) = (?, ?)"
        self._database.execute(query, (initiator_id, recipient_id))

    def enqueue_message(self, agent_id: str, message: OutboxMessage) -> None:
        """Append `message` to the outbox of `agent_id`."""
        self._database.execute("INSERT INTO mail VALUES (NULL, ?, ?)", (agent_id, json.encode(message)))

    def list_message_recipients(self) -> list[str]:
        """Return the ids of the agents that have queued messages."""
        return [agent_id for (agent_id,) in self._database.execute("SELECT DISTINCT agent FROM mail")]

    def list_messages(self, agent_id: str) -> list[tuple[int, OutboxMessage]]:
        """Return the sequence number and content of each message for `agent_id`, oldest first."""
        rows = self._database.execute("SELECT seq, body FROM mail WHERE agent = ? ORDER BY seq", (agent_id,))
        return [(sequence_number, json.decode(body, type=OutboxMessage)) for sequence_number, body in rows]

    def delete_message(self, sequence_number: int) -> None:
        """Remove one message from the outbox."""
        self._database.execute("DELETE FROM mail WHERE seq = ?", (sequence_number,))

    def delete_all_messages(self) -> None:
        """Empty the outbox of every agent."""
        self._database.execute("DELETE FROM mail")

    def _select_requests(self, where_clause: str, *parameters: object) -> list[WorkRequest]:
        rows = self._database.execute(f"SELECT body FROM requests WHERE {where_clause}", parameters)
        return [_decode_request(body) for (body,) in rows]

    @property
    def _database(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = open_database(self.path, "ledger", MIGRATIONS, sync_commits=True)
        return self._connection


def _parse_request_id(request_id: str) -> int:
    """Return the sequence number in `request_id`, or 0, which no request has, if it is malformed."""
    digits = request_id.strip().lower().removeprefix("r").removeprefix("-")
    return int(digits) if digits.isdecimal() and len(digits) <= _MAX_ID_DIGIT_COUNT else 0
