"""Writes to stdout and stderr, so that text from models, repositories and paths cannot control the terminal."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO
lazy import textwrap
lazy from json import dumps

from msgspec import json, to_builtins
lazy from rich.cells import cell_len

from yak.wire.text import escape_control_characters as escape_control_characters
from yak.wire.text import strip_control_characters as strip_control_characters

_CONTROL_UNESCAPED_BY_JSON = re.compile(r"[\x7f-\x9f]")
_NEWLINES_AND_TABS = re.compile(r"[\n\t]+")
_MIN_WRAP_WIDTH = 20
_COLUMN_GAP = 2


def write_text(text: str, stream: TextIO | None = None) -> None:
    """Write `text` without control characters to `stream` (stdout by default), and flush it."""
    stream = stream or sys.stdout
    stream.buffer.write(strip_control_characters(text).encode(stream.encoding, "backslashreplace"))
    stream.buffer.flush()


def print_stdout(text: str) -> None:
    """Print a result to stdout, adding a final newline if `text` has none."""
    write_text(text.removesuffix("\n") + "\n")


def print_stderr(text: str) -> None:
    """Print progress or a warning to stderr, adding a final newline if `text` has none."""
    write_text(text.removesuffix("\n") + "\n", sys.stderr)


def print_json(value: object) -> None:
    """Print `value` to stdout as indented UTF-8 JSON, with every control character escaped."""
    try:
        content = json.encode(value)
    except UnicodeEncodeError:  # It has a path that is not UTF-8.
        content = dumps(to_builtins(value), ensure_ascii=False).encode(errors="replace")
    text = json.format(content).decode()
    text = _CONTROL_UNESCAPED_BY_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    sys.stdout.buffer.write(text.encode() + b"\n")
    sys.stdout.buffer.flush()


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns to stdout. On a terminal the last column wraps; in a pipe each row is one line.

    This does not use rich, which takes 0.5 ms per row.
    """
    table = [list(headings)]
    table += ([_NEWLINES_AND_TABS.sub(" ", strip_control_characters(cell)) for cell in row] for row in rows)
    widths = [max(map(_get_display_width, column)) + _COLUMN_GAP for column in zip(*table, strict=True)][:-1]
    remaining_width = 0
    if sys.stdout.isatty():
        remaining_width = os.get_terminal_size(sys.stdout.fileno()).columns - sum(widths)
    lines = []
    for *cells, last_cell in table:
        if _MIN_WRAP_WIDTH <= remaining_width < len(last_cell):
            line_break = "\n" + " " * sum(widths)
            last_cell = line_break.join(textwrap.wrap(last_cell, remaining_width, break_on_hyphens=False))
        padded = [cell + " " * (width - _get_display_width(cell)) for cell, width in zip(cells, widths, strict=True)]
        lines.append("".join([*padded, last_cell]).rstrip())
    print_stdout("\n".join(lines))


def _get_display_width(text: str) -> int:
    if text.isascii():  # avoids importing rich
        return len(text)
    return cell_len(text)
