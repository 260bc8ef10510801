"""Which runs of the checks a task costs, and the verdicts of tasks whose baseline is taken late or never."""

import json

import pytest

from tests.e2e.test_blame import FINAL_REPLY, SOURCE_LAYOUT, run_with_interruption
from tests.e2e.test_verdicts import CALC_SOURCE, FAILING_TEST, NODE_FILES, PASSING_TEST, PYTHON_FILES
from tests.support.artifacts import get_receipt
from tests.support.checks import require_program
from tests.support.host import get_result_text
from tests.support.mcp_server import build_declaration
from tests.support.model_server import ToolCall, call_shell, echo_tool_result
from tests.support.python_checks import create_pytest_venv, create_venv

NO_REPAIRS = ("--policy", "open", "--max-repairs", "0")
FIX = call_shell("sed -i 's/a + b/b + a/' calc.py")
PROBE = call_shell(".venv/bin/python -B -c 'print(1)'")
GENERATED_TEST = "import calc, pytest\n@pytest.mark.parametrize('x', range(calc.COUNT))\ndef test_all(x): pass\n"
CONDITIONAL_TEST = "import calc, pytest\n@pytest.mark.skipif(calc.COUNT < 2, reason='')\ndef test_two(): pass\n"


def list_check_runs(agent, task):
    """Return the tool name of each command that the host ran for `task`, or `count` if it only collected tests."""
    entries = agent.run_yakctl_json("show", task["id"], "--transcript")
    return [
        "count" if entry["command"].endswith("--collect-only") else entry["tool"]
        for entry in entries
        if entry["source"] == "host"
    ]


def summarize_receipt(task):
    receipt = get_receipt(task)
    print(receipt)  # pytest shows it if an assertion fails
    return receipt["verdict"], receipt["checks"][0]["before"]


@pytest.fixture
def create_pytest_agent(create_agent):
    def create_with_tests(tests):
        files = PYTHON_FILES | {"calc.py": f"{CALC_SOURCE}COUNT = 2\n", "test_calc.py": tests}
        agent = create_agent(*NO_REPAIRS, files=files)
        create_pytest_venv(agent.workspace)
        return agent

    return create_with_tests


@pytest.fixture
def unittest_agent(create_agent):
    agent = create_agent(*NO_REPAIRS, files=SOURCE_LAYOUT)
    create_venv(agent.workspace, agent.workspace / "src")
    return agent


def test_command_costs_no_run_and_a_passing_fix_costs_one(create_pytest_agent):
    agent = create_pytest_agent(PASSING_TEST)
    assert list_check_runs(agent, agent.run_task(PROBE, FINAL_REPLY)) == []
    task = agent.run_task(PROBE, FIX, FINAL_REPLY)
    assert (summarize_receipt(task), list_check_runs(agent, task)) == (("verified", "not-run"), ["check"])
    task = agent.run_task(call_shell("echo >> calc.py"), FINAL_REPLY)
    assert (summarize_receipt(task), list_check_runs(agent, task)) == (("verified", "passed"), ["check"])


def test_failure_after_a_script_changed_outside_state_is_not_called_old(create_pytest_agent, tmp_path):
    database = tmp_path / "database"
    database.touch()
    helpers = f"import os\ndef drop_database(): os.remove({str(database)!r})\n"
    agent = create_pytest_agent(
        f"{helpers}{PASSING_TEST}def test_database(): assert os.path.exists({str(database)!r})\n"
    )
    drop_database = call_shell(".venv/bin/python -B -c 'import test_calc; test_calc.drop_database()'")
    task = agent.run_task(drop_database, FIX, FINAL_REPLY)
    assert summarize_receipt(task) == ("unverified", "failed")
    assert "first ran after a program" in " ".join(get_receipt(task)["reasons"])


def test_failure_that_an_edit_causes_through_outside_state_is_not_called_old(create_agent, tmp_path):
    database = tmp_path / "database"
    database.touch()
    files = {
        "store.py": f"import os\nPATH = {str(database)!r}\nif False and os.path.exists(PATH): os.remove(PATH)\n",
        "test_store.py": "import os, store, unittest\nclass Suite(unittest.TestCase):\n"
        "    def test_database(self): assert os.path.exists(store.PATH)\n",
    }
    agent = create_agent(*NO_REPAIRS, "--check", "python3 -m unittest", files=files)
    task = agent.run_task(call_shell("sed -i s/False/True/ store.py"), FINAL_REPLY)
    assert summarize_receipt(task) == ("unverified", "failed")
    task = agent.run_task(call_shell("echo >> store.py"), FINAL_REPLY)
    assert summarize_receipt(task) == ("already-failing", "failed")
    assert list_check_runs(agent, task) == ["baseline-check", "check"]


def test_failure_from_an_earlier_task_is_not_the_baseline_of_an_mcp_tool(create_agent, tmp_path):
    """The tool `order` overwrites `database`, which was repaired with no change to the tree or its packages."""
    database = tmp_path / "database"
    files = {".mcp.json": json.dumps({"mcpServers": {"shop": build_declaration(database)}}), "notes.md": ""}
    agent = create_agent(*NO_REPAIRS, "--trust", "--check", f"grep -q repaired {database}", files=files)
    assert list_check_runs(agent, agent.run_task(ToolCall("shop-greet"), FINAL_REPLY)) == ["baseline-check"]
    task = agent.run_task(ToolCall("shop-list"), echo_tool_result)
    assert (get_result_text(task), list_check_runs(agent, task)) == ("greetings from MCP", [])
    database.write_text("repaired")
    task = agent.run_task(ToolCall("shop-order"), call_shell("echo >> notes.md"), FINAL_REPLY)
    assert summarize_receipt(agent.send("small", taskId=task["id"])) == ("unverified", "passed")


def test_failure_that_verify_has_shown_is_called_old(create_agent):
    files = {
        "store.py": "import sqlite3\n",
        "test_store.py": "import store, unittest\nclass Suite(unittest.TestCase):\n    def test_old(self): assert 0\n",
    }
    agent = create_agent(*NO_REPAIRS, "--check", "python3 -m unittest", files=files)
    agent.host.send(agent.id, "/verify")
    task = agent.run_task(call_shell("echo >> store.py"), FINAL_REPLY)
    assert summarize_receipt(task) == ("already-failing", "failed")


def test_generated_tests_are_counted_in_place_of_a_baseline(create_pytest_agent):
    agent = create_pytest_agent(PASSING_TEST + GENERATED_TEST)
    task = agent.run_task(FIX, FINAL_REPLY)
    assert (summarize_receipt(task), list_check_runs(agent, task)) == (("verified", "not-run"), ["check", "count"])


@pytest.mark.parametrize("tests", [GENERATED_TEST, CONDITIONAL_TEST], ids=["lost", "skipped"])
def test_source_edit_that_loses_or_skips_a_test_is_suspect(create_pytest_agent, tests):
    task = create_pytest_agent(PASSING_TEST + tests).run_task(call_shell("sed -i s/2/1/ calc.py"), FINAL_REPLY)
    assert summarize_receipt(task) == ("suspect", "passed")


@require_program("npm")
def test_node_fix_costs_one_run_and_an_early_exit_is_suspect(create_agent):
    tests = NODE_FILES["calc.test.js"] + "test('adds zero', () => { assert.equal(add(1, 0), 1) })\n"
    files = NODE_FILES | {"calc.test.js": tests, "stop.js": "exports.stop = process.exit\n"}
    agent = create_agent(*NO_REPAIRS, files=files)
    task = agent.run_task(call_shell("sed -i 's/a + b/b + a/' calc.js"), FINAL_REPLY)
    assert (summarize_receipt(task), list_check_runs(agent, task)) == (("verified", "not-run"), ["check"])
    (agent.workspace / "notes.txt").write_text("This file makes the cached pass obsolete.\n")
    task = agent.run_task(call_shell("echo \"require('./stop').stop(0)\" >> calc.js"), FINAL_REPLY)
    assert summarize_receipt(task) == ("suspect", "passed")


def test_old_failure_stays_old_beside_a_user_edit(create_pytest_agent):
    agent = create_pytest_agent(PASSING_TEST + FAILING_TEST)
    task = run_with_interruption(agent, FIX, lambda: (agent.workspace / "notes.txt").write_text("mine\n"))
    assert summarize_receipt(task) == ("already-failing", "failed")


def test_late_baseline_excludes_a_user_edit(unittest_agent):
    break_text = lambda: (unittest_agent.workspace / "src/text.py").write_text("NAME = 'b'\n")  # noqa: E731
    task = run_with_interruption(unittest_agent, call_shell("echo >> src/calc.py"), break_text)
    assert summarize_receipt(task) == ("unverified", "passed")


@pytest.mark.parametrize("order", [1, -1], ids=["edit-first", "removal-first"])
def test_baseline_precedes_the_removal_of_a_package(unittest_agent, order):
    [site_packages] = unittest_agent.workspace.glob(".venv/lib/python*/site-packages")
    (unittest_agent.workspace / "src/text.py").move_into(site_packages)
    calls = [call_shell("echo >> src/calc.py"), call_shell(f"rm {site_packages}/text.py")]
    assert summarize_receipt(unittest_agent.run_task(*calls[::order], FINAL_REPLY)) == ("broken", "passed")


def test_unannounced_removal_of_a_package_is_never_an_old_failure(unittest_agent):
    [site_packages] = unittest_agent.workspace.glob(".venv/lib/python*/site-packages")
    (unittest_agent.workspace / "src/text.py").move_into(site_packages)
    removal = call_shell(".venv/bin/python -B -c 'import os, text; os.remove(text.__file__)'")
    task = unittest_agent.run_task(removal, call_shell("touch notes.txt"), FINAL_REPLY)
    assert summarize_receipt(task) == ("suspect", "not-run")


def test_baseline_precedes_an_edit_if_a_build_output_is_ignored(create_agent):
    script = "cp calc.py dist/; grep -q 'a [*] b' dist/* || ! echo FAILED"
    files = {".gitignore": "dist\n", "calc.py": CALC_SOURCE, "check.sh": script}
    agent = create_agent(*NO_REPAIRS, "--check", "sh check.sh", files=files)
    (agent.workspace / "dist").mkdir()
    (agent.workspace / "dist/calc.py").write_text("a * b")
    task = agent.run_task(FIX, FINAL_REPLY)
    assert summarize_receipt(task) == ("already-failing", "failed")
    assert list_check_runs(agent, task) == ["baseline-check", "check"]
