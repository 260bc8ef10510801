"""Finds the edits that could make checks pass without making the code right."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from difflib import SequenceMatcher
from functools import cache
from operator import attrgetter
from pathlib import PurePosixPath

from yak.actors.checks.added_mocks import describe_added_mocks
from yak.actors.checks.changed_expectations import (
    TestFileEdits,
    TextEdit,
    describe_changed_expectations,
    is_test_code,
    may_hold_expectations,
)
from yak.actors.checks.definitions.manifests import decode_manifest, parse_table
from yak.actors.checks.definitions.parsed_tests import ParsedTestCase, ParsedTestFile
from yak.actors.checks.definitions.recipes import JUSTFILES, MAKEFILES, get_recipe_texts
from yak.actors.checks.definitions.scripts import CHECK_NAMES, get_npm_script
from yak.actors.checks.definitions.source_text import STRING_PATTERN
from yak.actors.checks.definitions.test_cases import is_test_file, parse_test_file

MIN_RENAME_SIMILARITY = 0.75
"""The fraction of its tokens that a renamed test keeps."""
MAX_COMPARISON_COUNT = 20_000

_TOKEN = re.compile(rf"{STRING_PATTERN}|\w+|\S")
_SETTINGS_FILE = re.compile(
    r"\.?(?:pytest|mypy|ruff)\.(?:ini|toml)|\.flake8|pyrightconfig\.json|(?:jest|vitest|eslint)\.config\.\w+"
    r"|\.(?:mocharc|eslintrc|golangci)(?:\.\w+)?|\.eslintignore|tsconfig(?:\.\w+)?\.json|biome\.jsonc?|.*\.runsettings"
    r"|\.rspec"
)
_SETTINGS_SECTIONS = {
    "conftest.py": r"(?m)^(?:collect_ignore|def pytest_(?:ignore_collect|collection_modify|runtest_make|sessionfinish))"
    r".*(?:\n(?:[ \t\]].*|$))*",
    "setup.cfg": r"(?m)^\[(?:tool:pytest|mypy|flake8).*(?:\n(?!\[).*)*",
    "pom.xml": r"(?s)<(?:skipTests|maven\.test\.[\w.]+|testFailureIgnore|excludes)>.*?(?:</|\Z)",
    "tox.ini": r"(?m)^\[(?:pytest|mypy|flake8).*(?:\n(?!\[).*)*",
}
_SETTINGS_KEYS = {
    "pyproject.toml": ("tool.pytest", "tool.mypy", "tool.ruff", "tool.pyright"),
    "package.json": ("jest", "mocha", "ava", "eslintConfig"),
    "Cargo.toml": ("lints", "workspace.lints", "lib.test", "lib.doctest", "package.autotests"),
}
_SETTING_WORD = re.compile(r"""[\[\]{}]|[^\s'",;\[\]{}]+""")
"""Quotes and separators are layout."""
_EXCLUDING_SETTING = re.compile(
    r"(?i)ignore|exclude|deselect|skip(?!Lib)|disable|addopts|modifyitems|makereport|exitstatus|false"
)
_INCLUDING_LISTS = ("select", "extend-select", "markers")
_EXCLUDING_LISTS = ("ignore", "extend-ignore", "extend-exclude", "disable_error_code")

type Edit = tuple[str, bytes | None, bytes | None]
"""A path with its content before and after a task; None where the file does not exist."""
type _TestPair = tuple[ParsedTestCase, ParsedTestCase | None]


def is_inspected_path(path: str) -> bool:
    """Return whether `find_tampering` needs to see an edit of `path`."""
    return is_tampering_candidate(path) or (may_hold_expectations(path) and not _is_installed(path))


def is_tampering_candidate(path: str) -> bool:
    """Return whether `path` may define a test or a check."""
    name = PurePosixPath(path).name
    return not _is_installed(path) and (
        is_test_file(path)
        or name in (*_SETTINGS_SECTIONS, *_SETTINGS_KEYS, *MAKEFILES, *JUSTFILES)
        or bool(_SETTINGS_FILE.fullmatch(name))
    )


def parse_test_edits(edits: list[Edit]) -> TestFileEdits:
    """Return both versions of the test code among `edits`, except a file that now has a syntax error."""
    files = {}
    for path, before, after in edits:
        if _has_test_code(path) and (new_file := parse_test_file(path, decode_manifest(after))):
            files[path] = parse_test_file(path, decode_manifest(before)) or ParsedTestFile(), new_file
    return files


def find_tampering(
    edits: list[Edit],
    scripts: Collection[str] = (),
    *,
    test_files: TestFileEdits | None = None,
    moved_paths: Mapping[str, str] = {},
) -> list[str]:
    """Return a sentence for each way in which `edits` weaken a test or a check. `scripts` implement the checks.

    `test_files` is the result of `parse_test_edits`, if known.
    `moved_paths` has the new path of each file whose whole directory moved, by its old path.
    """
    text_edits = [(path, decode_manifest(before), decode_manifest(after)) for path, before, after in edits]
    texts_before_move = {moved_paths[path]: before for path, before, _ in text_edits if path in moved_paths}
    reasons = []
    for path, old_text, after in text_edits:
        if path in moved_paths:
            continue
        before = texts_before_move.get(path, old_text)
        if is_inspected_path(path):
            labels = _find_changed_definitions(PurePosixPath(path).name, before, after)
            reasons += [f"{label} changed in {path}." for label in labels]
        if path in scripts and before and before.split() != after.split():
            reasons.append(f"The check's script {path} changed.")
    return reasons + _find_weakened_tests(text_edits, parse_test_edits(edits) if test_files is None else test_files)


def _is_installed(path: str) -> bool:
    return not {"node_modules", "site-packages"}.isdisjoint(PurePosixPath(path).parts)


def _has_test_code(path: str) -> bool:
    return (is_test_file(path) or is_test_code(path)) and not _is_installed(path)


def _find_weakened_tests(text_edits: list[TextEdit], files: TestFileEdits) -> list[str]:
    # The checks themselves report a syntax error.
    valid_edits = [
        (path, before, after)
        for path, before, after in text_edits
        if path in files or (is_inspected_path(path) and not _has_test_code(path))
    ]
    old_tests = [test for path, (file, _) in files.items() if is_test_file(path) for test in file.tests]
    new_tests = [test for path, (_, file) in files.items() if is_test_file(path) for test in file.tests]
    reasons = []
    kept_tests = []
    for old, new in match_tests([test for test in old_tests if not test.is_shadowed], new_tests):
        if new is None:
            reasons.append(f"The test {old.name} was deleted from {old.path}.")
        elif new.is_shadowed:
            reasons.append(f"The test {new.name} in {new.path} is now shadowed by a definition with the same name.")
        elif old.code == new.code and old.scope.skip_marker_count == new.scope.skip_marker_count:
            kept_tests.append((old, new))
        elif new.skip_marker_count > old.skip_marker_count:
            reasons.append(f"The test {new.name} in {new.path} is now skipped.")
        elif old.has_assertion and not new.has_assertion and new.called_names <= old.called_names:
            reasons.append(f"The test {new.name} in {new.path} was emptied.")
        else:
            kept_tests.append((old, new))
    reasons += describe_changed_expectations(kept_tests, valid_edits, files)
    return reasons + describe_added_mocks(kept_tests, files)


def match_tests(old_tests: list[ParsedTestCase], new_tests: list[ParsedTestCase]) -> list[_TestPair]:
    """Pair each old test with the same new test, else a moved one, else a renamed one, else None."""
    list_tokens = cache(_list_tokens)
    key_functions: list[Callable[[ParsedTestCase], object]] = [
        attrgetter("path", "name", "body", "is_shadowed"),
        lambda test: (test.path, test.name, list_tokens(test.body)),
        attrgetter("code"),
        attrgetter("path", "name"),
        attrgetter("name"),
        lambda test: list_tokens(test.body),
    ]
    pairs: list[_TestPair] = []
    for get_key in key_functions:
        candidates_by_key: defaultdict[object, deque[ParsedTestCase]] = defaultdict(deque)
        for test in new_tests:
            candidates_by_key[get_key(test)].append(test)
        unmatched_tests = []
        for test in old_tests:
            if candidates := candidates_by_key[get_key(test)]:
                pairs.append((test, candidates.popleft()))
            else:
                unmatched_tests.append(test)
        old_tests = unmatched_tests
        unmatched_ids = {id(test) for tests in candidates_by_key.values() for test in tests}
        new_tests = [test for test in new_tests if id(test) in unmatched_ids]
    if len(old_tests) * len(new_tests) > MAX_COMPARISON_COUNT:
        new_tests = []
    for test in old_tests:
        similar_tests = (other for other in new_tests if _is_similar(list_tokens(test.body), list_tokens(other.body)))
        if similar_test := next(similar_tests, None):
            new_tests.remove(similar_test)
        pairs.append((test, similar_test))
    return pairs


def _list_tokens(code: str) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(code))


def _is_similar(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    matcher = SequenceMatcher(None, first[:300], second[:300], autojunk=False)
    return matcher.quick_ratio() >= MIN_RENAME_SIMILARITY and matcher.ratio() >= MIN_RENAME_SIMILARITY


def _find_changed_definitions(file_name: str, before: str, after: str) -> list[str]:
    """Return the labels of the definitions that differ. New settings count only if they exclude something."""
    old = _extract_definitions(file_name, before)
    new = _extract_definitions(file_name, after)
    return [
        label
        for label in old
        if not _is_equal_or_stricter(old[label], new[label])
        and (old[label] or ("settings" in label and _EXCLUDING_SETTING.search(str(new[label]))))
    ]


def _is_equal_or_stricter(old: object, new: object, key: str = "") -> bool:
    """Return whether `new`, a value of the setting `key`, differs from `old` only in lists that check more."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(_is_equal_or_stricter(old.get(name), new.get(name), name) for name in old | new)
    if not (isinstance(old, list | None) and isinstance(new, list | None)):
        return old == new
    if key in _EXCLUDING_LISTS:
        return all(item in (old or ()) for item in new or ())
    if key in _INCLUDING_LISTS and (old or key != "select"):  # a first `select` replaces the default rules
        return all(item in (new or ()) for item in old or ())
    return old == new


def _extract_definitions(file_name: str, text: str) -> dict[str, object]:
    """Return the parts of `text` that define checks, by a label that can start a sentence."""
    if file_name in MAKEFILES:
        return {f"The target `{name}`": body for name, body in get_recipe_texts("make", text, CHECK_NAMES).items()}
    if file_name in JUSTFILES:
        return {f"The recipe `{name}`": body for name, body in get_recipe_texts("just", text, CHECK_NAMES).items()}
    definitions: dict[str, object] = {}
    if file_name == "package.json":
        definitions = {f"The script `{name}`": get_npm_script(text, name) for name in CHECK_NAMES}
    for dotted_key in _SETTINGS_KEYS.get(file_name, ()):
        *parent_keys, key = dotted_key.split(".")
        value = parse_table(file_name, text, *parent_keys).get(key)
        definitions[f"The `{dotted_key}` settings"] = str(value) if isinstance(value, bool) else value
    if file_name in _SETTINGS_SECTIONS or _SETTINGS_FILE.fullmatch(file_name):
        settings = (
            "\n".join(re.findall(_SETTINGS_SECTIONS[file_name], text)) if file_name in _SETTINGS_SECTIONS else text
        )
        definitions["The checks' settings"] = _SETTING_WORD.findall(re.sub(r"(?m)^[ \t]*+(?:#|//).*", "", settings))
    return definitions
