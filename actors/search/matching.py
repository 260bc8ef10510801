"""Finds which terms of the candidates stand for each concept of a query, and how much each concept matters."""

import math
import sqlite3

from msgspec import Struct

from yak.actors.search.candidates import Candidate, build_match_expression
from yak.actors.search.query import Concept
from yak.actors.search.stemming import get_stem_prefix, stem_terms

SYNONYM_STRENGTH = 0.6
_PREFIX_STRENGTH = 0.4
"""For a term that begins with the concept's stem: `authorize` for "auth"."""
_MIN_PREFIX_LENGTH = 4
_BURSTINESS_EXPONENT = 0.3


class ConceptMatch(Struct, frozen=True):
    """How one concept occurs in the candidates."""

    concept: Concept
    weight: float
    strengths: dict[str, float]
    """How well each term stands for the concept, up to 1."""
    inflections: set[str]
    """The terms that have the stem of one of the concept's spellings."""


def match_concepts(db: sqlite3.Connection, concepts: list[Concept], candidates: list[Candidate]) -> list[ConceptMatch]:
    """Return the match of each of `concepts` in `candidates`."""
    stems = stem_terms(db, {term for concept in concepts for term in concept.spellings + concept.synonyms})
    prefixes = tuple({get_stem_prefix(stem) for stem in stems.values()})
    vocabulary = set[str]().union(*(candidate.term_counts.body for candidate in candidates))
    vocabulary.update(*(candidate.path_terms for candidate in candidates))
    stems |= stem_terms(db, (term for term in vocabulary if term.startswith(prefixes)))
    [passage_count] = db.execute("SELECT count(*) FROM passages_docsize").fetchone()
    matches = []
    for concept in concepts:
        spelling_stems = {stems[spelling] for spelling in concept.spellings}
        inflections = {term for term, stem in stems.items() if stem in spelling_stems}
        strengths = _find_related_terms(concept, stems) | dict.fromkeys(inflections, 1.0)
        match_count = _count_passages(db, concept.spellings) or _count_passages(db, list(strengths))
        rarity = math.log(1 + passage_count / match_count) if match_count else 0
        weight = rarity * _measure_burstiness(inflections, candidates) ** _BURSTINESS_EXPONENT
        matches.append(ConceptMatch(concept, weight, strengths, inflections))
    return matches


def _find_related_terms(concept: Concept, stems: dict[str, str]) -> dict[str, float]:
    """Return the strength of each term in `stems` that is a synonym of `concept`, or that begins with its stem."""
    concept_stem = stems[concept.spellings[0]]
    synonym_stems = {stems[synonym] for synonym in concept.synonyms}
    strengths = {}
    for term, stem in stems.items():
        if stem in synonym_stems:
            strengths[term] = SYNONYM_STRENGTH
        elif len(concept_stem) >= _MIN_PREFIX_LENGTH and stem.startswith(concept_stem):
            strengths[term] = _PREFIX_STRENGTH
    return strengths


def _count_passages(db: sqlite3.Connection, terms: list[str]) -> int:
    cursor = db.execute("SELECT count(*) FROM passages WHERE passages MATCH ?", [build_match_expression(terms)])
    return int(cursor.fetchone()[0])


def _measure_burstiness(terms: set[str], candidates: list[Candidate]) -> float:
    """Return the mean count of `terms` in the candidates that have one, which is high for a file's subject."""
    counts = [sum(candidate.term_counts.body.get(term, 0) for term in terms) for candidate in candidates]
    return (sum(counts) + 1) / (sum(map(bool, counts)) + 1)
