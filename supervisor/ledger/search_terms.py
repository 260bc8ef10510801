"""Builds the texts and the queries of the ledger's trigram index."""

from yak.wire.models.work_requests import HistoryEntry, WorkRequest

_MAX_SEARCH_TERM_COUNT = 16
_MAX_SEARCH_TERM_LENGTH = 100


def build_indexed_text(request: WorkRequest, entry: HistoryEntry) -> str:
    """Return the text under which a search finds `entry` of `request`."""
    fields = [request.title, entry.option, entry.text]
    if entry.step == "open":
        fields += [request.constraints, request.acceptance, request.accept, *request.options]
    terms = _split_terms("\n".join(fields))
    short_substrings = {
        term[start : start + length] for term in set(terms) for length in (1, 2) for start in range(len(term))
    }
    return " ".join(terms) + "".join(map(_pad_to_trigram, short_substrings))


def build_match_expression(text: str) -> str:
    """Return the FTS5 query for the entries that contain every term of `text`; empty if it has none."""
    terms = [term.strip("\"'`()[]{}<>,;:.?!*") or term for term in _split_terms(text)[:_MAX_SEARCH_TERM_COUNT]]
    return " ".join(map(_quote_search_term, terms))


def _split_terms(text: str) -> list[str]:
    return text.replace("\0", " ").casefold().split()


def _pad_to_trigram(term: str) -> str:
    """Pad a `term` of one or two characters, because the trigram index cannot match shorter strings."""
    return term if len(term) > 2 else f"\1{term}".ljust(3, "\2")


def _quote_search_term(term: str) -> str:
    """Return `term` as an FTS5 phrase, so that none of its characters is an operator."""
    escaped_term = _pad_to_trigram(term[:_MAX_SEARCH_TERM_LENGTH]).replace('"', '""')
    return f'"{escaped_term}"'
