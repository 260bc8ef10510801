"""Sending messages end to end, with the CLI, the official A2A client and the real Copilot runtime."""

import asyncio

import httpx
import psutil
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import Message, Part, Role, SendMessageRequest, TaskState

from tests.support.host import get_result_text, get_status_text, get_task_state, is_process_alive, wait_until
from tests.support.model_server import Barrier, ReasoningReply, TextReply, ToolCall, call_shell


async def collect_stream_events(url, binding, text):
    async with httpx.AsyncClient(timeout=60, trust_env=False) as http_client:
        client = await create_client(url, ClientConfig(httpx_client=http_client, supported_protocol_bindings=[binding]))
        request = SendMessageRequest(message=Message(message_id="m", role=Role.ROLE_USER, parts=[Part(text=text)]))
        return [event async for event in client.send_message(request)]


def test_two_agents_answer_edit_and_run_commands_in_separate_processes(copilot_host, model):
    host = copilot_host
    bindings = {"app": "HTTP+JSON", "lib": "JSONRPC"}
    workspaces = {name: host.add_agent(name) for name in bindings}
    for name, workspace in workspaces.items():
        model.add_script(
            f"work on {name}",
            [
                ReasoningReply("private thoughts"),
                TextReply("Let me look."),
                ToolCall("create", path=f"{workspace}/new.txt", file_text=name),
            ],
            call_shell("cat new.txt > copy.txt; echo raw-$((6*7))"),
            TextReply("All ", "done ", f"in {name}."),
        )

    async def send_concurrently():
        coroutines = (
            collect_stream_events(host.get_agent(name)["url"], bindings[name], f"work on {name}") for name in bindings
        )
        return await asyncio.gather(*coroutines)

    for (name, workspace), events in zip(workspaces.items(), asyncio.run(send_concurrently()), strict=True):
        assert events[0].task.status.state == TaskState.TASK_STATE_SUBMITTED
        assert events[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED
        chunks = [event.artifact_update for event in events if event.HasField("artifact_update")]
        result_chunks = [chunk for chunk in chunks if chunk.artifact.name == "Result"]
        assert [(chunk.artifact.parts[0].text, chunk.append) for chunk in result_chunks] == [
            ("Let me look.", False),
            ("All ", False),
            ("done ", True),
            (f"in {name}.", True),
            ("", True),
        ]
        assert (workspace / "copy.txt").read_text() == name
        task = host.get_task(name, events[0].task.id)
        assert get_result_text(task) == f"All done in {name}."
        assert "Let me look." in str(task["history"])
        assert not any(secret in f"{events}{task}" for secret in ("private thoughts", "raw-42"))
        assert "$((" in f"{events}"  # the owner's progress line names the command
    assert len({host.get_agent(name)["pid"] for name in bindings} - {None}) == 2


def test_tasks_run_in_order_and_a_queued_task_can_be_cancelled(copilot_host, model):
    host = copilot_host
    barrier = Barrier()
    host.add_agent("app")
    first = host.send("app", model.add_script("first job", [barrier, TextReply("one")]), wait=False)
    assert barrier.reached.wait(60)
    second, third, fourth = (
        host.send("app", f"{ordinal} job", wait=False) for ordinal in ("second", "third", "fourth")
    )
    status = host.send("app", "/status")["parts"][1]["data"]
    assert (status["running"], status["queued"]) == (1, 3)
    assert get_task_state(host.run_yakctl_json("cancel", third["id"], "-a", "app")) == "CANCELED"
    host.run_yakctl_json("set", "app", "--model", "another")
    barrier.release.set()
    for task in (first, second, fourth):
        host.wait_for_state("app", task["id"], "COMPLETED")
    model_requests = [(request.body["model"], request.prompt.split()[-2]) for request in model.requests]
    assert model_requests == [("scripted", "first"), ("another", "second"), ("another", "fourth")]


def test_send_to_a_full_queue_is_rejected(create_agent):
    agent = create_agent()
    barrier = Barrier()
    agent.run_task(barrier, wait=False)
    assert barrier.reached.wait(60)
    for _ in range(256):
        agent.send("more", wait=False)
    with pytest.raises(AssertionError, match="queue is full"):
        agent.send("too many", wait=False)
    agent.run_yakctl_json("remove", agent.id)


def test_conversation_survives_a_restart_until_new_session(copilot_host, model):
    host = copilot_host
    host.add_agent("app")
    host.send("app", "remember the walrus")
    host.run_program("yakd", "stop")
    host.start().send("app", "what was it")
    assert "walrus" in model.get_last_request("what was it").text
    assert "new conversation" in host.send("app", "/new-session")["parts"][0]["text"]
    assert get_task_state(host.send("app", "/usr/bin is no command")) == "COMPLETED"
    assert "walrus" not in model.get_last_request("no command").text


def test_removing_an_agent_cancels_its_tasks_and_kills_its_commands(create_agent):
    agent = create_agent()
    host = agent.host
    workspace = agent.workspace
    running_task = agent.run_task(call_shell("echo $$ > pid; sleep 600"), wait=False)
    queued_task = agent.send("later", wait=False)
    pid = int(wait_until(lambda: (workspace / "pid").exists() and (workspace / "pid").read_text()))
    pids = [pid, *(child.pid for child in psutil.Process(host.get_agent(agent.id)["pid"]).children(recursive=True))]
    host.run_yakctl_json("remove", agent.id)
    wait_until(lambda: not any(map(is_process_alive, pids)), timeout=20)
    host.run_yakctl_json("add", workspace)
    assert [get_task_state(agent.get_task(task)) for task in (running_task, queued_task)] == ["CANCELED", "CANCELED"]


def test_task_without_a_model_fails_with_setup_instructions(unstarted_host, copilot_runtime_path):
    unstarted_host.env["COPILOT_CLI_PATH"] = str(copilot_runtime_path)
    unstarted_host.start().add_agent("app")
    task = unstarted_host.send("app", "hello")
    assert get_task_state(task) == "FAILED"
    assert get_status_text(task).startswith("No model is set up.")
    assert "--provider-url" in get_status_text(task)
