"""Compares the results of one check before and after a task. Nothing here does I/O."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec import Struct

from yak.actors.checks.comparison.formatting import join_names
from yak.actors.checks.parsers.parsed_output import PARSED_OUTPUT_VERSION, ParsedOutput
from yak.actors.checks.parsers.test_ids import apply_renames, get_test_name, is_file_id, strip_qualifier
from yak.actors.checks.parsers.unparsed import find_changed_lines, find_new_failure_lines, has_error_message
from yak.actors.checks.runs.obstacles import describe_obstacle, quote_cause
from yak.actors.checks.runs.results import CheckResult
from yak.wire.models.receipts import Verdict

_EXIT_FAILURE = re.compile(r"exit code -?\d+|(?:\[.*\] )?script \S+ failed")
"""A failure that is known only from the exit code of a check or of a package's script."""


class Comparison(Struct):
    """The verdict on one check. Flaky failures are in neither list, and do not affect the verdict."""

    verdict: Verdict
    reason: str
    """A sentence without its subject, which is the check's command."""
    newly_failing: list[str] = []
    already_failing: list[str] = []


def compare_results(
    before: CheckResult, after: CheckResult, renamed_paths: Mapping[str, str] | None = None
) -> Comparison:
    """Compare two results of one command. `renamed_paths` maps old paths to new ones."""
    ran_before = before.state in ("passed", "failed")
    if after.state == "passed":
        return Comparison("verified", "passes.")
    if after.state == "timed-out":
        if ran_before:
            return Comparison("broken", "now times out.")
        if before.state == "timed-out":
            return Comparison("unverified", "timed out, as before the task.")
        return Comparison("unverified", "timed out, and could not run before.")
    if after.state == "not-run":
        cause = describe_obstacle(after.obstacle, after.output)
        if not ran_before:
            return Comparison("unverified", f"could not run, as before the task: {cause}.")
        verdict: Verdict = "suspect" if after.obstacle == "no-tests" else "broken"
        return Comparison(verdict, f"no longer runs: {cause}.", after.get_failed_tests())
    return _compare_failure(before, after, renamed_paths or {})


def _compare_failure(before: CheckResult, after: CheckResult, renamed_paths: Mapping[str, str]) -> Comparison:
    """Compare `before` with a result whose state is `failed`."""
    old = before.get_parsed_output()
    new = after.get_parsed_output()
    newly_failing, already_failing = _split_failures(old, new, renamed_paths)
    # The output of a runner that crashed is unparsed, and still mentions the old failures.
    has_crashed = old.failed and not new.failed
    if new.has_unparsed_step and not has_crashed and (before.state == "failed" or not new.failed + new.findings):
        newly_failing += find_new_failure_lines(old.unparsed_lines, new.unparsed_lines)
    flaky = set(after.flaky)
    newly_failing = [failure for failure in dict.fromkeys(newly_failing) if failure not in flaky]
    if regressions := _select_regressions(before, old, new, newly_failing):
        return Comparison(
            "broken",
            f"newly fails: {join_names(regressions)}.",
            newly_failing=regressions,
            already_failing=already_failing,
        )
    if newly_failing or before.state != "failed":
        failures = join_names(newly_failing or already_failing or after.flaky)
        reason = (
            f"fails, and there is nothing to compare with: {_describe_baseline(before, old)}. It reports {failures}."
        )
        return Comparison("unverified", reason, already_failing=already_failing)
    caveat = _describe_hidden_failures(after, old, new)
    if before.late_cause:
        reason = (
            f"fails, and so does a run without the change: {join_names(already_failing)}. The change may still "
            f"be the cause, through a database or other state outside the tree, because {before.late_cause}."
        )
        return Comparison("unverified", f"{reason} {caveat}".rstrip())
    reason = f"fails, as before the task: {join_names(already_failing)}."
    if caveat:
        return Comparison("unverified", f"{reason} {caveat}", already_failing=already_failing)
    return Comparison("already-failing", reason, already_failing=already_failing)


def _split_failures(
    old: ParsedOutput, new: ParsedOutput, renamed_paths: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    """Return the failures of `new` that `old` lacks, and those that it has."""
    old_failures = Counter(apply_renames(failure, renamed_paths) for failure in old.get_failures())
    new_failures = Counter(new.get_failures())
    # A failing test has moved only if no test of its name passes, for otherwise the old one may have been fixed.
    passed_names = set(map(strip_qualifier, old.passed + new.passed))
    moved_tests: Counter[str] = Counter()
    if "" not in passed_names:
        vanished_tests = Counter(old.failed) & (old_failures - new_failures)
        moved_tests.update(map(strip_qualifier, vanished_tests.elements()))
    newly_failing = []
    already_failing = list(old_failures & new_failures)
    for failure in (new_failures - old_failures).elements():
        name = strip_qualifier(failure)
        if moved_tests[name] and name not in passed_names:
            moved_tests[name] -= 1
            already_failing.append(failure)
        else:
            newly_failing.append(failure)
    return newly_failing, already_failing


def _select_regressions(before: CheckResult, old: ParsedOutput, new: ParsedOutput, failures: list[str]) -> list[str]:
    """Return those of the new `failures` that the baseline would have reported if they had existed then."""
    if before.state == "passed" or before.obstacle in ("no-tests", "no-imports"):
        return failures
    if before.state == "failed" and old.version == PARSED_OUTPUT_VERSION and _is_covered_by_baseline(before, old, new):
        return failures
    passed_names = set(map(get_test_name, old.passed)) - set(map(get_test_name, old.failed)) - {""}
    return [failure for failure in failures if get_test_name(failure) in passed_names]


def _is_covered_by_baseline(before: CheckResult, old: ParsedOutput, new: ParsedOutput) -> bool:
    """Return whether `new` reached no step or test that the baseline's failures prevented from running."""
    if not before.is_partial and not old.unreached_steps:
        return True
    if old.unreached_steps and new.last_step_index > old.last_step_index:
        return False
    old_failures = _list_reported_failures(old)
    if old_failures and old_failures <= _list_reported_failures(new):
        return True  # it stopped at the same failures
    # Only a parsed failure shows which step it belongs to.
    return bool(new.findings or (new.failed and not before.is_partial))


def _list_reported_failures(parsed: ParsedOutput) -> set[str]:
    failures = {failure for failure in parsed.get_failures() if not failure.startswith("exit code ")}
    return failures or set(find_new_failure_lines([], parsed.unparsed_lines))


def _describe_baseline(before: CheckResult, old: ParsedOutput) -> str:
    if before.state == "passed":
        return "it fails differently in each run"
    if before.state != "failed":
        return f"before the task it was {before.state}"
    if old.version != PARSED_OUTPUT_VERSION:
        return "an earlier version of yakd recorded its failures before the task"
    return "before the task it stopped at an earlier failure"


def _describe_hidden_failures(after: CheckResult, old: ParsedOutput, new: ParsedOutput) -> str:
    """Return why the old failures may hide new ones, or an empty string."""
    if new.unreached_steps:
        return f"What follows the failure did not run, or left no sign of it: {join_names(new.unreached_steps)}."
    if after.is_partial:
        return "It stopped early or its output was cut, so some tests did not run or were not read."
    if new.unreported_runners:
        return f"No test result came from {join_names(new.unreported_runners)}{quote_cause(after.output)}."
    if new.failed and not new.passed and all(map(is_file_id, new.failed)):
        return "No test ran, because every test file failed to load."
    if old.version != PARSED_OUTPUT_VERSION:
        return "An earlier version of yakd recorded the baseline, so the rest of the output cannot be compared."
    if changed_tests := _find_tests_with_new_messages(old, new):
        return f"The failure message has changed, so there may be a new cause: {join_names(changed_tests)}."
    if changed_lines := find_changed_lines(old.unparsed_lines, new.unparsed_lines):
        return f"Output that yakd cannot parse has changed: {join_names([line[:200] for line in changed_lines])}."
    if any(map(_EXIT_FAILURE.fullmatch, new.errors)) and not has_error_message(new.unparsed_lines):
        return "It prints no error message, so its cause is unknown."
    return ""


def _find_tests_with_new_messages(old: ParsedOutput, new: ParsedOutput) -> list[str]:
    """Return the tests that fail in both runs, with a message in `new` that they do not have in `old`.

    A test whose id is new has moved, so it is compared with the old tests of its name.
    """
    hashes_by_name: defaultdict[str, list[str]] = defaultdict(list)
    for test_id, hashes in old.message_hashes.items():
        hashes_by_name[strip_qualifier(test_id)] += hashes
    changed_tests = []
    for test_id, hashes in new.message_hashes.items():
        old_hashes = old.message_hashes.get(test_id) or hashes_by_name[strip_qualifier(test_id)]
        if old_hashes and not set(hashes) <= set(old_hashes):
            changed_tests.append(test_id)
    return changed_tests
