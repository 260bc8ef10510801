"""Tasks wait while their provider has an outage, on the real runtime."""

import pytest

from tests.support.agent import AgentClient
from tests.support.host import (
    HostProcess,
    find_free_port,
    get_result_text,
    get_status_text,
    get_task_state,
    wait_until,
)
from tests.support.model_server import FakeModelServer, HttpError, TextReply, call_shell


@pytest.fixture
def one_runtime_host(tmp_path, copilot_runtime_path, model):
    host = HostProcess(tmp_path, COPILOT_CLI_PATH=str(copilot_runtime_path), **model.env)
    try:
        yield host.start("--max-awake", "1")
    finally:
        host.close()


def wait_for_status_text(agent, task, text):
    wait_until(lambda: "message" in (now := agent.get_task(task))["status"] and text in get_status_text(now), 30)


def test_queue_waits_for_an_unreachable_provider_and_goes_on(one_runtime_host, model):
    host = one_runtime_host
    port = find_free_port()
    agent = AgentClient(host, model, "--provider-url", f"http://127.0.0.1:{port}/v1")
    canceled_task, *tasks = [agent.send(f"task {index}", wait=False) for index in range(4)]
    for task in (canceled_task, tasks[-1]):
        wait_for_status_text(agent, task, "cannot be reached: Connection refused")
    for command in (("yakctl", "list"), ("yakd", "status")):
        assert "Connection refused" in host.run_program(*command).stdout
    assert get_task_state(agent.cancel_task(canceled_task)) == "CANCELED"
    wait_for_status_text(agent, tasks[0], "the next attempt is in")

    host.stop()
    host.start("--max-awake", "1")
    wait_until(lambda: host.get_agent(agent.id)["error"], 30)
    assert get_result_text(AgentClient(host, model).send("hello")) == "OK"

    with FakeModelServer(port=port) as restarted_model:
        for task in tasks:
            host.wait_for_state(agent.id, task["id"], "COMPLETED", timeout=40)
    last_lines = [request.prompt.splitlines()[-1] for request in restarted_model.requests]
    assert last_lines == ["Hi", "task 1", "task 2", "task 3"]
    assert host.get_agent(agent.id)["error"] is None


def test_corrected_settings_end_a_wait_for_quota_at_once(create_agent):
    agent = create_agent()
    spent_quota = HttpError(429, "Check your plan.", "insufficient_quota", {"Retry-After": "500"})
    task = agent.run_task(
        lambda request: TextReply("Done.") if request.body["model"] == "paid" else spent_quota, wait=False
    )
    wait_for_status_text(agent, task, "insufficient_quota: Check your plan). Waiting: the next attempt is in 500 s.")
    agent.run_yakctl_json("set", agent.id, "--model", "paid")
    assert get_result_text(agent.wait_for_state(task, "COMPLETED")) == "Done."


def test_outage_in_a_turn_outlasts_its_timeout_and_repeats_no_call(create_agent):
    agent = create_agent("--policy", "open")
    agent.run_task(TextReply("Started."))
    agent.run_yakctl_json("set", agent.id, "--turn-timeout", "8")
    replies = iter([HttpError(503, headers={"Retry-After": "9"}), TextReply("Done.")])
    task = agent.run_task(call_shell("echo once >> log"), lambda _: next(replies))
    assert (get_task_state(task), get_result_text(task)) == ("COMPLETED", "Done.")
    assert (agent.workspace / "log").read_text() == "once\n"


def test_started_turn_yields_its_runtime_and_is_continued(one_runtime_host, model):
    agent = AgentClient(one_runtime_host, model, "--policy", "open")
    task = agent.run_task(call_shell("echo once >> log"), HttpError(502), wait=False)
    wait_for_status_text(agent, task, "HTTP 502")
    model.add_script("The model provider was unavailable", TextReply("Continued."))
    assert get_result_text(AgentClient(one_runtime_host, model).send("hello")) == "OK"
    assert (
        get_result_text(one_runtime_host.wait_for_state(agent.id, task["id"], "COMPLETED", timeout=40)) == "Continued."
    )
    assert (agent.workspace / "log").read_text() == "once\n"
