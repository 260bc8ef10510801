"""Parses the console output of `cargo test`, `go test` and `dotnet test`."""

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

_CARGO_RERUN = r"error: (?:doc)?test failed, to rerun pass [`'](.+)[`']"


def _parse_cargo(text: str) -> RunnerReport:
    """Parse the run of one test binary. Cargo names its package only if it failed."""
    rerun = re.search(_CARGO_RERUN, text)
    arguments = rerun[1].split() if rerun else []
    target = "/".join(argument.removeprefix("--") for argument in arguments if argument not in ("-p", "--test"))
    target = target or "test"

    def qualify_name(name: str) -> str:
        stable_name = re.sub(r" \(line \d+\)| - (?:should panic|compile(?: fail)?)$", "", name)
        return f"{target}::{stable_name}"

    report = RunnerReport()
    for line in find_lines(r"test (.+?) \.\.\. (ok|ignored)", text):
        test_ids = report.passed if line[2] == "ok" else report.skipped
        test_ids.append(qualify_name(line[1]))
    totals = get_last_line("test result: .*", text)
    if totals:
        names = get_last_line(r"failures:(?:\n    .+)+", text).splitlines()[1:]
    else:
        names = [line[1] for line in find_lines(r"test (.+?) \.\.\. FAILED", text)]
    report.failed = [qualify_name(name.strip()) for name in names]
    for header, details in find_sections(r"---- (.+) stdout ----$|failures:$", text):
        if header[1] and (panic := re.search(r"(?m)(?:panicked at .*|^Error:)((?s:.*?))(?:^note: |\Z)", details)):
            report.messages.append((qualify_name(header[1]), panic[1]))
    report.passed += make_unnamed_tests(sum_counts("passed", totals) - len(report.passed))
    report.skipped += make_unnamed_tests(sum_counts("ignored", totals) - len(report.skipped))
    report.failure_count = sum_counts("failed", totals)
    crash = re.search(r"process didn't exit successfully: .* \((signal|exit \w+): (\w+)", text)
    if crash and (not totals or crash[1] == "signal" or not report.failed):
        report.errors.append(f"{target}: the test binary ended with {crash[1]} {crash[2]}")
        report.stopped_early = True
    return report


def has_failed_go_package(output: str) -> bool:
    """Return whether the last run of a package in `output` failed, also if its `TestMain` exits with 0."""
    has_failed_by_package = {}
    for line in find_lines(r"FAIL\t(\S+).*(?:\nFAIL$)?|(FAIL\n(?:coverage: .*\n)?)?ok  \t(\S+)", output):
        failed_package, failed_summary, passed_package = line.groups()
        has_failed_by_package[failed_package or passed_package] = bool(failed_package or failed_summary)
    return any(has_failed_by_package.values())


def _parse_go(text: str) -> RunnerReport:
    """Parse the run of one package, whose name is in the last line."""
    package_status, package = text.rpartition("\n")[2].split()[:2]
    report = RunnerReport()
    test_ids = {"PASS": report.passed, "FAIL": report.failed, "SKIP": report.skipped}
    for line in find_lines(r" *--- (PASS|FAIL|SKIP): (\S+) \(", text):
        test_ids[line[1]].append(f"{package}::{line[2]}")
    failed_tests = set(report.failed)
    for header, details in find_sections(r"=== (?:RUN|CONT|NAME) +(\S+)| *--- \w+: (\S+) .*", text):
        test_id = f"{package}::{header[1] or header[2]}"
        if test_id in failed_tests:
            report.messages += [(test_id, log[0]) for log in find_lines(r"( +)\S+\.go:\d+: .*(?:\n\1 .*)*", details)]
    if package_status == "FAIL" and not find_lines("FAIL$", text):
        report.errors.append(f"{package}: the tests did not run to their end")
        report.stopped_early = True
    elif package_status == "FAIL" and not report.failed:
        report.failed.append(package)
        report.unparsed_text = text
    return report


def _parse_dotnet(text: str) -> RunnerReport:
    totals = text.rpartition("\n")[2]
    counts = {label: int(count) for label, count in re.findall(r"\b(\w++): +(\d{1,9})", totals)}
    assembly = re.search(r" - (\S+)\.dll", totals)
    prefix = f"{assembly[1]}::" if assembly else ""
    sections = find_sections(r"(?:  Failed (.+) \[[^\]\n]*s\]|failed (.+) \([\dhms ]+\))$", text)
    messages = [(prefix + (line[1] or line[2]), details) for line, details in sections]
    return RunnerReport(
        passed=make_unnamed_tests(counts.get("Passed", 0)),
        failed=[test_id for test_id, _ in messages],
        messages=messages,
        skipped=make_unnamed_tests(counts.get("Skipped", 0)),
        failure_count=counts.get("Failed", 0),
    )


CARGO = RunnerFormat(
    name="cargo test",
    command_pattern=r"cargo test",
    reports_per_package=True,
    start_pattern=r"^running \d+ tests?$",
    end_pattern=(
        rf"^(?:test result: .*\n+)?(?:.*\.\.\. )?{_CARGO_RERUN}(?:\n+Caused by:\n.*(?:\nnote: .*)?)?|^test result: .*"
    ),
    parse_run=_parse_cargo,
    noise_pattern=r"^ +(?:Running|Doc-tests) .*|^error: \d+ targets? failed:(?:\n    `.*)*|^all doctests ran in .*",
)
GO = RunnerFormat(
    name="go test",
    command_pattern=r"go test",
    reports_per_package=True,
    start_pattern=r"^(?:=== RUN|--- (?:PASS|FAIL|SKIP):|panic:|PASS$|FAIL$|testing: warning)",
    end_pattern=r"^(?:ok  |FAIL)\t\S+.*",
    parse_run=_parse_go,
    noise_pattern=r"^\? +\t.*|^FAIL$|^\t\S+\t+coverage: .*|^# \S+(?: \[.*\])?$",
)
DOTNET = RunnerFormat(
    name="dotnet test",
    command_pattern=r"dotnet test",
    reports_per_package=True,
    start_pattern=r"^Test run for |^\[xUnit|^  Failed |^failed .*\)$",
    end_pattern=r"^\w+! +- Failed: +\d+, Passed: .*|^Test run summary: .*",
    parse_run=_parse_dotnet,
)
