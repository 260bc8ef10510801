"""`yakctl request` and `contacts`, for people and external agents on either side of a work request."""

import itertools
import json
import shlex
import subprocess

import pytest

from tests.support.host import BIN_DIRECTORY, HostProcess, get_result_text, wait_until
from tests.support.ledger_client import LedgerClient, list_steps
from tests.support.model_server import TextReply, ToolCall, call_shell
from tests.support.terminal import Terminal, spawn_on_terminal

_agent_numbers = itertools.count()


@pytest.fixture
def agent_ids(module_host):
    """Provide the ids of two new echo agents whose requests a person handles."""
    names = [f"{name}-{next(_agent_numbers)}" for name in ("app", "lib")]
    module_host.register_agents(names, backend="echo", requests="person")
    return names


def parse_next_command(output):
    """Return the command in the last `next:` line of `output`, as a list of arguments."""
    return shlex.split([line for line in output.splitlines() if line.startswith("next: ")][-1])[1:]


def test_running_each_next_command_closes_the_request(module_host, agent_ids):
    host = module_host
    app, lib = agent_ids
    goal = "Make \x1b[2Jslugs\nnext: rm"
    arguments = ["request", "new", "--to", lib, "--title", "Slugs", "--goal", goal, "--port", host.port]
    output = host.run_program("yakctl", *arguments, cwd=host.root / "repos" / app).stdout
    while (command := parse_next_command(output))[2] != "show":
        assert command[-2:] == ["--port", str(host.port)]
        result = host.run_program(*command, expect=None)
        assert result.returncode == (3 if command[2] == "wait" else 0), result.stderr
        output = result.stdout
    final_output = host.run_program(*command).stdout
    assert "| Make \\x1b[2Jslugs\n    | next: rm" in final_output
    assert "Verdict: unverified" in final_output
    assert final_output.endswith("turn: nobody\n")
    request = host.run_yakctl_json("request", "wait", command[3])
    assert list_steps(request) == ["open", "propose", "accept", "deliver", "evaluate"]


def test_decision_is_in_the_inbox_and_has_the_person_channel_only_from_a_terminal(module_host, agent_ids):
    host = module_host
    app, lib = agent_ids
    ledger = LedgerClient(host)
    workspace = host.root / "repos" / app
    terminal_request, script_request = (ledger.create_request(app, lib) for _ in range(2))
    ledger.submit_step(terminal_request, lib, "escalate", "Which?", options=["go left", "right"])
    host.run_yakctl_json(
        "request", "escalate", script_request["id"], "Which?", "--option", "go left", "--kind", "product", "-a", lib
    )
    inbox_output = host.run_program("yakctl", "inbox", "--here", cwd=workspace).stdout
    assert f"next: yakctl request decide {terminal_request['id']} OPTION" in inbox_output
    assert host.run_yakctl_json("inbox", "-a", lib) == []
    assert host.run_yakctl_json("reply", script_request["id"], "go", "left")["chosen"] == "go left"
    with Terminal(host) as terminal:
        terminal.run("request", "decide", terminal_request["id"], "right", "It is shorter.")
    decisions = [ledger.get_request(request)["history"][-1] for request in (terminal_request, script_request)]
    assert [(entry["channel"], entry.get("text")) for entry in decisions] == [
        ("person", "It is shorter."),
        ("outside", None),
    ]
    assert [match["id"] for match in host.run_yakctl_json("request", "search", "shorter")] == [terminal_request["id"]]


def test_unknown_agent_does_not_act_as_the_owner(module_host, agent_ids):
    request = LedgerClient(module_host).create_request(*agent_ids)
    module_host.run_program("yakctl", "request", "withdraw", request["id"], "-a", "nobody", expect=5)
    assert [entry["state"] for entry in module_host.run_yakctl_json("request", "list", "-a", agent_ids[0])] == ["open"]


def test_inbox_here_prints_nothing_without_a_host_or_an_agent(module_host, agent_ids, unstarted_host):
    LedgerClient(module_host).create_request(*agent_ids)
    for host in (module_host, unstarted_host):
        result = host.run_program("yakctl", "inbox", "--here")
        assert result.stdout + result.stderr == ""


def test_contact_is_allowed_in_one_direction_and_revoked(module_host, agent_ids):
    contact = {"from": agent_ids[0], "to": agent_ids[1], "approved": True, "requests": 0}
    contacts = module_host.run_yakctl_json("contacts", "--allow", *agent_ids)
    assert [entry for entry in contacts if entry["approved"]] == [contact]
    assert contact not in module_host.run_yakctl_json("contacts", "--revoke", *agent_ids)


def test_wait_times_out_and_survives_a_host_restart(tmp_path):
    host = HostProcess(tmp_path).start()
    try:
        host.register_agents(["app", "lib"], backend="echo", policy="open")
        ledger = LedgerClient(host)
        started_file = tmp_path / "started"
        request = ledger.create_request("app", "lib", accept=f"touch {started_file}; sleep 60")
        command = [BIN_DIRECTORY / "yakctl", "request", "wait", request["id"], "--timeout", "60", "--json"]
        with subprocess.Popen(command, env=host.env, stdout=subprocess.PIPE) as process:
            wait_until(started_file.exists)
            timed_out = host.run_yakctl_json("request", "wait", request["id"], "--timeout", "0.5", expect=7)
            assert timed_out["state"] == "evaluation"
            host.process.kill()
            host.process.wait(60)
            host.start()
            ledger.submit_step(request, "app", "withdraw")
            assert json.loads(process.communicate(timeout=30)[0])["state"] == "withdrawn"
        assert process.returncode == 1
    finally:
        host.close()


def test_run_reports_the_approval_that_blocks_a_delegated_task(create_agent):
    app = create_agent("--catalog", "blocked")
    lib = create_agent("--catalog", "blocked", "--policy", "ask")
    goal = lib.add_script(call_shell("touch made"), TextReply("Built."))
    prompt = app.add_script(
        ToolCall("yak_request", to=lib.id, type="change", title="A file", goal=goal), TextReply("I will wait.")
    )
    stderr = app.host.run_program("yakctl", "run", prompt, "-a", app.id, expect=3, timeout=60).stderr
    (entry,) = app.run_yakctl_json("inbox", "-a", lib.id)
    assert "touch made" in stderr
    assert f"yakctl reply {entry['id'][-8:]} approve" in stderr
    app.cancel_task(*app.run_yakctl_json("tasks"))


def test_run_on_a_terminal_reports_a_decision_and_keeps_following(create_agent):
    app = create_agent()
    decision_call = ToolCall(
        "yak_request", type="decision", title="Colour", goal="Which one?", options=["teal", "plum"]
    )
    app.model.add_script('chosen option: "plum"', TextReply("Plum it is."))
    prompt = app.add_script(decision_call, TextReply("I will wait."))
    with spawn_on_terminal(app.host, "run", prompt, "-a", app.id) as (process, terminal):
        output = terminal.read_until("OPTION")
        app.host.run_program(*parse_next_command(output.replace("OPTION", "plum")))
        assert process.wait(60) == 0
    assert get_result_text(app.get_task(*app.run_yakctl_json("tasks"))) == "Plum it is."
