"""Recognizes from a query's English wording which kinds of file it is about."""

import re

from msgspec import Struct

from yak.actors.search.file_kinds import FileKind
from yak.actors.search.tokenizer import STOP_WORDS

_DEFAULT_WEIGHTS = {
    FileKind.SOURCE: 1.0,
    FileKind.TEST: 0.45,
    FileKind.DOCUMENTATION: 0.8,
    FileKind.CHANGELOG: 0.45,
    FileKind.EXAMPLE: 0.55,
    FileKind.DECLARATION: 0.6,
    FileKind.PROJECT: 0.8,
    FileKind.GENERATED: 0.35,
    FileKind.ASSET: 0.6,
}


class Intent(Struct, frozen=True):
    """How one type of query is ranked."""

    weight_overrides: dict[FileKind, float] = {}
    added_terms: tuple[str, ...] = ()
    """Terms or phrases that the answer may have although the question does not."""

    @property
    def kind_weights(self) -> dict[FileKind, float]:
        """The factor by which the score of each kind of file is multiplied."""
        return _DEFAULT_WEIGHTS | self.weight_overrides


_PROJECT_WEIGHTS = {FileKind.PROJECT: 2.5, FileKind.DOCUMENTATION: 0.9, FileKind.SOURCE: 0.6, FileKind.TEST: 0.1}
_PROJECT_FILE_NAMES = ("makefile", "pyproject", "package json", "cargo toml", "go mod", "pom xml", "build gradle")
_TEST_RUNNERS = ("pytest", "tox", "unittest", "jest", "vitest", "mocha", "scripts")
_DEVELOPMENT_TOOLS = "linters?|lint|type checker|pytest|mypy|ruff|flake8|eslint|prettier|clippy|coverage|pre commit"
_INTENTS = {
    r"examples? (?:of|for|that)|(?:an|which|any) example|demos?": Intent(
        {FileKind.EXAMPLE: 1.3, FileKind.DOCUMENTATION: 1.0}
    ),
    r"(?:^|(?:i|we|you|to|command|script) )(?:run|runs|execute) (?:\w+ ){0,5}tests?(?! client)"
    r"|tests? (?:are )?(?:run|command)$|test (?:this|it|the project)$": Intent(
        _PROJECT_WEIGHTS, _TEST_RUNNERS + _PROJECT_FILE_NAMES
    ),
    r"^(?:which|what|is there|are there|do we have|where (?:is|are) the|add|write|fix the) (?:\w+ ){0,2}"
    r"(?:tests?|specs?)(?: (?:for|that|of|cover|check|exercise|verif)\w*|$)|^(?:which|what) (?:unit )?tests?"
    r"|^tests? (?:for|of)|^(?:\w+ ){1,3}tests?$|tested(?! (?:\w+ )?ci)": Intent({FileKind.TEST: 2.0}),
    r"(?:which|what|run|run the) (?:linters?|lint|formatter)|i lint": Intent(
        _PROJECT_WEIGHTS, ("lint", "eslint", "ruff", "flake8", "clippy")
    ),
    r"^(?:what|which) (?:\w+ ){0,5}(?:dependencies|depend on)|^(?:what|which) (?:packages|libraries)": Intent(
        _PROJECT_WEIGHTS, ("dependencies", "require")
    ),
    r"^(?:what|which) (?:\w+ ){1,2}versions?": Intent(_PROJECT_WEIGHTS, ("requires", "engines")),
    r"(?:build|compile) (?:it|this|the project)$": Intent(_PROJECT_WEIGHTS, _PROJECT_FILE_NAMES),
    rf"contribute|ci|{_DEVELOPMENT_TOOLS}": Intent({FileKind.PROJECT: 1.6, FileKind.DOCUMENTATION: 0.9}),
    r"changelog|release notes|(?:changed|new|fixed|added|removed) in (?:version |v)?\d+|(?:which|what) release"
    r"|^when (?:was|were|did)": Intent({FileKind.CHANGELOG: 2.0}),
    r"typescript|typings|type (?:definitions?|declarations?|stubs?)": Intent(
        {FileKind.DECLARATION: 1.5, FileKind.DOCUMENTATION: 0.6}
    ),
    r"css|(?:html|which) (?:page|template)|stylesheets?|fonts?|layout": Intent({FileKind.ASSET: 1.1}),
    r"(?:do|can|should) i|how to|docs|documented|documentation|guide": Intent({FileKind.DOCUMENTATION: 1.1}),
    r"^(?:where|fix|add|make|implement|change|refactor|rename|remove|support)"
    r"|(?:which|what) (?:code|function|class|module)": Intent({FileKind.DOCUMENTATION: 0.55, FileKind.PROJECT: 0.6}),
    r"how (?:is|are|does)|what happens": Intent({FileKind.DOCUMENTATION: 0.7}),
}
"""The first intent whose pattern matches the query's terms, joined by spaces, applies."""
_COMPILED_INTENTS = [(re.compile(rf"\b(?:{pattern})\b"), intent) for pattern, intent in _INTENTS.items()]
_CONJUNCTIONS = frozenset({"and", "then", "so", "until", "without"})


def detect_intent(terms: list[str]) -> Intent:
    """Return the intent of the first clause of `terms`: "Fix the parser and run the tests" is about the parser."""
    clause: list[str] = []
    subject_term_count = 0
    for term in terms:
        if term in _CONJUNCTIONS and subject_term_count > 1:
            break
        clause.append(term)
        subject_term_count += term not in STOP_WORDS
    text = " ".join(clause)
    return next((intent for pattern, intent in _COMPILED_INTENTS if pattern.search(text)), Intent())
