"""Rules of the comparison that do not depend on a runner."""

import zlib

import msgspec
import pytest

from yak.actors.checks.comparison.results import compare_results
from yak.actors.checks.parsers.test_ids import get_test_name
from yak.actors.checks.runs.results import CheckResult, build_check_result
from yak.actors.checks.verdict import compute_standalone_verdict, compute_verdict
from yak.actors.shell.runner import CommandResult

PYTEST_OUTPUT = "= short test summary info =\nFAILED a.py::old\nPASSED a.py::one\n= 1 failed, 1 passed in 0.1s =\n"


def compare_outputs(before, after, command="check", renamed_paths=None):
    return compare_results(
        build_check_result(command, CommandResult(1, before)),
        build_check_result(command, CommandResult(1, after)),
        renamed_paths,
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("FAIL one (12ms)\ntook 1.5", "FAIL one (1.2 s)\ntook 10.25"),
        ("error: <Cart at 0x7f12>", "error: <Cart at 0x55aa00>"),
        ('File "a.py", line 3\nfailed at a.c:10:2', 'File "a.py", line 41\nfailed at a.c:9:12'),
        ("FAIL one\nFAIL two", "FAIL two\r\nFAIL one\r\n"),
        ("2026-01-02T03:04:05Z error in /tmp/abc/x, pid 3", "2026-02-03T13:14:15Z error in /tmp/xyz/x, pid 41"),
        ("FAIL one", "\ufeff\x1b[31mFAIL\x1b[0m one"),
    ],
)
def test_volatile_text_does_not_change_an_old_failure(before, after):
    assert compare_outputs(before, after).verdict == "already-failing"


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ("FAIL case 1", "FAIL case 1\nFAIL case 2", "broken"),
        ("FAIL one", "FAIL one\nmismatch in two", "unverified"),
        ("1 of 9 failed", "2 of 9 failed", "unverified"),
        ("FAIL one\nchecked two", "FAIL one", "unverified"),
        ("FAIL one", "FAIL one\nok: handles an error", "unverified"),
        (PYTEST_OUTPUT, f"{PYTEST_OUTPUT}leaked 3 handles", "unverified"),
        (PYTEST_OUTPUT, f"{PYTEST_OUTPUT}error: schema is out of date", "broken"),
        (PYTEST_OUTPUT, PYTEST_OUTPUT.replace("1 failed", "2 failed"), "broken"),
        ("".join(f"row {n}\n" for n in range(5000)), "".join(f"row {n}\n" for n in range(4999)), "unverified"),
    ],
    ids=range(9),
)
def test_unparsed_difference_is_never_already_failing(before, after, verdict):
    assert compare_outputs(before, after).verdict == verdict


@pytest.mark.parametrize(
    "output",
    [
        "",
        "Running the checks\ntook 1.5",
        "./check.sh\nmake: *** [Makefile:2: test] Error 1",
        "error: Recipe `test` failed on line 2 with exit code 1",
        "error Command failed with exit code 1.",
        " ELIFECYCLE  Test failed. See above for more details.",
        "= short test summary info =\nPASSED a.py::one\n= 1 passed in 0.1s =\n",
    ],
)
def test_failure_with_no_error_message_is_unverified(output):
    comparison = compare_outputs(output, output)
    assert (comparison.verdict, "no error message" in comparison.reason) == ("unverified", True)


@pytest.mark.parametrize(
    "output",
    [
        "unformatted: File would be reformatted\n --> a.py:1:1",
        "Diff in src/main.rs:1:\n-fn main(){}\n+fn main() {}",
        "--- expected.txt\n+++ actual.txt\n@@ -1 +1 @@\n-1\n+2",
        "1c1\n< one\n---\n> two",
        "a.txt b.txt differ: byte 1, line 1",
        "README.md:3: teh ==> the",
    ],
)
def test_old_finding_without_the_word_error_is_already_failing(output):
    assert compare_outputs(output, output).verdict == "already-failing"


def test_error_that_a_passing_test_logs_is_not_sent_for_repair():
    assert compare_outputs(PYTEST_OUTPUT, f"ERROR:root:retrying\n{PYTEST_OUTPUT}", "pytest").verdict == "unverified"


def test_second_failure_with_the_same_id_is_new():
    output = "FAIL a.test.js\n{}Tests: {} failed, 2 total"
    comparison = compare_outputs(output.format("  ● loads\n", 1), output.format("  ● loads\n" * 2, 2))
    assert comparison.newly_failing == ["a.test.js > loads"]


@pytest.mark.parametrize(("renamed_paths", "verdict"), [({}, "broken"), ({"web/a.py": "web/b.py"}, "already-failing")])
def test_finding_moves_only_with_its_file(renamed_paths, verdict):
    assert compare_outputs("a.py:1:1: F401 x", "b.py:2:1: F401 x", "ruff", renamed_paths).verdict == verdict


@pytest.mark.parametrize(("message", "verdict"), [("Error: one", "already-failing"), ("Error: two", "unverified")])
def test_message_of_a_moved_test_is_compared(message, verdict):
    output = "FAIL {}\n  ● loads\n\n    {}\n\nTests: 1 failed, 1 passed, 2 total"
    before = output.format("a.test.js", "Error: one")
    comparison = compare_outputs(before, output.format("b.test.js", message), "jest", {"a.test.js": "b.test.js"})
    assert comparison.verdict == verdict


def test_pnpm_packages_are_qualified():
    output = (
        "{0} test$ jest\n{0} test: FAIL a.test.js\n{0} test:   ● loads\n{0} test: Tests: 1 failed, 1 passed, 2 total"
    )
    assert compare_outputs(output.format("a"), output.format("b")).newly_failing == ["[b] a.test.js > loads"]


@pytest.mark.parametrize(
    ("failed_names", "verdict"), [(["old"], "unverified"), (["old", "one"], "broken"), (["old", "new"], "unverified")]
)
def test_baseline_with_unqualified_ids_gives_no_wrong_verdict(failed_names, verdict):
    results = {"passed": ["tests::one", "x", "y"], "failed": ["tests::old"], "skipped": [], "findings": [], "log": ""}
    stored = {"command": "cargo test", "state": "failed", "packed": zlib.compress(msgspec.json.encode(results))}
    before = msgspec.json.decode(msgspec.json.encode(stored), type=CheckResult)
    names = "".join(f"    tests::{name}\n" for name in failed_names)
    output = (
        f"running 2 tests\nfailures:\n{names}\ntest result: FAILED. 0 passed; {len(failed_names)} failed\n\n"
        "error: test failed, to rerun pass `--lib`\nerror: 1 target failed:\n"
    )
    assert (
        compute_verdict([before], [build_check_result("cargo test", CommandResult(101, output))], []).verdict == verdict
    )


@pytest.mark.parametrize(
    ("test_id", "name"),
    [
        ("a.py::T::test_add[a::b]", "test_add"),
        ("a.py::test_add (i=1)", "test_add"),
        ("[web] app/[id]/a.test.js > sums > add", "add"),
        ("[core] com.example.CartTest::add()", "add"),
        ("CartTest#test_add", "test_add"),
    ],
)
def test_get_test_name_strips_qualifiers_and_parameters(test_id, name):
    assert get_test_name(test_id) == name


@pytest.mark.parametrize(("command", "verdict"), [("wrapper test", "unverified"), ("wrapper lint", "already-failing")])
def test_test_command_that_reports_only_old_findings_is_unverified(command, verdict):
    output = "a.ts(1,1): error TS2304: Cannot find name 'x'."
    assert compare_outputs(output, output, command).verdict == verdict


def test_failure_without_a_task_is_already_failing_even_if_it_skips_steps():
    assert (
        compute_standalone_verdict([build_check_result("guard && reset", CommandResult(1, ""))]).verdict
        == "already-failing"
    )


@pytest.mark.parametrize(
    "template",
    [
        'File "{}.venv/lib/python3.15/site-packages/mypy/main.py", line 16\nAttributeError: no attribute',
        "Error: invalid option\n    at parse ({}node_modules/tool/index.js:1:2)",
        "❌ Script does not exist: lint",
    ],
)
def test_same_crash_is_already_failing_wherever_its_packages_are(template):
    assert compare_outputs(template.format("/home/user/app/"), template.format("")).verdict == "already-failing"
