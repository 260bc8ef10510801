"""An answer applies only to the question that its sender was shown."""

import json
import shlex

import pytest

from tests.support import mcp_server
from tests.support.agent import get_input_request
from tests.support.approvals import script_commands
from tests.support.host import get_result_text, get_task_state
from tests.support.model_server import Barrier, TextReply, ToolCall, call_shell, echo_tool_result
from tests.support.terminal import Terminal
from yak.cli.client.store import FILE_NAME

EXIT_REFUSED = 4
EXIT_INPUT_REQUIRED = 3


def answer_on_dashboard(agent, task, text="approve", *, request_id=None):
    """Send what the dashboard's button sends, and return the response. `request_id` defaults to the current one."""
    if request_id is None:
        request_id = get_input_request(agent.get_task(task))["requestId"]
    body = {
        "type": "SendMessage",
        "agentId": agent.id,
        "taskId": task["id"],
        "text": text,
        "inputRequestId": request_id,
    }
    return agent.host.http.post("/ui/api/command", json=body)


def send_refused_reply(agent, task, text):
    """Assert that `yakctl reply` refuses `text` for `task`, and return the error message."""
    return agent.run_yakctl_json("reply", task["id"], text, expect=EXIT_REFUSED)["error"]["message"]


def list_created_files(agent):
    return sorted(path.name for path in agent.workspace.iterdir() if path.name not in (".git", "README.md"))


@pytest.fixture
def agent(create_agent):
    """Provide an agent with the `ask` policy. Its paused tasks are cancelled after the test."""
    agent = create_agent("--policy", "ask")
    yield agent
    for entry in agent.run_yakctl_json("inbox", "-a", agent.id):
        agent.cancel_task(entry)


def test_reply_after_dashboard_answer_is_refused_and_shows_current_question(agent):
    task = agent.run_yakctl_json("run", script_commands(agent, "first", "second"), expect=EXIT_INPUT_REQUIRED)
    answer_on_dashboard(agent, task)
    agent.host.run_program("yakctl", "tasks", "-a", agent.id)  # the table shows no question

    refusal = agent.host.run_program("yakctl", "reply", task["id"], "approve", expect=EXIT_REFUSED).stderr
    assert "| Run: touch second" in refusal
    assert list_created_files(agent) == ["first"]
    agent.host.run_program(*shlex.split(refusal[refusal.index("yakctl reply") :]))
    assert list_created_files(agent) == ["first", "second"]


def test_every_command_that_prints_a_question_enables_its_answer(agent):
    task = agent.send(script_commands(agent, *"abcdefghijk"))
    displaying_commands = [
        ["inbox"],
        ["inbox", "--json"],
        ["show", task["id"]],
        ["show", task["id"], "--json"],
        ["tasks", "-a", agent.id, "--json"],
    ]
    for command in displaying_commands:
        agent.host.run_program("yakctl", *command)
        agent.host.run_program("yakctl", "reply", task["id"], "approve", expect=EXIT_INPUT_REQUIRED)
        answer_on_dashboard(agent, task)
    assert "touch k" in send_refused_reply(agent, task, "approve")
    assert get_task_state(agent.run_yakctl_json("reply", task["id"], "approve")) == "COMPLETED"


@pytest.mark.parametrize("source", ["chat", "fan-out", "fan-out --json"])
def test_script_in_separate_sessions_answers_printed_questions(create_agent, source):
    catalog = f"printed-{len(source)}"
    agent = create_agent("--policy", "ask", "--catalog", catalog)
    prompt = script_commands(agent, "first", "second")
    command = {
        "chat": ["chat", "-a", agent.id],
        "fan-out": ["run", "--catalog", catalog, "-"],
        "fan-out --json": ["run", "--catalog", catalog, "-", "--json"],
    }[source]
    agent.host.run_program("yakctl", *command, input=prompt, expect=EXIT_INPUT_REQUIRED, start_new_session=True)
    (task,) = agent.host.http.get(f"/agents/{agent.id}/tasks").json()["tasks"]
    agent.run_yakctl_json("reply", task["id"], "approve", expect=EXIT_INPUT_REQUIRED, start_new_session=True)
    agent.run_yakctl_json("reply", task["id"], "approve", start_new_session=True)
    assert list_created_files(agent) == ["first", "second"]


def test_question_shown_in_another_terminal_is_not_approved(agent):
    with (
        Terminal(agent.host) as first_terminal,
        Terminal(agent.host) as second_terminal,
        Terminal(agent.host) as third_terminal,
    ):
        prompt = script_commands(agent, "first", "second")
        task = json.loads(
            first_terminal.run("run", prompt, "-a", agent.id, "--json", expect=EXIT_INPUT_REQUIRED).stdout
        )
        assert "touch second" in second_terminal.run("reply", task["id"], "approve", expect=EXIT_INPUT_REQUIRED).stderr
        for stale_terminal in (first_terminal, third_terminal):
            assert "touch second" in stale_terminal.run("reply", task["id"], "approve", expect=EXIT_REFUSED).stderr
        assert list_created_files(agent) == ["first"]
        second_terminal.run("reply", task["id"], "approve")


def test_truncated_inbox_entry_does_not_enable_approval(agent):
    task = agent.run_task(call_shell(f"echo {'x' * 2500} > hidden"), TextReply("Done."))
    inbox_output = agent.host.run_program("yakctl", "inbox", "-a", agent.id).stdout
    assert "yakctl show" in inbox_output
    assert "yakctl reply" not in inbox_output
    assert "> hidden" in send_refused_reply(agent, task, "approve")
    agent.run_yakctl_json("inbox")  # does not revoke the complete display
    assert get_task_state(agent.run_yakctl_json("reply", task["id"], "approve")) == "COMPLETED"


def test_revised_plan_needs_to_be_shown(agent):
    prompt = agent.add_script(lambda request: TextReply("Plan B." if "Revise" in request.prompt else "Plan A."))
    task = agent.run_yakctl_json("run", "--plan", prompt, expect=EXIT_INPUT_REQUIRED)
    answer_on_dashboard(agent, task, "deny too long")
    assert "Plan B." in send_refused_reply(agent, task, "deny")
    assert get_task_state(agent.get_task(task)) == "INPUT_REQUIRED"


def test_form_needs_to_be_shown(create_agent, tmp_path):
    servers = json.dumps({"mcpServers": {"shop": mcp_server.build_declaration(tmp_path / "pid")}})
    agent = create_agent("--trust", "--policy", "open", files={".mcp.json": servers})
    task = agent.run_task(ToolCall("shop-order"), echo_tool_result)
    assert "Fields: size" in send_refused_reply(agent, task, "large")
    assert "large" in get_result_text(agent.run_yakctl_json("reply", task["id"], "large"))


def test_first_contact_needs_to_be_shown(agent, create_agent):
    other_agent = create_agent()
    task = agent.run_task(ToolCall("yak_search", agent=other_agent.id, text="test"), TextReply("Done."))
    assert other_agent.id in send_refused_reply(agent, task, "approve")
    assert all(contact["to"] != other_agent.id for contact in agent.run_yakctl_json("contacts"))


def test_only_plain_question_is_answered_without_being_shown(agent):
    task = agent.run_task(ToolCall("ask_user", question="?"), TextReply("Done."))
    assert get_task_state(agent.run_yakctl_json("reply", task["id"], "blue")) == "COMPLETED"


def test_late_decision_is_not_sent_as_a_follow_up(agent):
    barrier = Barrier()
    task = agent.run_task(call_shell("touch first"), [barrier, TextReply("Done.")])
    agent.send("approve", taskId=task["id"], wait=False)
    assert barrier.reached.wait(60)
    for text in ("approve", "Deny not that"):
        assert "no longer waits" in send_refused_reply(agent, task, text)
    barrier.release.set()
    agent.wait_for_state(task, "COMPLETED")


def test_dashboard_follow_up_and_stale_button_answer_nothing(agent):
    task = agent.send(script_commands(agent, "first", "second"))
    assert "follow-up was not sent" in answer_on_dashboard(agent, task, request_id="").text
    answer_on_dashboard(agent, task)
    assert "earlier question" in answer_on_dashboard(agent, task, request_id=get_input_request(task)["requestId"]).text
    assert list_created_files(agent) == ["first"]


def test_inbox_in_an_agents_shell_does_not_count_as_shown(create_agent):
    agent = create_agent("--policy", "ask")
    task = agent.send(script_commands(agent, "first"))
    agent.host.env["YAK_ACTOR"] = "host/agent/1/"
    try:
        agent.run_yakctl_json("inbox")
    finally:
        del agent.host.env["YAK_ACTOR"]
    agent.run_yakctl_json("reply", task["id"], "approve", expect=EXIT_REFUSED)
    agent.cancel_task(task)


def test_corrupt_store_leaves_explicit_answers_working(agent):
    store_path = agent.host.state_directory / FILE_NAME
    store_path.write_bytes(b"not a database" * 100)
    try:
        task = agent.run_yakctl_json("run", script_commands(agent, "first"), expect=EXIT_INPUT_REQUIRED)
        assert FILE_NAME in agent.run_yakctl_json("reply", task["id"], "approve", expect=2)["error"]["message"]
        agent.run_yakctl_json("reply", task["id"], "approve", "--request", get_input_request(task)["requestId"])
    finally:
        store_path.unlink()
    assert list_created_files(agent) == ["first"]
