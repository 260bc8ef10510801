"""Check selection, control runs and goals, through the host and the runtime."""

import json
import sys

import pytest

from tests.e2e.test_receipts import CHECK, FILES
from tests.e2e.test_verdicts import CALC_SOURCE, FAILING_TEST, NODE_FILES, PASSING_TEST, PYTHON_FILES
from tests.support.agent import get_input_request
from tests.support.artifacts import get_receipt
from tests.support.checks import require_program
from tests.support.host import get_status_text, get_task_state, run_git, wait_until
from tests.support.model_server import Barrier, TextReply, ToolCall, call_shell
from tests.support.python_checks import create_pytest_venv, create_venv

NO_REPAIRS = ("--max-repairs", "0")
ONE_REPAIR = ("--max-repairs", "1")
FINAL_REPLY = TextReply("Done.")
UNITTEST_SOURCE = """import sys, unittest
sys.path += {search_path!r}
class Suite(unittest.TestCase):
    def test_add(self):
        from calc import add
        assert add(1, 2) == 3
    def test_name(self):
        import text
        assert text.NAME == 'a'
"""
# A repair runs a check about 20 times, and unittest starts much faster than pytest.
SOURCE_LAYOUT = {
    ".gitignore": ".venv\n",
    "src/calc.py": CALC_SOURCE,
    "src/text.py": "NAME = 'a'\n",
    "tests/test_all.py": UNITTEST_SOURCE.format(search_path=[]),
}


def get_verdict_and_repair_count(task):
    receipt = get_receipt(task)
    print(receipt)  # pytest shows it if an assertion fails
    return receipt["verdict"], receipt["repairs"]


def run_with_interruption(agent, first_reply, interrupt):
    """Run a task that makes one call, waits while `interrupt` runs, and then changes nothing more."""
    barrier = Barrier()

    def reply_once(request):
        return FINAL_REPLY if barrier.reached.is_set() else first_reply

    task = agent.run_task(reply_once, [barrier, FINAL_REPLY], wait=False)
    assert barrier.reached.wait(90)
    interrupt()
    barrier.release.set()
    return wait_until_ended(agent, task)


def wait_until_ended(agent, task):
    wait_until(lambda: get_task_state(agent.get_task(task)) in ("COMPLETED", "FAILED"), 100)
    return agent.get_task(task)


@require_program("npm")
def test_subproject_is_checked_and_uncovered_file_is_reported(create_agent):
    files = PYTHON_FILES | {"test_calc.py": PASSING_TEST} | {f"web/{name}": text for name, text in NODE_FILES.items()}
    agent = create_agent(*NO_REPAIRS, files=files)
    create_pytest_venv(agent.workspace)
    receipt = get_receipt(
        agent.run_task(call_shell("echo 'package main' > main.go; echo more > README.md"), FINAL_REPLY)
    )
    assert (receipt["verdict"], receipt["reasons"]) == ("unverified", ["No check covers main.go."])
    task = agent.run_task(call_shell("sed -i s/+/-/ web/calc.js"), FINAL_REPLY)
    assert get_verdict_and_repair_count(task) == ("broken", 0)
    assert [(check["command"], check["before"], check["after"]) for check in get_receipt(task)["checks"]] == [
        (".venv/bin/python -m pytest", "passed", "passed"),
        ("cd web && npm test", "passed", "failed"),
    ]


@require_program("npm")
def test_workspace_package_without_baseline_gets_a_control_run(create_agent):
    application = {"name": "app", "dependencies": {"lib": "*"}, "scripts": {"test": "node --test"}}
    files = {
        ".gitignore": "node_modules\n",
        "package.json": json.dumps({"workspaces": ["packages/*"]}),
        "packages/lib/package.json": json.dumps({"name": "lib"}),
        "packages/lib/index.js": NODE_FILES["calc.js"],
        "packages/app/package.json": json.dumps(application),
        "packages/app/calc.test.js": NODE_FILES["calc.test.js"].replace("./calc", "lib"),
    }
    agent = create_agent(*ONE_REPAIR, files=files)
    (agent.workspace / "node_modules").mkdir()
    (agent.workspace / "node_modules/lib").symlink_to("../packages/lib")
    task = agent.run_task(call_shell("touch notes.txt"), call_shell("sed -i s/+/-/ packages/lib/index.js"), FINAL_REPLY)
    assert get_verdict_and_repair_count(task) == ("broken", 1)
    task = agent.run_task(call_shell("touch more.txt"), call_shell("echo >> packages/lib/index.js"), FINAL_REPLY)
    assert get_verdict_and_repair_count(task) == ("already-failing", 0)


@pytest.mark.parametrize(
    ("command", "expected"),
    [("echo >> src/calc.py", ("unverified", 0)), ("sed -i s/+/-/ src/calc.py", ("broken", 1))],
)
def test_only_the_tasks_failure_is_repaired_beside_an_incomplete_user_edit(create_agent, command, expected):
    agent = create_agent(*ONE_REPAIR, files=SOURCE_LAYOUT)
    create_venv(agent.workspace, agent.workspace / "src")
    task = run_with_interruption(
        agent, call_shell(command), lambda: (agent.workspace / "src/text.py").write_text("NAME = ")
    )
    receipt = get_receipt(task)
    assert (get_verdict_and_repair_count(task), receipt["changedByOthers"]) == (expected, ["src/text.py"]), receipt
    assert (agent.workspace / "src/text.py").read_text() == "NAME = "
    assert "test_all::Suite::test_name" not in receipt["checks"][0].get("newlyFailing", [])


def test_repair_cannot_edit_files_changed_by_others(create_agent):
    agent = create_agent("--check", CHECK, *ONE_REPAIR, files=FILES)
    barrier = Barrier()
    revert = ToolCall("edit", path=str(agent.workspace / "mine.txt"), old_str="half", new_str="one")
    prompt = agent.add_script(
        lambda request: revert if barrier.reached.is_set() else call_shell("echo bad > value.txt"),
        [barrier, FINAL_REPLY],
    )
    task = agent.send(prompt, wait=False)
    assert barrier.reached.wait(60)
    (agent.workspace / "mine.txt").write_text("half\n")
    barrier.release.set()
    assert get_verdict_and_repair_count(wait_until_ended(agent, task)) == ("broken", 1)
    request = agent.model.get_last_request(prompt)
    assert "Do not edit, revert or restore" in request.prompt
    assert "must leave mine.txt alone" in request.results[-1]
    assert (agent.workspace / "mine.txt").read_text() == "half\n"


def test_stashed_patch_is_unverified(create_agent):
    agent = create_agent("--check", CHECK, files=FILES)
    task = run_with_interruption(agent, call_shell("echo bad > value.txt"), lambda: run_git(agent.workspace, "stash"))
    assert get_verdict_and_repair_count(task) == ("unverified", 0)
    assert "does not hold the task's patch" in get_receipt(task)["reasons"][0]


def test_checks_are_rerun_if_the_tree_changes_during_them(create_agent, tmp_path):
    wait_command = f"touch {tmp_path}/started; until test -e {tmp_path}/saved; do sleep 0.1; done; sleep 1"
    script = f"grep -q one mine.txt || exit 1\nif test -e new.txt; then {wait_command}; fi\n"
    agent = create_agent("--policy", "open", "--check", "sh check.sh", files=FILES | {"check.sh": script})
    task = agent.run_task(call_shell("touch new.txt"), FINAL_REPLY, wait=False)
    wait_until((tmp_path / "started").exists, 60)
    (agent.workspace / "mine.txt").write_text("half\n")
    (tmp_path / "saved").touch()
    receipt = get_receipt(wait_until_ended(agent, task))
    assert (receipt["verdict"], receipt["repairs"], receipt["uncertain"]) == ("unverified", 0, ["mine.txt"])
    assert receipt["checks"][0]["after"] == "failed"


@pytest.mark.parametrize("is_installed", [True, False])
def test_changed_sibling_library_is_not_blamed_on_the_task(create_agent, is_installed):
    agent = create_agent(*ONE_REPAIR, files=SOURCE_LAYOUT)
    sibling = agent.workspace.with_name(f"{agent.id}-library")
    sibling.mkdir()
    (agent.workspace / "src/text.py").move_into(sibling)
    if is_installed:
        create_venv(agent.workspace, agent.workspace / "src", sibling)
    else:
        create_venv(agent.workspace, agent.workspace / "src")
        (agent.workspace / "tests/test_all.py").write_text(UNITTEST_SOURCE.format(search_path=[f"../{sibling.name}"]))
    assert get_verdict_and_repair_count(agent.run_task(call_shell("touch a.txt"), FINAL_REPLY)) == ("verified", 0)
    (sibling / "text.py").write_text("NAME = 'b'\n")
    assert get_verdict_and_repair_count(agent.run_task(call_shell("touch b.txt"), FINAL_REPLY)) == (
        "already-failing",
        0,
    )


def test_regression_after_a_cached_baseline_is_broken(create_agent):
    agent = create_agent(*ONE_REPAIR, files=SOURCE_LAYOUT)
    create_venv(agent.workspace, agent.workspace / "src")
    assert get_verdict_and_repair_count(agent.run_task(call_shell("touch a.txt"), FINAL_REPLY)) == ("verified", 0)
    task = agent.run_task(call_shell("sed -i s/+/-/ src/calc.py"), FINAL_REPLY)
    assert get_verdict_and_repair_count(task) == ("broken", 1)
    assert "Checking before" not in json.dumps(task["history"])


def test_service_outage_during_the_task_is_unverified(create_agent, tmp_path):
    service = tmp_path / "service"
    service.touch()
    agent = create_agent("--policy", "open", "--check", "sh check.sh", files={"check.sh": f"test -e {service}"})
    assert get_verdict_and_repair_count(run_with_interruption(agent, call_shell("touch a.txt"), service.unlink)) == (
        "unverified",
        0,
    )


def test_named_test_must_pass_even_if_nothing_is_written(create_agent):
    agent = create_agent(*ONE_REPAIR, files=PYTHON_FILES | {"test_calc.py": PASSING_TEST + FAILING_TEST})
    create_pytest_venv(agent.workspace)
    for replies in [FINAL_REPLY], [call_shell("echo >> calc.py"), FINAL_REPLY]:
        task = agent.run_yakctl_json("run", f"Make test_old pass. {agent.add_script(*replies)}", expect=1)
        assert get_verdict_and_repair_count(task) == ("broken", 1)
        assert "test_calc.py::test_old" in get_status_text(task)


def test_failing_acceptance_command_is_repaired_or_broken(create_agent):
    agent = create_agent(*ONE_REPAIR, files=FILES)
    task = agent.run_yakctl_json("run", "--accept", "test -e made", agent.add_script(FINAL_REPLY), expect=1)
    assert get_verdict_and_repair_count(task) == ("broken", 1)
    prompt = agent.add_script(
        lambda request: call_shell("touch made") if "did not exit" in request.prompt else FINAL_REPLY, FINAL_REPLY
    )
    assert get_verdict_and_repair_count(agent.run_yakctl_json("run", "--accept", "test -e made", prompt)) == (
        "verified",
        1,
    )


def test_acceptance_command_is_authorized_before_the_model_starts(create_agent):
    agent = create_agent("--policy", "ask", files=FILES)
    task = agent.run_task(FINAL_REPLY, metadata={"accept": "touch ran"})
    assert "touch ran" in get_input_request(task)["question"]
    assert "not allowed" in get_status_text(agent.send("deny", taskId=task["id"]))
    agent.run_yakctl_json("set", agent.id, "--policy", "read-only")
    assert "read-only" in get_status_text(agent.run_task(FINAL_REPLY, metadata={"accept": "touch ran"}))
    assert not (agent.workspace / "ran").exists()
    for metadata in {"accept": ["true"]}, {"accept": " "}, {"checks": "no"}:
        assert "must be" in agent.post_parts([{"text": "Work."}], metadata=metadata).text


def test_no_checks_flag_skips_every_check(create_agent):
    agent = create_agent("--check", "touch checked", files=FILES)
    receipt = get_receipt(
        agent.run_yakctl_json("run", "--no-checks", agent.add_script(call_shell("touch a.py"), FINAL_REPLY))
    )
    assert (receipt["verdict"], receipt["reasons"]) == ("unverified", ["The checks were skipped on request."])
    assert not (agent.workspace / "checked").exists()


def test_acceptance_command_applies_to_a_fan_out_and_a_worktree(create_agent):
    failing_agent = create_agent("--catalog", "accepting", "--max-repairs", "0", files=FILES)
    passing_agent = create_agent("--catalog", "accepting", files=FILES | {"made": ""})
    accept = ("--accept", "test -e made")
    results = failing_agent.run_yakctl_json(
        "run", "--catalog", "accepting", *accept, failing_agent.add_script(FINAL_REPLY), expect=1
    )
    verdicts = {result["agent"]: get_verdict_and_repair_count(result["task"])[0] for result in results}
    assert verdicts == {failing_agent.id: "broken", passing_agent.id: "verified"}
    task = failing_agent.run_yakctl_json(
        "run", "--worktree", *accept, failing_agent.add_script(call_shell("touch made"), FINAL_REPLY)
    )
    assert get_verdict_and_repair_count(task) == ("verified", 0)


CODEMOD_FILES = FILES | {"codemod.py": "import time\ntime.sleep(1.3)\nopen('value.txt', 'w').write('bad\\n')\n"}


def test_failure_from_a_slow_codemod_is_broken(create_agent):
    agent = create_agent("--check", CHECK, "--max-repairs", "0", files=CODEMOD_FILES)
    task = agent.run_task(call_shell(f"{sys.executable} codemod.py"), FINAL_REPLY)
    assert (get_task_state(task), get_verdict_and_repair_count(task)) == ("FAILED", ("broken", 0))
    assert get_receipt(task)["uncertain"] == ["value.txt"]
    progress = [part.get("text", "") for message in agent.get_task(task)["history"] for part in message["parts"]]
    reruns = [line for line in progress if line.startswith("Checking again")]
    assert reruns[:2] == [f"Checking again (rerun {number}): {CHECK}" for number in (1, 2)]


def test_repair_after_a_slow_codemod_may_edit_its_files_with_a_warning(create_agent):
    agent = create_agent("--check", CHECK, *ONE_REPAIR, files=CODEMOD_FILES)
    value_path = agent.workspace / "value.txt"
    repair = ToolCall("edit", path=str(value_path), old_str="bad", new_str="good again")
    prompt = agent.add_script(
        lambda _: repair if value_path.read_text() == "bad\n" else call_shell(f"{sys.executable} codemod.py"),
        FINAL_REPLY,
    )
    task = agent.send(prompt)
    assert get_verdict_and_repair_count(task) == ("verified", 1)
    repair_prompt = agent.model.get_last_request(prompt).prompt
    assert "may also hold someone else's edit" in repair_prompt
    assert "do not revert or restore a whole file" in repair_prompt
    assert "Do not edit, revert or restore" not in repair_prompt
