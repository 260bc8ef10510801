"""The passages of one directory in SQLite FTS5. It is a cache: a corrupt or outdated database is recreated."""

import hashlib
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import msgspec

from yak.actors.search.chunks import read_passages
from yak.actors.search.file_list import find_changed_signatures
from yak.actors.search.ranking import rank_files
from yak.actors.search.rows import FILE_SHIFT, build_rows
from yak.actors.search.stemming import STEMMING_SCHEMA, TOKENIZER
from yak.wire.models.search import SearchResult

VERSION = 6
"""Increment it when the schema, the terms, the passages or the file kinds change."""
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE files (id INTEGER PRIMARY KEY, name TEXT UNIQUE, stamp INTEGER, digest BLOB);
    CREATE TABLE term_counts (file_id INTEGER PRIMARY KEY, counts BLOB);
    CREATE VIRTUAL TABLE passages USING fts5(
        body, path, defined, start UNINDEXED, text UNINDEXED, tokenize = '{TOKENIZER}');
    PRAGMA user_version = {VERSION};
    COMMIT;
"""


class SearchIndex:
    """The index of `directory`. Every method blocks and needs the same thread.

    The database at `database_path` may be that of another checkout. Its rows are kept for the files with the same text.
    """

    def __init__(self, directory: Path, database_path: Path) -> None:
        self.pending_files: dict[str, int | None] = {}
        """The signature hash of each file that remains to be indexed, or None for a file to remove."""
        self._directory = directory
        self._database_path = database_path
        self._db = sqlite3.connect("")
        self._signatures: dict[str, int] = {}
        """Those of the latest query. The database has them, except for `_outdated_names`."""
        self._outdated_names: set[str] = set()
        try:
            self._open_database()
        except sqlite3.DatabaseError:
            self._recreate_database()

    def search(
        self, file_signatures: dict[str, int], terms: list[str], limit: int, deadline: float, *, strict: bool = False
    ) -> SearchResult:
        """Return up to `limit` hits for `terms`, after indexing the files that differ from `file_signatures`.

        Indexing stops at the monotonic time `deadline`. The result is then partial, but never has outdated text. See
        `rank_files` for `terms` and `strict`.
        """
        try:
            return self._update_and_rank(file_signatures, terms, limit, deadline, strict=strict)
        except sqlite3.DatabaseError, msgspec.DecodeError:
            self._recreate_database()
            return self._update_and_rank(file_signatures, terms, limit, deadline, strict=strict)

    def index_pending_files(self, deadline: float) -> None:
        """Index `pending_files` in one transaction, until none remains or the monotonic time `deadline` passes."""
        stored_names = []
        with self._db:
            while self.pending_files and time.monotonic() < deadline:
                name, signature = self.pending_files.popitem()
                self._store_file(name, signature)
                stored_names.append(name)
        self._outdated_names.difference_update(stored_names)

    def copy_database(self, path: Path) -> None:
        """Write a copy of the database to `path`."""
        with closing(sqlite3.connect(path)) as copy:
            self._db.backup(copy)

    def close(self) -> None:
        """Close the database."""
        self._db.close()

    def _update_and_rank(
        self, file_signatures: dict[str, int], terms: list[str], limit: int, deadline: float, *, strict: bool
    ) -> SearchResult:
        self._outdated_names |= find_changed_signatures(self._signatures, file_signatures)
        self._signatures = file_signatures
        self.pending_files = {name: file_signatures.get(name) for name in sorted(self._outdated_names)}
        self.index_pending_files(deadline)
        return SearchResult(
            rank_files(self._db, terms, limit, self.pending_files, strict=strict), partial=bool(self.pending_files)
        )

    def _store_file(self, name: str, signature: int | None) -> None:
        if signature is None:
            self._delete_file(name)
            return
        db = self._db
        passages = read_passages(self._directory, name)
        digest = hashlib.blake2b(msgspec.msgpack.encode(passages), digest_size=16).digest()
        if db.execute("UPDATE files SET stamp = ? WHERE name = ? AND digest = ?", [signature, name, digest]).rowcount:
            return
        self._delete_file(name)
        file_id = db.execute("INSERT INTO files VALUES (NULL, ?, ?, ?)", [name, signature, digest]).lastrowid or 0
        rows, term_counts = build_rows(name, passages, file_id)
        db.execute("INSERT INTO term_counts VALUES (?, ?)", [file_id, msgspec.msgpack.encode(term_counts)])
        db.executemany("INSERT INTO passages (rowid, body, path, defined, start, text) VALUES (?, ?, ?, ?, ?, ?)", rows)

    def _delete_file(self, name: str) -> None:
        for (file_id,) in self._db.execute("DELETE FROM files WHERE name = ? RETURNING id", [name]).fetchall():
            self._db.execute("DELETE FROM term_counts WHERE file_id = ?", [file_id])
            row_id_range = [file_id << FILE_SHIFT, (file_id + 1) << FILE_SHIFT]
            self._db.execute("DELETE FROM passages WHERE rowid >= ? AND rowid < ?", row_id_range)

    def _open_database(self) -> None:
        self._db.close()
        db = sqlite3.connect(self._database_path)
        self._db = db
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if not version:
            db.executescript(_SCHEMA)
        elif version != VERSION:
            raise sqlite3.DatabaseError(f"The index has version {version}, not {VERSION}.")
        db.executescript(STEMMING_SCHEMA)
        self._signatures = dict(db.execute("SELECT name, stamp FROM files"))

    def _recreate_database(self) -> None:
        self._db.close()
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._database_path}{suffix}").unlink(missing_ok=True)
        self._open_database()
