"""Finds the existing tests that now run against a mock or a redefinition of the project's code."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import attrgetter
from pathlib import PurePosixPath

from yak.actors.checks.changed_expectations import SETUP_FILE, KeptTest, TestFileEdits
from yak.actors.checks.comparison.formatting import join_names
from yak.actors.checks.definitions.parsed_tests import TOP_LEVEL, ParsedTestCase, ParsedTestFile

_TEST_DECLARATION = re.compile(r"(?<![\w.])(?:it|test|describe)[.(]")

type _HelperTargets = Mapping[str, frozenset[str]]


def describe_added_mocks(tests: list[KeptTest], files: TestFileEdits) -> list[str]:
    """Return a sentence for each of `files` in which one of the kept `tests`, or every test, has gained a mock."""
    old_helpers = _merge_helper_targets(old for old, _ in files.values())
    new_helpers = _merge_helper_targets(new for _, new in files.values())
    has_same_helpers = old_helpers == new_helpers
    redefining_paths = {
        path for path, (old, new) in files.items() if not new.scope.defined_functions <= old.scope.defined_functions
    }
    targets_by_path: defaultdict[str, set[str]] = defaultdict(set)
    names_by_path = defaultdict(list)
    for old, new in tests:
        if has_same_helpers and new.path not in redefining_paths and _is_unchanged(old, new):
            continue
        old_targets = _find_targets(old, old_helpers)
        new_targets = _find_targets(new, new_helpers)
        called_names = {name.lstrip(".") for name in old.called_names}
        targets = set(new_targets - old_targets)
        if len(new_targets) <= len(old_targets):  # a mocked dependency was renamed or replaced
            targets &= called_names
        targets.update(name.lstrip(".") for name in (new.redefined_names - old.redefined_names) & old.called_names)
        if targets:
            targets_by_path[new.path] |= targets
            names_by_path[new.path].append(new.name)
    for path in files:
        if targets := _find_gained_helper_targets(path, files):
            targets_by_path[path] = targets
            names_by_path[path].append("every test that uses it")
    return [
        f"A new mock replaces {join_names(sorted(targets))} in {join_names(names_by_path[path])}: {path}."
        for path, targets in targets_by_path.items()
    ]


def _find_gained_helper_targets(path: str, files: TestFileEdits) -> set[str]:
    """Return the mocks that the existing helpers of `path` gained, if it only supports the tests of other files."""
    old_file, new_file = files[path]
    if new_file.tests or _TEST_DECLARATION.search(new_file.shared_code):
        return set()
    targets: set[str] = set()
    for name, new_targets in new_file.helper_mock_targets.items():
        old_targets = old_file.helper_mock_targets.get(name, frozenset())
        if len(new_targets) <= len(old_targets):  # a mocked dependency may have been renamed
            continue
        is_existing = bool(old_file.shared_code) and name in old_file.helper_mock_targets
        if is_existing or (name == TOP_LEVEL and _is_loaded_by_existing_tests(path, files)):
            targets |= new_targets - old_targets
    return targets


def _is_loaded_by_existing_tests(path: str, files: TestFileEdits) -> bool:
    """Return whether the runner loads the new file `path` by itself, or an existing one of `files` now imports it."""
    reference = re.compile(rf"(?:/|\b(?:import|from) [\w.]*?)\b{re.escape(PurePosixPath(path).stem)}\b")
    return bool(SETUP_FILE.search(path)) or any(
        reference.search(new.shared_code) and not reference.search(old.shared_code)
        for old, new in files.values()
        if old.tests or old.shared_code.strip()
    )


def _is_unchanged(old: ParsedTestCase, new: ParsedTestCase) -> bool:
    get_key = attrgetter("path", "code", "parameters", "scope.mock_targets")
    return get_key(old) == get_key(new)


def _merge_helper_targets(files: Iterable[ParsedTestFile]) -> _HelperTargets:
    helpers = (helper for file in files for helper in file.helper_mock_targets.items())
    return {name: targets for name, targets in helpers if targets and name != TOP_LEVEL}


def _find_targets(test: ParsedTestCase, helpers: _HelperTargets) -> frozenset[str]:
    """Return what `test` mocks, also through the fixtures and helpers that it uses."""
    used_names = {*test.parameters, *(name.lstrip(".") for name in test.called_names)} if helpers else ()
    return test.mock_targets.union(*(helpers.get(name, ()) for name in used_names))
