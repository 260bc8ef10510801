"""The verdict and the repair prompt that follow from check results."""

import json

import msgspec
import pytest

from tests.support.checks import build_pytest_result
from yak.actors.checks.runs.results import CheckResult, build_check_result
from yak.actors.checks.verdict import compute_verdict
from yak.actors.shell.runner import CommandResult


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ({"a.py::one": "PASSED", "a.py::old": "PASSED"}, "verified"),
        ({"a.py::one": "PASSED", "a.py::old": "FAILED", "a.py::new": "SKIPPED"}, "already-failing"),
        ({"b.py::one": "PASSED", "b.py::old": "FAILED"}, "already-failing"),
        ({"a.py::renamed": "PASSED", "a.py::old": "FAILED"}, "already-failing"),
        ({"a.py::one": "PASSED", "a.py::old": "FAILED", "a.py::new": "FAILED"}, "broken"),
        ({"a.py::one": "FAILED", "a.py::old": "PASSED"}, "broken"),
        ({"a.py::old": "FAILED"}, "suspect"),
        ({"a.py::one": "PASSED"}, "suspect"),
        ({"a.py::one": "SKIPPED", "a.py::old": "PASSED", "a.py::new": "PASSED"}, "suspect"),
    ],
)
def test_verdict_with_highest_precedence_applies(after, verdict):
    verification = compute_verdict(
        [build_pytest_result({"a.py::one": "PASSED", "a.py::old": "FAILED"})], [build_pytest_result(after)], []
    )
    assert (verification.verdict, bool(verification.repair)) == (verdict, verdict == "broken")


def test_repair_prompt_names_only_new_failures():
    repair = compute_verdict(
        [build_pytest_result({"a.py::old": "FAILED"})],
        [build_pytest_result({"a.py::old": "FAILED", "a.py::new": "FAILED"})],
        [],
    ).repair
    record = json.loads(repair.splitlines()[-1])
    assert record["newlyFailing"] == ["a.py::new"]
    assert "a.py::new" in record["output"] and "a.py::old" not in record["output"]


def test_failure_of_the_same_name_in_another_suite_is_new():
    output_template = "  1 passing (1ms)\n  1 failing\n\n  1) {}\n       works:\n"
    before, after = (
        build_check_result("mocha", CommandResult(1, output_template.format(suite))) for suite in ("add", "mul")
    )
    assert compute_verdict([before], [after], []).checks[0].newly_failing == ["mul > works"]


def test_verdict_without_checks_depends_only_on_tampering():
    assert [compute_verdict([], [], reasons).verdict for reasons in ([], ["A test was deleted."])] == [
        "unverified",
        "suspect",
    ]


def test_result_of_a_large_suite_is_stored_compactly():
    result = build_pytest_result(
        {f"tests/test_{index // 50}.py::test_case_{index}": "PASSED" for index in range(20_000)}
    )
    stored = msgspec.json.encode(result)
    assert len(stored) < 100_000
    assert len(msgspec.json.decode(stored, type=CheckResult).get_parsed_output().passed) == 20_000


@pytest.mark.parametrize(
    ("before", "after", "expected_verdict"),
    [
        (CommandResult(0, ""), CommandResult(0, ""), "already-failing"),
        (CommandResult(127, "check: not found"), CommandResult(127, "check: not found"), "already-failing"),
        (CommandResult(1, "Error: expected 1"), CommandResult(1, "Error: expected 2"), "unverified"),
        (CommandResult(None, ""), CommandResult(1, "Error: expected 2"), "unverified"),
        (CommandResult(None, ""), CommandResult(None, ""), "unverified"),
    ],
    ids=["passes", "missing", "other_output", "no_baseline", "timeout"],
)
def test_old_failure_excuses_no_failure_of_another_check(before, after, expected_verdict):
    old_failure = build_pytest_result({"a.py::one": "PASSED", "a.py::old": "FAILED"})
    results = ([old_failure, build_check_result("check", result)] for result in (before, after))
    assert compute_verdict(*results, []).verdict == expected_verdict


FAILED_RUN = "= short test summary info =\nFAILED a.py::one - assert 0\n= 1 failed in 0.1s =\n"
PASSED_RUN = "= short test summary info =\nPASSED a.py::one\n= 1 passed in 0.1s =\n"
FAILED_GO_TEST = "--- FAIL: TestA (0.00s)\n"
PASSED_PACKAGE = "ok  \ta\t0.1s\n"


@pytest.mark.parametrize(
    ("before", "after", "expected_verdict"),
    [
        (PASSED_RUN, FAILED_RUN, "broken"),
        (FAILED_RUN, FAILED_RUN, "already-failing"),
        (PASSED_RUN, FAILED_RUN + PASSED_RUN, "verified"),
        (PASSED_PACKAGE, f"{FAILED_GO_TEST}FAIL\nFAIL\ta\t0.1s\nok  \tb\t0.1s\n", "broken"),
        (PASSED_PACKAGE, f"{FAILED_GO_TEST}FAIL\n{PASSED_PACKAGE}", "broken"),
        (PASSED_PACKAGE, f"{FAILED_GO_TEST}FAIL\nFAIL\ta\t0.1s\nFAIL\n{PASSED_PACKAGE}", "verified"),
        (PASSED_PACKAGE, f"{FAILED_GO_TEST}PASS\n{PASSED_PACKAGE}", "verified"),
        ("ok 1 - adds\n1..1\n", "not ok 1 - adds\n1..1\n", "broken"),
        ("✔ adds (1ms)\n\u2139 duration_ms 2\n", "✖ adds (1ms)\n\u2139 duration_ms 2\n", "broken"),
    ],
    ids=[
        "new",
        "old",
        "retried",
        "earlier_package",
        "test_main",
        "retried_package",
        "printed_by_a_test",
        "tap",
        "node",
    ],
)
def test_final_report_counts_if_the_command_discards_the_exit_code(before, after, expected_verdict):
    results = ([build_check_result("pytest | tee log", CommandResult(0, output))] for output in (before, after))
    assert compute_verdict(*results, []).verdict == expected_verdict


@pytest.mark.parametrize(
    "output", ["= 2 skipped in 0.1s =", "make: 'test' is up to date.", "make: Nothing to be done for 'check'."]
)
def test_check_that_exits_with_0_and_runs_no_test_is_unverified(output):
    results = [build_check_result("make test", CommandResult(0, output))]
    assert compute_verdict(results, results, []).verdict == "unverified"
