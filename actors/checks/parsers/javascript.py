"""Parses the console output of node:test, Mocha, Jest and Vitest."""

import re
from collections import defaultdict, deque
from typing import Literal, NamedTuple

from yak.actors.checks.parsers.base import (
    RunnerFormat,
    RunnerReport,
    find_lines,
    find_sections,
    get_last_line,
    make_unnamed_tests,
    sum_counts,
)

_NODE_TEST_COMMAND = r"(?:node|tsx)(?= )(?:(?![ /](?:node|tsx) ).)*? --test|tape?|bats"
_SOURCE_FILE = r"\.[cm]?[jt]sx?"


class _ListingEntry(NamedTuple):
    """One line of a nested test listing."""

    indent: int
    status: Literal["opened", "passed", "failed", "skipped"]
    name: str
    file: str = ""
    message: str = ""


def _qualify_with_file(file: str, name: str) -> str:
    return f"{file} > {name}" if file and file != name else name


def _parse_nested_entries(entries: list[_ListingEntry], text: str) -> RunnerReport:
    """Name each test after its suites, and add the errors that node:test reports in `text`."""
    report = RunnerReport()
    suites: list[tuple[_ListingEntry, int, int]] = []  # each with the test and failure counts at its start
    test_count = 0
    for entry in entries:
        closed_suite = None
        while suites and suites[-1][0].indent >= entry.indent:
            closed_suite = suites.pop()
        if entry.status == "opened":
            suites.append((entry, test_count, len(report.failed)))
            continue
        if closed_suite:
            suite, earlier_test_count, earlier_failure_count = closed_suite
            is_suite = (suite.indent, suite.name) == (entry.indent, entry.name) and test_count > earlier_test_count
            if is_suite and (entry.status != "failed" or len(report.failed) > earlier_failure_count):
                continue
        if entry.status == "passed" and re.fullmatch(rf"\S+{_SOURCE_FILE}", entry.name):
            continue  # node:test counts a file without tests as a test
        test_count += 1
        name = " > ".join([*(suite.name for suite, _, _ in suites), entry.name])
        getattr(report, entry.status).append(_qualify_with_file(entry.file, name))
        if entry.message:
            report.messages.append((report.failed[-1], entry.message))
    for line in find_lines(r"[#\u2139] Error: (.*) generated asynchronous activity", text):
        report.errors.append(f"error after the end of {re.sub(r':\d+', '', line[1])}")
    report.failure_count = len(report.failed)  # the total of node:test also counts the parents of failed subtests
    report.stopped_early = bool(find_lines(r" *Bail out!", text))
    return report


def _parse_tap(text: str) -> RunnerReport:
    entries = []
    result_pattern = (
        r"(ok|not ok) \d+ (?:- )?(.*?)( # (?i:SKIP|TODO).*)?$(?:\n +---(?:\n +\w+: .*){0,3}?\n +location: '(.*?):\d)?"
    )
    for line, details in find_sections(rf"( *)(?:# Subtest: (.*)|{result_pattern})", text):
        indent = len(line[1])
        if not line[3]:
            entries.append(_ListingEntry(indent, "opened", line[2]))
        elif line[5]:
            entries.append(_ListingEntry(indent, "skipped", line[4]))
        elif line[3] == "ok":
            entries.append(_ListingEntry(indent, "passed", line[4]))
        else:
            error = re.search(r"(?m)^( +)error: .*(?:\n\1 .*)*", details)
            entries.append(
                _ListingEntry(indent, "failed", line[4], file=line[6] or "", message=error[0] if error else "")
            )
    return _parse_nested_entries(entries, text)


def _parse_node_spec(text: str) -> RunnerReport:
    """Parse the output of the `spec` reporter of node:test."""
    listing, _, details = text.partition("✖ failing tests:")
    duration = r" \([\d.]+ms\)"
    # The duration distinguishes tests with the same name.
    failures: defaultdict[str, deque[tuple[str, str]]] = defaultdict(deque)
    for line, message in find_sections(r"test at (.+):\d+:\d+\n✖ (.*)", details):
        failures[line[2]].append((line[1], message))
    entries = []
    for line in find_lines(rf"( *)([▶✔✖﹣⚠]) ((.*?)({duration})?)( # .*)?$", listing):
        indent = len(line[1])
        if line[6] or line[2] == "﹣":
            entries.append(_ListingEntry(indent, "skipped", line[4]))
        elif line[2] == "✖":
            file, message = failures[line[3]].popleft() if failures[line[3]] else ("", "")
            entries.append(_ListingEntry(indent, "failed", line[4], file=file, message=message))
        elif line[2] == "✔" or line[5]:
            entries.append(_ListingEntry(indent, "passed", line[4]))
        else:
            entries.append(_ListingEntry(indent, "opened", line[4]))
    report = _parse_nested_entries(entries, text)
    if not entries:
        report.failure_count = int(get_last_line(r"\u2139 fail \d{1,9}", text).rpartition(" ")[2] or 0)
    return report


def _parse_mocha(text: str) -> RunnerReport:
    """Read the list at the end, which every console reporter prints. Only a stack trace names a test's file."""
    summary = text[find_lines(r"  \d+ passing \(", text)[-1].start() :]
    totals = summary.partition("\n\n")[0]
    report = RunnerReport(
        passed=make_unnamed_tests(sum_counts("passing", totals)),
        skipped=make_unnamed_tests(sum_counts("pending", totals)),
        failure_count=sum_counts("failing", totals),
    )
    parts = re.split(r"(?m)^  \d+\) ((?:.+\n {5,}+){0,20}?.+):$", summary)
    for title, details in zip(parts[1::2], parts[2::2], strict=True):
        name = " > ".join(part.strip() for part in title.splitlines())
        paths = re.findall(rf"(?m)^ +at (?:.*\()?(?:file://)?([^(\n]+{_SOURCE_FILE}):\d+:\d+\)?$", details)
        paths = paths or re.findall(rf"(?m)ensure it resolves\. \((.+{_SOURCE_FILE})\)$", details)
        project_paths = [path for path in paths if "node_modules/" not in path]
        report.failed.append(_qualify_with_file(project_paths[-1] if project_paths else "", name))
        report.messages.append((report.failed[-1], details))
        report.stopped_early |= bool(re.search(r'"(?:before|after) (?:all|each)" hook', name))
    # An error that Node.js prints after the list has a stack trace too.
    if trailer := re.search(r"(?ms)^ +at [^\n]*\n+(^\S.*)", parts[-1]):
        report.unparsed_text = trailer[1]
    return report


def _parse_jest(text: str) -> RunnerReport:
    totals = get_last_line(r"Tests: .*", text)
    report = RunnerReport(
        passed=make_unnamed_tests(sum_counts("passed", totals)),
        skipped=make_unnamed_tests(sum_counts("skipped|todo", totals)),
        failure_count=sum_counts("failed", totals),
    )
    file = ""
    listing = text.partition("\nSummary of all failing tests\n")[0]
    for line, details in find_sections(r"(?:(PASS|FAIL) (.+?)(?: \([\d.]+ m?s.*\))?|  ● (.+))$", listing):
        if line[1]:
            file = line[2].strip() if line[1] == "FAIL" else ""
        elif file and line[3] != "Console":
            test_id = f"{file} > {line[3]}".removesuffix(" > Test suite failed to run").replace("\u203a", ">")
            report.failed.append(test_id)
            report.messages.append((test_id, re.split(r"\n\S", details, maxsplit=1)[0]))
    for line in find_lines(r"Jest: (.*(?:threshold|coverage data).*)", text):
        report.errors.append(re.sub(r":? \(?[\d.]+%?\)?", "", line[1]))
    suite_totals = get_last_line(r"Test Suites: .*", text)
    report.stopped_early = sum_counts("failed|passed|skipped", suite_totals) < sum_counts("total", suite_totals)
    return report


def _parse_vitest(text: str) -> RunnerReport:
    totals = get_last_line(r" +Tests  .*", text)
    report = RunnerReport(
        passed=make_unnamed_tests(sum_counts("passed|expected fail", totals)),
        skipped=make_unnamed_tests(sum_counts("skipped|todo", totals)),
        failure_count=sum_counts("failed", totals),
    )
    for line, details in find_sections(r" FAIL  (.+?)(?: \[ .* \])?$", text):
        report.failed.append(line[1])
        if details.strip():  # Vitest prints an error that several tests share once, after the last of them
            report.messages += [(test_id, details) for test_id in report.failed[len(report.messages) :]]
    parts = re.split(r"(?m)^⎯+ (Unhandled Rejection|Uncaught Exception|Unhandled Error|.+ Error) ⎯+\n(.*)", text)
    for kind, message, details in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        origin = re.search(r'This error originated in "(.+?)"', details)
        report.errors.append(_qualify_with_file(origin[1] if origin else "", f"{kind}: {message}"))
    unnamed_error_count = sum_counts("error", get_last_line(r" +Errors  .*", text)) - len(report.errors)
    report.errors += ["unhandled error"] * min(unnamed_error_count, 1000)
    for line in find_lines(r" +(?:Test Files|Tests)  (.*)\((\d{1,9})\)$", text):
        report.stopped_early |= sum_counts("[a-z]", line[1]) < int(line[2])
    for line in find_lines(r"ERROR: (Coverage for \w+)", text):
        report.errors.append(f"{line[1]} is below its threshold")
    return report


TAP = RunnerFormat(
    name="node:test",
    command_pattern=_NODE_TEST_COMMAND,
    start_pattern=r"^TAP version|^# Subtest: |^(?:not )?ok \d+ |^1\.\.\d+$",
    # The plan comes first or last, so a run ends with the last line that is TAP.
    end_pattern=r"^(?:not )?ok \d+ .*(?:\n(?:(?:not )?ok \d.*|1\.\.\d+|[# ].*|Bail out!.*|(?=\n)))*+",
    parse_run=_parse_tap,
)
NODE_SPEC = RunnerFormat(
    name="node:test",
    command_pattern=_NODE_TEST_COMMAND,
    start_pattern=r"^[▶✔✖﹣⚠\u2139] ",
    end_pattern=r"^\u2139 duration_ms .*(?:\n(?:[✖⚠\u2139 ].*|test at .*|(?=\n)))*+",
    parse_run=_parse_node_spec,
)
MOCHA = RunnerFormat(
    name="mocha",
    command_pattern=r"mocha",
    start_pattern=r"^\n\n?  \S",
    end_pattern=(
        r"^  \d{1,9} passing \(\w+\)(?:\n  \d+ pending)?"
        r"(?:\n  \d+ failing(?:(?:\n(?!  \d+ passing \().*+){0,400}?\n {2,}(?:at |\d+\) ).*+)*+(?:\n(?: .*|(?=\n)))*+)?"
    ),
    parse_run=_parse_mocha,
)
JEST = RunnerFormat(
    name="jest",
    command_pattern=r"jest|react-scripts test",
    start_pattern=r"^(?:PASS|FAIL) |^  console\.\w+$|^Test Suites: ",
    end_pattern=r"^Tests: .*\d total(?:\n(?:Snapshots:|Time:|Seed:|Ran all test suites).*)*",
    parse_run=_parse_jest,
    noise_pattern=r"^.*\|.*\|.*\|.*\|.*",  # the coverage table
)
VITEST = RunnerFormat(
    name="vitest",
    command_pattern=r"vitest",
    start_pattern=r"^ RUN  v\d|^ Test Files  ",
    end_pattern=r"^ +Tests  (?:\d.*\(\d+\)|no tests)$(?:\n(?: .*|.*\|.*|ERROR: Coverage.*|(?=\n)))*+",
    parse_run=_parse_vitest,
)
