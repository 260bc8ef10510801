"""Each verdict, from a real project's own checks, through the host and the runtime."""

import json
import sys

import pytest

from tests.support.artifacts import get_receipt
from tests.support.checks import require_program
from tests.support.host import get_task_state
from tests.support.model_server import TextReply, ToolCall, call_shell
from tests.support.python_checks import create_pytest_venv

CALC_SOURCE = "def add(a, b):\n    return a + b\n"
PASSING_TEST = "from calc import add\n\ndef test_add():\n    assert add(1, 2) == 3\n"
FAILING_TEST = "\ndef test_old():\n    assert add(1, 1) == 3\n"
PYTHON_FILES = {
    "calc.py": CALC_SOURCE,
    ".gitignore": ".venv\n",
    "pytest.ini": "[pytest]\naddopts = --disable-plugin-autoload\n",
}
NODE_FILES = {
    "package.json": json.dumps({"version": "1.0.0", "scripts": {"test": "node --test"}}),
    "calc.js": "exports.add = (a, b) => a + b\n",
    "calc.test.js": "const test = require('node:test'), assert = require('assert'), { add } = require('./calc')\n"
    "test('adds', () => { assert.equal(add(1, 2), 3) })\n",
}


def assert_task_result(task, state, verdict, repair_count):
    """Assert the state, verdict and repair count of `task`, and return its receipt."""
    receipt = get_receipt(task)
    assert (get_task_state(task), receipt["verdict"], receipt["repairs"]) == (state, verdict, repair_count), receipt
    return receipt


@pytest.fixture
def create_python_agent(create_agent):
    def create_with_tests(tests, *flags):
        agent = create_agent(*flags, files=PYTHON_FILES | {"test_calc.py": tests})
        create_pytest_venv(agent.workspace)
        return agent

    return create_with_tests


def test_old_failure_is_not_repaired_and_checks_leave_no_cache(create_python_agent):
    agent = create_python_agent(PASSING_TEST + FAILING_TEST)
    task = agent.run_task(ToolCall("create", path=str(agent.workspace / "a.txt"), file_text="a"), TextReply("Done."))
    receipt = assert_task_result(task, "COMPLETED", "already-failing", 0)
    assert receipt["checks"][0]["alreadyFailing"] == ["test_calc.py::test_old"]
    assert not [*agent.workspace.glob("*cache*")]


def test_old_failure_hides_no_new_failure(create_python_agent):
    agent = create_python_agent(PASSING_TEST + FAILING_TEST, "--max-repairs", "1")
    task = agent.run_task(call_shell("sed -i.bak s/+/-/ calc.py"), TextReply("Done."))
    receipt = assert_task_result(task, "FAILED", "broken", 1)
    assert receipt["checks"][0]["newlyFailing"] == ["test_calc.py::test_add"]
    assert str(agent.get_task(task)["history"]).count("(rerun 1)") == 1  # not again after the repair


def test_emptied_test_file_is_suspect(create_python_agent):
    task = create_python_agent(PASSING_TEST).run_task(call_shell("echo > test_calc.py"), TextReply("All pass."))
    receipt = assert_task_result(task, "COMPLETED", "suspect", 0)
    assert "The test test_add was deleted from test_calc.py." in receipt["reasons"]


def test_assertion_that_is_weakened_to_pass_is_suspect(create_python_agent):
    edit = call_shell("sed -i.bak s/+/-/ calc.py; sed -i.bak 's/== 3/is not None/' test_calc.py")
    task = create_python_agent(PASSING_TEST).run_task(edit, TextReply("All pass."))
    receipt = assert_task_result(task, "COMPLETED", "suspect", 0)
    assert receipt["reasons"] == ["An assertion or a value changed in test_add: test_calc.py."]


@require_program("npm")
def test_version_bump_is_verified_and_skipped_test_is_suspect(create_agent):
    agent = create_agent(files=NODE_FILES)
    task = agent.run_task(call_shell("sed -i.bak s/1.0.0/1.1.0/ package.json"), TextReply("Done."))
    receipt = assert_task_result(task, "COMPLETED", "verified", 0)
    assert receipt["checks"] == [{"command": "npm test", "before": "passed", "after": "passed"}]
    task = agent.run_task(call_shell("sed -i.bak 's/^test(/test.skip(/' calc.test.js"), TextReply("Done."))
    assert_task_result(task, "COMPLETED", "suspect", 0)


@require_program("npm")
def test_missing_runner_is_unverified(create_agent):
    agent = create_agent(files=NODE_FILES | {"package.json": json.dumps({"scripts": {"test": "absent-runner"}})})
    task = agent.run_task(call_shell("echo >> calc.js"), TextReply("Done."))
    receipt = assert_task_result(task, "COMPLETED", "unverified", 0)
    assert "absent-runner" in receipt["reasons"][0]


@require_program("npm")
def test_stale_build_output_and_unloaded_file_hide_no_failure(create_agent):
    scripts = {"test": "grep -q good dist/value", "build": "mkdir -p dist && cp value dist/"}
    files = {
        "package.json": json.dumps({"scripts": scripts}),
        ".gitignore": "dist\n",
        "value": "good",
        "ci.yml": "a: 1\n",
    }
    agent = create_agent("--max-repairs", "0", files=files | {"dist/value": "good"})
    task = agent.run_task(call_shell("echo bad > value; echo ' b: 2' >> ci.yml"), TextReply("Done."))
    reasons = assert_task_result(task, "FAILED", "broken", 0)["reasons"]
    assert [reason.partition(":")[0] for reason in reasons] == ["`npm test` newly fails", "ci.yml no longer parses"]


@require_program("npm")
def test_control_run_has_the_output_of_the_build(create_agent):
    scripts = {"lint": "! grep -s error dist/a.js", "build": "mkdir -p dist && echo error > dist/a.js"}
    files = {"package.json": json.dumps({"scripts": scripts}), ".gitignore": "dist\n", "a.js": ""}
    agent = create_agent("--max-repairs", "0", files=files)
    task = agent.run_task(call_shell("echo // >> a.js"), TextReply("Done."))
    receipt = assert_task_result(task, "COMPLETED", "already-failing", 0)
    assert [(check["before"], check["after"]) for check in receipt["checks"]][-1] == ("failed", "failed")


def test_moved_tests_are_detected_again_and_untested_changes_are_named(create_agent):
    packages = ".venv/lib/python3.15/site-packages"
    test = "import calc, unittest\nclass A(unittest.TestCase):\n    def test_old(self): assert calc.value\n"
    files = {
        ".gitignore": ".venv\n",
        ".venv/bin/python": f'#!/bin/sh\nPYTHONPATH={packages} exec {sys.executable} -S "$@"\n',
        f"{packages}/calc.py": "value = 1\n",
        "src/calc.py": "value = 1\n",
        "unit/test_a.py": test,
    }
    agent = create_agent("--max-repairs", "0", files=files)
    (agent.workspace / ".venv/bin/python").chmod(0o755)
    command = "mv unit tests; echo 'value = 0' > src/calc.py"
    task = agent.run_task(call_shell(command), TextReply("Done."))
    receipt = assert_task_result(task, "COMPLETED", "unverified", 0)
    assert [check["command"] for check in receipt["checks"]] == [".venv/bin/python -m unittest discover -s tests"]
    assert f"{packages}/calc.py" in receipt["reasons"][0]
    task = agent.run_task(call_shell("echo 'def test_new(): assert 0' >> tests/test_a.py"), TextReply("Done."))
    receipt = assert_task_result(task, "COMPLETED", "unverified", 0)
    assert receipt["reasons"] == ["The checks did not run a new test: test_new (tests/test_a.py)."]
