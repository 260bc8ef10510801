"""Turns the terms of a query into what the ranking looks for."""

import re
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from yak.actors.search.file_kinds import FileKind
from yak.actors.search.intents import Intent, detect_intent
from yak.actors.search.synonyms import find_base_forms, find_synonyms
from yak.actors.search.tokenizer import MAX_TERM_COUNT, STOP_WORDS, build_definition_key

_MAX_PHRASE_COUNT = 6
_QUESTION_WORDS = frozenset({"how", "what", "where", "which", "why"})
_MAX_EXPANDED_TERM_COUNT = 12
"""Only the first terms get compounds and synonyms, which bounds the cost of a long query."""
_QUESTION_WORDING = re.compile(
    r"\b(?:(?<=which )code|(?<=what )code|(?<=what )happens|(?<=tests )(?:cover|check)|^fix(?: the| a)?(?: bug)?"
    r"|^add(?! \w+$)|^make(?! \w+$)|(?:figure|work|worked) out|dealt|come from"
    r"|(?:defined|declared|implemented|handled|located|done)$"
    r"|(?:and|then|so|until) (?:\w+ ){0,3}tests?(?: pass| passes)?$|type script typescript(?= type| def| decl))\b"
)
"""Words that phrase a question, and that say nothing about its subject."""


class Concept(Struct, frozen=True):
    """One term of a query, with the other terms that can stand for it."""

    spellings: list[str]
    """The term, then the compounds and acronyms that it forms with its neighbors: `querystring`, `toc`."""
    synonyms: list[str]


class Query(Struct, frozen=True):
    """What the ranking looks for."""

    concepts: list[Concept]
    trigrams: list[str]
    """Each three consecutive terms, stop words included."""
    phrases: list[str]
    """The trigrams that select passages. A question or a task has none, since it is not quoted from a file."""
    definition_keys: list[str]
    """Those of the identifiers in the query, unless it may be quoted from a file."""
    added_terms: tuple[str, ...]
    """Terms that the answer may have although the question does not, such as `pytest` for running the tests."""
    kind_weights: dict[FileKind, float]

    @property
    def is_about_project(self) -> bool:
        """Whether a project file, such as a manifest, is an answer even without the query's terms."""
        return bool(self.added_terms)

    @property
    def terms(self) -> list[str]:
        """The distinct terms and phrases of which a passage must contain one."""
        spellings = (spelling for concept in self.concepts for spelling in concept.spellings)
        return list(dict.fromkeys([*spellings, *self.phrases, *self.definition_keys, *self.added_terms]))


def parse_query(all_terms: list[str]) -> Query:
    """Return the query for `all_terms`, which are in order and include stop words."""
    identifiers = _find_identifiers(all_terms[:MAX_TERM_COUNT])
    is_identifier = "".join(all_terms[:-1]) in identifiers  # `add_test` is no instruction
    subject_terms = all_terms if is_identifier else _QUESTION_WORDING.sub("", " ".join(all_terms)).split()
    terms = list(dict.fromkeys(_remove_stop_words(subject_terms) or _remove_stop_words(all_terms) or all_terms))
    spellings = {term: [term, *find_base_forms(term)] for term in terms[:_MAX_EXPANDED_TERM_COUNT]}
    for words, compound in _iter_compounds(all_terms):
        if words[0] in spellings and words[-1] in spellings and compound not in STOP_WORDS:
            for word in spellings.keys() & words:
                spellings[word].append(compound)
    concepts = [Concept(term_spellings, find_synonyms(term)) for term, term_spellings in spellings.items()]
    concepts += (Concept([term], []) for term in terms[_MAX_EXPANDED_TERM_COUNT:MAX_TERM_COUNT])
    intent = Intent() if is_identifier else detect_intent(all_terms)
    trigrams = [" ".join(triple) for triple in _iter_triples(all_terms[:MAX_TERM_COUNT])]
    may_be_quoted = not is_identifier and intent == Intent() and all_terms[0] not in _QUESTION_WORDS
    phrases = [trigram for trigram in trigrams if may_be_quoted and _remove_stop_words(trigram.split())]
    return Query(
        concepts=concepts,
        trigrams=trigrams,
        phrases=phrases[:_MAX_PHRASE_COUNT],
        definition_keys=[] if phrases else [build_definition_key(name) for name in identifiers],
        added_terms=intent.added_terms,
        kind_weights=intent.kind_weights,
    )


def _find_identifiers(terms: list[str]) -> list[str]:
    """Return the only term, or else each that joins those before it, as the tokenizer's terms for `getUser` do."""
    if len(terms) == 1:
        return terms
    return [
        term
        for index, term in enumerate(terms)
        if any(term == "".join(terms[start:index]) for start in range(index - 1))
    ]


def _iter_compounds(terms: list[str]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each two adjacent terms with their concatenation, and each three with their acronym."""
    for pair in pairwise(terms):
        yield pair, "".join(pair)
    for triple in _iter_triples(terms):
        if triple[1] == "of" or triple[1] not in STOP_WORDS:
            yield triple, "".join(term[0] for term in triple)


def _iter_triples(terms: list[str]) -> Iterator[tuple[str, str, str]]:
    return zip(terms, terms[1:], terms[2:], strict=False)


def _remove_stop_words(terms: list[str]) -> list[str]:
    return [term for term in terms if term not in STOP_WORDS]
