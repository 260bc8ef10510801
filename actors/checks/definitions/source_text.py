"""Parses source code, or scans it for strings, comments and brackets, in time that is linear in its length."""

import ast
import re
import warnings
from bisect import bisect_left
from collections.abc import Iterator, Sequence

MAX_SCAN_COUNT = 10
"""How often `iter_blocks` may scan a text in all. Only unclosed or very deeply nested blocks reach it."""

STRING_PATTERN = r"""(?<!\\)(?:"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+')|`[^`]*+`"""
"""An escaped quote starts no string, or each in a line would be scanned to the line's end."""
_STRING_OR_COMMENT = re.compile(rf"({STRING_PATTERN})|//.*|/\*")
_STRING_OR_BRACKET = re.compile(rf"{STRING_PATTERN}|[(){{}}]")


def remove_comments(text: str) -> str:
    """Return the source `text` without its `//` and `/* */` comments. An unclosed `/*` starts none."""
    last_terminator = text.rfind("*/")
    pieces = []
    kept_start = 0
    offset = 0
    while match := _STRING_OR_COMMENT.search(text, offset):
        offset = match.end()
        if match[1] or (match[0] == "/*" and offset > last_terminator):
            continue
        if match[0] == "/*":
            offset = text.index("*/", offset) + 2
        pieces.append(text[kept_start : match.start()])
        kept_start = offset
    return "".join([*pieces, text[kept_start:]])


def empty_strings(text: str) -> str:
    """Return the source `text` with each string literal replaced by an empty one."""
    return re.sub(STRING_PATTERN, '""', text)


def iter_blocks(text: str, offsets: Sequence[int]) -> Iterator[slice]:
    """Yield, for each of the sorted `offsets`, the span up to where the bracket that is open there closes.

    A span ends at the next of `offsets` if its bracket is unclosed, and past `MAX_SCAN_COUNT` at the latest there.
    """
    remaining_length = MAX_SCAN_COUNT * len(text)
    for start, next_start in zip(offsets, [*offsets[1:], len(text)], strict=False):
        limit = len(text) if remaining_length > 0 else next_start
        end = _find_closing_bracket(text, start, limit)
        remaining_length -= end - start
        yield slice(start, end if end < limit else next_start)


def list_enclosing_blocks(blocks: Sequence[slice], offsets: Sequence[int]) -> list[list[int]]:
    """Return, for each of the sorted `offsets`, the indexes of the `blocks` that contain it."""
    enclosing_blocks: list[list[int]] = [[] for _ in offsets]
    for block_index, block in enumerate(blocks):
        for index in range(bisect_left(offsets, block.start), bisect_left(offsets, block.stop)):
            enclosing_blocks[index].append(block_index)
    return enclosing_blocks


def _find_closing_bracket(text: str, start: int, limit: int) -> int:
    depth = 1
    for token in _STRING_OR_BRACKET.finditer(text, start, limit):
        depth += (token[0] in ("(", "{")) - (token[0] in (")", "}"))
        if not depth:
            return token.start()
    return limit


def parse_python_source(text: str) -> ast.Module:
    """Return the syntax tree of `text` without printing a warning. Raise what `ast.parse` raises."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)
