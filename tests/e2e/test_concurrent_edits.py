"""The user edits the workspace while a task runs or is paused, on the real runtime."""

import pytest

from tests.support.agent import get_input_request
from tests.support.artifacts import get_receipt
from tests.support.host import get_result_text, get_status_text, run_git, wait_until
from tests.support.model_server import (
    Barrier,
    HttpError,
    TextReply,
    ToolCall,
    call_shell,
    echo_prompt,
    echo_tool_result,
)

FILES = {"task.txt": "one\n", "user.txt": "one\n", ".gitignore": "/started\n/release\n"}
SLOW_TEST_SCRIPT = "touch started; sleep 1.1; until test -e release; do sleep 0.05; done\n"


def test_save_during_a_command_is_uncertain_and_its_undo_needs_force(create_agent):
    agent = create_agent(files=FILES | {"tests.sh": SLOW_TEST_SCRIPT})
    task = agent.run_task(
        call_shell("echo two > task.txt; echo new > new.txt"), call_shell("sh tests.sh"), TextReply("Done."), wait=False
    )
    wait_until((agent.workspace / "started").exists)
    (agent.workspace / "user.txt").write_text("mine\n")
    (agent.workspace / "release").touch()
    receipt = get_receipt(agent.wait_for_state(task, "COMPLETED"))
    assert [file["path"] for file in receipt["files"]] == ["new.txt", "task.txt"]
    assert receipt["uncertain"] == ["user.txt"]

    output = agent.host.run_program("yakctl", "undo", cwd=agent.workspace).stdout.splitlines()
    assert output[0].startswith(f"Undoing {task['id'][-8:]}: job-")
    assert output[1:4] == ["Deleted  new.txt", "Restored task.txt", "Skipped  user.txt"]
    assert run_git(agent.workspace, "status", "--porcelain") == " M user.txt\n"
    undo_result = agent.run_yakctl_json("undo", "--force")
    assert (undo_result["task"], undo_result["restored"], undo_result["deleted"]) == (task["id"], ["user.txt"], [])


@pytest.mark.parametrize("wait", ["question", "approval", "pause"])
def test_resumed_task_is_notified_that_its_change_was_stashed(create_agent, wait):
    agent = create_agent(files=FILES)
    call = call_shell("git push nowhere") if wait == "approval" else ToolCall("ask_user", question="Go on?")
    task = agent.run_task(call_shell("echo two > task.txt"), call, echo_tool_result)
    run_git(agent.workspace, "stash")
    (agent.workspace / "user.txt").write_text("mine\n")
    answer = "approve"
    if wait == "pause":
        agent.pause_suspended_turns()
        answer = agent.model.add_script(f"{agent.id} has a longer phrase than the request", echo_prompt)
    prompt = get_result_text(agent.send(answer, taskId=task["id"]))
    assert 'if your change is missing: "task.txt"' in prompt
    assert 'repair their changes: "user.txt"' in prompt


def test_stash_left_by_a_task_is_reported_on_pause_and_on_cancel(create_agent):
    agent = create_agent(files=FILES)
    (agent.workspace / "user.txt").write_text("mine\n")
    task = agent.run_task(call_shell("git stash"), ToolCall("ask_user", question="Go on?"))
    expected = "`git stash pop stash@{0}` restores: user.txt."
    assert expected in get_input_request(task)["question"]
    assert expected in get_status_text(agent.cancel_task(task))
    agent.run_slash_command("/undo")
    assert (agent.workspace / "user.txt").read_text() == "mine\n"


def test_next_prompt_mentions_cancelled_failed_and_paused_tasks(create_agent):
    agent = create_agent(files=FILES)
    barrier = Barrier()
    task = agent.run_task(barrier, wait=False)
    assert barrier.reached.wait(60)
    agent.cancel_task(task)
    assert "The previous request was cancelled, and is withdrawn." in get_result_text(agent.run_task(echo_prompt))
    assert "withdrawn" not in get_result_text(agent.run_task(echo_prompt))
    agent.run_task(HttpError())
    agent.run_task(ToolCall("ask_user", question="Go on?"))
    expected = "An earlier request failed, and is withdrawn. The previous request is paused"
    assert expected in get_result_text(agent.run_task(echo_prompt))
    agent.run_slash_command("/new-session")
    assert "paused" not in get_result_text(agent.run_task(echo_prompt))
