"""Formats lists of names for receipts and reasons."""

from yak.wire.text import format_list

MAX_SENTENCE_NAME_COUNT = 5


def truncate_names(names: list[str], max_count: int) -> list[str]:
    """Return the first `max_count` of `names`, followed by an entry that counts the others."""
    if len(names) <= max_count:
        return names
    return [*names[:max_count], f"and {len(names) - max_count} more"]


def join_names(names: list[str]) -> str:
    """Join the first few of `names` for the end of a sentence, without a final period."""
    return format_list(names, MAX_SENTENCE_NAME_COUNT).rstrip(".")
