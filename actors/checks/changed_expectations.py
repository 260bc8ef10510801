"""Finds the existing tests, snapshots and golden files that expect something else after a task than before it."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import zip_longest
from pathlib import PurePosixPath

from yak.actors.changes.authorship.generated_files import SNAPSHOT_FILE
from yak.actors.checks.comparison.formatting import join_names
from yak.actors.checks.definitions.assertions import implies_relation
from yak.actors.checks.definitions.expectations import (
    Expectation,
    count_guards,
    list_expectations,
    remove_dropped_skips,
    split_plans,
)
from yak.actors.checks.definitions.parsed_tests import ParsedTestCase, ParsedTestFile
from yak.actors.checks.definitions.source_text import empty_strings
from yak.actors.checks.definitions.test_cases import is_test_file

SETUP_FILE = re.compile(r"(?:^|/)(?:conftest\.py|(?:(?:jest|vitest|mocha)[.-]setup|setup-?[tT]ests?)\.[cm]?[jt]sx?)$")
"""A file that a test runner loads before the tests."""
_CODE_FILE = re.compile(r"\.(?:py|[cm]?[jt]sx?|go|rs|cs|java|kt|rb|php|c|cc|[ch]pp|h|swift|scala|dart)$")
_TEST_DIRECTORY = re.compile(r"(?:^|/)(?:tests?|testdata|__(?:tests|snapshots|fixtures)__|spec/fixtures)/|_spec\.rb$")
_GOLDEN_NAME = re.compile(r"(?i)snapshot|golden|expect|want|\.(?:out|stdout|stderr)$")
_NON_DATA_FILE = re.compile(
    r"(?:^|/)(?:\.|README|LICENSE|requirements|package|pnpm-|[jt]sconfig|Dockerfile|(?:docker-)?compose\.)[^/]*$"
    r"|(?:^|/)(?:go\.(?:mod|sum)|(?:pyproject|Cargo)\.toml|pom\.xml|CMakeLists\.txt|Makefile|tests?/[^/]*\.md)$"
    r"|\.(?:lock|(?:cs|fs|vb)proj|props|targets|gradle(?:\.kts)?)$"
)
"""A manifest, a build file or a document in a test directory."""
_SNAPSHOT_HEADER = re.compile(r"(?m)^exports\[`.*`\] = |^# name: .*|\A// .*Snapshot v.*|\A---\n(?s:.*?)\n---\n")
_DOCUMENTED_EXAMPLE = re.compile(
    r"(?m)^[ \t]*>>> .*(?:\n[ \t]*+(?!>>>|\"\"\"|''').+)+|^[ \t]*//[/!] *assert.*|// Output:.*(?:\n[ \t]*//.*)*"
)
"""A Python doctest with its output, an assertion in Rust's documentation, or the output of a Go example."""
_DECLARATION = re.compile(
    r"\b(?:def|class|function|func|fn|const|let|mut|var|type|struct|enum|mod|package|as|for)\s+(?=(\w+))"
    r"|\bfunc \([^()]*\) (\w+)|\b(\w+)(?=(?:, \w+){0,5} *(?::|=(?!=)))|^[ \t]*(\w+)(?=\(.*\) \{$|,$| +[\w*\[\].]+$)",
    re.MULTILINE,
)
_DEFINITION = re.compile(r"\b(?:def|class|function|func(?: \([^()]*\))?|fn)\s+(\w+)")
_IMPORTED_NAMES = re.compile(
    r"\b(?:import|use) ([^;\n({]*(?:[({][^)}]*+)?)|\b(?:const|let|var) (\w+|\{[^{}]*\}) = require\("
)
_METHOD_CALL = re.compile(r"\.(\w+)\(")
_FUNCTION_CALL = re.compile(r"(?<![\w.])(\w+)(?:(?:\.|::)(\w+))?\(")
_COMPARISON_MODULES = frozenset(["assert", "require", "pytest", "math", "operator", "re", "bytes", "errors", "strings"])
_KEYWORD = re.compile(
    r"(?i)true|false|none|null|nil|undefined|some|ok|err|not|is|in|and|or|\d.*"
    r"|\w*equal|(?:assert|expect|should)(?!ed)\w*"
)
"""A word whose replacement is never a rename."""
_WORD = re.compile(r"(\w+)")
_DATA_WORD = re.compile(r"-?\w+")

type TextEdit = tuple[str, str, str]
"""A path with its text before and after a task; empty where the file does not exist."""
type KeptTest = tuple[ParsedTestCase, ParsedTestCase]
"""One test before and after a task."""
type TestFileEdits = Mapping[str, tuple[ParsedTestFile, ParsedTestFile]]
"""By path: a file of test code before and after a task."""


def is_test_code(path: str) -> bool:
    """Return whether `path` is code that defines or supports tests."""
    return _is_code(path) and _is_test_path(path)


def may_hold_expectations(path: str) -> bool:
    """Return whether `path` is test data, or code. Any code may have doctests, or declare a name that tests use."""
    return bool(_CODE_FILE.search(path)) or _is_test_data(path)


def describe_changed_expectations(tests: list[KeptTest], edits: list[TextEdit], files: TestFileEdits) -> list[str]:
    """Return a sentence for each file of `edits` in which an existing expectation was changed or removed.

    `tests` are those that the edits keep, and `files` the parsed test code among the edits.
    Additions, moves, renames and formatting do not count.
    """
    comparer = _Comparer(edits, files)
    labels = defaultdict(list)
    for old, new in tests:
        if old.code != new.code and not comparer.keeps_test(old.code, new.code):
            labels[new.path].append(new.name)
    for path in comparer.find_changed_shared_code():
        labels[path].append("test code")
    for path in comparer.find_changed_examples():
        labels[path].append("a documentation test")
    reasons = [f"An assertion or a value changed in {join_names(names)}: {path}." for path, names in labels.items()]
    return reasons + [f"A snapshot or other test data changed: {path}." for path in _find_changed_data(edits)]


class _Comparer:
    """Compares expectations, and ignores the names that `edits` may have renamed."""

    def __init__(self, edits: list[TextEdit], files: TestFileEdits) -> None:
        self._edits = [edit for edit in edits if _is_code(edit[0])]
        self._files = files

    def keeps_test(self, old_code: str, new_code: str) -> bool:
        """Return whether `new_code` has every expectation of `old_code`, and no new way around them."""
        old_code, old_plans = split_plans(remove_dropped_skips(old_code, new_code))
        new_code, new_plans = split_plans(new_code)
        old = list_expectations(old_code)
        new = list_expectations(new_code)
        if _count_assertions(new) <= _count_assertions(old):
            if count_guards(new_code) > count_guards(old_code) or not _is_subsequence(old_plans, new_plans):
                return False
        elif not _is_subsequence(old_plans, new_plans, operator.le):
            return False
        if set(new).issubset(old):  # the rest may have moved into a helper or a fixture
            old = [item for item in old if item not in self._new_shared_expectations]
        return self._keeps_expectations(old, new)

    def find_changed_shared_code(self) -> Iterator[str]:
        """Yield each test file whose helpers, fixtures or tables lost an expectation that no other file gained."""
        for path, (old, new) in self._shared_versions.items():
            if not self._keeps_expectations([item for item in old if item not in self._new_shared_expectations], new):
                yield path

    def find_changed_examples(self) -> Iterator[str]:
        """Yield each file that keeps the number of its documentation tests, and changes one. Fewer are lost tests."""
        for path, *texts in self._edits:
            old, new = ([("", *match.split()) for match in _DOCUMENTED_EXAMPLE.findall(text)] for text in texts)
            if len(new) >= len(old) and not self._keeps_expectations(old, new):
                yield path

    def _keeps_expectations(self, old: list[Expectation], new: list[Expectation]) -> bool:
        return _is_subsequence(old, new, self._is_equivalent)

    def _is_equivalent(self, old: Expectation, new: Expectation) -> bool:
        """Return whether `old` and `new` differ only in names that the edits removed and added, respectively."""
        if len(old) > 1 and len(new) > 1 and implies_relation(new[0], old[0]):
            old = old[1:]
            new = new[1:]
        if old == new or len(old) != len(new):
            return old == new
        removed_names, added_names = self._name_changes
        word_pairs = zip_longest(_WORD.split(" ".join(old)), _WORD.split(" ".join(new)))
        return all(
            first == second or (first in removed_names and second in added_names) for first, second in word_pairs
        )

    @cached_property
    def _shared_versions(self) -> dict[str, list[list[Expectation]]]:
        """By test file: the expectations outside its tests, before and after the edits."""
        return {
            path: [list_expectations(old.shared_code), list_expectations(new.shared_code)]
            for path, (old, new) in self._files.items()
            if old.shared_code != new.shared_code and is_test_code(path)
        }

    @cached_property
    def _new_shared_expectations(self) -> set[Expectation]:
        return _find_gained_items(self._shared_versions.values())

    @cached_property
    def _name_changes(self) -> tuple[set[str], set[str]]:
        """The names that an edited file has only before the edits, and those that one has only after them."""
        versions = [[_find_names(path, text) for text in texts] for path, *texts in self._edits]
        # A renamed method such as `get` may still be called on other objects, so definitions also count by themselves.
        versions += [[_find_definitions(text) for text in texts] for _, *texts in self._edits]
        return _find_gained_items(sides[::-1] for sides in versions), _find_gained_items(versions)


def _find_names(path: str, text: str) -> set[str]:
    """Return the names in `text` that a rename can replace. A test uses others, such as `is_ok`, to compare values."""
    code = empty_strings(text)
    names = {PurePosixPath(path).stem if text else "", *map("".join, _DECLARATION.findall(code))}
    imported_names = set(_WORD.findall(" ".join(map("".join, _IMPORTED_NAMES.findall(text)))))
    if _is_test_path(path):
        imported_names -= _COMPARISON_MODULES
        names |= {name for call in _FUNCTION_CALL.findall(code) if call[0] in imported_names for name in call if name}
    else:
        names |= imported_names.union(_METHOD_CALL.findall(code))
    return {name for name in names if not _KEYWORD.fullmatch(name)}


def _find_definitions(text: str) -> set[str]:
    return {name for name in _DEFINITION.findall(text) if not _KEYWORD.fullmatch(name)}


def _find_changed_data(edits: list[TextEdit]) -> Iterator[str]:
    """Yield each snapshot or golden file with a changed entry, and each other data file that lost text."""
    versions = {path: list(map(_split_entries, texts)) for path, *texts in edits if _is_test_data(path)}
    moved = _find_gained_items(versions.values())
    for path, (old, new) in versions.items():
        if not new and moved.issuperset(old):
            continue
        if not (SNAPSHOT_FILE.search(path) or _GOLDEN_NAME.search(path)):
            old, new = (_DATA_WORD.findall("\n".join(entries)) for entries in (old, new))
        if not _is_subsequence(old, new):
            yield path


def _find_gained_items[T](versions: Iterable[Sequence[Iterable[T]]]) -> set[T]:
    """Return the items that only the later of a pair of `versions` has."""
    return {item for old, new in versions for item in set(new).difference(old)}


def _split_entries(text: str) -> list[str]:
    """Return the snapshots in `text` without their names, in sorted order. A golden file has one."""
    return sorted(filter(None, map(str.strip, _SNAPSHOT_HEADER.split(text))))


def _is_code(path: str) -> bool:
    return bool(_CODE_FILE.search(path)) and not _is_test_data(path)


def _is_test_path(path: str) -> bool:
    if SETUP_FILE.search(path) or _TEST_DIRECTORY.search(path):
        return True
    return is_test_file(path) and PurePosixPath(path).name != "testing.py"


def _is_test_data(path: str) -> bool:
    if SNAPSHOT_FILE.search(path) or "testdata" in PurePosixPath(path).parts:
        return True
    return bool(_TEST_DIRECTORY.search(path)) and not (_CODE_FILE.search(path) or _NON_DATA_FILE.search(path))


def _count_assertions(expectations: list[Expectation]) -> int:
    return sum(len(expectation) > 1 for expectation in expectations)


def _is_subsequence[T](
    items: Sequence[T], sequence: Sequence[T], matches: Callable[[T, T], bool] = operator.eq
) -> bool:
    remaining = iter(sequence)
    return all(any(matches(item, candidate) for candidate in remaining) for item in items)
