"""Formats search hits."""

from textwrap import indent

from yak.wire.models.search import SearchResult


def format_hits(result: SearchResult, prefix: str = "") -> str:
    """Return each hit of `result` as a `path:line` heading that starts with `prefix`, and its indented text."""
    return "\n".join(f"{prefix}{hit.path}:{hit.line}\n{indent(hit.text.rstrip(), '    ')}\n" for hit in result.hits)
