"""Selects the best files for a query, and the best line of each."""

import re
import sqlite3
from collections import Counter
from collections.abc import Container

from yak.actors.search.candidates import build_match_expression
from yak.actors.search.fields import build_definition_keys, extract_definitions
from yak.actors.search.query import Query, parse_query
from yak.actors.search.scoring import ScoredFile, score_files
from yak.wire.models.search import SearchHit

_CONTEXT_LINES_BEFORE = 4
_CONTEXT_LINES_AFTER = 10
_HIGHLIGHTED_TERMS = re.compile(r"\[([^\]]*)")
_SELECT_PASSAGE = """SELECT start, text, highlight(passages, 0, '[', ']') FROM passages
    WHERE passages MATCH ? AND rowid = ?"""


def rank_files(
    db: sqlite3.Connection, terms: list[str], limit: int, outdated_paths: Container[str], *, strict: bool
) -> list[SearchHit]:
    """Return one hit for each of the `limit` best files, except those in `outdated_paths`.

    `terms` are in the query's order, and include its stop words. With `strict`, a passage must contain more than half
    of the other terms, or three of them, unless it is in a project file that the query asks for.
    """
    if not terms:
        return []
    query = parse_query(terms)
    files = score_files(db, query, limit)
    if strict:
        min_concept_count = min(3, len(query.concepts) // 2 + 1)
        files = [file for file in files if file.concept_count >= min_concept_count or file.is_requested_project_file]
    return [_build_hit(db, query, file) for file in files if file.path not in outdated_paths]


def _build_hit(db: sqlite3.Connection, query: Query, file: ScoredFile) -> SearchHit:
    start, text, highlighted = db.execute(
        _SELECT_PASSAGE, [build_match_expression(query.terms), file.row_id]
    ).fetchone()
    lines = text.split("\n")
    best_index = _find_definition(file.path, lines, query.definition_keys)
    if best_index is None:
        best_index = _find_best_line(highlighted)
    first_index = max(0, best_index - _CONTEXT_LINES_BEFORE)
    return SearchHit(
        path=file.path,
        line=start + best_index,
        text="\n".join(lines[first_index : best_index + _CONTEXT_LINES_AFTER + 1]),
        score=float(f"{file.score:.4g}"),
        start=start + first_index,
    )


def _find_definition(path: str, lines: list[str], definition_keys: list[str]) -> int | None:
    """Return the index of the first of `lines` that defines a name with one of `definition_keys`."""
    if definition_keys:
        for index, line in enumerate(lines):
            line_keys = build_definition_keys(path, line, extract_definitions(path, line))
            if any(key in definition_keys for key in line_keys):
                return index
    return None


def _find_best_line(highlighted: str) -> int:
    """Return the index of the first line with the most matching terms. A term that few lines have weighs more."""
    lines = [set(" ".join(_HIGHLIGHTED_TERMS.findall(line)).split()) for line in highlighted.split("\n")]
    line_counts = Counter(term for line in lines for term in line)
    return max(range(len(lines)), key=lambda index: sum(1 + 1 / line_counts[term] for term in sorted(lines[index])))
