"""Finds and parses the runs of known test runners in a check's output.

Every parser sees every output, because `npm test` and `make test` do not say what they run.
"""

import re

from yak.actors.checks.parsers import compiled, javascript, jvm, python, ruby
from yak.actors.checks.parsers.base import RunnerFormat, RunnerReport
from yak.actors.checks.parsers.diagnostics import DIAGNOSTIC_COMMAND_PATTERNS

RUNNER_FORMATS = (
    python.PYTEST,
    python.UNITTEST,
    compiled.CARGO,
    compiled.GO,
    compiled.DOTNET,
    javascript.VITEST,
    javascript.JEST,
    javascript.NODE_SPEC,
    javascript.MOCHA,
    ruby.RSPEC,
    ruby.MINITEST,
    jvm.MAVEN,
    jvm.GRADLE,
    javascript.TAP,
)
"""Each parser removes the text that it recognizes, so the formats with the least specific patterns come last."""

_COMMAND_PATTERNS = {runner.name: runner.command_pattern for runner in RUNNER_FORMATS} | DIAGNOSTIC_COMMAND_PATTERNS


def identify_tool(command: str) -> str:
    """Return the name of the test runner, linter or compiler that `command` starts; empty if it has no parser."""
    for tool, pattern in _COMMAND_PATTERNS.items():
        if re.search(rf"(?:^|[ /])(?:{pattern})(?: |$|\.js\b)", command):
            return tool
    return ""


def extract_runner_reports(output: str) -> tuple[list[tuple[str, RunnerReport]], str]:
    """Return each run's runner name and report, and the part of `output` that they do not account for."""
    reports = []
    for runner_format in RUNNER_FORMATS:
        runner_reports, output = _extract_runs(runner_format, output)
        reports += [(runner_format.name, report) for report in runner_reports]
    return reports, output


def has_final_failure(output: str) -> bool:
    """Return whether a runner's last report in `output`, or that of any package, counts a failed test.

    An earlier report may be a first attempt, or the output of a test that starts the runner.
    """
    if compiled.has_failed_go_package(output):
        return True
    for runner_format in RUNNER_FORMATS:
        reports, output = _extract_runs(runner_format, output)
        failure_counts = [report.failure_count for report in reports]
        if any(failure_counts if runner_format.reports_per_package else failure_counts[-1:]):
            return True
    return False


def _extract_runs(runner_format: RunnerFormat, output: str) -> tuple[list[RunnerReport], str]:
    reports = []
    remainders = []
    offset = 0
    for end_match in re.finditer(runner_format.end_pattern, output, re.MULTILINE):
        start_pattern = re.compile(runner_format.start_pattern, re.MULTILINE)  # most formats never need theirs
        start = (start_pattern.search(output, offset, end_match.end()) or end_match).start()
        start = min(start, end_match.start())
        text = output[start : end_match.end()]
        report = runner_format.parse_run(text)
        unnamed_count = report.failure_count - len(report.failed)
        if unnamed_count > 0:
            report.errors += [f"an unnamed {runner_format.name} failure"] * min(unnamed_count, 1000)
            report.unparsed_text = text
        reports.append(report)
        remainders += [output[offset:start], report.unparsed_text]
        offset = end_match.end()
    if not reports:
        return [], output
    remainder = "\n".join([*remainders, output[offset:]])
    return reports, re.sub(runner_format.noise_pattern, "", remainder, flags=re.MULTILINE)
