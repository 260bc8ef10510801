"""Turns a check's output and reports into a `ParsedOutput`."""

import os
import re
import shlex
from pathlib import Path

from msgspec import Struct

from yak.actors.checks.definitions.steps import list_steps
from yak.actors.checks.parsers.base import RunnerReport
from yak.actors.checks.parsers.diagnostics import extract_findings
from yak.actors.checks.parsers.parsed_output import PARSED_OUTPUT_VERSION, ParsedOutput
from yak.actors.checks.parsers.registry import extract_runner_reports
from yak.actors.checks.parsers.report_files import decode_go_events, extract_printed_reports, read_report_files
from yak.actors.checks.parsers.test_ids import format_package_prefix
from yak.actors.checks.parsers.unparsed import hash_failure_message, normalize_lines
from yak.actors.checks.runs.progress import ToolRun, measure_progress

MAX_LINE_LENGTH = 1000
MAX_PACKAGE_COUNT = 2000

_JVM_BUILD_TOOLS = ("maven", "gradle")
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\r\ufeff]")
_NPM_WORKSPACE_FAILURE = re.compile(
    r"(?m)^npm (?:error|ERR!) Lifecycle script `(.+)` failed.*\n"
    r"npm \S+ code \d+\nnpm \S+ path (.+)\nnpm \S+ workspace .*"
)
_SECTION_START = re.compile(r"(?m)^> (?:(?>(\S+)@\S++) )?\S++(?: \S++)?\n> |^make\S*: Entering directory ['`](.+)'$")
_PNPM_PREFIX = re.compile(r"(?m)^(\S+ [\w:-]+)\$ ")
_CRASH_MESSAGE = re.compile(r"(?m)^Node\.js(?= v\d)|^Fatal Python error|\bSegmentation fault")
_TEST_BUILD_FAILURE = re.compile(r"(?m)^error: could not compile .*\btest\)")
_CARGO_FAILURE = re.compile(r"(?m)^error: (?:doc)?test failed, to rerun|(targets? failed)")
"""With `--no-fail-fast`, a list of the failed targets follows the last failure."""


class Interpretation(Struct):
    """The parsed output of a check, and whether its runner skipped tests after a failure."""

    parsed: ParsedOutput
    stopped_early: bool = False


class _Section(Struct):
    """The output of one package."""

    text: str
    package: str = ""
    failed_script: str = ""
    """The script of an npm workspace that failed, in which case `package` is a path."""


def clean_output(output: str) -> str:
    """Remove terminal escapes from `output`, and truncate its lines."""
    return re.sub(rf"(?m)^(.{{{MAX_LINE_LENGTH}}}).+", r"\1", _ESCAPES.sub("", output))


def interpret_output(
    command: str, output: str, *, has_failed: bool, directory: Path | None, start_time: float
) -> Interpretation:
    """Parse `output`, and the JUnit files written under `directory` since `start_time`. Blocks."""
    output = decode_go_events(_ESCAPES.sub("", output))
    if directory:
        for root in dict.fromkeys([os.path.realpath(directory), str(directory)]):
            output = re.sub(rf"(?:file://|(?<![\w./-])){re.escape(root)}/", "", output)
    structured_reports, output = extract_printed_reports(output)
    output = clean_output(output)
    interpretation = Interpretation(ParsedOutput(version=PARSED_OUTPUT_VERSION))
    parsed = interpretation.parsed
    tool_runs = []
    for section in _split_sections(output):
        tool_runs += _add_section(interpretation, section, directory, has_failed=has_failed)
    has_console_results = bool(parsed.passed or parsed.failed)
    if has_console_results:
        structured_reports = []  # the same tests under other ids
    build_tool = next((tool for tool, _ in tool_runs if tool in _JVM_BUILD_TOOLS), "")
    if directory and (build_tool or not (has_console_results or structured_reports)):
        structured_reports += read_report_files(directory, start_time, build_tool=build_tool)
    for report in structured_reports:
        _add_report(interpretation, report, prefix="")
    if has_failed:
        # The console output of Maven and Gradle does not say whether their tests passed.
        tool_runs = [(tool, failed or tool in _JVM_BUILD_TOOLS) for tool, failed in tool_runs]
        progress = measure_progress(list_steps(command, directory), output, tool_runs)
        parsed.last_step_index = progress.last_step_index
        parsed.unreached_steps += progress.unreached_steps
        parsed.has_unparsed_step = progress.has_unparsed_step
        if not structured_reports:
            reported_tools = {tool for tool, _ in tool_runs}
            parsed.unreported_runners = [runner for runner in progress.test_runners if runner not in reported_tools]
        interpretation.stopped_early |= progress.is_fail_fast or _has_stopped_early(command, output, parsed)
    return interpretation


def _has_stopped_early(command: str, output: str, parsed: ParsedOutput) -> bool:
    """Return whether Cargo skipped test binaries, or a test command reported findings and never got to its tests."""
    has_only_findings = parsed.findings and not parsed.passed and not parsed.failed
    is_test_command = "cargo test" in command or (parsed.has_unparsed_step and re.search(r"\btests?\b", command))
    lacks_target_list = _CARGO_FAILURE.findall(output)[-1:] == [""]
    return bool((has_only_findings and is_test_command) or lacks_target_list or _TEST_BUILD_FAILURE.search(output))


def _split_sections(output: str) -> list[_Section]:
    """Split `output` where a package manager or Make moves to another package."""
    if prefixes := _PNPM_PREFIX.findall(output):
        return _split_prefixed_lines(output, prefixes[:MAX_PACKAGE_COUNT])
    matches = list(_SECTION_START.finditer(output))
    offsets = [0, *(match.start() for match in matches), len(output)]
    packages = ["", *(match[1] or match[2] or "" for match in matches)]
    has_several_packages = len(set(packages) - {""}) > 1
    if not has_several_packages and not _NPM_WORKSPACE_FAILURE.search(output):
        return [_Section(output)]
    sections = []
    for package, start, end in zip(packages, offsets, offsets[1:], strict=False):
        text = output[start:end]
        if failure := _NPM_WORKSPACE_FAILURE.search(text):
            sections.append(_Section(text, package=failure[2], failed_script=failure[1]))
        else:
            sections.append(_Section(text, package if has_several_packages else ""))
    return sections


def _split_prefixed_lines(output: str, prefixes: list[str]) -> list[_Section]:
    """Group the lines that pnpm prefixes with `PACKAGE SCRIPT: `."""
    lines_by_prefix: dict[str, list[str]] = {prefix: [] for prefix in ["", *prefixes]}
    for line in output.splitlines():
        prefix, _, text = f"{line} ".partition(": ")
        if prefix and prefix in lines_by_prefix:
            lines_by_prefix[prefix].append(text.removesuffix(" "))
        else:
            lines_by_prefix[""].append(line)
    return [_Section("\n".join(lines), prefix.partition(" ")[0]) for prefix, lines in lines_by_prefix.items()]


def _add_section(
    interpretation: Interpretation, section: _Section, directory: Path | None, *, has_failed: bool
) -> list[ToolRun]:
    """Add the results of `section`, and return the tool runs in it."""
    parsed = interpretation.parsed
    prefix = format_package_prefix(section.package)
    reports, remainder = extract_runner_reports(section.text)
    for runner, report in reports:
        _add_report(interpretation, report, prefix)
        if (report.passed or report.failed) and runner not in parsed.runners:
            parsed.runners.append(runner)
    if not has_failed:
        return [(tool, False) for tool, _ in reports]
    findings, remainder = extract_findings(remainder)
    parsed.findings += [prefix + finding for _, finding in findings]
    parsed.errors += [f"{prefix}a process crashed: {message}" for message in _CRASH_MESSAGE.findall(remainder)]
    parsed.unparsed_lines += normalize_lines(remainder)
    tool_runs = [(tool, bool(report.failed or report.errors)) for tool, report in reports]
    tool_runs += dict.fromkeys((tool, True) for tool, _ in findings)
    if section.failed_script:
        if not any(failed for _, failed in tool_runs):
            parsed.errors.append(f"{prefix}script {section.failed_script} failed")
        script = re.sub(r"^pre(?=test|build|lint|typecheck|check)", "", section.failed_script)
        steps = list_steps(shlex.join(["npm", "--prefix", section.package, "run", script]), directory)
        progress = measure_progress(steps, section.text, tool_runs)
        parsed.unreached_steps += [f"{step} in {section.package}" for step in progress.unreached_steps]
        interpretation.stopped_early |= progress.is_fail_fast
    return tool_runs


def _add_report(interpretation: Interpretation, report: RunnerReport, prefix: str) -> None:
    parsed = interpretation.parsed
    parsed.passed += report.passed
    parsed.skipped += report.skipped
    parsed.failed += [prefix + test_id for test_id in report.failed]
    for test_id, message in report.messages:
        parsed.message_hashes.setdefault(prefix + test_id, []).append(hash_failure_message(message))
    parsed.errors += [prefix + error for error in report.errors]
    interpretation.stopped_early |= report.stopped_early
