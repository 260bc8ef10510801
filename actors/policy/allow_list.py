"""Loads the program rules in `programs/*.toml`, and matches calls against them."""

import tomllib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from yak.actors.policy.arguments import has_option, list_operands

type Risk = Literal[
    "code",
    "container",
    "credentials",
    "database",
    "delete",
    "deploy",
    "forge",
    "host",
    "install",
    "network",
    "process",
    "publish",
    "system",
    "user",
]
RISK_REASONS: dict[Risk, str] = {
    "code": "The command runs code that can't be checked.",
    "container": "The command changes containers or their data.",
    "credentials": "The command reads or changes credentials.",
    "database": "The command can change a database.",
    "delete": "The command deletes or overwrites data.",
    "deploy": "The command can deploy, or change remote infrastructure.",
    "forge": "The command can change a forge, such as GitHub.",
    "host": "The command controls the agents' host.",
    "install": "The command installs or removes software outside the workspace.",
    "network": "The command uses the network.",
    "process": "The command can stop or control other processes.",
    "publish": "The command publishes a package.",
    "system": "The command changes the system's settings or services.",
    "user": "The command runs as another user.",
}


class ProgramSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """The rules for the programs `names`. docs/policy.md describes the fields and the syntax of patterns."""

    names: str
    read_only: str = ""
    safe: str = ""
    runs_code: str = ""
    unsafe: dict[Risk, str] = {}
    risk: Risk | None = None
    broad_rules: str = ""
    value_options: str = ""
    writing_options: str | None = None
    version_option: str = "--version"
    judges_task_names: bool = False


class _RuleFile(Struct, forbid_unknown_fields=True):
    program: list[ProgramSpec]


@cache
def load_program_specs() -> dict[str, ProgramSpec]:
    """Return the rules by program name. Raise `ValueError` if a name has two entries."""
    specs: dict[str, ProgramSpec] = {}
    for path in sorted(Path(__file__).with_name("programs").glob("*.toml")):
        for spec in msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8")), _RuleFile).program:
            for name in spec.names.split():
                if specs.setdefault(name, spec) is not spec:
                    raise ValueError(f"{path.name} repeats the program {name!r}.")
    return specs


def match_patterns(
    patterns: str, spec: ProgramSpec, arguments: Sequence[str], *, is_loose: bool = False
) -> list[list[str]]:
    """Return the words of each of the comma-separated `patterns` that matches `arguments`.

    With `is_loose`, an option also matches in a cluster, abbreviated or with a value.
    """
    arguments = list(takewhile("--".__ne__, arguments))
    operands = list_operands(arguments, spec.value_options)
    matches = []
    for words in filter(None, map(str.split, patterns.split(","))):
        options = [word for word in words if word.startswith("-")]
        globs = [word for word in words if word not in options and word != "$"]
        has_options = all(has_option(arguments, option) if is_loose else option in arguments for option in options)
        has_extra_operands = "$" in words and len(operands) > len(globs)
        if words == ["*"] or (has_options and not has_extra_operands and _starts_with_globs(operands, globs)):
            matches.append(words)
    return matches


def find_risk(spec: ProgramSpec, arguments: Sequence[str]) -> Risk | None:
    """Return the risk of an `unsafe` pattern that matches `arguments`, unless a more specific `safe` one matches."""
    for risk, patterns in spec.unsafe.items():
        for unsafe_words in match_patterns(patterns, spec, arguments, is_loose=True):
            safe_matches = match_patterns(spec.safe, spec, arguments)
            if not any(_is_more_specific(words, unsafe_words) for words in safe_matches):
                return risk
    return None


def _is_more_specific(words: list[str], other_words: list[str]) -> bool:
    """Return whether `words` adds to `other_words`, or narrows its globs, as `db:version` does for `db:*`."""
    return words != other_words and _starts_with_globs(words, other_words)


def _starts_with_globs(words: list[str], globs: list[str]) -> bool:
    return len(words) >= len(globs) and all(map(fnmatchcase, words, globs, strict=False))
