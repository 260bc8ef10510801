"""A new failure is rerun before the task is blamed."""

import asyncio

import pytest

from tests.support.checks import build_pytest_result
from yak.actors.checks.comparison.flaky import (
    MAX_RERUN_COUNT,
    MIN_RERUN_COUNT,
    RERUN_BUDGET_SECONDS,
    get_confirmed_failures,
    rerun_new_failures,
)
from yak.actors.checks.runs.results import build_check_result
from yak.actors.checks.verdict import compute_verdict
from yak.actors.shell.runner import CommandResult


def build_result(*failing):
    """Return the result of a run of the tests a, b and c, of which `failing` fail."""
    return build_pytest_result({f"t.py::{name}": "FAILED" if name in failing else "PASSED" for name in "abc"})


def build_raw_result(exit_code, output=""):
    return build_check_result("pytest", CommandResult(exit_code, output))


def verify_with_reruns(before, after, *reruns, seconds_per_run=0, **options):
    """Return the verification and the number of reruns. The last of `reruns` repeats."""
    returned_results = []

    async def rerun():
        returned_results.append(reruns[min(len(returned_results), len(reruns) - 1)])
        return returned_results[-1]

    result = asyncio.run(
        rerun_new_failures(before, after, rerun, lambda: len(returned_results) * seconds_per_run, **options)
    )
    return compute_verdict([before], [result], []), len(returned_results)


@pytest.mark.parametrize(
    "after", [build_result(), build_result("a"), build_raw_result(1, "a.py:1:1: F401 unused"), build_raw_result(127)]
)
def test_check_without_a_possibly_random_new_failure_is_not_rerun(after):
    assert verify_with_reruns(build_result("a"), after)[1] == 0


def test_failure_that_vanishes_in_a_late_rerun_is_flaky():
    failure = build_result("b")
    verification, rerun_count = verify_with_reruns(build_result(), failure, failure, failure, failure, build_result())
    assert (verification.verdict, verification.repair, rerun_count) == ("unverified", "", 4)
    assert (verification.checks[0].flaky, verification.checks[0].newly_failing) == (["t.py::b"], [])
    assert "flaky" in verification.reasons[0] and "passed before the task" in verification.reasons[0]


@pytest.mark.parametrize(
    ("seconds_per_run", "expected_count"), [(0, MAX_RERUN_COUNT), (RERUN_BUDGET_SECONDS, MIN_RERUN_COUNT)]
)
def test_persistent_failure_is_broken_after_bounded_reruns(seconds_per_run, expected_count):
    failure = build_result("b")
    verification, rerun_count = verify_with_reruns(build_result(), failure, failure, seconds_per_run=seconds_per_run)
    assert (verification.verdict, rerun_count) == ("broken", expected_count)


def test_flaky_test_is_left_out_of_the_repair_of_a_real_failure():
    verification, _ = verify_with_reruns(build_result(), build_result("a", "b"), build_result("a"))
    assert (verification.checks[0].newly_failing, verification.checks[0].flaky) == (["t.py::a"], ["t.py::b"])
    assert "t.py::b" not in verification.repair


def test_flaky_test_beside_an_old_failure_is_not_broken():
    verification, _ = verify_with_reruns(build_result("a"), build_result("a", "b"), build_result("a", "c"))
    assert (verification.verdict, verification.checks[0].flaky) == ("already-failing", ["t.py::b", "t.py::c"])


def test_rerun_that_crashes_does_not_refute_a_failure():
    verification, _ = verify_with_reruns(build_result(), build_result("b"), build_raw_result(139))
    assert (verification.verdict, verification.checks[0].flaky) == ("broken", [])


def test_crash_with_varying_text_is_not_flaky():
    crashes = [build_raw_result(1, f"Error: {word}") for word in ("x", "y", "z")]
    verification, _ = verify_with_reruns(build_result(), *crashes)
    assert (verification.verdict, verification.checks[0].flaky) == ("broken", [])


@pytest.mark.parametrize(("rerun", "verdict"), [(build_result(), "unverified"), (build_raw_result(None), "broken")])
def test_timeout_is_rerun_once(rerun, verdict):
    verification, rerun_count = verify_with_reruns(build_result(), build_raw_result(None), rerun)
    assert (verification.verdict, rerun_count) == (verdict, 1)


def build_failures(**messages):
    """Return the result of a run in which each test of `messages` fails with its message."""
    sections = [f"___ {name} ___\nE   {message}" for name, message in messages.items()]
    summary = [f"FAILED t.py::{name} - {message}" for name, message in messages.items()]
    lines = ["= FAILURES =", *sections, "= short test summary info =", *summary, f"= {len(messages)} failed in 0.1s ="]
    return build_raw_result(1, "\n".join(lines))


@pytest.mark.parametrize(
    ("after_repair", "expected_verdict", "expected_count"),
    [
        (build_failures(a="assert 1 == 2"), "broken", 0),
        (build_failures(a="TimeoutError"), "unverified", 1),
        (build_failures(a="assert 1 == 2", b="assert 1 == 2"), "unverified", 1),
        (build_result("a"), "unverified", 1),
    ],
    ids=["same", "other_message", "other_test", "no_message"],
)
def test_only_a_confirmed_failure_skips_its_reruns_after_a_repair(after_repair, expected_verdict, expected_count):
    confirmed_failures = get_confirmed_failures(build_result(), build_failures(a="assert 1 == 2"))
    verification, rerun_count = verify_with_reruns(
        build_result(), after_repair, build_result(), confirmed_failures=confirmed_failures
    )
    assert (verification.verdict, rerun_count) == (expected_verdict, expected_count)
