"""Reruns a check that newly fails, to tell flaky failures from those that a task caused."""

import time
from collections.abc import Awaitable, Callable, Mapping

from msgspec.structs import replace

from yak.actors.checks.comparison.results import compare_results
from yak.actors.checks.runs.results import CheckResult

MIN_RERUN_COUNT = 2
MAX_RERUN_COUNT = 7
"""A test that fails half of the time fails all 8 runs once in 256 times."""
RERUN_BUDGET_SECONDS = 60
"""No rerun past `MIN_RERUN_COUNT` starts after this time."""
TIMEOUT_FAILURE = "a timeout"


async def rerun_new_failures(
    before: CheckResult,
    after: CheckResult,
    rerun: Callable[[], Awaitable[CheckResult]],
    clock: Callable[[], float] = time.monotonic,
    confirmed_failures: Mapping[str, list[str]] = {},
) -> CheckResult:
    """Return the result to compare in place of `after`, with the failures that did not recur in `flaky`.

    `rerun` runs the same check on the same tree. It is called only for a new failure that may be random: not for a
    finding of a linter or compiler, and once for a timeout. The whole check runs again, because a test that the task
    broke through another test would pass alone. `confirmed_failures`, from `get_confirmed_failures` before a repair,
    need no rerun.
    """
    deadline = clock() + RERUN_BUDGET_SECONDS
    result = after
    flaky: dict[str, None] = {}
    for rerun_count in range(MAX_RERUN_COUNT):
        candidates = _list_candidates(before, replace(result, flaky=list(flaky)))
        if not candidates or _are_confirmed(candidates, result, confirmed_failures):
            break
        if rerun_count >= MIN_RERUN_COUNT and clock() >= deadline:
            break
        rerun_result = await rerun()
        if result.state == "timed-out":
            if rerun_result.state in ("passed", "failed"):
                flaky[TIMEOUT_FAILURE] = None
                result = rerun_result
                continue
            break
        flaky |= dict.fromkeys(_list_vanished_failures(before, candidates, result, rerun_result))
        if flaky.keys() >= set(candidates):
            # `rerun_result` may have reached steps that the flaky failure skipped.
            repeated_candidates = _list_candidates(before, rerun_result)
            flaky |= dict.fromkeys(_list_vanished_failures(before, repeated_candidates, rerun_result, result))
            result = rerun_result
        if rerun_result.state == "timed-out":
            break
    return replace(result, flaky=list(flaky))


def get_confirmed_failures(before: CheckResult, result: CheckResult) -> dict[str, list[str]]:
    """Return the message hashes of each test that newly fails in `result`, which `rerun_new_failures` returned."""
    message_hashes = result.get_parsed_output().message_hashes
    return {test: message_hashes[test] for test in _list_candidates(before, result) if test in message_hashes}


def _are_confirmed(failures: list[str], result: CheckResult, confirmed_failures: Mapping[str, list[str]]) -> bool:
    """Return whether each of `failures` is in `confirmed_failures`, with the messages that it has in `result`."""
    message_hashes = result.get_parsed_output().message_hashes
    return all(test in message_hashes and message_hashes[test] == confirmed_failures.get(test) for test in failures)


def _list_candidates(before: CheckResult, result: CheckResult) -> list[str]:
    """Return the new failures of `result` that may be random."""
    if result.state in ("passed", "not-run"):
        return []
    comparison = compare_results(before, result)
    if comparison.verdict != "broken":
        return []
    if result.state == "timed-out":
        return [TIMEOUT_FAILURE]
    findings = set(result.get_parsed_output().findings)
    return [failure for failure in comparison.newly_failing if failure not in findings]


def _list_vanished_failures(
    before: CheckResult, failures: list[str], failed_run: CheckResult, other_run: CheckResult
) -> list[str]:
    """Return those of `failures`, from `failed_run`, whose tests also ran in `other_run` and did not fail there."""
    if other_run.state == "passed":
        return failures
    if other_run.state != "failed":
        return []
    first = failed_run.get_parsed_output()
    second = other_run.get_parsed_output()
    comparison = compare_results(before, other_run)
    ran_as_many_tests = len(second.passed) + len(second.failed) >= len(first.passed) + len(first.failed)
    is_comparable = ran_as_many_tests and second.last_step_index >= first.last_step_index and not other_run.is_partial
    recurring = set(comparison.newly_failing)
    failed_tests = set(first.failed)
    passed_tests = set(second.passed)
    vanished = []
    for failure in failures:
        if failure in recurring:
            continue
        if failure in failed_tests:
            has_vanished = is_comparable or failure in passed_tests
        else:
            # The text of a crash can differ in every run, so only a run without any new failure refutes it.
            has_vanished = is_comparable and not recurring
        if has_vanished:
            vanished.append(failure)
    return vanished
