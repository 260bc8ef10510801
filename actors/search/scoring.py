"""Scores the candidates for a query, as a weighted sum of features of their whole files."""

import math
import operator
import sqlite3
from typing import NamedTuple

from msgspec import Struct

from yak.actors.search.candidates import Candidate, select_candidates
from yak.actors.search.file_kinds import FileKind
from yak.actors.search.matching import SYNONYM_STRENGTH, ConceptMatch, match_concepts
from yak.actors.search.query import Concept, Query


class Features(NamedTuple):
    """The evidence that a file answers a query."""

    kind: float
    """The logarithm of the query's weight for the kind of file."""
    body: float
    """The BM25 of the whole file, from 0 to 1. The next two are that of one field."""
    definitions: float
    prose: float
    path: float
    """The weighted fraction of the query's concepts that the path contains."""
    passages: float
    """The BM25 of the best passages, relative to the best of any file."""
    phrases: float
    """The fraction of the query's trigrams that the best passage contains, which is 1 for a pasted error message."""
    identifiers: float
    """The fraction of the query's identifiers that the file defines."""


_WEIGHTS = Features(
    kind=1.0, body=0.75, definitions=0.5, prose=0.35, path=0.5, passages=0.22, phrases=0.33, identifiers=1.0
)
"""Fitted to the benchmark's tuning questions by a listwise softmax regression with an L2 penalty, and rounded.

Few of those have an identifier, so its weight was chosen on searches for the names that their projects define.
"""
_MIN_CANDIDATE_COUNT = 30
_PASSAGE_WEIGHTS = (1, 0.5, 0.25)
"""The weights of a file's three best passages."""
_BODY_SATURATION = 7
"""The `k1` of BM25 for the body. That of a field is 1: one definition says as much as many uses."""
_LENGTH_NORMALIZATION = 0.75
"""The `b` of BM25."""
_TYPICAL_TERM_COUNT = 1500


class ScoredFile(Struct, frozen=True):
    """A file that matches a query."""

    path: str
    score: float
    row_id: int
    """Its best passage."""
    concept_count: int
    """How many of the query's concepts that passage and the path contain, not counting synonyms."""
    is_requested_project_file: bool


def score_files(db: sqlite3.Connection, query: Query, limit: int) -> list[ScoredFile]:
    """Return the `limit` best files for `query`, best first."""
    candidates = select_candidates(db, query, max(limit, _MIN_CANDIDATE_COUNT))
    if not candidates:
        return []
    matches = match_concepts(db, query.concepts, candidates)
    max_bm25 = max(candidate.passage_scores[0] for candidate in candidates)
    scored_candidates = [
        (math.sumprod(_WEIGHTS, compute_features(query, candidate, matches, max_bm25)), candidate)
        for candidate in candidates
    ]
    scored_candidates.sort(key=operator.itemgetter(0), reverse=True)
    return [
        ScoredFile(
            path=candidate.path,
            score=math.exp(score),
            row_id=candidate.row_id,
            concept_count=_count_concepts(candidate, matches),
            is_requested_project_file=candidate.kind is FileKind.PROJECT and query.is_about_project,
        )
        for score, candidate in scored_candidates[:limit]
    ]


def compute_features(query: Query, candidate: Candidate, matches: list[ConceptMatch], max_bm25: float) -> Features:
    """Return the features of `candidate`. `max_bm25` is that of the best passage of any candidate."""
    counts = candidate.term_counts
    length_factor = 1 + _LENGTH_NORMALIZATION * (counts.total / _TYPICAL_TERM_COUNT - 1)
    total_weight = sum(match.weight for match in matches) or 1
    path_score = sum(match.weight * _match_path(match.concept, candidate.path_terms) for match in matches)
    return Features(
        kind=math.log(query.kind_weights[candidate.kind]),
        body=_compute_bm25(counts.body, matches, _BODY_SATURATION * length_factor) / total_weight,
        definitions=_compute_bm25(counts.definitions, matches, length_factor) / total_weight,
        prose=_compute_bm25(counts.prose, matches, length_factor) / total_weight,
        path=path_score / total_weight,
        passages=sum(map(operator.mul, _PASSAGE_WEIGHTS, candidate.passage_scores, strict=False)) / max_bm25,
        phrases=_match_trigrams(query.trigrams, candidate.passage_terms),
        identifiers=sum(key in counts.definitions for key in query.definition_keys) / (len(query.definition_keys) or 1),
    )


def _compute_bm25(term_counts: dict[str, int], matches: list[ConceptMatch], saturation: float) -> float:
    score = 0.0
    for match in matches:
        count = sum(strength * term_counts.get(term, 0) for term, strength in match.strengths.items())
        score += match.weight * count / (count + saturation)
    return score


def _match_path(concept: Concept, path_terms: list[str]) -> float:
    """Return 1 if `path_terms` have `concept`, less if they have a synonym, and otherwise 0."""
    path = " ".join(path_terms)
    for terms, strength in ((concept.spellings, 1.0), (concept.synonyms, SYNONYM_STRENGTH)):
        # Names join words, as in `linkextractors`, so a term without its ending may be anywhere in one.
        if any(term[: max(4, len(term) - 3)] in path if len(term) > 3 else term in path_terms for term in terms):
            return strength
    return 0


def _match_trigrams(trigrams: list[str], passage_terms: str) -> float:
    text = f" {' '.join(passage_terms.split())} "
    return sum(f" {trigram} " in text for trigram in trigrams) / (len(trigrams) or 1)


def _count_concepts(candidate: Candidate, matches: list[ConceptMatch]) -> int:
    terms = {*candidate.passage_terms.split(), *candidate.path_terms}
    return sum(not terms.isdisjoint(match.inflections) for match in matches)
