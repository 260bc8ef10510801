"""What every backend must do. To cover a new backend, add one line to `CAPABILITIES`."""

import asyncio
from typing import get_args, get_type_hints

import pytest

from tests.support.backend import RecordingListener, open_backend
from tests.support.host import is_process_alive, wait_until
from tests.support.model_server import Barrier, TextReply, ToolCall, call_shell, echo_tool_result
from yak.actors.backends.base import MAIN_CONVERSATION, Permission, TurnPaused
from yak.actors.backends.registry import needs_runtime
from yak.actors.policy.actions import ShellAction
from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import AgentSettings

pytestmark = pytest.mark.anyio

CAPABILITIES = {
    "echo": set(),
    "acp": {"history"},
    "copilot": {"history", "tools"},
    "claude": {"history", "tools"},
    "codex": {"history", "tools"},
}


def require_capability(capability):
    """Return a mark that runs a test only for the backends that have `capability`."""
    names = [name for name, capabilities in CAPABILITIES.items() if capability in capabilities]
    return pytest.mark.parametrize("backend_name", names)


def script_echo(model, *lines, then=()):
    """Return a prompt to which every backend responds with that prompt, one chunk for each of `lines`."""
    return model.add_script("".join(lines), [TextReply(*lines), *then])


class SignallingListener(RecordingListener):
    def __init__(self):
        super().__init__()
        self.received_text = asyncio.Event()

    def append_text(self, delta):
        super().append_text(delta)
        self.received_text.set()


class WaitingListener(RecordingListener):
    """Makes each question, and each command that contains `risky`, wait for the future `response`."""

    def __init__(self):
        super().__init__()
        self.is_waiting = asyncio.Event()
        self.response = asyncio.get_running_loop().create_future()
        self.finished_actions = asyncio.Queue()
        self.call_completed = asyncio.Event()

    def update_tool_call(self, call_id, update):
        if update.status == "completed":
            self.call_completed.set()

    async def authorize_tool_call(self, action, requires_approval=False):
        return await self.request_input() if "risky" in action.command else Permission()

    async def request_input(self, *_, **__):
        self.is_waiting.set()
        return await self.response

    async def flush_changes(self, *finished_actions):
        for action in finished_actions:
            self.finished_actions.put_nowait(action)


@pytest.fixture(params=CAPABILITIES)
def backend_name(request):
    return request.param


@pytest.fixture
async def agent(backend_name, tmp_path, copilot_runtime_path, model, monkeypatch):
    async with open_backend(backend_name, tmp_path, model, copilot_runtime_path, monkeypatch) as fixture:
        yield fixture


async def assert_turn_completes(agent, model):
    assert (await agent.run_turn(script_echo(model, "next turn"))).response_text == "next turn"


def test_suite_covers_every_backend_setting():
    assert set(get_args(get_type_hints(AgentSettings)["backend"])) == CAPABILITIES.keys()


async def test_new_backend_starts_no_process(agent, backend_name):
    assert agent.backend.needs_runtime == needs_runtime(backend_name)
    assert agent.processes == []


async def test_turn_streams_text_in_order(agent, model):
    await agent.backend.warm_up()
    listener = await agent.run_turn(script_echo(model, "first\n", "zweite Größe\n", "third"))
    assert listener.messages == [["first\n", "zweite Größe\n", "third"]]


async def test_close_stops_every_process_and_backend_is_reusable(agent, model):
    await agent.backend.close()
    await assert_turn_completes(agent, model)
    await agent.backend.close()
    wait_until(lambda: not agent.processes)
    await assert_turn_completes(agent, model)


async def test_cancel_stops_the_turn_and_the_next_turn_completes(agent, model):
    listener = SignallingListener()
    prompt = script_echo(model, *["line\n"] * 50, "end", then=[Barrier()])
    turn = asyncio.create_task(agent.run_turn(prompt, listener=listener))
    await listener.received_text.wait()
    turn.cancel()
    with pytest.raises(asyncio.CancelledError):
        await turn
    text_at_cancel = listener.response_text
    await assert_turn_completes(agent, model)
    assert listener.response_text == text_at_cancel


async def test_listener_error_ends_the_turn(agent, model):
    class FailingListener(RecordingListener):
        def append_text(self, delta):
            raise YakError(ErrorCode.WORK_FAILED, "Too long.")

    with pytest.raises(YakError, match="Too long"):
        await agent.run_turn(script_echo(model, "some text"), listener=FailingListener())
    await assert_turn_completes(agent, model)


async def test_conversation_continues_after_compact_and_delete(agent, model):
    assert await agent.backend.compact_conversation("unknown", agent.workspace) == 0
    await agent.backend.delete_conversation("unknown")
    await assert_turn_completes(agent, model)
    assert await agent.backend.compact_conversation(MAIN_CONVERSATION, agent.workspace) >= 0
    await assert_turn_completes(agent, model)
    await agent.backend.delete_conversation(MAIN_CONVERSATION)
    await assert_turn_completes(agent, model)


async def test_concurrent_conversations_get_their_own_text(agent, model):
    prompts = {name: script_echo(model, f"{name} 1\n", f"{name} 2") for name in ("apples", "plums", "figs")}
    listeners = await asyncio.gather(*(agent.run_turn(prompt, name) for name, prompt in prompts.items()))
    assert [listener.response_text for listener in listeners] == list(prompts.values())


@require_capability("history")
async def test_history_survives_a_new_instance_until_deleted(agent, model):
    await agent.run_turn("remember apples")
    await agent.restart()
    await agent.run_turn("which fruit")
    assert "apples" in model.get_last_request().text
    await agent.backend.delete_conversation(MAIN_CONVERSATION)
    await agent.run_turn("which fruit")
    assert "apples" not in model.get_last_request().text


@require_capability("tools")
async def test_refused_command_does_not_run(agent, model):
    prompt = model.add_script("create it", call_shell("touch created"), TextReply("Refused."))
    listener = await agent.run_turn(prompt, listener=RecordingListener(lambda _: "Not allowed."))
    assert listener.actions == [ShellAction("touch created")]
    assert not (agent.workspace / "created").exists()


@require_capability("tools")
async def test_cancel_kills_the_running_command(agent, model):
    turn = agent.start_turn(model.add_script("wait", call_shell("echo $$ > pid; sleep 500")))
    pid = await agent.wait_for_pid("pid")
    turn.cancel()
    await asyncio.wait([turn])
    await asyncio.to_thread(wait_until, lambda: not is_process_alive(pid))


@require_capability("tools")
async def test_waiting_call_leaves_other_commands_running_and_needs_no_model_call(agent, model):
    listener = WaitingListener()
    server = call_shell("echo $$ > pid; sleep 500", mode="async")
    calls = [call_shell("touch parallel"), call_shell("touch risky")]
    turn = asyncio.create_task(agent.run_turn(model.add_script("serve", server, calls, [Barrier()]), listener=listener))
    await listener.is_waiting.wait()
    assert await listener.finished_actions.get() == ShellAction("touch parallel")
    assert is_process_alive(await agent.wait_for_pid("pid"))
    assert not (agent.workspace / "risky").exists()
    listener.response.set_result(Permission())
    assert await listener.finished_actions.get() == ShellAction("touch risky")
    assert (agent.workspace / "risky").exists()
    await asyncio.to_thread(wait_until, lambda: len(model.requests) == 3)
    assert len(model.requests[2].results) == 3
    turn.cancel()
    await asyncio.wait([turn])


@require_capability("tools")
async def test_answer_is_the_result_of_the_question(agent, model):
    listener = WaitingListener()
    listener.response.set_result("ultramarine")
    await agent.run_turn(
        model.add_script("ask", ToolCall("ask_user", question="Which?"), echo_tool_result), listener=listener
    )
    assert "ultramarine" in listener.response_text


@require_capability("tools")
@pytest.mark.parametrize("is_killed", [False, True])
async def test_result_of_a_parallel_call_survives_the_end_of_a_wait(agent, model, is_killed):
    listener = WaitingListener()
    prompt = model.add_script("build", [call_shell("echo built-$((6 * 7))"), call_shell("touch risky")])
    turn = asyncio.create_task(agent.run_turn(prompt, listener=listener))
    await listener.is_waiting.wait()
    await listener.finished_actions.get()
    if is_killed:
        await listener.call_completed.wait()
        await agent.backend.save_conversation(MAIN_CONVERSATION)
        agent.runtime_process.kill()
    else:
        listener.response.set_exception(TurnPaused())
    with pytest.raises(YakError if is_killed else TurnPaused):
        await turn
    await agent.restart()
    await assert_turn_completes(agent, model)
    assert "built-42" in model.get_last_request().text
    assert not (agent.workspace / "risky").exists()
