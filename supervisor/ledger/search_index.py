"""Builds a replacement for the ledger's search index in short steps.

The index stores no text, so it cannot delete one row, and FTS5's own options for that need SQLite 3.43.
"""

import sqlite3
import time
from collections.abc import Iterable

from msgspec import json

from yak.supervisor.ledger.search_terms import build_indexed_text
from yak.wire.models.work_requests import HistoryEntry, WorkRequest

_STEP_SECONDS = 0.01
_SELECT_ENTRIES = """
SELECT history.seq, request, requests.body, history.body FROM history CROSS JOIN requests ON requests.seq = request
WHERE history.seq > ? ORDER BY 1
"""
_decode_request = json.Decoder(WorkRequest).decode
_decode_entry = json.Decoder(HistoryEntry).decode


def drop_replacement(database: sqlite3.Connection) -> None:
    """Delete an unfinished replacement, if there is one."""
    database.execute("DROP TABLE IF EXISTS new_words")


class IndexReplacement:
    """An index without the requests numbered `omitted_numbers`. Only one may exist, and each call needs a transaction.

    Searches use the present index until `replace_index`. What a kill leaves is dropped by the next instance.
    """

    def __init__(self, database: sqlite3.Connection, omitted_numbers: Iterable[int]) -> None:
        self._database = database
        self._omitted_numbers = set(omitted_numbers)
        self._last_row_id = 0
        drop_replacement(database)
        database.execute("CREATE VIRTUAL TABLE new_words USING fts5 (text, content = '', tokenize = 'trigram')")

    def index_entries(self) -> bool:
        """Index history entries for about `_STEP_SECONDS`, and return whether none remains."""
        deadline = time.monotonic() + _STEP_SECONDS
        for row_id, number, request, entry in self._database.execute(_SELECT_ENTRIES, (self._last_row_id,)):
            if number not in self._omitted_numbers:
                text = build_indexed_text(_decode_request(request), _decode_entry(entry))
                self._database.execute("INSERT INTO new_words (rowid, text) VALUES (?, ?)", (row_id, text))
            self._last_row_id = row_id
            if time.monotonic() > deadline:
                return False
        return True

    def replace_index(self) -> None:
        """Make this the index. Call it after `delete_requests`, once `index_entries` has covered every entry."""
        self._database.execute("DROP TABLE words")
        self._database.execute("ALTER TABLE new_words RENAME TO words")
