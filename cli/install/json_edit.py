"""Adds or removes one item of a valid JSON text, and preserves every other character."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

KeyPath = Sequence[str | int]
"""The keys and indexes that lead from the root to a value."""

_SEPARATORS = re.compile(r"[\ufeff \t\r\n,:]*")
_DECODER = json.JSONDecoder()


class _ItemSpan(NamedTuple):
    """The offsets of an array element, or of an object member including its key."""

    start: int
    value_start: int
    end: int


class _Container(NamedTuple):
    """The offsets of an object's or array's brackets, and its items by key or index."""

    open_offset: int
    items: dict[str | int, _ItemSpan]
    close_offset: int


def append_item(text: str, key_path: KeyPath, key: str | None, value: object) -> tuple[str, str]:
    """Append `value` to the container at `key_path`, in the style of `text`. `key` is None for an array.

    Return the new text and, if the container was empty, the whitespace that it contained.
    """
    open_offset, items, close_offset = _parse_container(text, key_path)
    newline = "\r\n" if "\r\n" in text else "\n"
    indent_match = re.search(r"\n([ \t]+)\S", text)
    indent = indent_match[1] if indent_match else "  "
    line_start = newline + indent * len(key_path)
    key_prefix = "" if key is None else f"{json.dumps(key)}: "
    value_text = json.dumps(value, indent=indent, ensure_ascii=False)
    item_text = f"\n{key_prefix}{value_text}".replace("\n", line_start + indent)
    if items:
        end = list(items.values())[-1].end
        return f"{text[:end]},{item_text}{text[end:]}", ""
    whitespace = text[open_offset + 1 : close_offset]
    return text[: open_offset + 1] + item_text + line_start + text[close_offset:], whitespace


def remove_item(text: str, key_path: KeyPath, whitespace: str = "") -> str:
    """Return `text` without the item at `key_path`. If its container becomes empty, fill it with `whitespace`."""
    open_offset, items, close_offset = _parse_container(text, key_path[:-1])
    spans = list(items.values())
    span = items[key_path[-1]]
    if len(spans) == 1:
        return text[: open_offset + 1] + whitespace + text[close_offset:]
    index = spans.index(span)
    if index > 0:
        return text[: spans[index - 1].end] + text[span.end :]
    return text[: span.start] + text[spans[1].start :]


def _parse_container(text: str, key_path: KeyPath) -> _Container:
    if key_path:
        parent = _parse_container(text, key_path[:-1])
        open_offset = parent.items[key_path[-1]].value_start
    else:
        open_offset = _skip_separators(text, 0)
    items: dict[str | int, _ItemSpan] = {}
    end = open_offset + 1
    while text[start := _skip_separators(text, end)] not in "]}":
        if text[open_offset] == "{":
            key, key_end = _DECODER.raw_decode(text, start)
            value_start = _skip_separators(text, key_end)
        else:
            key = len(items)
            value_start = start
        _, end = _DECODER.raw_decode(text, value_start)
        items[key] = _ItemSpan(start, value_start, end)
    return _Container(open_offset, items, start)


def _skip_separators(text: str, offset: int) -> int:
    match = _SEPARATORS.match(text, offset)
    return match.end() if match else offset
