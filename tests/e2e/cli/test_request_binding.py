"""A step applies only to the request revision that was displayed, and acceptance commands are subject to the policy."""

import itertools
import json
import shlex

import pytest

from tests.support.host import BIN_DIRECTORY, get_result_text, get_status_text
from tests.support.ledger_client import LedgerClient
from tests.support.model_server import call_shell, echo_tool_result
from tests.support.terminal import Terminal

_pair_numbers = itertools.count()


def register_pair(host, **initiator_settings):
    """Register an initiator and a recipient whose requests a person handles, and return their ids."""
    number = next(_pair_numbers)
    app = f"consumer-{number}"
    lib = f"provider-{number}"
    host.register_agents([app], backend="echo", **initiator_settings)
    host.register_agents([lib], backend="echo", requests="person")
    return app, lib


def parse_next_line(output):
    return shlex.split(output.rpartition("next: ")[2])


def test_stale_decision_does_not_resolve_a_later_escalation(module_host):
    host = module_host
    ledger = LedgerClient(host)
    app, lib = register_pair(host)
    request = ledger.create_request(app, lib)
    ledger.submit_step(request, lib, "escalate", "First question?")
    printed_command = parse_next_line(host.run_program("yakctl", "request", "wait", request["id"], expect=3).stdout)
    stale_command = ["withdraw" if argument == "OPTION" else argument for argument in printed_command]
    ledger.submit_step(request, "", "decide", option="continue")
    ledger.submit_step(request, lib, "escalate", "Second question?")

    assert "Second question?" in host.run_program("yakctl", "reply", request["id"], "withdraw", expect=4).stderr
    assert "Second question?" in host.run_program(*stale_command, expect=4).stderr
    assert ledger.get_request(request)["state"] == "blocked"
    assert host.run_yakctl_json("request", "decide", request["id"].upper(), "continue")["state"] == "open"


@pytest.mark.parametrize("command", [["inbox"], ["request", "list", "--json"], ["request", "show", "ID", "--json"]])
def test_printed_decision_is_answered_without_a_revision_number(module_host, command):
    host = module_host
    ledger = LedgerClient(host)
    app, lib = register_pair(host)
    request = ledger.create_request(app, lib)
    ledger.submit_step(request, lib, "escalate", "First question?")
    host.run_yakctl_json("reply", request["id"], "continue")
    ledger.submit_step(request, lib, "escalate", "Second question?")
    host.run_program("yakctl", *(request["id"] if argument == "ID" else argument for argument in command))
    assert host.run_yakctl_json("reply", request["id"], "withdraw")["state"] == "withdrawn"


def test_revised_proposal_and_delivery_need_to_be_shown(module_host):
    host = module_host
    ledger = LedgerClient(host)
    app, lib = register_pair(host)
    request = ledger.create_request(app, lib)
    ledger.submit_step(request, lib, "propose", "Add a column.")
    host.run_yakctl_json("request", "show", request["id"])
    ledger.submit_step(request, lib, "propose", "Drop the table.")
    ledger.submit_step(request, lib, "discuss", "A remark.")
    accept_command = ["yakctl", "request", "accept", request["id"], "-a", app]
    assert "Drop the table." in host.run_program(*accept_command, expect=4).stderr
    host.run_program(*accept_command)

    ledger.submit_step(request, lib, "deliver", "First delivery.")
    host.run_yakctl_json("request", "wait", request["id"], expect=3)
    ledger.submit_step(request, app, "evaluate", "Incomplete.", passed=False)
    ledger.submit_step(request, lib, "deliver", "Second delivery.")
    ledger.wait_for_request(request)
    evaluate_command = ["yakctl", "request", "evaluate", request["id"], "--pass", "-a", app]
    assert "Second delivery." in host.run_program(*evaluate_command, expect=4).stderr
    assert "[closed" in host.run_program(*evaluate_command).stdout


def test_any_step_accepts_a_revision_number(module_host):
    app, lib = register_pair(module_host)
    request = LedgerClient(module_host).create_request(app, lib)
    withdraw_arguments = ["request", "withdraw", request["id"], "-a", app, "--request"]
    module_host.run_yakctl_json(*withdraw_arguments, "x", expect=2)
    module_host.run_yakctl_json(*withdraw_arguments, "1", expect=4)
    assert module_host.run_yakctl_json(*withdraw_arguments, "0")["state"] == "withdrawn"


@pytest.mark.parametrize(
    ("policy", "command", "at_terminal", "expected"),
    [
        ("read-only", "touch ran", False, "refused"),
        ("read-only", "touch ran", True, "refused"),
        ("read-only", 'ls "$YAK_DELIVERY"', False, "closed"),
        ("ask", "touch ran", False, "approval"),
        ("ask", "touch ran", True, "closed"),
        ("guarded", "touch ran", False, "closed"),
        ("guarded", "touch ran ../outside", False, "approval"),
        ("guarded", "touch ran ../outside", True, "closed"),
        ("open", "touch ran ../outside", False, "closed"),
    ],
)
def test_acceptance_command_is_subject_to_the_policy(module_host, policy, command, at_terminal, expected):
    host = module_host
    ledger = LedgerClient(host)
    app, lib = register_pair(host, policy=policy)
    arguments = ["request", "new", "-a", app, "--to", lib, "--title", "T", "--goal", "G", "--accept", command]
    if at_terminal:
        with Terminal(host) as terminal:
            request = json.loads(terminal.run(*arguments, "--json").stdout)
    else:
        request = host.run_yakctl_json(*arguments)
    ledger.submit_step(request, lib, "deliver", "Done.")
    request_tree = ledger.wait_for_request(request)

    assert (host.root / "repos" / app / "ran").exists() == (expected == "closed" and "ran" in command)
    if expected == "approval":
        paused_task = host.run_yakctl_json("show", *request_tree["waiting"])
        assert command in get_status_text(paused_task)
        host.run_yakctl_json("reply", *request_tree["waiting"], "approve")
        assert ledger.wait_for_request(request)["state"] == "closed"
    elif expected == "refused":
        assert "read-only" in request_tree["block"]["question"]
    else:
        assert request_tree["state"] == "closed"


def test_dashboard_cannot_open_a_request(module_host):
    app, lib = register_pair(module_host)
    draft = {"to": lib, "title": "T", "goal": "G", "accept": "touch ran"}
    response = module_host.http.post("/ui/api/command", json={"type": "NewRequest", "initiator": app, "draft": draft})
    assert response.status_code == 400
    assert LedgerClient(module_host).list_requests(app) == []


def test_agents_shell_cannot_open_a_request(create_agent):
    caller = create_agent("--policy", "open")
    target = create_agent("--policy", "read-only")
    arguments = f"request new -a {target.id} --to {caller.id} --title T --goal G --accept 'touch ran'"
    command = f"YAK_HOME={caller.host.state_directory} {BIN_DIRECTORY}/yakctl {arguments}"
    assert "not its shell" in get_result_text(caller.run_task(call_shell(command), echo_tool_result))
    assert LedgerClient(caller.host).list_requests(target.id) == []
