"""Builds the index rows of a file. A row's id holds its file's id, its position in the file, and the file's kind."""

from collections import Counter

from msgspec import Struct

from yak.actors.search.fields import build_definition_keys, extract_definitions, extract_prose
from yak.actors.search.file_kinds import classify_file
from yak.actors.search.tokenizer import tokenize_text

FILE_SHIFT = 20
"""A row's id, shifted right by this, is its file's id."""
KIND_MASK = 0b1111
"""The bits of a row's id that are its `FileKind`, which a query can thus weigh without reading the row."""
_ROW_ID_STEP = KIND_MASK + 1

type PassageRow = tuple[int, str, str, str, int, str]
"""The id, the terms of the body, the path and the definitions, the first line number and the text of a passage."""


class TermCounts(Struct, frozen=True, array_like=True):
    """How often each unstemmed term occurs in a whole file, which FTS5 cannot report quickly."""

    total: int
    body: dict[str, int]
    definitions: dict[str, int]
    prose: dict[str, int]


def build_rows(name: str, passages: list[tuple[int, str]], file_id: int) -> tuple[list[PassageRow], TermCounts]:
    """Return the row of each of the `passages` of the file `name`, and the file's term counts."""
    row_id = file_id << FILE_SHIFT | classify_file(name)
    path_terms = tokenize_text(name)
    rows = []
    body_counts: Counter[str] = Counter()
    definition_counts: Counter[str] = Counter()
    for start_line, text in passages:
        body_terms = tokenize_text(text)
        definitions = extract_definitions(name, text)
        defined_terms = " ".join([tokenize_text(definitions), *build_definition_keys(name, text, definitions)])
        body_counts.update(body_terms.split())
        definition_counts.update(defined_terms.split())
        rows.append((row_id, body_terms, path_terms, defined_terms, start_line, text))
        row_id += _ROW_ID_STEP
    prose = extract_prose(name, "\n".join(text for _, text in passages))
    prose_counts = Counter(tokenize_text(prose).split())
    return rows, TermCounts(body_counts.total(), body_counts, definition_counts, prose_counts)
