"""Limits the size of tool results, which take up space in a model's context."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import json

type ToolResult = dict[str, Any]

MAX_ANSWER_LENGTH = 16_000
MAX_FIELD_LENGTH = 2000
MAX_LIST_BYTES = 16_000


def truncate_with_count(text: str, max_length: int = MAX_FIELD_LENGTH) -> str:
    """Return the first `max_length` characters of `text`, followed by the number of omitted characters."""
    if len(text) <= max_length:
        return text
    return f"{text[:max_length]}… ({len(text) - max_length} more characters)"


def format_within_limit[T](
    items: Sequence[T], format_item: Callable[[T], ToolResult], max_bytes: int = MAX_LIST_BYTES
) -> list[ToolResult]:
    """Format the leading `items` whose JSON fits in `max_bytes`. The first item is always included."""
    formatted_items: list[ToolResult] = []
    total_bytes = 0
    for formatted_item in map(format_item, items):
        total_bytes += len(json.encode(formatted_item))
        if total_bytes > max_bytes and formatted_items:
            break
        formatted_items.append(formatted_item)
    return formatted_items


def format_page[T](key: str, items: Sequence[T], format_item: Callable[[T], ToolResult], offset: int) -> ToolResult:
    """Return the `items` from `offset` that fit in one result under `key`, with the offset of the next page."""
    formatted_items = format_within_limit(items[offset:], format_item)
    page: ToolResult = {key: formatted_items}
    next_offset = offset + len(formatted_items)
    if next_offset < len(items):
        page["next"] = f"There are {len(items) - next_offset} more: call again with offset {next_offset}."
    return page


def omit_empty_fields(**fields: Any) -> ToolResult:
    """Return the `fields` whose values are truthy."""
    return {name: value for name, value in fields.items() if value}
