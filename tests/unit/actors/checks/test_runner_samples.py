"""Handwritten samples of the formats whose real tools may not be installed."""

import pytest

from tests.support.host import write_files
from yak.actors.checks.comparison.results import compare_results
from yak.actors.checks.definitions.recipes import list_recipe_lines
from yak.actors.checks.runs.results import build_check_result
from yak.actors.shell.runner import CommandResult

GO = "=== RUN   TestLoads\n    a_test.go:4: MESSAGE\n--- FAIL: TestLoads (0.00s)\nFAIL\nFAIL\tm/a\t0.002s\nFAIL\n"
CARGO = (
    "running 1 test\ntest loads ... FAILED\n\nfailures:\n\n---- loads stdout ----\n"
    "thread 'loads' panicked at src/lib.rs:1:2:\nMESSAGE\n\nfailures:\n    loads\n\n"
    "test result: FAILED. 0 passed; 1 failed\n\nerror: test failed, to rerun pass `--lib`\nerror: 1 target failed:\n"
)
DOTNET = (
    "Test run for Shop.dll\n  Failed CartTest.Loads [3 ms]\n  Error Message:\n   MESSAGE\n  Stack Trace:\n"
    "     at CartTest.Loads()\n\nFailed!  - Failed:     1, Passed:     1, Skipped:     0, Total:     2 - Shop.dll\n"
)
RSPEC = (
    "F\n\nFailures:\n\n  1) Cart loads\n     MESSAGE\n     # ./spec/a_spec.rb:1\n\nFinished in 0.1 seconds\n"
    "1 example, 1 failure\n\nFailed examples:\n\nrspec ./spec/a_spec.rb:1 # Cart loads\n"
)
MINITEST = (
    "Run options: --seed 1\n\n  1) Failure:\nCartTest#test_loads [test/a.rb:3]:\nMESSAGE\n\n"
    "1 runs, 1 assertions, 1 failures, 0 errors, 0 skips\n"
)
PYTEST = "= short test summary info =\nFAILED a.py::loads - MESSAGE\n= 1 failed in 0.1s =\n"
MAVEN = "[INFO] BUILD FAILURE\n[ERROR] Failed to execute goal g:maven-surefire-plugin:3:test (t) on project a: \n"
GRADLE = (
    "> Task :a:test FAILED\nExecution failed for task ':a:test'.\n> There were failing tests.\nBUILD FAILED in 1s\n"
)
JUNIT = '<testsuite><testcase classname="CartTest" name="loads"><failure message="x"/></testcase></testsuite>'


def build_result(command, sample, message):
    return build_check_result(command, CommandResult(1, sample.replace("MESSAGE", message)))


@pytest.mark.parametrize(
    ("command", "sample", "expected_id"),
    [
        ("go test ./...", GO, "m/a::TestLoads"),
        ("cargo test", CARGO, "lib::loads"),
        ("dotnet test", DOTNET, "Shop::CartTest.Loads"),
        ("rspec", RSPEC, "spec/a_spec.rb > Cart loads"),
        ("rake test", MINITEST, "CartTest#test_loads"),
        ("pytest", PYTEST, "a.py::loads"),
    ],
    ids=["go", "cargo", "dotnet", "rspec", "minitest", "pytest"],
)
def test_old_failure_is_unverified_only_if_its_normalized_message_changes(command, sample, expected_id):
    before = build_result(command, sample, "got {'a', 'b'} from <Mock id='12'> at 0x7f10 after 3ms")
    same_cause = build_result(command, sample, "got {'b', 'a'} from <Mock id='34'> at 0x55a0 after 12ms")
    comparison = compare_results(before, same_cause)
    assert (comparison.verdict, comparison.already_failing) == ("already-failing", [expected_id])
    comparison = compare_results(before, build_result(command, sample, "got nothing"))
    assert comparison.verdict == "unverified"
    assert f"may be a new cause: {expected_id}" in comparison.reason


@pytest.mark.parametrize(
    ("command", "output", "report_directory"),
    [("mvn test", MAVEN, "target/surefire-reports"), ("gradle test", GRADLE, "build/test-results/test")],
    ids=["maven", "gradle"],
)
def test_jvm_results_come_from_junit_reports(tmp_path, command, output, report_directory):
    write_files(tmp_path, {f"a/{report_directory}/TEST-CartTest.xml": JUNIT})
    result = build_check_result(command, CommandResult(1, output), tmp_path)
    comparison = compare_results(result, result)
    assert (comparison.verdict, comparison.already_failing) == ("already-failing", ["[a] CartTest::loads"])


def test_just_lines_follow_their_dependencies_and_have_line_numbers():
    justfile = "tool := 'jest'\ntest url='a:b': guard\n  @{{ tool }}\nguard:\n  sh guard.sh\n"
    lines = list_recipe_lines("just", justfile, ["test"])
    assert [line.command for line in lines] == ["sh guard.sh", "jest"]
    assert lines[1].failure_pattern == r"`test` failed on line 3\b"
