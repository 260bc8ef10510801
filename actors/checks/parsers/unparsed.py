"""Normalizes and compares the output that no parser accounts for."""

import hashlib
import re
from collections import Counter

MAX_LINE_COUNT = 2000
"""The number of lines that are stored as text. Further lines are stored as one digest."""
MAX_MESSAGE_LENGTH = 10_000

_MESSAGE_END = re.compile(r"(?m)^[ \t]*(?:at \S|(?:> *)?\d+ ?\||\u276f |⎯|# \S+:\d|\S+:\d+:in |stack backtrace:)")
_BRACED_TEXT = re.compile(r"\{[^{}:]*\}")
_VOLATILE_TEXT = re.compile(
    r"(?:/private)?/(?:tmp|var/folders)/[^\s'\"]+|(?<=/_logs/)\S+"  # temporary paths
    r"|\b\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:[\d:.,]+(?:Z|[+-]\d\d:?\d\d)?)?|\b\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?\b"
    r"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? (?:\w{3} +\d\d?|\d\d? \w{3})\b"
    r"|\b(?:\d+m ?)?\d+(?:\.\d+)?(?:e-\d+)? ?(?:[mµμun]?s|(?:milli|micro|nano)?sec(?:ond)?s?|min(?:ute)?s?)\b"
    r"|(?i:\b(?:time|took|elapsed|duration\w*|real|user|sys)\W{1,3})\d+(?:\.\d+)?"
    r"|\b0x[0-9a-fA-F]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{16,}\b"
    r"|(?i:\b(?:line|column|pid|port|seed|goroutine|node)[ :=]+)\d+|(?<=[A-Za-z\]]):\d+(?::\d+)?|(?<=127\.0\.0\.1):\d+"
    r"|(?<=\w)\(\d+,\d+\)|^\W*\d+ +\||==\d+=="
)
_PACKAGES_PARENT = re.compile(r"""(?<![^\s'"(])[^\s'"(]*/(?=site-packages/|node_modules/)""")
"""A copy of the tree links to the installed packages, so the same file has another path there."""
_WRAPPER_LINE = re.compile(
    r"npm (?:error|warn|notice|ERR!|WARN)\b|> (?:(?=\S+@\S)\S++ )?[\w:-]+$|make\S*: \w+ing directory"
)
_FAILURE_LINE = re.compile(r"(?i)error\b|\bfail|exception\b|\bpanic|\bfatal\b|\babort|^not ok\b|[✗✘✖❌]")
_SUCCESS_LINE = re.compile(r"(?i)^\W*(?:ok|pass(?:ed)?|warn(?:ing)?)\b|[✓✔]|\b(?:ok|pass(?:ed)?)$")
_CAUSE_LINE = re.compile(
    r"(?i)\b(?:would (?:be )?reformat|differ|diff in |cannot\b|no such\b|not found\b|mismatch|invalid\b)"
    r"|\bexpected\b.*\b(?:got|but|found)\b|^@@ -\d|^\d+(?:,\d+)?[acd]\d+(?:,\d+)?$|\.\w+#: \S"
)
"""States a cause without a word of `_FAILURE_LINE`: a formatter's finding, the header of a hunk, a diagnostic."""
_EXIT_STATUS_LINE = re.compile(
    r"g?make\S*: .*\bError \d+$|ELIFECYCLE |(?>.*?\b(?:failed|exited)\b).* with (?:exit )?(?:code|status) \d+\.?$"
)


def normalize_lines(text: str) -> list[str]:
    """Return the lines of `text`, sorted, without durations, times, addresses, line numbers and temporary paths."""
    stripped_lines = (" ".join(line.split()) for line in text.splitlines())
    counts = Counter(line for line in stripped_lines if line and not _WRAPPER_LINE.match(line))
    normalized_counts: Counter[str] = Counter()
    for line, count in counts.items():
        normalized_counts[_VOLATILE_TEXT.sub("#", _PACKAGES_PARENT.sub("", line))] += count
    distinct_lines = sorted(normalized_counts, key=lambda line: (not _reports_failure(line), line))
    lines = [line for line in distinct_lines for _ in range(normalized_counts[line])]
    if len(lines) <= MAX_LINE_COUNT:
        return lines
    digest = _hash_lines(lines[MAX_LINE_COUNT:])
    return [*lines[:MAX_LINE_COUNT], f"(further lines with the digest {digest})"]


def hash_failure_message(text: str) -> str:
    """Hash the normalized lines of `text` that precede its first stack frame or source excerpt."""
    message = _MESSAGE_END.split(text[:MAX_MESSAGE_LENGTH], maxsplit=1)[0]
    message = re.sub(r"\bid='\d+'", "", message)  # the repr of a mock
    # The order of a set's elements differs between Python processes.
    lines = [_BRACED_TEXT.sub(lambda match: "".join(sorted(match[0])), line) for line in normalize_lines(message)]
    return _hash_lines(sorted(lines))


def find_changed_lines(before: list[str], after: list[str]) -> list[str]:
    """Return the lines that only `after` has, then those that only `before` has."""
    before_counts = Counter(before)
    after_counts = Counter(after)
    return [*(after_counts - before_counts), *(before_counts - after_counts)]


def find_new_failure_lines(before: list[str], after: list[str]) -> list[str]:
    """Return the lines of `after` that report a failure and differ from those of `before` by more than a number."""
    added_patterns = Counter(map(_mask_numbers, after)) - Counter(map(_mask_numbers, before))
    added_lines = Counter(after) - Counter(before)
    return [line for line in added_lines if added_patterns[_mask_numbers(line)] and _reports_failure(line)]


def has_error_message(lines: list[str]) -> bool:
    """Return whether one of `lines` reports a failure, and is more than a task runner's report of an exit code."""
    messages = (line for line in lines if not (_EXIT_STATUS_LINE.match(line) or _SUCCESS_LINE.search(line)))
    return any(_FAILURE_LINE.search(line) or _CAUSE_LINE.search(line) for line in messages)


def _hash_lines(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="replace")).hexdigest()[:16]


def _mask_numbers(line: str) -> str:
    return re.sub(r"\d+", "0", line)


def _reports_failure(line: str) -> bool:
    return bool(_FAILURE_LINE.search(line)) and not _SUCCESS_LINE.search(line)
