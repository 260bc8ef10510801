"""The result of a workspace search."""

from msgspec import Struct

DEFAULT_HIT_COUNT = 8
MAX_HIT_COUNT = 50


class SearchHit(Struct, frozen=True):
    """The best matching passage of one file."""

    path: str
    """Relative to the workspace."""
    line: int
    """The line that matches best, counted from 1."""
    text: str
    """The lines around it."""
    score: float
    """Higher is better."""
    start: int = 1
    """The line that `text` starts on."""


class SearchResult(Struct, frozen=True):
    """The hits of one search."""

    hits: list[SearchHit]
    """The best passage of each file, best first."""
    partial: bool = False
    """Some files had not been indexed yet."""
