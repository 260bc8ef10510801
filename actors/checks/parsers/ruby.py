"""Parses the console output of RSpec, Minitest and test-unit."""

import re

from yak.actors.checks.parsers.base import (
    RunnerFormat,
    RunnerReport,
    find_lines,
    find_sections,
    get_last_line,
    make_unnamed_tests,
    sum_counts,
)

_RSPEC_TOTALS = r"\d+ examples?, \d+ failures?.*"
_UNIT_TOTALS = r"\d+ (?:runs|tests), \d+ assertions, \d+ failures.*"
_RAKE_NOISE = r"^rake aborted!\nCommand failed with status.*(?:\n(?!rake aborted).*+){0,100}?\n\(See full trace.*"


def _build_report(totals: str, failed: list[str]) -> RunnerReport:
    failure_count = sum_counts("failure|errors,", totals)
    skipped_count = sum_counts("pending|skips|omissions", totals)
    passed_count = sum_counts("example|runs|tests", totals) - failure_count - skipped_count
    return RunnerReport(
        passed=make_unnamed_tests(passed_count),
        failed=failed,
        skipped=make_unnamed_tests(skipped_count),
        failure_count=failure_count,
    )


def _parse_rspec(text: str) -> RunnerReport:
    totals = get_last_line(_RSPEC_TOTALS, text)
    failures = find_lines(r"rspec '?(?:\./)?(.+?)(?::\d+|\[[\d:]+\])'? # (.*)", text)
    report = _build_report(totals, [f"{line[1]} > {line[2]}" for line in failures])
    details = text.partition("\nFailures:\n")[2].partition("\nFinished in ")[0]
    messages = {header[1]: message for header, message in find_sections(r"  \d+\) (.*)", details)}
    for test_id, line in zip(report.failed, failures, strict=True):
        if line[2] in messages:
            report.messages.append((test_id, messages[line[2]]))
    if error_count := sum_counts("errors? occurred outside", totals):
        causes = [line[1] for line in find_lines(r"An error occurred (.*?)\.?$", text)]
        report.errors = [f"error {cause}" for cause in causes] or ["error outside of examples"] * min(error_count, 1000)
        report.stopped_early = not sum_counts("example", totals)
    return report


def _parse_minitest(text: str) -> RunnerReport:
    messages = []
    for line, details in find_sections(r" *(?:\d+\) )?(?:Failure|Error):\n(.+?)(?: \[.*\])?:$", text):
        messages.append((re.sub(r"#test_\d{4}_", "#", line[1]), details.partition("\n\n")[0]))
    for line in find_lines(r"(?:Failure|Error): (.+?)\(([\w:]+)\)(.*)", text):  # test-unit
        messages.append((f"{line[2]}#{line[1]}", line[3]))
    report = _build_report(get_last_line(_UNIT_TOTALS, text), [test_id for test_id, _ in messages])
    report.messages = messages
    report.stopped_early = bool(find_lines(r"Interrupted\. Exiting", text))
    return report


RSPEC = RunnerFormat(
    name="rspec",
    command_pattern=r"rspec|rake spec",
    start_pattern=r"^[.F*]+$|^\S.*\n  \S|^(?:Failures:|Pending:|An error occurred|Finished in|Randomized with)",
    end_pattern=rf"^{_RSPEC_TOTALS}(?:\n(?:Failed examples:|rspec .*|Randomized with seed .*|(?=\n)))*+",
    parse_run=_parse_rspec,
)
MINITEST = RunnerFormat(
    name="minitest",
    command_pattern=r"(?:rake|rails) test|ruby",
    start_pattern=r"^(?:Run options: |Loaded suite |Started with run options)",
    end_pattern=rf"^{_UNIT_TOTALS}(?:\n[\d.]+% passed\n-+\n.*assertions/s)?",
    parse_run=_parse_minitest,
    noise_pattern=rf"{_RAKE_NOISE}|^Running \d+ tests in .*",
)
