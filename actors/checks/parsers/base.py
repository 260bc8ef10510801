"""Defines the types and helpers that every parser of a test runner's console output uses."""

import re
from collections.abc import Callable

from msgspec import Struct

MAX_UNNAMED_TEST_COUNT = 1_000_000


class RunnerReport(Struct):
    """The results of one run of a test runner. The lists are those of `ParsedOutput`."""

    passed: list[str] = []
    failed: list[str] = []
    skipped: list[str] = []
    errors: list[str] = []
    messages: list[tuple[str, str]] = []
    """The id of a failed test, with the text that starts at its failure message and may go on with a stack trace."""
    failure_count: int = 0
    """The runner's own total. If it exceeds the number of named failures, the output counts as unparsed."""
    stopped_early: bool = False
    unparsed_text: str = ""
    """The part of the run's output that the parser does not understand."""


class RunnerFormat(Struct, frozen=True):
    """How to find and parse a runner's output. Patterns are multiline regular expressions."""

    name: str
    command_pattern: str
    """Matches the program and subcommand that start the runner."""
    start_pattern: str
    """Its first match after the previous run starts a run."""
    end_pattern: str
    parse_run: Callable[[str], RunnerReport]
    noise_pattern: str = "(?!)"
    """Matches what the runner prints outside its runs, and what says nothing about failures."""
    reports_per_package: bool = False
    """Whether one command prints a run for each package, so that runs cannot be counted as steps."""


def find_lines(pattern: str, text: str) -> list[re.Match[str]]:
    """Return the matches of `pattern` that start a line."""
    return list(re.finditer(f"^(?:{pattern})", text, re.MULTILINE))


def get_last_line(pattern: str, text: str) -> str:
    """Return the last match of `pattern` that starts a line, or the empty string."""
    matches = find_lines(pattern, text)
    return matches[-1][0] if matches else ""


def find_sections(pattern: str, text: str) -> list[tuple[re.Match[str], str]]:
    """Return each match of `pattern` that starts a line, with the text up to the next match."""
    headers = find_lines(pattern, text)
    end_offsets = [*(header.start() for header in headers[1:]), len(text)]
    return [(header, text[header.end() : end]) for header, end in zip(headers, end_offsets, strict=False)]


def sum_counts(labels: str, summary: str) -> int:
    """Sum the numbers in `summary` that precede a match of `labels`, as in `2 failed`."""
    return sum(map(int, re.findall(rf"\b(\d{{1,9}}) (?:{labels})", summary)))


def make_unnamed_tests(count: int) -> list[str]:
    """Return `count` empty test ids."""
    return [""] * min(count, MAX_UNNAMED_TEST_COUNT)
