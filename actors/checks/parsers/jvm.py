"""Recognizes the console output of Maven and Gradle. Their test results come from JUnit reports."""

import re

from yak.actors.checks.parsers.base import RunnerFormat, RunnerReport, find_lines


def _parse_maven(text: str) -> RunnerReport:
    report = RunnerReport()
    for line in find_lines(
        r"\[ERROR\] Failed to execute goal (?:\S+?:(\S+?):\S+ \(.*?\) )?on project (\S+): (.*)", text
    ):
        if re.search("surefire|failsafe", line[1] or "") and line[3].strip() in ("", "There are test failures."):
            continue
        report.errors.append(f"{line[2]}: {line[1] or 'dependency resolution'} failed")
        report.stopped_early = True
    if re.search(r"forked VM terminated without|There was a timeout|error in the forked process", text):
        report.errors.append("the test JVM crashed")
        report.stopped_early = True
    report.stopped_early |= bool(find_lines(r"\[INFO\] .* SKIPPED$", text))
    report.unparsed_text = "\n".join(line[0] for line in find_lines(r"\[ERROR\] .*\.\w+:\[\d+,\d+\] .*", text))
    return report


def _parse_gradle(text: str) -> RunnerReport:
    report = RunnerReport()
    for line in find_lines(r"Execution failed for task '(.+?)'.*\n(.*)", text):
        if "There were failing tests" not in line[2]:
            report.errors.append(f"task {line[1]} failed")
            report.stopped_early = True
    report.unparsed_text = "\n".join(line[0] for line in find_lines(r"(?:\S.*\.java:\d+: error|e): .*", text))
    return report


MAVEN = RunnerFormat(
    name="maven",
    command_pattern=r"mvnw?",
    start_pattern=r"^\[(?:INFO|WARNING|ERROR)\] ",
    end_pattern=(
        r"^(?:\[INFO\] BUILD (?:SUCCESS|FAILURE)|\[ERROR\] Failed to execute goal)(?s:.*^\[(?:INFO|ERROR)\])?.*"
    ),
    parse_run=_parse_maven,
)
GRADLE = RunnerFormat(
    name="gradle",
    command_pattern=r"gradlew?",
    start_pattern=r"^(?:Welcome to Gradle|Starting a Gradle|To honour the JVM|> Task |> Configure |FAILURE: )",
    end_pattern=r"^BUILD (?:SUCCESSFUL|FAILED) in .*(?:\n\d+ actionable tasks?: .*)?",
    parse_run=_parse_gradle,
    noise_pattern=r"^(?:Consider enabling configuration cache|Configuration cache entry|Reusing configuration).*",
)
