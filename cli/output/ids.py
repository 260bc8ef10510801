"""Shortens ids for display."""

SHORT_ID_LENGTH = 8


def shorten_id(full_id: str) -> str:
    """Return the suffix of `full_id` that commands print. Ids start with a timestamp, so prefixes are not unique."""
    return full_id[-SHORT_ID_LENGTH:]
