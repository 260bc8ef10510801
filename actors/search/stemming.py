"""Stems terms with SQLite's own tokenizer, so that the ranking and the index agree."""

import sqlite3
from collections.abc import Iterable

TOKENIZER = "porter ascii"
STEMMING_SCHEMA = f"""
    CREATE VIRTUAL TABLE temp.unstemmed USING fts5(terms, content = '', tokenize = '{TOKENIZER}');
    CREATE VIRTUAL TABLE temp.stems USING fts5vocab(unstemmed, instance);
"""
"""The temporary tables that `stem_terms` needs in its connection."""


def stem_terms(db: sqlite3.Connection, terms: Iterable[str]) -> dict[str, str]:
    """Return the stem of each of `terms`. `db` must have no open transaction."""
    term_list = list(terms)
    try:
        db.executemany("INSERT INTO unstemmed (rowid, terms) VALUES (?, ?)", enumerate(term_list))
        stems = dict(db.execute("SELECT doc, term FROM stems"))
    finally:
        db.rollback()
    return {term: stems.get(index, term) for index, term in enumerate(term_list)}


def get_stem_prefix(stem: str) -> str:
    """Return how the terms with `stem` begin: `retri` is the stem of `retry`, and `file` that of `filing`."""
    return stem[:-1] if len(stem) > 2 and stem.endswith(("e", "i")) else stem
