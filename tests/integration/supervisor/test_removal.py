"""However an agent is removed, its open tasks are cancelled and stay so when it is added again."""

import json
import subprocess

import psutil
import pytest

from tests.support.agent import AgentClient
from tests.support.host import BIN_DIRECTORY, get_task_state, wait_until
from tests.support.ledger_client import LedgerClient
from tests.support.model_server import Barrier, TextReply, ToolCall, call_shell
from yak.wire.protocol import control

ASK_USER_CALL = ToolCall("ask_user", question="Which colour?")


@pytest.fixture
def agent(unstarted_host, copilot_runtime_path, model):
    unstarted_host.env |= {"COPILOT_CLI_PATH": str(copilot_runtime_path), **model.env}
    return AgentClient(unstarted_host.start(), model, "--catalog", "shop", "--policy", "open")


def restart_host(host):
    """Restart the host, which leaves every idle agent asleep."""
    host.stop()
    host.start()


def register_again(agent):
    agent.host.call_control(control.AddAgent(str(agent.workspace)))


def start_open_tasks(agent):
    """Return a paused and a queued task. A third task's turn is running."""
    paused = agent.run_task(ASK_USER_CALL)
    running_turn = Barrier()
    agent.run_task(running_turn, wait=False)
    assert running_turn.reached.wait(60)
    return [paused, agent.send("A queued task.", wait=False)]


def assert_canceled(agent, tasks):
    assert agent.host.call_control(control.ListInbox()) == []
    for task in tasks:
        assert get_task_state(agent.wait_for_state(task, "CANCELED", "COMPLETED", "FAILED")) == "CANCELED"
    assert not any("A queued task." in request.prompt for request in agent.model.requests)


def test_sleeping_agent_cancels_its_paused_task_and_keeps_later_ones(agent):
    task = agent.run_task(call_shell("echo x > draft.txt"), ASK_USER_CALL)
    restart_host(agent.host)
    assert agent.host.get_agent(agent.id)["pid"] is None
    agent.host.call_control(control.RemoveAgent(agent.id))
    register_again(agent)
    assert_canceled(agent, [task])
    assert "Receipt" in [artifact["name"] for artifact in agent.get_task(task)["artifacts"]]

    later_task = agent.run_task(ASK_USER_CALL)
    restart_host(agent.host)
    assert [entry["id"] for entry in agent.host.call_control(control.ListInbox())] == [later_task["id"]]
    assert get_task_state(agent.get_task(later_task)) == "INPUT_REQUIRED"


def test_sleeping_agent_cancels_a_task_that_waits_for_a_request(agent):
    host = agent.host
    host.add_agent("manual", "--catalog", "shop", "--backend", "echo", "--requests", "person")
    request = ToolCall("yak_request", to="manual", type="change", title="A title", goal="A goal")
    task = agent.run_task(request, TextReply("Waiting."), wait=False)
    wait_until(lambda: "Waiting for" in str(agent.get_task(task)["status"]), 60)
    restart_host(host)
    host.call_control(control.RemoveAgent(agent.id))
    register_again(agent)
    assert_canceled(agent, [task])
    assert [request["state"] for request in LedgerClient(host).list_requests("manual")] == ["withdrawn"]


def test_failed_agent_without_a_workspace_cancels_its_tasks(agent):
    tasks = start_open_tasks(agent)
    agent.host.stop()
    moved = agent.workspace.rename(agent.workspace.with_name("moved"))
    agent.host.start()
    assert agent.host.get_agent(agent.id)["status"] == "failed"
    agent.host.call_control(control.RemoveAgent(agent.id))
    moved.rename(agent.workspace)
    register_again(agent)
    assert_canceled(agent, tasks)


def test_agent_deleted_from_the_config_file_cancels_its_tasks(agent):
    tasks = start_open_tasks(agent)
    agent.host.stop()
    config_path = agent.host.state_directory / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"agents": [], "catalogs": {}}))
    agent.host.start()
    register_again(agent)
    assert_canceled(agent, tasks)


def test_unresponsive_actor_is_killed_and_its_tasks_are_cancelled(agent):
    tasks = start_open_tasks(agent)
    psutil.Process(agent.host.get_agent(agent.id)["pid"]).suspend()
    assert list(agent.host.state_directory.glob("agents/*/tmp"))
    agent.host.call_control(control.RemoveAgent(agent.id))
    assert not list(agent.host.state_directory.glob("agents/*/tmp"))
    register_again(agent)
    assert_canceled(agent, tasks)


def test_host_killed_during_the_removal_cancels_the_tasks(agent):
    host = agent.host
    tasks = start_open_tasks(agent)
    actor = psutil.Process(host.get_agent(agent.id)["pid"])
    actor.suspend()
    with subprocess.Popen(
        [BIN_DIRECTORY / "yakctl", "remove", agent.id], env=host.env, stderr=subprocess.DEVNULL
    ) as client:
        wait_until(lambda: list(host.state_directory.glob("agents/*/removed")))
        host.process.kill()
        client.kill()
    host.process.wait(60)
    host.start()
    if not host.list_agents():  # the removal finished before the kill
        register_again(agent)
    assert_canceled(agent, tasks)
