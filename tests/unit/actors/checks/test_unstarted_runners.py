"""A check whose test runner never started, or reported no test, is unverified."""

import pytest

from yak.actors.checks.runs.results import build_check_result
from yak.actors.checks.verdict import compute_standalone_verdict, compute_verdict
from yak.actors.shell.runner import CommandResult

PYTEST_PASS = "= short test summary info =\nPASSED a.py::one\n= 1 passed in 0.1s =\n"


@pytest.mark.parametrize(
    "message",
    [
        "error: rustup could not choose a version of cargo to run, because one wasn't specified explicitly",
        "error: toolchain 'nightly-x86_64-unknown-linux-gnu' is not installed",
        "pyenv: version `3.9.1' is not installed (set by /project/.python-version)",
        "rbenv: version `3.1.0' is not installed (set by /project/.ruby-version)",
        'N/A: version "v18" is not yet installed.',
        "No version is set for command node",
        "The JAVA_HOME environment variable is not defined correctly,",
        "ERROR: JAVA_HOME is set to an invalid directory: /opt/jdk",
        "go: go.mod requires go >= 1.99 (running go 1.22; GOTOOLCHAIN=local)",
        "A compatible .NET SDK was not found.",
    ],
)
def test_toolchain_error_is_unverified_and_quoted(message):
    result = build_check_result("check", CommandResult(1, f"{message}\nhelp: see the manual\n"))
    for verification in compute_verdict([result], [result], []), compute_standalone_verdict([result]):
        assert verification.verdict == "unverified"
        assert message in verification.reasons[0]


@pytest.mark.parametrize(
    ("command", "output", "expected_reason"),
    [
        ("cargo test", "error: unknown cause", "from cargo test (error: unknown cause)"),
        ("pytest", "ImportError while loading conftest\nE   SyntaxError: x", "from pytest (E   SyntaxError: x)"),
        ("pytest && jest", f"{PYTEST_PASS}Invalid configuration", "from jest"),
        ("pytest", "= short test summary info =\nERROR a.py\n= 1 error in 0.1s =", "failed to load"),
    ],
)
def test_known_runner_without_test_results_is_unverified(command, output, expected_reason):
    result = build_check_result(command, CommandResult(1, output))
    verification = compute_verdict([result], [result], [])
    assert verification.verdict == "unverified"
    assert expected_reason in verification.reasons[0]


GO_EMPTY_PACKAGE = "?   \texample.com/a\t[no test files]\n"
CARGO_EMPTY_TARGET = "running 0 tests\n\ntest result: ok. 0 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out\n"
GRADLE_SUCCESS = "BUILD SUCCESSFUL in 1s\n"


@pytest.mark.parametrize(
    ("output", "expected_verdict"),
    [
        (GO_EMPTY_PACKAGE, "unverified"),
        ("ok  \texample.com/a\t0.002s [no tests to run]\n", "unverified"),
        (f"{GO_EMPTY_PACKAGE}ok  \texample.com/b\t(cached)\n", "verified"),
        (CARGO_EMPTY_TARGET, "unverified"),
        (f"     Summary [   0.1s] 5 tests run: 5 passed, 0 skipped\n{CARGO_EMPTY_TARGET}", "verified"),
        (f"> Task :app:test NO-SOURCE\n{GRADLE_SUCCESS}", "unverified"),
        (f"> Task :test NO-SOURCE\n> Task :app:test UP-TO-DATE\n{GRADLE_SUCCESS}", "verified"),
        ("[INFO] Tests are skipped.\n[INFO] BUILD SUCCESS\n", "unverified"),
        ("[INFO] Tests are skipped.\n[INFO] Tests run: 3, Failures: 0, Errors: 0, Skipped: 0\n", "verified"),
        (f"> Task :bom:test NO-SOURCE\n> Task :app:jvmTest\n{GRADLE_SUCCESS}", "verified"),
        ("=== RUN   TestA\n--- SKIP: TestA (0.00s)\nPASS\nok  \texample.com/a\t0.002s\n", "unverified"),
        ("No test is available in /project/a.dll.\n", "unverified"),
        ("Test project /project\nNo tests were found!!!\n", "unverified"),
        (" RUN  v5.1.2 /project\n\nNo changed files found, exiting with code 0\n", "unverified"),
        (" WARNING  No tasks were executed as part of this run.\n", "unverified"),
    ],
)
def test_exit_code_0_is_verified_only_if_a_test_ran(output, expected_verdict):
    result = build_check_result("make test", CommandResult(0, output))
    assert compute_verdict([result], [result], []).verdict == expected_verdict


@pytest.mark.parametrize(
    ("command", "expected_state"),
    [
        ("make build", "passed"),
        ("mvn -DskipTests package", "passed"),
        ("cd tests && npm run lint", "passed"),
        ("cd build && make check", "not-run"),
        ("make build test", "not-run"),
    ],
)
def test_build_or_lint_command_need_not_run_a_test(command, expected_state):
    result = build_check_result(command, CommandResult(0, "[INFO] Tests are skipped.\n NX   No tasks were run\n"))
    assert result.state == expected_state


def test_new_failure_is_broken_in_a_project_without_tests():
    before = build_check_result("make test", CommandResult(0, GO_EMPTY_PACKAGE))
    after = build_check_result("make test", CommandResult(2, f"{GO_EMPTY_PACKAGE}smoke.sh: wrong sum\n"))
    assert compute_verdict([before], [after], []).verdict == "broken"
