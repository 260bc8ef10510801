"""Answering questions and approvals with `yakctl run`, `reply` and `inbox`, with and without a terminal."""

import json
import shlex
import signal

import httpx
import pytest

from tests.support.approvals import script_commands
from tests.support.host import HostProcess, get_result_text, get_task_state
from tests.support.model_server import Barrier, FakeModelServer, TextReply, ToolCall, call_shell
from tests.support.oauth_server import OAuthMcpServer
from tests.support.terminal import spawn_on_terminal

CTRL_D = "\x04"


@pytest.fixture(scope="module")
def model():
    with FakeModelServer() as server:
        yield server


@pytest.fixture(scope="module")
def host(tmp_path_factory, copilot_runtime_path, model):
    """Provide a host with one agent, `shop`, which has the `ask` policy."""
    host = HostProcess(tmp_path_factory.mktemp("inbox"), COPILOT_CLI_PATH=str(copilot_runtime_path), **model.env)
    try:
        host.start().add_agent("shop", "--policy", "ask")
        yield host
    finally:
        host.close()


def script_approval(model, phrase, *commands):
    """Return a prompt whose task needs approval for each of `commands`, and then says what became of the last."""

    def report_decision(request):
        return TextReply("Left it." if "This was denied" in request.results[-1] else "Ran it.")

    return model.add_script(phrase, *map(call_shell, commands), report_decision)


def test_printed_reply_command_answers_only_its_question(host, model):
    prompt = script_approval(model, "pipe it", "touch piped", "touch second")
    result = host.run_program("yakctl", "run", prompt, "-a", "shop", expect=3)
    assert "| Run: touch piped" in result.stderr
    assert result.stdout == ""
    reply_command = shlex.split(result.stderr[result.stderr.index("yakctl reply") :])
    (entry,) = host.run_yakctl_json("inbox")
    assert (entry["agent"], entry["kind"]) == ("shop", "approval")
    assert "touch piped" in entry["question"]
    assert shlex.join(reply_command) in host.run_program("yakctl", "inbox").stdout
    host.run_yakctl_json("reply", entry["id"], "perhaps", expect=2)

    assert "touch second" in host.run_program(*reply_command, expect=3).stderr
    host.run_program(*reply_command, expect=4)
    task = host.run_yakctl_json("reply", entry["id"][-6:], "deny", "one is enough")
    assert (get_task_state(task), get_result_text(task)) == ("COMPLETED", "Left it.")
    assert [(host.root / "repos/shop" / name).exists() for name in ("piped", "second")] == [True, False]
    assert host.run_yakctl_json("inbox") == []
    assert "has ended" in host.run_yakctl_json("reply", entry["id"], "approve", expect=4)["error"]["message"]


def test_terminal_prompt_repeats_until_the_answer_is_valid(host, model):
    prompt = script_approval(model, "type it", "touch typed # \x1b]0;unseen\x07\u202e")
    with spawn_on_terminal(host, "run", prompt, "-a", "shop") as (process, terminal):
        output = terminal.read_until("`deny`): ")
        terminal.send_keys("perhaps\n")
        assert r"| Run: touch typed # \x1b]0;unseen\x07\u202e" in output
        assert "1. approve" in output
        assert "The question stands" in terminal.read_until("`deny`): ")
        terminal.send_keys("1\n")
        terminal.read_until("Ran it.")
        assert process.wait(60) == 0
    assert (host.root / "repos/shop/typed").exists()


def test_eof_leaves_the_task_paused_and_ctrl_c_cancels_it(host, model):
    prompt = script_approval(model, "leave it", "touch left", "touch instead")
    with spawn_on_terminal(host, "run", prompt, "-a", "shop") as (process, terminal):
        terminal.read_until("`deny`): ")
        terminal.send_keys(CTRL_D)
        terminal.read_until("yakctl reply")
        assert process.wait(60) == 3
    (entry,) = host.run_yakctl_json("inbox")

    with spawn_on_terminal(host, "reply", entry["id"], "deny", "-a", "shop") as (process, terminal):
        assert "touch instead" in terminal.read_until("`deny`): ")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert get_task_state(host.get_task("shop", entry["id"])) == "CANCELED"


def test_reply_to_a_running_task_is_a_follow_up(host, model):
    barrier = Barrier()
    task = host.send("shop", model.add_script("take long", [TextReply("One."), barrier]), wait=False)
    assert barrier.reached.wait(60)
    follow_up = model.add_script("and then some more", TextReply("Two."))
    with spawn_on_terminal(host, "reply", task["id"][-8:], follow_up, "-a", "shop") as (process, terminal):
        terminal.read_until("One.")
        barrier.release.set()
        terminal.read_until("Two.")
        assert process.wait(60) == 0


def test_context_option_sets_the_context_id(host):
    host.add_agent("echo", "--backend", "echo")
    assert host.run_yakctl_json("ask", "hello", "--context", "mine", "-a", "echo")["contextId"] == "mine"


@pytest.mark.parametrize(("choices", "expected_answer"), [(["red", "blue"], "blue"), (["2", "4"], "2")])
def test_number_selects_a_choice_unless_the_choices_are_numbers(host, model, choices, expected_answer):
    prompt = model.add_script(
        "pick",
        ToolCall("ask_user", question="Which?", choices=choices),
        lambda request: TextReply(f"Got {request.results[-1].split()[-1]}."),
    )
    with spawn_on_terminal(host, "ask", prompt, "-a", "shop") as (process, terminal):
        assert "| Which?" in terminal.read_until("Answer: ")
        terminal.send_keys("2\n")
        terminal.read_until(f"Got {expected_answer}.")
        assert process.wait(60) == 0


def test_oauth_url_is_printed_and_the_task_is_followed(host, model):
    for prompt in ("Repeat the call", "greet me"):
        model.add_script(prompt, ToolCall("shop-greet"), lambda request: TextReply(request.results[0]))
    with OAuthMcpServer() as server:
        files = {".mcp.json": json.dumps({"mcpServers": {"shop": server.declaration}})}
        host.add_agent("signs", "--trust", "--policy", "open", files=files)
        with spawn_on_terminal(host, "run", "greet me", "-a", "signs") as (process, terminal):
            (authorization_url,) = (
                word for word in terminal.read_until("Open the link").split() if word.startswith("http://127.0.0.1")
            )
            httpx.get(authorization_url, follow_redirects=True, trust_env=False, timeout=60)
            terminal.read_until("greetings from MCP")
            assert process.wait(60) == 0


def test_inbox_task_is_shown_and_cancelled_from_any_directory(host, model):
    task_id = host.run_yakctl_json(
        "run", script_approval(model, "Make a stray file", "touch stray"), "-a", "shop", expect=3
    )["id"]
    assert host.run_yakctl_json("show", task_id[-8:])["id"] == task_id
    assert host.run_yakctl_json("cancel", task_id[-8:])["status"]["state"] == "TASK_STATE_CANCELED"


def test_answer_typed_after_another_client_answered_is_refused(create_agent):
    agent = create_agent("--policy", "ask")
    prompt = script_commands(agent, "first", "second")
    with spawn_on_terminal(agent.host, "run", prompt, "-a", agent.id) as (process, terminal):
        terminal.read_until("`deny`): ")
        (task,) = agent.host.http.get(f"/agents/{agent.id}/tasks").json()["tasks"]
        agent.send("approve", taskId=task["id"])
        terminal.send_keys("approve\n")
        assert "touch second" in terminal.read_until("`deny`): ")
        terminal.send_keys(CTRL_D)
        assert process.wait(60) == 3
    assert not (agent.workspace / "second").exists()
    agent.cancel_task(task)


def test_cancel_reports_stashed_edits(create_agent):
    agent = create_agent("--policy", "open")
    (agent.workspace / "README.md").write_text("the user's edit\n")
    task = agent.run_task(call_shell("git stash"), ToolCall("ask_user", question="Continue?"))
    assert "git stash" in agent.host.run_program("yakctl", "cancel", task["id"]).stdout


def test_short_suffix_does_not_answer_a_task_of_another_workspace(host, model):
    other_workspace = host.add_agent("other", "--backend", "echo")
    task = host.run_yakctl_json("run", script_approval(model, "wait here", "touch waited"), "-a", "shop", expect=3)
    host.run_yakctl_json("reply", task["id"][-3:], "deny", cwd=other_workspace, expect=5)
    assert get_task_state(host.run_yakctl_json("reply", task["id"][-8:], "deny", cwd=other_workspace)) == "COMPLETED"
    host.run_yakctl_json("remove", "other")
