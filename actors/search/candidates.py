"""Selects the files that are worth scoring for a query, by the BM25 of their passages."""

import sqlite3
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from yak.actors.search.file_kinds import FileKind
from yak.actors.search.query import Query
from yak.actors.search.rows import FILE_SHIFT, KIND_MASK, TermCounts

_COLUMN_WEIGHTS = "1, 1, 3"
"""The BM25 weights of a passage's body, path and definitions."""
_MAX_PASSAGE_COUNT = 300
_SELECT_FILE = """SELECT name, path, counts, body FROM files JOIN term_counts ON file_id = files.id, passages
    WHERE files.id = ? AND passages.rowid = ?"""
_TERM_COUNTS_DECODER = msgspec.msgpack.Decoder(TermCounts)


class Candidate(Struct, frozen=True):
    """A file with a passage that matches a query."""

    path: str
    path_terms: list[str]
    term_counts: TermCounts
    passage_scores: list[float]
    """The BM25 of its best passages, best first."""
    row_id: int
    """Its best passage."""
    passage_terms: str
    """The terms of that passage, line by line."""

    @property
    def kind(self) -> FileKind:
        """The kind of the file."""
        return FileKind(self.row_id & KIND_MASK)


def build_match_expression(terms: Iterable[str]) -> str:
    """Return the FTS5 expression that matches any of `terms`."""
    return " OR ".join(f'"{term}"' for term in terms)


def select_candidates(db: sqlite3.Connection, query: Query, file_count: int) -> list[Candidate]:
    """Return the `file_count` files that have the best passages for `query`."""
    kind_weights = query.kind_weights
    cases = " ".join(f"WHEN {kind:d} THEN {weight}" for kind, weight in kind_weights.items())
    statement = f"""SELECT rowid, -bm25(passages, {_COLUMN_WEIGHTS}) * CASE rowid & {KIND_MASK} {cases} END AS score
        FROM passages WHERE passages MATCH ? ORDER BY score DESC LIMIT {_MAX_PASSAGE_COUNT}"""
    passages_by_file: dict[int, dict[int, float]] = {}
    for row_id, score in db.execute(statement, [build_match_expression(query.terms)]):
        passages_by_file.setdefault(row_id >> FILE_SHIFT, {})[row_id] = score / kind_weights[row_id & KIND_MASK]
    candidates = []
    for file_id, passages in list(passages_by_file.items())[:file_count]:
        row_id = next(iter(passages))
        path, path_terms, encoded_counts, passage_terms = db.execute(_SELECT_FILE, [file_id, row_id]).fetchone()
        term_counts = _TERM_COUNTS_DECODER.decode(encoded_counts)
        candidates.append(
            Candidate(path, path_terms.split(), term_counts, list(passages.values()), row_id, passage_terms)
        )
    return candidates
