"""Builds project files and check results for the tests of checks."""

import json
import shutil
from collections import Counter

import pytest

from yak.actors.checks.runs.results import build_check_result
from yak.actors.shell.runner import CommandResult


def require_program(name):
    """Return a marker that skips a test if the program `name` is not installed."""
    return pytest.mark.skipif(not shutil.which(name), reason=f"{name} is not installed")


def build_package_json(**scripts):
    """Return the files of a Node package that has `scripts`."""
    return {"package.json": json.dumps({"scripts": scripts}, indent=1)}


def add_bom_and_crlf(text):
    """Return `text` as a Windows editor may save it."""
    return "\ufeff" + text.replace("\n", "\r\n")


def build_pytest_result(statuses):
    """Return the result of a pytest run from `statuses`, which maps test ids to PASSED, FAILED or SKIPPED."""
    lines = [f"{status} {test_id}" for test_id, status in statuses.items() if status != "SKIPPED"]
    counts = Counter(statuses.values())
    totals = ", ".join(f"{count} {status.lower()}" for status, count in counts.items())
    output = "\n".join(["= short test summary info =", *lines, f"= {totals} in 0.1s ="])
    return build_check_result("pytest", CommandResult(1 if counts["FAILED"] else 0, output))
