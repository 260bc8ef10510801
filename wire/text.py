"""Quotes, escapes and truncates text and lists."""

import re
from collections.abc import Iterator, Sequence

from msgspec import json

_CONTROL_SEQUENCE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # colours and cursor moves
    r"|\x1b[\]P^_X][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # titles, links and clipboard writes
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"  # any character that could start a sequence that is split between chunks
)


def strip_control_characters(text: str) -> str:
    """Return `text` without escape sequences and control characters, except newlines and tabs."""
    return _CONTROL_SEQUENCE.sub("", text)


def escape_control_characters(text: str) -> str:
    """Return `text` with non-printable characters as backslash escapes, except newlines and tabs.

    Use it for text that the user reviews, in which nothing may be removed, hidden or reordered.
    """
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)


def quote_json(text: str) -> str:
    """Return `text` as a JSON string, so that a model cannot take any of it for the host's instructions."""
    return json.encode(text).decode()


def truncate_end(text: str, max_length: int) -> str:
    """Return the first `max_length` characters of `text`, followed by an ellipsis if there were more."""
    if len(text) <= max_length:
        return text
    return f"{text[:max_length]}…"


def truncate_middle(text: str, max_length: int) -> str:
    """Return `max_length` characters from the start and the end of `text`, with a marker where some were removed."""
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}\n[…]\n{text[-max_length // 2 :]}"


def format_list(items: Sequence[str], max_count: int) -> str:
    """Join the first `max_count` of `items` with commas, and append the number of omitted items."""
    text = ", ".join(items[:max_count])
    if len(items) <= max_count:
        return text
    return f"{text} and {len(items) - max_count} more"


def iter_strings(node: object) -> Iterator[str]:
    """Yield each string in the decoded JSON value `node`, except the keys of objects."""
    if isinstance(node, str):
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from iter_strings(child)
