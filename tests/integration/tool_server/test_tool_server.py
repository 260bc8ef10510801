import asyncio
import json
import shlex
from contextlib import AsyncExitStack, asynccontextmanager
from subprocess import PIPE

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from tests.support.backend import RecordingListener
from tests.support.host import create_repository
from yak.actors.backends.base import ToolDefinition, TurnInput, TurnPaused
from yak.actors.backends.tool_server import connection
from yak.actors.backends.tool_server.calls import (
    MAX_ARGUMENT_BYTES,
    MAX_RESULT_BYTES,
    NO_TURN_RESULT,
    PENDING_RESULT,
    QUESTION_TOOL,
)
from yak.actors.backends.tool_server.server import BackendTool, ToolServer

pytestmark = [pytest.mark.integration, pytest.mark.anyio]

SECRET = "k8Jq2mZx7Lw4Rt9Vb3Ny"
ECHO_TOOL = ToolDefinition("yak_echo", "Echoes.", {"type": "object"})
OTHER_TOOL = ToolDefinition("yak_other", "Echoes too.", {"type": "object"})
QUESTION = {"question": "Which colour?", "choices": ["red", "blue"], "allow_freeform": False}


class WaitingListener(RecordingListener):
    def __init__(self):
        super().__init__()
        self.questions = asyncio.Queue()
        self.answer = asyncio.get_running_loop().create_future()

    async def request_input(self, question, choices, *, allow_freeform):
        self.questions.put_nowait((question, choices, allow_freeform))
        return await self.answer


class Agent:
    """Speaks JSON-RPC to a server through a real relay."""

    def __init__(self, server, command, relay, directory):
        self.server = server
        self.command = command
        self.relay = relay
        self.listener = WaitingListener()
        self.errors = asyncio.Queue()
        self._directory = directory

    def bind_turn(self, tools=(ECHO_TOOL,)):
        turn = TurnInput("main", self._directory, "", tools=tools)
        return self.server.bind_turn(turn, self.listener, self.errors.put_nowait)

    def send_message(self, method, params=None, **fields):
        self.relay.stdin.write(json.dumps({"method": method, "params": params, **fields}).encode() + b"\n")

    def start_call(self, name, arguments, request_id=1):
        self.send_message("tools/call", {"name": name, "arguments": arguments}, id=request_id)

    async def read_message(self):
        return json.loads(await self.relay.stdout.readline())

    async def read_text(self):
        return (await self.read_message())["result"]["content"][0]["text"]

    async def call_tool(self, name, arguments):
        self.start_call(name, arguments)
        return await self.read_text()

    async def assert_no_pending_reply(self):
        self.send_message("ping", id="ping")
        assert (await self.read_message())["id"] == "ping"


@pytest.fixture
def directory(tmp_path):
    return create_repository(tmp_path / "project", {"a.txt": "a\n"})


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
def open_agent(directory, tmp_path):
    @asynccontextmanager
    async def open_agent(**options):
        server = ToolServer((ECHO_TOOL,), tmp_path / "overflow", **options)
        command = await server.start_listening()
        relay = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
        try:
            agent = Agent(server, command, relay, directory)
            await agent.assert_no_pending_reply()
            yield agent
        finally:
            await server.close()
            await relay.stdout.read()
            await relay.wait()  # closing the server ends its relay

    return open_agent


async def ping_through_shell(script):
    process = await asyncio.create_subprocess_shell(script, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    process.stdin.write(b'{"id": 1, "method": "ping"}\n')
    reply = await process.stdout.readline()
    process.stdin.close()
    await process.wait()
    return reply


async def test_sdk_client_lists_and_calls_tools(open_agent):
    async with open_agent() as agent, AsyncExitStack() as stack:
        parameters = StdioServerParameters(command=agent.command[0], args=agent.command[1:])
        streams = await stack.enter_async_context(stdio_client(parameters, errlog=None))
        session = await stack.enter_async_context(ClientSession(*streams))
        await session.initialize()
        assert [tool.name for tool in (await session.list_tools()).tools] == [QUESTION_TOOL.name, "yak_echo"]
        async with agent.bind_turn():
            result = await session.call_tool("yak_echo", {"text": "é"})
        assert result.content[0].text == "yak_echo got {'text': 'é'}"
        assert (await session.call_tool("yak_echo", {})).is_error


async def test_result_is_redacted_before_it_is_shortened(open_agent, directory, tmp_path):
    async with open_agent() as agent, agent.bind_turn():
        (directory / ".env").write_text(f"API_TOKEN={SECRET}\n")
        assert "yakd-redacted" in await agent.call_tool("yak_echo", {"text": SECRET})
        text = await agent.call_tool("yak_echo", {"text": f"{SECRET} and more " * 5000})
    (saved_file,) = (path for path in (tmp_path / "overflow").rglob("*") if path.is_file())
    assert len(text) < MAX_RESULT_BYTES
    assert str(saved_file) in text
    assert SECRET[:8] not in text + saved_file.read_text()


async def test_bad_calls_are_refused_and_keep_the_connection(open_agent):
    async with open_agent() as agent, agent.bind_turn():
        assert "not available" in await agent.call_tool("yak_other", {})
        assert "question" in await agent.call_tool(QUESTION_TOOL.name, {"question": " "})
        assert "exceed" in await agent.call_tool("yak_echo", {"text": "x" * MAX_ARGUMENT_BYTES})
        for line in (b"{\n", b'{"id":1,"method":"resources/list"}\n', b'{"id":1,"method":"tools/call"}\n'):
            agent.relay.stdin.write(line)
            assert "error" in await agent.read_message()
        assert await agent.call_tool("yak_echo", {}) == "yak_echo got {}"
        assert agent.errors.empty()


async def test_repeated_question_rejoins_its_wait(open_agent):
    async with open_agent(max_wait_seconds=0) as agent, agent.bind_turn():
        for _ in range(2):
            assert await agent.call_tool(QUESTION_TOOL.name, QUESTION) == PENDING_RESULT.text
        agent.listener.answer.set_result("blue")
        while (text := await agent.call_tool(QUESTION_TOOL.name, QUESTION)) == PENDING_RESULT.text:
            pass
    assert text == "blue"
    assert agent.listener.questions.get_nowait() == ("Which colour?", ["red", "blue"], False)
    assert agent.listener.questions.empty()


async def test_question_sends_progress_and_survives_the_agents_timeout(open_agent, monkeypatch):
    monkeypatch.setattr(connection, "PROGRESS_INTERVAL_SECONDS", 0.01)
    async with open_agent() as agent, agent.bind_turn():
        params = {"name": QUESTION_TOOL.name, "arguments": QUESTION, "_meta": {"progressToken": 7}}
        agent.send_message("tools/call", params, id=1)
        assert (await agent.read_message())["params"] == {"progressToken": 7, "progress": 1}
        agent.send_message("notifications/cancelled", {"requestId": 1})
        agent.send_message("ping", id=2)
        while "id" not in await agent.read_message():
            pass
        agent.listener.answer.set_result("red")
        assert await agent.call_tool(QUESTION_TOOL.name, QUESTION) == "red"
    assert agent.listener.questions.qsize() == 1


async def test_pause_withholds_replies_until_the_turn_ends(open_agent):
    async with open_agent() as agent:
        async with agent.bind_turn():
            agent.start_call("yak_echo", {"pause": True})
            assert isinstance(await agent.errors.get(), TurnPaused)
            agent.start_call(QUESTION_TOOL.name, QUESTION, request_id=2)
            await agent.assert_no_pending_reply()
        assert [await agent.read_text(), await agent.read_text()] == [NO_TURN_RESULT.text] * 2
        assert agent.listener.questions.empty()
        async with agent.bind_turn():
            assert await agent.call_tool("yak_echo", {}) == "yak_echo got {}"


async def test_turn_waits_for_the_agent_to_list_changed_tools(open_agent):
    async with open_agent() as agent, AsyncExitStack() as stack:
        agent.send_message("tools/list", id=1)
        await agent.read_message()
        binding = asyncio.create_task(stack.enter_async_context(agent.bind_turn((OTHER_TOOL,))))
        assert (await agent.read_message())["method"] == "notifications/tools/list_changed"
        assert not binding.done()
        agent.send_message("tools/list", id=2)
        assert (await agent.read_message())["result"]["tools"][-1]["name"] == "yak_other"
        await binding
        assert "not available" in await agent.call_tool("yak_echo", {})


async def test_cancel_stops_a_backend_tool(open_agent):
    events = asyncio.Queue()

    async def wait_forever(_):
        events.put_nowait("started")
        try:
            await asyncio.Future()
        finally:
            events.put_nowait("stopped")

    async with open_agent(backend_tools=[BackendTool(OTHER_TOOL, wait_forever)]) as agent, agent.bind_turn():
        agent.start_call("yak_other", {})
        assert await events.get() == "started"
        agent.send_message("notifications/cancelled", {"requestId": 1})
        assert await events.get() == "stopped"


async def test_hook_runs_only_during_a_turn(open_agent):
    async def reverse_text(arguments):
        return arguments["text"][::-1]

    async with open_agent(hooks={"reverse": reverse_text}) as agent:
        async with agent.bind_turn():
            assert await agent.call_tool("reverse", {"text": "\ud83db😀"}) == "😀b\ufffd"
        assert await agent.call_tool("reverse", {"text": "abç"}) == NO_TURN_RESULT.text


async def test_only_a_child_of_the_agent_is_admitted(open_agent):
    async with open_agent() as agent:
        command = shlex.join(agent.command)
        assert b'"result"' in await ping_through_shell(f"exec {command}")
        assert await ping_through_shell(f"{command}; exit $?") == b""
