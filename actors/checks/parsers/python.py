"""Parses the console output of pytest and unittest."""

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

_PYTEST_TOTALS = r"=* ?(?:\d+ (?:subtests )?[a-z]+,? )+in [\d.]+s.*"
_PYTEST_SUMMARY = r"=+ short test summary info =+$"
_PYTEST_SECTIONS = (
    r"test session starts|ERRORS|X?FAILURES|X?PASSES|warnings summary|short test summary|slowest|tests coverage"
    r"|rerun test summary"
)
_PYTEST_ID = r"([^\[\n]+?(?:\[.*?\]\S*?)??)(?: - .*)?$"
_PYTEST_SUBTEST = rf"SUBFAIL(?:ED)? ?(.*?) (?=\S+::){_PYTEST_ID}"


def _format_subtest_id(line: re.Match[str]) -> str:
    """Return the id of the subtest in `line`, a match of `_PYTEST_SUBTEST`."""
    return f"{line[2]} {re.sub(r'0x[0-9a-f]+', '0x', line[1])}".strip()


def _find_pytest_messages(text: str, summary: str) -> list[tuple[str, str]]:
    """Return the messages in `summary`, and those of collection errors, which only `text` has."""
    messages = []
    entry_start = rf"(?=(?:PASSED|XPASS|XFAIL|FAILED|ERROR|SKIPPED) |SUB[A-Z]|[=!]+ |{_PYTEST_TOTALS})"
    for _, entry in find_sections(entry_start, summary):
        if line := re.match(rf"(?m)(?:FAILED|ERROR) {_PYTEST_ID}", entry):
            messages.append((line[1].strip(), entry[line.end(1) :]))
        elif line := re.match(f"(?m){_PYTEST_SUBTEST}", entry):
            messages.append((_format_subtest_id(line), entry[line.end(2) :]))
    for header, details in find_sections(r"_+ ERROR collecting (.+?) _+$|_+ .+ _+$|=+ ", text):
        if header[1]:
            messages.append((header[1], "\n".join(line[0] for line in find_lines("E .*", details))))
    return messages


def _parse_pytest(text: str) -> RunnerReport:
    report = RunnerReport()
    summary = "".join(re.split(f"(?m)^{_PYTEST_SUMMARY}", text)[1:])
    for line in find_lines(rf"(PASSED|XPASS|FAILED|ERROR) {_PYTEST_ID}", summary):
        test_ids = report.passed if line[1] in ("PASSED", "XPASS") else report.failed
        test_ids.append(line[2].strip())
    report.failed += map(_format_subtest_id, find_lines(_PYTEST_SUBTEST, summary))
    report.messages = _find_pytest_messages(text, summary)
    totals = get_last_line(_PYTEST_TOTALS, text)
    report.passed += make_unnamed_tests(sum_counts("passed|xpassed", totals) - len(report.passed))
    report.skipped = make_unnamed_tests(sum_counts("skipped|xfailed|deselected", totals))
    report.failure_count = sum_counts("failed|error|subtests failed", totals)
    report.stopped_early = bool(find_lines(r"!+ (?:.*stopping after \d+ failures|.*Interrupt|_pytest.*Exit)", text))
    if find_lines("FAIL Required test coverage|ERROR: Coverage failure", text):
        report.errors.append("coverage is below its threshold")
    if find_lines("INTERNALERROR>", text):
        report.errors.append("pytest internal error")
        report.stopped_early = True
    plugin_section = rf"=+ (?!{_PYTEST_SECTIONS}|\d).* =+$(?:\n(?!=+ |{_PYTEST_TOTALS}).*)*"
    report.unparsed_text = "\n".join(section[0] for section in find_lines(plugin_section, text))
    return report


def _parse_unittest(text: str) -> RunnerReport:
    report = RunnerReport()
    failed_cases = set()
    for line, details in find_sections(r"(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+) \((\S+)\)(.*)", text):
        module, _, case = line[2].removesuffix(f".{line[1]}").rpartition(".")
        test_id = f"{line[1]}.py" if case == "_FailedTest" else f"{module}::{case}::{line[1]}"
        failed_cases.add(test_id)
        report.failed.append(test_id + re.sub(r"0x\w+", "0x", line[3]))
        if exception := re.search(r"(?ms)^  File [^\n]*\n(?: [^\n]*\n)*(.*?)(?:^[=-]{70}$|\Z)", details):
            report.messages.append((report.failed[-1], exception[1]))
    totals = text.rpartition("\n")[2]
    skipped_count = sum(map(int, re.findall(r"(?:skipped|expected failures)=(\d{1,9})", totals)))
    test_count = sum_counts("test", get_last_line(r"Ran \d+ test", text))
    report.skipped = make_unnamed_tests(skipped_count)
    # `skipped_count` includes subtests and classes, which `test_count` does not. A pass is also marked in the output.
    marks = find_lines(r"([.FEsxu]+)$|.* \.\.\. ok$", text)
    marked_count = min(sum((mark[1] or ".").count(".") for mark in marks), test_count - len(failed_cases))
    report.passed = make_unnamed_tests(max(test_count - skipped_count - len(failed_cases), marked_count))
    report.failure_count = sum(map(int, re.findall(r"(?:\(|, )(?:failures|errors)=(\d{1,9})", totals)))
    return report


PYTEST = RunnerFormat(
    name="pytest",
    command_pattern=r"pytest",
    start_pattern=rf"^=+ (?:{_PYTEST_SECTIONS})|^[.FEsxXuR,-]+ +\[ *\d+%\]$|^bringing up nodes",
    # With -qq there are no totals.
    end_pattern=rf"^{_PYTEST_TOTALS}|^{_PYTEST_SUMMARY}(?:\n(?!{_PYTEST_TOTALS}|{_PYTEST_SUMMARY}).*+)*+\Z",
    parse_run=_parse_pytest,
)
UNITTEST = RunnerFormat(
    name="unittest",
    command_pattern=r"unittest|manage\.py test",
    start_pattern=r"^[.FEsxu]+$|^\w+ \([\w.]+\)(?:$| \.\.\. )|^[=-]{70}$",
    end_pattern=r"^Ran \d{1,9} tests? in .*\n\n(?:OK|FAILED|NO TESTS RAN).*",
    parse_run=_parse_unittest,
    noise_pattern=r"^Found \d+ test\(s\)\.$|^[.FEsxu]*\.",
)
