"""Reads the JUnit and JSON reports that a project's own test command writes or prints."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError, fromstring

lazy from junitparser import TestCase

from yak.actors.checks.definitions.directories import walk_project
from yak.actors.checks.parsers.base import RunnerReport, make_unnamed_tests
from yak.actors.checks.parsers.test_ids import format_package_prefix
from yak.actors.redaction.redactor import get_redactor

MAX_DIRECTORY_COUNT = 20_000
MAX_REPORT_BYTES = 32 << 20

_EXCLUDED_DIRECTORIES = {"src", "classes", "test-classes", "debug"}
_JVM_REPORT = re.compile(
    r"(?P<module>(?:.*?/)??)(?:target/(?:surefire|failsafe)-reports|build/test-results/.+)/TEST-[^/]*$"
)
_PRINTED_JUNIT = re.compile(r"(?ms)^(?:<\?xml[^<>]*>\s*)?<(testsuites?)\b(?:(?!</?\1\b).)*+</\1>")
_PRINTED_JSON = re.compile(r'(?m)^\{\s*"(?:numFailedTestSuites|numTotalTestSuites|stats)"')


def read_report_files(directory: Path, start_time: float, *, build_tool: str) -> list[RunnerReport]:
    """Parse the JUnit files under `directory` that were written since `start_time`. Blocks.

    `build_tool` is "maven" or "gradle" to read only their reports, and otherwise empty.
    """
    reports = []
    for path in _find_xml_files(directory):
        relative_path = path.relative_to(directory).as_posix()
        jvm_match = _JVM_REPORT.match(relative_path)
        if build_tool and not jvm_match:
            continue
        with suppress(OSError):
            stat_result = path.stat()
            is_current = stat_result.st_mtime >= start_time
            # Gradle does not rerun a test task that passed and is up to date.
            may_be_reused = build_tool == "gradle" and "build/test-results/" in relative_path
            if not path.is_file() or stat_result.st_size > MAX_REPORT_BYTES or not (is_current or may_be_reused):
                continue
            module = jvm_match["module"] if jvm_match else ""
            report = _parse_junit(path.read_bytes(), module.rstrip("/"), f"{os.path.realpath(directory)}/")
            if report and (is_current or not report.failed):
                reports.append(report)
    return get_redactor().redact_data(reports)


def extract_printed_reports(output: str) -> tuple[list[RunnerReport], str]:
    """Return the JUnit, Jest, Vitest and Mocha reports in `output`, and `output` without them."""
    reports = []

    def extract_junit(match: re.Match[str]) -> str:
        report = _parse_junit(match[0].encode(errors="replace"))
        if report is None:
            return match[0]
        reports.append(report)
        return ""

    if "</testsuite" in output:
        output = _PRINTED_JUNIT.sub(extract_junit, output)
    for match in reversed(list(islice(_PRINTED_JSON.finditer(output), 100))):
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            document, end = json.JSONDecoder().raw_decode(output, match.start())
            reports.append(_parse_mocha_json(document) if "stats" in document else _parse_jest_json(document))
            output = output[: match.start()] + output[end:]
    return reports, output


def decode_go_events(output: str) -> str:
    """Replace the events of `go test -json` with the text of `go test -v`, package by package."""
    if '"Action":"' not in output:
        return output
    texts: defaultdict[str, list[str]] = defaultdict(list)
    for line in output.splitlines(keepends=True):
        try:
            event = json.loads(line)
            texts[str(event.get("Package", ""))].append(str(event.get("Output", "")) if event["Action"] else line)
        except ValueError, LookupError, AttributeError, RecursionError:
            texts[""].append(line)
    return "".join(text for package_texts in texts.values() for text in package_texts)


def _find_xml_files(directory: Path) -> Iterator[Path]:
    for parent, _, files in walk_project(directory, _EXCLUDED_DIRECTORIES, MAX_DIRECTORY_COUNT):
        yield from (parent / name for name in files if name.endswith(".xml"))


def _parse_junit(data: bytes, module: str = "", root_prefix: str = "") -> RunnerReport | None:
    """Return None if `data` is not a JUnit report. `root_prefix` is removed from the paths of test files."""
    if b"<testsuite" not in data[:4096] or b"<!ENTITY" in data:
        return None
    try:
        root = fromstring(data)
    except ParseError, ValueError, LookupError:
        return None
    report = RunnerReport()
    prefix = format_package_prefix(module)
    # node:test puts test cases outside any suite, where iterating over the suites would miss them.
    for element in root.iter("testcase"):
        case = TestCase.fromelem(element)  # type: ignore[no-untyped-call]
        file = element.get("file", "").removeprefix(root_prefix)
        test_id = prefix + "::".join(filter(None, [file, case.classname, case.name]))
        if case.is_skipped:
            report.skipped.append(test_id)
        elif case.is_failure or case.is_error:
            report.failed.append(test_id)
            report.messages += [(test_id, result.message or "") for result in case.result]
        else:
            report.passed.append(test_id)
    return report if report.passed or report.failed or report.skipped else None


def _parse_jest_json(document: dict[str, Any]) -> RunnerReport:
    report = RunnerReport()
    test_ids = {"passed": report.passed, "failed": report.failed}
    for file in document["testResults"]:
        tests = file["assertionResults"]
        for test in tests:
            test_id = " > ".join([file["name"], *test["ancestorTitles"], test["title"]])
            test_ids.get(test["status"], report.skipped).append(test_id)
            report.messages += [(test_id, str(message)) for message in test.get("failureMessages") or ()]
        if file["status"] == "failed" and all(test["status"] != "failed" for test in tests):
            report.failed.append(str(file["name"]))
    return report


def _parse_mocha_json(document: dict[str, Any]) -> RunnerReport:
    messages = [
        (f"{test.get('file', '')} > {test['fullTitle']}", str(test.get("err", {}).get("message", "")))
        for test in document["failures"]
    ]
    return RunnerReport(
        passed=make_unnamed_tests(len(document["passes"])),
        failed=[test_id for test_id, _ in messages],
        messages=messages,
        skipped=make_unnamed_tests(len(document["pending"])),
    )
