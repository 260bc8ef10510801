"""Judges a script, target or task by its name, when what it runs is not known."""

import re
from collections.abc import Iterable

from yak.actors.policy.arguments import parse_word_set

_CHECK_WORDS = parse_word_set("""
    test tests spec specs unit e2e integration smoke coverage cov check checks verify validate vet ci lint linter
    typecheck typing type types tsc mypy pytest ruff eslint prettier clippy rubocop format fmt style analyze audit build
    compile assemble bundle classes jar doc docs javadoc bench benchmark generate gen codegen spotless detekt ktlint
    checkstyle spotbugs jacoco scalafmt storybook runtests
""")
_DEVELOPMENT_WORDS = parse_word_set(
    "all default dist dev start serve server run watch preview html clean fix tidy help"
)
_NEUTRAL_WORDS = parse_word_set("web app api client frontend backend ui local debug spring boot cache pyc css js")
"""A name without a check word is safe only if it has development words, and besides them only these."""
_RISKY_WORDS = parse_word_set("""
    deploy undeploy redeploy publish unpublish push upload ship promote rollout rollback provision destroy teardown drop
    wipe purge nuke flush truncate reset prune migrate seed uninstall kill delete terraform backfill restore send
""")
_QUALIFIER_WORDS = parse_word_set("release prod production staging db database migration migrations install sync down")
"""These are risky, except after a word of `_BUILD_VERBS`, as in `build:prod` and `assembleRelease`."""
_BUILD_VERBS = parse_word_set("build assemble bundle compile test lint check")
_HARMLESS_ARGUMENT = re.compile(r"(?i)\s|test|repro|debug|bench|--delete-conflicting-outputs")
_RISKY_ARGUMENT = re.compile(r"--prod(?:uction)?|(?!-)(?:.*[/:_-])?(?:release|migrations?)(?:[:.]\w+)?")
_WORD = re.compile(r"e2e|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def is_risky_name(name: str) -> bool:
    """Return whether `name` suggests an effect that undo cannot revert."""
    words = _split_words(name)
    has_qualifier = bool(_QUALIFIER_WORDS.intersection(words)) and words[0] not in _BUILD_VERBS
    return has_qualifier or bool(_RISKY_WORDS.intersection(words))


def is_safe_name(name: str) -> bool:
    """Return whether `name` is that of a test, lint, build or development script."""
    words = set(_split_words(name))
    is_development = bool(words & _DEVELOPMENT_WORDS) and words <= _DEVELOPMENT_WORDS | _NEUTRAL_WORDS
    return (is_development or bool(words & _CHECK_WORDS)) and not is_risky_name(name)


def has_risky_argument(arguments: Iterable[str]) -> bool:
    """Return whether one of the `arguments` of a project's own program is a risky subcommand, option or path."""
    return any(
        _RISKY_WORDS.intersection(_split_words(argument)) or _RISKY_ARGUMENT.fullmatch(argument)
        for argument in arguments
        if not _HARMLESS_ARGUMENT.search(argument)
    )


def _split_words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]
