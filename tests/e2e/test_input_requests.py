"""Questions, approvals and follow-up messages as a client sees them, on the real runtime."""

import pytest

from tests.support.agent import AgentClient, get_input_request
from tests.support.host import get_result_text, get_status_text, get_task_state, wait_until
from tests.support.model_server import Barrier, TextReply, ToolCall, call_shell


def ask_then_echo(**arguments):
    """Return a reply that calls `ask_user` with `arguments`, and echoes the prompt once it contains the answer."""

    def reply(request):
        if "The answer" in request.prompt:
            return TextReply(request.prompt)
        return ToolCall("ask_user", **arguments)

    return reply


def get_error_message(response):
    """Assert that `response` has status 400, and return its error message."""
    assert response.status_code == 400
    return response.json()["error"]["message"]


def test_question_does_not_block_the_queue_and_rejects_invalid_answers(create_agent):
    agent = create_agent()
    task = agent.run_task(ask_then_echo(question="Which colour?", choices=["Red", "Blue"]))
    input_request = get_input_request(task)
    assert get_task_state(task) == "INPUT_REQUIRED"
    assert input_request["kind"] == "user_input"
    assert input_request["question"] == "Which colour?"
    assert input_request["choices"] == ["Red", "Blue"]
    assert get_result_text(agent.run_task(TextReply("Not blocked."))) == "Not blocked."

    stale_parts = [{"data": {"requestId": "old", "answer": "Red"}}]
    assert "earlier question" in get_error_message(agent.post_parts(stale_parts, taskId=task["id"]))
    assert "empty" in get_error_message(agent.post_parts([{"text": " "}], taskId=task["id"]))
    assert "contextId" in get_error_message(agent.post_parts([{"text": "Red"}], taskId=task["id"], contextId="another"))
    assert agent.get_task(task)["status"] == task["status"]

    answer_parts = [{"data": {"requestId": input_request["requestId"], "answer": "blue"}}]
    completed_task = agent.post_parts(answer_parts, taskId=task["id"]).json()["task"]
    assert get_task_state(completed_task) == "COMPLETED"
    assert get_result_text(completed_task).count("The answer:\nBlue") == 1


def test_approval_allows_the_command_once(create_agent):
    agent = create_agent("--policy", "ask")
    command = "echo x >> count.txt"
    task = agent.run_task(call_shell(command), call_shell(command), TextReply("Done."))
    assert get_input_request(task)["kind"] == "approval"
    assert command in get_status_text(task)
    assert not (agent.workspace / "count.txt").exists()
    for invalid_answer in ("perhaps", "approve but not twice"):
        response = agent.post_parts([{"text": invalid_answer}], taskId=task["id"])
        assert "The question stands" in get_error_message(response)

    paused_task = agent.send("Approve", taskId=task["id"])
    assert get_task_state(paused_task) == "INPUT_REQUIRED"
    assert get_input_request(paused_task)["requestId"] != get_input_request(task)["requestId"]
    assert (agent.workspace / "count.txt").read_text() == "x\n"
    assert get_task_state(agent.cancel_task(task)) == "CANCELED"
    assert task["id"] not in [entry["id"] for entry in agent.run_yakctl_json("inbox")]


def test_approval_after_a_pause_covers_no_other_command_and_a_denial_reaches_the_model(create_agent):
    agent = create_agent("--policy", "ask")

    def reply(request):
        if "denied" in request.prompt:
            return TextReply(request.prompt)
        return call_shell("touch other" if "approved" in request.prompt else "touch asked")

    task = agent.run_task(reply)
    agent.pause_suspended_turns()
    assert "touch other" in get_status_text(agent.send("approve", taskId=task["id"]))
    agent.pause_suspended_turns()
    assert "use make clean" in get_result_text(agent.send("deny use make clean", taskId=task["id"]))
    assert not (agent.workspace / "other").exists()


def test_write_approval_shows_its_diff_and_survives_a_host_kill(copilot_host, model):
    host = copilot_host
    agent = AgentClient(host, model, "--policy", "ask")
    task = agent.run_task(
        ToolCall("create", path=str(agent.workspace / "new.txt"), file_text="fresh line\n"), TextReply("Made.")
    )
    assert "+fresh line" in get_input_request(task)["question"]

    host.process.kill()
    host.process.wait(60)
    host.start("--idle-timeout", "0.2")
    wait_until(lambda: host.get_agent(agent.id)["pid"] is None)
    assert [(entry["agent"], entry["id"], entry["kind"]) for entry in host.run_yakctl_json("inbox")] == [
        (agent.id, task["id"], "approval")
    ]
    assert host.get_agent(agent.id)["pid"] is None
    assert get_result_text(agent.send("approve", taskId=task["id"])) == "Made."
    assert (agent.workspace / "new.txt").read_text() == "fresh line\n"
    assert host.run_yakctl_json("inbox") == []


def test_message_to_a_running_task_is_its_next_turn(create_agent):
    agent = create_agent()
    barrier = Barrier()
    follow_up = agent.model.add_script("and one more thing, please", TextReply("Both done."))
    task = agent.run_task([barrier, TextReply("First done.")], wait=False)
    assert barrier.reached.wait(60)
    assert agent.send(follow_up, taskId=task["id"], wait=False)["id"] == task["id"]
    barrier.release.set()
    completed_task = agent.wait_for_state(task, "COMPLETED")
    assert get_result_text(completed_task) == "Both done."
    assert "First done." in [message["parts"][0]["text"] for message in completed_task["history"]]


def test_ask_runs_beside_an_edit_is_read_only_and_keeps_its_conversation(create_agent):
    agent = create_agent("--policy", "open")
    barrier = Barrier()
    edit_task = agent.run_task([barrier, TextReply("Edited.")], wait=False)
    assert barrier.reached.wait(60)
    write_calls = [
        call_shell("touch by-shell"),
        ToolCall("create", path=str(agent.workspace / "by-tool"), file_text="x"),
    ]
    first_prompt = agent.add_script(write_calls, TextReply("I cannot."))
    assert get_result_text(agent.send(f"/ask {first_prompt}")) == "I cannot."
    assert not list(agent.workspace.glob("by-*"))
    second_prompt = agent.add_script(TextReply("Again."))
    assert get_result_text(agent.run_yakctl_json("ask", second_prompt)) == "Again."
    assert "I cannot." in agent.model.get_last_request(second_prompt).text
    assert get_task_state(agent.get_task(edit_task)) == "WORKING"
    barrier.release.set()
    agent.wait_for_state(edit_task, "COMPLETED")

    agent.run_slash_command("/new-session")
    agent.send(f"/ask {second_prompt}")
    assert "I cannot." not in agent.model.get_last_request(second_prompt).text


@pytest.mark.parametrize(("mode", "is_shared"), [("single", True), ("context", False)])
def test_contexts_share_a_conversation_unless_the_session_mode_is_context(create_agent, mode, is_shared):
    agent = create_agent("--session-mode", mode)
    agent.run_task(TextReply("Said in one."), contextId="one")
    probe_prompt = agent.add_script(lambda request: TextReply(str("Said in one." in request.text)))
    assert get_result_text(agent.send(probe_prompt, contextId="two")) == str(is_shared)
    assert get_result_text(agent.send(probe_prompt, contextId="one")) == "True"


def test_tool_call_and_token_limits_fail_the_task_with_the_reason(create_agent):
    agent = create_agent("--max-tool-calls", "3")
    task = agent.run_task(call_shell("echo x >> laps.txt"))
    assert get_task_state(task) == "FAILED"
    assert "3 tool calls" in get_status_text(task)
    assert (agent.workspace / "laps.txt").read_text() == "x\n" * 3
    agent.run_yakctl_json("set", agent.id, "--max-tool-calls", "", "--max-tokens", "300")
    task = agent.run_task(call_shell("true"))
    assert get_task_state(task) == "FAILED"
    assert "300 tokens" in get_status_text(task)


def test_policy_is_reported_and_no_message_changes_it(create_agent):
    agent = create_agent("--backend", "echo")
    assert (
        agent.run_slash_command("/policy open")
        == agent.run_slash_command("/policy")
        == {"policy": "guarded", "sandbox": False}
    )
    assert "needs a question" in get_error_message(agent.post_parts([{"text": "/ask "}]))
    assert agent.run_yakctl_json("ask", "/policy")["parts"][1]["data"]["policy"] == "guarded"
    assert "may not" in agent.run_yakctl_json("ask", "/new-session", expect=4)["error"]["message"]
    assert get_result_text(agent.send("/ASK  why so? ")).strip() == "why so?"


def test_repeated_idempotency_key_returns_the_same_task(create_agent):
    agent = create_agent("--backend", "echo")
    first, second, conflicting = (
        agent.post_parts([{"text": text}], {"Idempotency-Key": "k"}) for text in ("a", "a", "b")
    )
    assert first.json() == second.json()
    assert conflicting.status_code == 409
    assert len(agent.run_yakctl_json("tasks")) == 1


def test_follow_up_may_contain_an_unrelated_request_id(create_agent):
    agent = create_agent()
    barrier = Barrier()
    task = agent.run_task(
        lambda request: TextReply(request.prompt) if "r-17" in request.prompt else [barrier, TextReply("One.")],
        wait=False,
    )
    assert barrier.reached.wait(60)
    late_answer_parts = [{"data": {"requestId": "r-17", "answer": "Red"}}]
    assert "has been answered" in get_error_message(agent.post_parts(late_answer_parts, taskId=task["id"]))
    agent.send("See the log.", parts=[{"data": {"requestId": "r-17", "status": 500}}], taskId=task["id"], wait=False)
    barrier.release.set()
    assert "r-17" in get_result_text(agent.wait_for_state(task, "COMPLETED"))


def test_new_turn_timeout_blocks_no_ask_and_a_follow_up_uses_the_new_backend(create_agent):
    agent = create_agent()
    barrier = Barrier()
    edit_task = agent.run_task([barrier, TextReply("From the model.")], wait=False)
    assert barrier.reached.wait(60)
    agent.run_yakctl_json("set", agent.id, "--turn-timeout", "7200")
    agent.wait_for_state(agent.send("/ask Still there?", wait=False), "COMPLETED")
    agent.run_yakctl_json("set", agent.id, "--backend", "echo")
    agent.send("Said back.", taskId=edit_task["id"], wait=False)
    barrier.release.set()
    assert "Said back." in get_result_text(agent.wait_for_state(edit_task, "COMPLETED"))


def test_long_diff_or_choice_is_complete_in_the_task_and_overflows_neither_model_nor_inbox(create_agent):
    long_line = "var a=1;" * 50_000
    agent = create_agent("--policy", "ask", files={"bundle.js": f"{long_line}old\n"})
    task = agent.run_task(
        ToolCall("edit", path=str(agent.workspace / "bundle.js"), old_str="old", new_str="new"), TextReply("Made.")
    )
    assert f"+{long_line}new" in get_input_request(task)["question"]
    assert get_result_text(agent.send("approve", taskId=task["id"])) == "Made."
    assert (agent.workspace / "bundle.js").read_text() == f"{long_line}new\n"

    task = agent.run_task(ask_then_echo(question="Which?", choices=[long_line, "Neither"]))
    assert get_input_request(task)["choices"] == [long_line, "Neither"]
    assert [entry.get("choices", []) for entry in agent.run_yakctl_json("inbox") if entry["id"] == task["id"]] == [[]]
    agent.cancel_task(task)


def test_paused_task_keeps_its_complete_prompt_after_new_session(create_agent):
    agent = create_agent()
    task = agent.send(agent.add_script(ask_then_echo(question="Sure?")) + " padding" * 100 + " the last word")
    agent.run_slash_command("/new-session")
    assert "the last word" in get_result_text(agent.send("yes", taskId=task["id"]))
