"""An approval or a question suspends its tool call, on the real runtime."""

import pytest

from tests.support.agent import AgentClient, get_input_request
from tests.support.artifacts import get_receipt
from tests.support.host import get_result_text, get_status_text, get_task_state, is_process_alive, wait_until
from tests.support.model_server import TextReply, ToolCall, call_shell, echo_tool_result

SERVER_COMMAND = "echo $$ > ../$(basename $PWD).pid; sleep 500; serve user.txt"


def send_reply(agent, task, text="approve"):
    assert get_task_state(task) == "INPUT_REQUIRED", get_status_text(task)
    return agent.send(text, taskId=task["id"])


def count_model_calls(agent, prompt):
    return sum(prompt in request.prompt for request in agent.model.requests)


def start_server_task(agent, *replies):
    """Start a task that runs a background command and then `replies`. Return it at its next wait, and the pid."""
    prompt = agent.add_script(call_shell(SERVER_COMMAND, mode="async"), *replies)
    task = send_reply(agent, agent.send(prompt))
    pid_file = agent.workspace.with_suffix(".pid")
    return task, int(wait_until(lambda: pid_file.exists() and pid_file.read_text().strip()))


def test_concurrent_calls_are_asked_in_turn_with_no_extra_model_call(create_agent):
    agent = create_agent("--policy", "ask")
    prompt = agent.add_script(
        [call_shell("touch first"), call_shell("touch second")],
        ToolCall("ask_user", question="Which colour?"),
        lambda request: TextReply(*request.results),
    )
    task = agent.send(prompt)
    approved_name, denied_name = sorted(["first", "second"], key=lambda name: name not in get_status_text(task))
    status = agent.run_slash_command("/status")
    assert (status["running"], status["queued"], status["waiting"]) == (0, 0, 1)
    task = send_reply(agent, task)
    assert f"touch {denied_name}" in get_status_text(task)
    task = send_reply(agent, task, "deny use make instead")
    assert get_input_request(task)["question"] == "Which colour?"
    task = send_reply(agent, task, "ultramarine")
    assert "use make instead" in get_result_text(task)
    assert "ultramarine" in get_result_text(task)
    assert [file["path"] for file in get_receipt(task)["files"]] == [approved_name]
    assert count_model_calls(agent, prompt) == 3


def test_request_of_a_sub_agent_resumes_in_the_sub_agent(create_agent):
    agent = create_agent("--policy", "ask")
    inner_prompt = agent.add_script(call_shell("touch made; echo inner-$((6 * 7))"), echo_tool_result)
    delegation = ToolCall("task", agent_type="general-purpose", name="worker", description="Work", prompt=inner_prompt)
    task = send_reply(agent, agent.run_task(delegation, echo_tool_result))
    assert "inner-42" in get_result_text(task)
    assert count_model_calls(agent, inner_prompt) == 2


def test_approved_first_contact_resumes_the_host_tool_with_no_extra_model_call(create_agent):
    other_agent = create_agent(files={"plans.md": "The zebra migration starts in May.\n"})
    agent = create_agent()
    prompt = agent.add_script(ToolCall("yak_search", agent=other_agent.id, text="zebra"), echo_tool_result)
    assert "starts in May" in get_result_text(send_reply(agent, agent.send(prompt)))
    assert count_model_calls(agent, prompt) == 2


def test_approval_of_the_checks_suspends_the_first_write(create_agent):
    agent = create_agent("--check", "git push --dry-run nowhere || true")
    prompt = agent.add_script(ToolCall("create", path=str(agent.workspace / "new"), file_text="x"), TextReply("Made."))
    task = agent.send(prompt)
    assert "git push" in get_status_text(task)
    assert get_result_text(send_reply(agent, task)) == "Made."
    assert count_model_calls(agent, prompt) == 2


def test_edits_during_the_wait_are_not_the_tasks_while_a_background_command_runs(create_agent):
    agent = create_agent("--policy", "ask", files={"task.txt": "old\n", "user.txt": "old\n"})
    edit = ToolCall("edit", path=str(agent.workspace / "task.txt"), old_str="old", new_str="task")
    task, pid = start_server_task(agent, edit, call_shell("touch approved"), TextReply("Done."))
    task = send_reply(agent, task)
    assert "touch approved" in get_status_text(task)
    (agent.workspace / "user.txt").write_text("user\n")
    assert "+user" in agent.run_slash_command("/diff")["patch"]
    assert is_process_alive(pid)
    task = send_reply(agent, task)
    assert [file["path"] for file in get_receipt(task)["files"]] == ["approved", "task.txt"]
    agent.run_slash_command("/undo")
    assert [(agent.workspace / name).read_text() for name in ("task.txt", "user.txt")] == ["old\n", "user\n"]


@pytest.mark.parametrize("tool", ["edit", "bash"])
def test_approved_write_does_not_overwrite_an_edit_made_during_the_wait(create_agent, tool):
    agent = create_agent("--policy", "ask", files={"notes.txt": "old\n"})
    path = agent.workspace / "notes.txt"
    call = ToolCall("edit", path=str(path), old_str="old", new_str="task")
    task = agent.run_task(call if tool == "edit" else call_shell("echo task > notes.txt"), echo_tool_result)
    path.write_text("old\nuser\n")
    assert "someone else changed" in get_result_text(send_reply(agent, task))
    assert path.read_text() == "old\nuser\n"


def test_parallel_edits_of_one_file_both_apply(create_agent):
    agent = create_agent("--policy", "ask", files={"notes.txt": "one\ntwo\n"})
    path = agent.workspace / "notes.txt"
    edits = [ToolCall("edit", path=str(path), old_str=word, new_str=word.upper()) for word in ("one", "two")]
    task = send_reply(agent, send_reply(agent, agent.run_task(edits, TextReply("Done."))))
    assert (get_task_state(task), path.read_text()) == ("COMPLETED", "ONE\nTWO\n")


def test_cancel_during_the_wait_kills_the_background_command(create_agent):
    agent = create_agent("--policy", "ask")
    task, pid = start_server_task(agent, call_shell("touch never"))
    assert get_task_state(agent.cancel_task(task)) == "CANCELED"
    wait_until(lambda: not is_process_alive(pid))
    assert not (agent.workspace / "never").exists()


@pytest.mark.parametrize("cause", ["task", "runtime", "stop", "kill"])
def test_turn_ends_for_others_and_the_model_is_told_what_was_stopped(copilot_host, model, cause):
    host = copilot_host
    if cause == "runtime":
        host.process.terminate()
        host.process.wait(60)
        host.start("--max-awake", "1")
    agent = AgentClient(host, model, "--policy", "ask")
    task, pid = start_server_task(agent, call_shell("touch approved"))
    if cause in ("task", "runtime"):
        other_agent = agent if cause == "task" else AgentClient(host, model)
        assert get_result_text(other_agent.run_task(TextReply("Not blocked."))) == "Not blocked."
    else:
        host.process.kill() if cause == "kill" else host.process.terminate()
        host.process.wait(60)
        host.start()
    wait_until(lambda: not is_process_alive(pid))
    assert agent.get_task(task)["status"] == task["status"]
    phrase = "This was approved, but has not run"
    model.add_script(phrase, call_shell("touch approved"), TextReply("Done."))
    assert get_result_text(send_reply(agent, task)) == "Done."
    assert (agent.workspace / "approved").exists()
    assert f'were stopped: "{SERVER_COMMAND}"' in model.get_last_request(phrase).prompt
