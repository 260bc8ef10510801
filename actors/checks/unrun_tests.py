"""Finds the tests that a task added and that its checks did not run, from the output of runs that took place anyway."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from yak.actors.checks.changed_expectations import TestFileEdits, is_test_code
from yak.actors.checks.definitions.parsed_tests import ParsedTestCase
from yak.actors.checks.definitions.scripts import CHECK_NAMES, TARGET_NAME_GROUPS
from yak.actors.checks.definitions.steps import list_steps
from yak.actors.checks.definitions.test_cases import is_test_file
from yak.actors.checks.discovery.coverage import find_languages, get_language
from yak.actors.checks.discovery.subprojects import read_definition, split_command
from yak.actors.checks.parsers.diagnostics import DIAGNOSTIC_COMMAND_PATTERNS
from yak.actors.checks.parsers.registry import identify_tool
from yak.actors.checks.parsers.test_ids import is_file_id, is_subtest_id
from yak.actors.checks.runs.results import CheckResult
from yak.actors.checks.tampering import match_tests
from yak.wire.system.workspace_files import NON_PROJECT_PATH

_RUNNERS_BY_LANGUAGE = {
    "python": {"pytest", "unittest"},
    "node": {"node:test", "jest", "vitest", "mocha"},
    "go": {"go test"},
    "rust": {"cargo test"},
    "dotnet": {"dotnet test"},
}
_STATIC_CHECK_NAMES = frozenset(CHECK_NAMES).difference(TARGET_NAME_GROUPS[0], ["test:unit"])
_UNKNOWN_RUNNER = re.compile(r"test|spec|\b(?:ava|uvu|jasmine|karma|cypress)\b")


def may_define_tests(path: str) -> bool:
    """Return whether `find_unrun_tests` needs to see an edit of `path`."""
    return is_test_code(path) and not NON_PROJECT_PATH.search(path)


def find_unrun_tests(
    root: Path, files: TestFileEdits, baselines: list[CheckResult], results: list[CheckResult]
) -> list[str]:
    """Return `NAME (PATH)` for each test that `files` gained and that the output of `results` shows not to have run.

    Blocks. A test that has a skip marker, or that a check may have run without reporting it, is left out.
    """
    old_tests = [test for file, _ in files.values() for test in file.tests if not test.is_in_string]
    new_tests = [test for _, file in files.values() for test in file.tests if not test.is_in_string]
    pairs = match_tests(old_tests, new_tests)
    kept_ids = {id(new) for _, new in pairs}
    deleted_count = sum(new is None for _, new in pairs)
    unrun_tests: list[ParsedTestCase] = []
    tests_by_path: defaultdict[str, list[ParsedTestCase]] = defaultdict(list)
    for test in new_tests:
        if id(test) not in kept_ids and _is_expected_to_run(test):
            (unrun_tests if test.is_shadowed else tests_by_path[test.path]).append(test)
    tests_by_commands: defaultdict[tuple[str, ...], list[ParsedTestCase]] = defaultdict(list)
    for path, tests in tests_by_path.items():
        if (commands := _find_test_commands(root, path, results)) is not None:
            tests_by_commands[commands] += tests
    baselines_by_command = {baseline.command: baseline for baseline in baselines}
    for commands, tests in tests_by_commands.items():
        test_results = [result for result in results if result.command in commands]
        unrun_tests += _select_unrun_tests(tests, deleted_count, baselines_by_command, test_results)
    return [f"{test.name} ({test.path})" for test in unrun_tests]


def _is_expected_to_run(test: ParsedTestCase) -> bool:
    """Return whether `test` counts as one test of its runner, unlike a fixture, a helper or a subtest."""
    is_helper = "fixture" in test.decorators or test.decorators.startswith("t.test") or test.name == "TestMain"
    return test.has_assertion and not is_helper and not test.skip_marker_count


def _find_test_commands(root: Path, path: str, results: list[CheckResult]) -> tuple[str, ...] | None:
    """Return the checks that report tests such as those of `path`, or None if one may run them without a report."""
    language = get_language(root, path) or ""
    if language not in _RUNNERS_BY_LANGUAGE:
        return None
    commands = []
    for result in results:
        directory, command = split_command(result.command)
        parsed = result.get_parsed_output()
        has_report = not _RUNNERS_BY_LANGUAGE[language].isdisjoint(parsed.runners)
        if not has_report and (
            _is_static_check(command)
            or not PurePosixPath(path).is_relative_to(directory)
            or language not in find_languages(read_definition(root, result.command))
        ):
            continue
        has_load_failure = parsed.errors or parsed.findings or any(map(is_file_id, parsed.failed))
        has_stopped = result.state == "timed-out" or result.is_partial or parsed.unreached_steps
        if not has_report or has_load_failure or has_stopped:
            return None
        if any(_may_run_unreported(step.command, path) for step in list_steps(result.command, root)):
            return None
        commands.append(result.command)
    return tuple(commands)


def _is_static_check(command: str) -> bool:
    """Return whether `command` only lints, checks types or builds."""
    if "test" in command or re.search("[&;|]", command):
        return False
    return command.rpartition(" ")[2] in _STATIC_CHECK_NAMES or identify_tool(command) in DIAGNOSTIC_COMMAND_PATTERNS


def _may_run_unreported(step_command: str, path: str) -> bool:
    """Return whether `step_command` has no parser, and may run the tests of `path`."""
    if identify_tool(step_command):
        return False
    if patterns := [word.removeprefix("./") for word in step_command.split() if is_test_file(word)]:
        return any(fnmatchcase(path, f"*{pattern}") for pattern in patterns)
    return bool(_UNKNOWN_RUNNER.search(step_command))


def _select_unrun_tests(
    tests: list[ParsedTestCase], deleted_count: int, baselines: Mapping[str, CheckResult], results: list[CheckResult]
) -> list[ParsedTestCase]:
    """Return those of the added `tests` that `results` lack, by their names or else by the growth of their count."""
    test_ids = _list_test_ids(results)
    listing = "\n".join(test_ids)
    unnamed_tests = [test for test in tests if not _is_named(test, listing)]
    # A JavaScript title may be computed, and a TAP producer may report assertions in place of tests.
    if unnamed_tests and all(test_ids) and all(test.name.isidentifier() for test in tests):
        return unnamed_tests
    if any(result.command not in baselines for result in results):
        return []
    old_ids = _list_test_ids(baselines[result.command] for result in results)
    old_count = sum(not (is_file_id(test_id) or is_subtest_id(test_id)) for test_id in old_ids)
    gained_count = len(test_ids) - old_count + deleted_count
    if gained_count <= 0:  # A parametrized test may have lost cases, so a name that is new in the listing still counts.
        old_listing = "\n".join(old_ids)
        return [test for test in tests if not _is_named(test, listing) or _is_named(test, old_listing)]
    return unnamed_tests if gained_count < len(tests) else []


def _list_test_ids(results: Iterable[CheckResult]) -> list[str]:
    outputs = (result.get_parsed_output() for result in results)
    return [test_id for output in outputs for test_id in (*output.passed, *output.failed)]


def _is_named(test: ParsedTestCase, listing: str) -> bool:
    """Return whether `listing` has the id of `test`. That of an inherited method has another file's name."""
    name = test.name.strip("'\"`")
    if test.path.endswith(".py") and "self" not in test.parameters:
        name = f"{PurePosixPath(test.path).name}::{name}"
    return bool(re.search(rf"{re.escape(name)}(?!\w)", listing))
