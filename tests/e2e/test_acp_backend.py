"""`--backend acp` on a real host, with an agent that writes without asking."""

import time

import psutil
import pytest

from tests.support.acp_commands import build_agent_command
from tests.support.artifacts import get_receipt
from tests.support.host import get_result_text, get_status_text, get_task_state, is_process_alive, run_git, wait_until
from tests.support.model_server import Barrier, TextReply, ToolCall, call_shell, echo_tool_result
from yak.actors.changes.authorship.reported_calls import NAMED_REPORT_DELAY_NS

FILES = dict.fromkeys(("task.txt", "user.txt", "before.txt", "after.txt"), "one\n")


@pytest.fixture
def agent(create_agent, shared_host):
    command = build_agent_command(shared_host[1].url)
    return create_agent("--backend", "acp", "--agent-command", command, "--policy", "open", files=FILES)


def edit_file(path):
    return ToolCall("edit", path=path, old_str="one", new_str="two")


def test_undo_reverts_only_what_the_reported_calls_explain(agent):
    before_calls = Barrier()
    after_calls = Barrier()
    task = agent.run_task(
        [before_calls, edit_file("task.txt"), edit_file("before.txt"), edit_file("after.txt")],
        call_shell("echo new > new.txt"),
        [after_calls, ToolCall("create", path="unreported.txt", file_text="new\n", unreported=True)],
        TextReply("Done."),
        wait=False,
    )
    assert before_calls.reached.wait(60)
    (agent.workspace / "before.txt").write_text("one\nmine\n")
    before_calls.release.set()
    assert after_calls.reached.wait(60)
    time.sleep(NAMED_REPORT_DELAY_NS / 1e9)  # until the host has certainly received the end of the last call
    (agent.workspace / "user.txt").write_text("mine\n")
    (agent.workspace / "after.txt").write_text("two\nmine\n")
    after_calls.release.set()
    receipt = get_receipt(agent.wait_for_state(task, "COMPLETED"))
    assert [file["path"] for file in receipt["files"]] == ["new.txt", "task.txt"]
    assert receipt["uncertain"] == ["after.txt", "before.txt", "unreported.txt", "user.txt"]
    assert (receipt["usage"]["inputTokens"], receipt["usage"]["costUsd"]) == (400, 1)
    assert "Cost        $1.0000" in agent.send("/metrics")["parts"][0]["text"]

    agent.run_yakctl_json("undo")
    status_lines = run_git(agent.workspace, "status", "--porcelain").splitlines()
    assert status_lines == [" M after.txt", " M before.txt", " M user.txt", "?? unreported.txt"]
    assert (agent.workspace / "before.txt").read_text() == "two\nmine\n"


@pytest.mark.parametrize("arguments", [["ask", "What is this?"], ["run", "/plan Rename it."]])
def test_read_only_task_is_refused(agent, arguments):
    result = agent.host.run_program("yakctl", *arguments, cwd=agent.workspace, expect=None)
    assert result.returncode
    assert "read-only" in result.stderr


def test_question_is_answered_and_a_killed_actor_leaves_no_process_and_keeps_its_changes(agent):
    task = agent.run_task(ToolCall("ask_user", question="Which?"), echo_tool_result)
    assert get_task_state(task) == "INPUT_REQUIRED", get_status_text(task)
    assert "ultramarine" in get_result_text(agent.send("ultramarine", taskId=task["id"]))

    task = agent.run_task(edit_file("task.txt"), call_shell("sleep 1; echo $$ > ../pid-$PPID; sleep 500"), wait=False)
    (pid_file,) = wait_until(lambda: [path for path in agent.workspace.parent.glob("pid-*") if path.read_text()], 60)
    pids = [int(pid_file.read_text()), int(pid_file.name.removeprefix("pid-"))]
    psutil.Process(agent.host.get_agent(agent.id)["pid"]).kill()
    wait_until(lambda: not any(map(is_process_alive, pids)))
    assert [file["path"] for file in get_receipt(agent.wait_for_state(task, "FAILED"))["files"]] == ["task.txt"]
    agent.run_task(TextReply("OK"))
    assert "ultramarine" in agent.model.get_last_request().text
