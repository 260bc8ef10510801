import asyncio

import pytest

from tests.support.backend import RecordingListener
from tests.support.host import is_process_alive
from tests.support.model_server import TextReply, ToolCall, call_shell
from yak.actors.backends.base import Permission, TurnPaused
from yak.actors.backends.copilot import session
from yak.wire.errors import ErrorCode, YakError

pytestmark = pytest.mark.anyio


def assert_every_call_has_a_result(request):
    messages = request.body["messages"]
    calls = [tool_call["id"] for message in messages for tool_call in message.get("tool_calls", ())]
    assert calls
    assert sorted(calls) == sorted(message["tool_call_id"] for message in messages if message["role"] == "tool")


async def test_input_request_pauses_and_the_conversation_continues(agent, model):
    with pytest.raises(TurnPaused) as paused:
        await agent.run_turn(
            model.add_script(
                "paint", ToolCall("ask_user", question="Which?", choices=["red", "blue"]), TextReply("No.")
            )
        )
    assert paused.value.args == ("Which?", ["red", "blue"], True)
    assert len(model.requests) == 1
    assert (await agent.run_turn("red")).response_text == "OK"
    assert_every_call_has_a_result(model.get_last_request())


@pytest.mark.parametrize("delegated", [False, True])
async def test_pause_lets_running_calls_finish_and_saves_history(agent, model, delegated):
    class PausingListener(RecordingListener):
        async def authorize_tool_call(self, action, requires_approval):
            if "risky" in action.command:
                await agent.wait_for_pid("slow")
                asyncio.get_running_loop().call_later(0.2, (agent.workspace / "go").touch)
                raise TurnPaused
            return Permission()

    risky = call_shell("touch risky")
    if delegated:
        model.add_script("inner job", risky, TextReply("No."))
        risky = ToolCall("task", agent_type="general-purpose", name="helper", description="Help", prompt="inner job")
    slow = call_shell("echo $$ > slow; until [ -e go ]; do sleep 0.02; done; echo built-$((6 * 7))")
    server = call_shell("echo $$ > server; sleep 500", mode="async", detach=True)
    with pytest.raises(TurnPaused):
        await agent.run_turn(
            model.add_script("build", server, [slow, risky], TextReply("No.")), listener=PausingListener()
        )
    assert len(model.requests) == 2 + delegated
    assert is_process_alive(await agent.wait_for_pid("server"))
    agent.runtime_process.kill()
    await agent.restart()
    assert (await agent.run_turn("go on")).messages == [["OK"]]
    assert_every_call_has_a_result(model.get_last_request())
    assert "built-42" in model.get_last_request().text
    assert not (agent.workspace / "risky").exists()


async def test_tool_call_over_the_limit_does_not_run(agent, model):
    class LimitedListener(RecordingListener):
        def start_tool_call(self, call):
            if self.progress_lines:
                raise YakError(ErrorCode.WORK_FAILED, "Too many.")
            super().start_tool_call(call)

    prompt = model.add_script(
        "work", call_shell("touch first"), ToolCall("create", path=f"{agent.workspace}/second", file_text="")
    )
    with pytest.raises(YakError, match="Too many"):
        await agent.run_turn(prompt, listener=LimitedListener())
    assert (await agent.run_turn("hello")).response_text == "OK"
    assert [(agent.workspace / name).exists() for name in ("first", "second")] == [True, False]


async def test_pause_waits_for_a_command_that_outlasted_its_call(agent, model, monkeypatch):
    monkeypatch.setattr(session, "POLL_INTERVAL_SECONDS", 0.05)

    class InputListener(RecordingListener):
        async def request_input(self, *_, **__):
            asyncio.get_running_loop().call_later(0.3, (agent.workspace / "go").touch)
            raise TurnPaused

    slow = call_shell("echo $$ > slow; until [ -e go ]; do sleep 0.02; done; touch built")
    prompt = model.add_script("build", slow, ToolCall("ask_user", question="Which?"), TextReply("No."))
    turn = asyncio.create_task(agent.run_turn(prompt, listener=InputListener()))
    await agent.wait_for_pid("slow")
    await agent.move_command_to_background()
    with pytest.raises(TurnPaused):
        await turn
    assert (agent.workspace / "built").exists()
    assert len(model.requests) == 2
    assert (await agent.run_turn("red")).messages == [["OK"]]
