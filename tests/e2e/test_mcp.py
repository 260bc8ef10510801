"""The MCP tools, through the official client over both transports."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager

import anyio
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.host import BIN_DIRECTORY, HostProcess, create_repository, get_result_text, get_task_state
from tests.support.model_server import Barrier, TextReply, ToolCall, call_shell
from yak.wire.protocol.ledger_commands import SetContact

pytestmark = pytest.mark.anyio
on_both_transports = pytest.mark.parametrize("transport", ["http", "stdio"])
in_all_client_modes = pytest.mark.parametrize(
    ("transport", "mode"), [("http", "auto"), ("http", "legacy"), ("stdio", "legacy")]
)


class ToolClient:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, /, progress=None, **arguments):
        result = await self.client.call_tool(tool, arguments, progress_callback=progress)
        assert not result.is_error, result.content
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    async def call_expecting_error(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result.content
        return result.content[0].text


@asynccontextmanager
async def connect_tools(host, transport, cwd=None, headers=None, mode="auto"):
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
        if transport == "http":
            server = streamable_http_client(f"{host.url}/mcp", http_client=http)
        else:
            server = StdioServerParameters(
                command=str(BIN_DIRECTORY / "yakctl"), args=["mcp"], env=host.env, cwd=cwd or host.root
            )
        async with Client(server, mode=mode) as client:
            yield ToolClient(client)


@pytest.fixture(scope="module")
def token_host(tmp_path_factory):
    """Yield a host that requires its token, and the headers that carry it."""
    host = HostProcess(tmp_path_factory.mktemp("token"))
    try:
        host.start("--auth", "token").add_agent("app", "--backend", "echo", files={"a.py": "def zebra(): ...\n"})
        yield host, {"Authorization": f"Bearer {host.run_program('yakctl', 'token').stdout.strip()}"}
    finally:
        host.close()


@in_all_client_modes
async def test_tools_work_with_token_authentication(token_host, transport, mode):
    host, headers = token_host
    assert host.http.post("/mcp", json={}).status_code == 401
    assert host.http.post("/mcp", json={}, headers=headers | {"Origin": "http://example.invalid"}).status_code == 403
    async with connect_tools(host, transport, headers=headers, mode=mode) as tools:
        listed_tools = (await tools.client.list_tools()).tools
        mutating_names = {tool.name for tool in listed_tools if not tool.annotations.read_only_hint}
        assert (len(listed_tools), mutating_names) == (
            19,
            {"run", "answer_task", "cancel_task", "new_request", "request_step", "run_batch"},
        )
        assert [agent["id"] for agent in (await tools("list_agents"))["agents"]] == ["app"]
        assert (await tools("search", agent="app", text="zebra"))["hits"][0]["path"] == "a.py"
        assert (await tools("ask", agent="app", text='{"a": 1}'))["answer"] == '{"a": 1}'
        assert "/undo" in (await tools("run", agent="app", text="/help"))["answer"]


@on_both_transports
async def test_history_finds_a_task_whose_short_id_needs_no_agent(token_host, transport):
    host, headers = token_host
    async with connect_tools(host, transport, headers=headers) as tools:
        task_id = (await tools("run", agent="app", text=f"Marker-{transport}"))["task"]
        (task,) = (await tools("history", text=f"marker-{transport}", since="1h"))["tasks"]
        assert (task["agent"], task["task"], task["state"]) == ("app", task_id, "completed")
        assert (await tools("history", text=f"marker-{transport}", totals=True))["total"]["tasks"] == 1
        assert (await tools("follow_task", task=task_id[-8:]))["answer"] == f"Marker-{transport}"
        assert "is not an age" in await tools.call_expecting_error("history", since="soon")


@in_all_client_modes
async def test_long_answer_is_paginated(token_host, transport, mode):
    host, headers = token_host
    async with connect_tools(host, transport, headers=headers, mode=mode) as tools:
        text = "é" * 16_000 + "the end"
        first_page = await tools("run", agent="app", text=text)
        assert "offset 16000" in first_page["next"]
        second_page = await tools("follow_task", agent="app", task=first_page["task"], offset=16_000)
        assert first_page["answer"] + second_page["answer"] == text


@in_all_client_modes
async def test_invalid_arguments_return_tool_error(token_host, transport, mode):
    host, headers = token_host
    async with connect_tools(host, transport, headers=headers, mode=mode) as tools:
        assert "no agent 'nope'" in await tools.call_expecting_error("ask", agent="nope", text="Hello")
        assert "no agent 'nope'" in await tools.call_expecting_error("inbox", agent="nope")
        assert "agent" in await tools.call_expecting_error("run", text="Hello")
        assert "text" in await tools.call_expecting_error("run", agent="app", text=" ")
        assert "no argument 'work_tree'" in await tools.call_expecting_error(
            "run", agent="app", text="Hello", work_tree=True
        )
        assert "a question may not" in await tools.call_expecting_error("ask", agent="app", text="/undo")
        assert "missing" in await tools.call_expecting_error("follow_task", agent="app", task="missing")


async def test_stdio_starts_host_defaults_to_repository_and_survives_restart(unstarted_host):
    workspace = create_repository(unstarted_host.root / "here", {"src/a.py": "def zebra(): ...\n"})
    async with connect_tools(unstarted_host, "stdio", cwd=workspace / "src") as tools:
        assert (await tools("search", text="zebra"))["agent"] == "here"
        unstarted_host.run_yakctl_json("set", "here", "--backend", "echo")
        task = await tools("run", text="Before")
        unstarted_host.run_program("yakd", "restart")
        assert (await tools("follow_task", task=task["task"]))["answer"] == "Before"
        unstarted_host.run_program("yakd", "stop")
        assert (await tools("ask", text="After"))["answer"] == "After"


def test_host_and_cli_imports_do_not_load_sdk():
    code = "import sys, yak.supervisor.host, yak.cli.commands.mcp; sys.exit('mcp' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_call_from_agent_shell_is_attributed_to_agent(create_agent):
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_requests"}}
    script = f"import httpx, sys; print(httpx.post(sys.argv[1], json={body}, trust_env=False, timeout=60).text)"
    agent = create_agent("--policy", "open", files={"call.py": script})
    task = agent.run_task(
        call_shell(f"{sys.executable} call.py {agent.host.url}/mcp"), lambda request: TextReply(request.results[0])
    )
    assert "not its shell" in get_result_text(task)


@on_both_transports
async def test_granting_approval_is_forbidden(create_agent, transport):
    agent = create_agent("--policy", "ask")
    other_agent = create_agent("--backend", "echo")
    async with connect_tools(agent.host, transport) as tools:

        async def check_approval_is_forbidden(text):
            task = await tools("run", agent=agent.id, text=text)
            assert (task["state"], task["kind"]) == ("input-required", "approval")
            task_arguments = {"agent": agent.id, "task": task["task"]}
            assert "Only a person" in await tools.call_expecting_error("answer_task", **task_arguments, text="approve")
            question_arguments = task_arguments | {"question_id": task["question_id"]}
            assert "Only a person" in await tools.call_expecting_error(
                "answer_task", **question_arguments, text="Approve."
            )
            assert "question stands" in await tools.call_expecting_error(
                "answer_task", **task_arguments, text="/approve"
            )
            return task_arguments

        task_arguments = await check_approval_is_forbidden(
            agent.add_script(call_shell("touch made"), TextReply("Done."))
        )
        assert [entry["task"] for entry in (await tools("inbox", agent=agent.id))["waiting"]] == [
            task_arguments["task"]
        ]
        assert not (agent.workspace / "made").exists()
        agent.send("approve", taskId=task_arguments["task"])
        result = await tools("follow_task", **task_arguments)
        assert (result["verdict"], result["files"]) == ("unverified", [{"path": "made", "change": "added"}])

        task_arguments = await check_approval_is_forbidden(f"/plan {agent.add_script(TextReply('The plan.'))}")
        assert (await tools("answer_task", **task_arguments, text="deny"))["state"] == "canceled"

        task_arguments = await check_approval_is_forbidden(
            agent.add_script(ToolCall("yak_search", agent=other_agent.id, text="test"))
        )
        assert (await tools("cancel_task", **task_arguments))["state"] == "canceled"

        request_fields = {"agent": agent.id, "to": other_agent.id, "type": "change", "title": "Okapi", "goal": "A goal"}
        request = await tools("new_request", **request_fields, accept="touch accepted")
        (blocker,) = (await tools("wait_request", id=request["id"]))["needs"]
        assert (blocker["kind"], "touch accepted" in blocker["question"]) == ("approval", True)
        assert "Only a person" in await tools.call_expecting_error(
            "answer_task", agent=agent.id, task=blocker["task"], text="approve"
        )
        withdrawn_request = await tools("request_step", id=request["id"], agent=agent.id, step="withdraw")
        assert withdrawn_request["state"] == "withdrawn"
        assert not (agent.workspace / "accepted").exists()
        contacts = agent.run_yakctl_json("contacts")
        assert not [contact for contact in contacts if contact["from"] == agent.id and contact["approved"]]
        search_result = await tools("list_requests", text="okapi", agent=agent.id)
        assert [summary["id"] for summary in search_result["requests"]] == [request["id"]]


@on_both_transports
async def test_deciding_blocked_request_is_forbidden(create_agent, transport):
    agent = create_agent("--backend", "echo")
    other_agent = create_agent("--backend", "echo")
    async with connect_tools(agent.host, transport) as tools:
        decision_request = await tools(
            "new_request", agent=agent.id, type="decision", title="Which?", goal="A?", options=["A", "B"]
        )
        step = {"id": decision_request["id"], "option": "A"}
        assert "step" in await tools.call_expecting_error("request_step", **step, agent=agent.id, step="decide")
        assert "Only a person" in await tools.call_expecting_error(
            "request_step", **step, agent=other_agent.id, step="withdraw"
        )
        assert "Only a person" in await tools.call_expecting_error(
            "request_step", **step, agent=agent.id, step="reassign"
        )
        assert (await tools("show_request", id=decision_request["id"]))["state"] == "blocked"
        await tools("request_step", id=decision_request["id"], agent=agent.id, step="withdraw")


@on_both_transports
async def test_long_call_reports_progress_and_keeps_task_on_cancel(create_agent, transport):
    agent = create_agent()
    barrier = Barrier()

    def reply(request):
        if "Blue" in "".join(request.results):
            return TextReply("Blue it is.")
        return [barrier, ToolCall("ask_user", question="Which colour?")]

    async with connect_tools(agent.host, transport) as tools:
        prompt = agent.add_script(reply)
        task = await tools("run", agent=agent.id, text=prompt, wait_seconds=0)
        task_arguments = {"agent": agent.id, "task": task["task"]}
        assert "follow_task" in task["next"]

        with anyio.CancelScope() as cancel_scope:

            async def cancel_call(progress, total, message):
                cancel_scope.cancel()

            await tools("follow_task", progress=cancel_call, **task_arguments)
        assert get_task_state(agent.get_task({"id": task["task"]})) in ("SUBMITTED", "WORKING")

        progress_messages = []

        async def release_barrier(progress, total, message):
            progress_messages.append(message)
            barrier.release.set()

        paused_result = await tools("follow_task", progress=release_barrier, **task_arguments)
        assert task["task"] in progress_messages[0]
        assert paused_result["question"] == "Which colour?"
        result = await tools("answer_task", **task_arguments, text="Blue", question_id=paused_result["question_id"])
        assert (result["state"], result["answer"]) == ("completed", "Blue it is.")
        assert "not a person" in agent.model.get_last_request(prompt).results[0]


async def test_blocked_task_lists_its_blockers(create_agent):
    agent = create_agent("--policy", "ask")
    other_agent = create_agent("--backend", "echo")
    agent.host.call_control(SetContact(agent.id, other_agent.id, True))
    request_fields = ToolCall(
        "yak_request", to=other_agent.id, type="change", title="A title", goal="A goal", accept="touch accepted"
    )
    async with connect_tools(agent.host, "http") as tools:
        task = await tools("run", agent=agent.id, text=agent.add_script(request_fields, TextReply("Waiting.")))
        assert "touch accepted" in task["needs"][0]["question"]
        await tools("cancel_task", agent=agent.id, task=task["task"])


async def test_run_with_accept_runs_acceptance_command(create_agent):
    agent = create_agent("--policy", "open")
    prompt = agent.add_script(call_shell("touch created.txt"), TextReply("Done."))
    async with connect_tools(agent.host, "http") as tools:
        assert "accept" in await tools.call_expecting_error("run", agent=agent.id, text=prompt, accept=" ")
        result = await tools("run", agent=agent.id, text=prompt, accept="test -f created.txt")
    assert result["verdict"] == "verified"
    assert [(check["command"], check["after"]) for check in result["checks"]] == [("test -f created.txt", "passed")]


@pytest.mark.parametrize("checks", [True, False])
async def test_run_executes_project_checks_unless_disabled(create_agent, tmp_path, checks):
    marker_path = tmp_path / "check-ran"
    agent = create_agent("--policy", "open", "--check", f"touch {marker_path}")
    prompt = agent.add_script(call_shell("touch created.txt"), TextReply("Done."))
    async with connect_tools(agent.host, "http") as tools:
        result = await tools("run", agent=agent.id, text=prompt, checks=checks)
    assert result["files"] == [{"path": "created.txt", "change": "added"}]
    assert result["verdict"] == ("verified" if checks else "unverified")
    assert marker_path.exists() == checks


async def test_request_step_with_stale_move_is_rejected(create_agent):
    sender = create_agent("--backend", "echo")
    recipient = create_agent("--backend", "echo", "--requests", "person")
    sender.host.call_control(SetContact(sender.id, recipient.id, True))
    async with connect_tools(sender.host, "http") as tools:
        request = await tools("new_request", agent=sender.id, to=recipient.id, title="A title", goal="A goal")
        stale_move = request.get("move", 0)  # A result omits the fields that are 0.
        discussed_request = await tools(
            "request_step", id=request["id"], agent=recipient.id, step="discuss", text="Why?"
        )
        assert discussed_request["move"] > stale_move

        withdrawal = {"id": request["id"], "agent": sender.id, "step": "withdraw"}
        assert request["id"] in await tools.call_expecting_error("request_step", **withdrawal, move=stale_move)
        current_request = await tools("show_request", id=request["id"])
        assert current_request["state"] != "withdrawn"
        result = await tools("request_step", **withdrawal, move=current_request["move"])
        assert result["state"] == "withdrawn"
