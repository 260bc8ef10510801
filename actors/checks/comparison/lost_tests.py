"""Finds the tests that ran before a task and no longer do."""

from collections import Counter

from yak.actors.checks.comparison.formatting import join_names
from yak.actors.checks.parsers.test_ids import is_file_id, is_subtest_id, strip_qualifier
from yak.actors.checks.runs.results import CheckResult


def describe_lost_tests(before: CheckResult, after: CheckResult) -> str:
    """Return a sentence naming the tests that only `before` ran, or an empty string. A renamed test is not lost."""
    if not {before.state, after.state} <= {"passed", "failed"} or before.is_partial or after.is_partial:
        return ""
    old = before.get_parsed_output()
    new = after.get_parsed_output()
    if new.last_step_index < old.last_step_index and new.unreached_steps:
        return ""
    if before.state == "failed" and old.version != new.version:
        return ""  # such a baseline may include steps that follow its failure
    current_tests = Counter(map(strip_qualifier, new.passed + new.failed))
    missing_tests = Counter(map(strip_qualifier, old.passed + old.failed)) - current_tests
    names = [name for name in old.passed + old.failed if name and missing_tests[strip_qualifier(name)]]
    skipped_tests = set(map(strip_qualifier, new.skipped))
    if skipped := sorted({name for name in names if strip_qualifier(name) in skipped_tests}):
        return f"now skips {join_names(skipped)}."
    # A file that fails to load and a subtest are reported only while they fail.
    failed_case_count = sum(not (is_file_id(test_id) or is_subtest_id(test_id)) for test_id in old.failed)
    lost_count = len(old.passed) + failed_case_count - current_tests.total()
    if lost_count > 0 or (len(new.skipped) > len(old.skipped) and set(names) & set(old.passed)):
        lost_tests = join_names(names) if names else f"{lost_count} of its tests"
        return f"no longer runs {lost_tests}."
    return ""
