import asyncio

import pytest
from msgspec.structs import replace

from tests.support.in_process_actor import run_actor
from yak.actors.backends.base import TurnPaused
from yak.actors.execution.turns import suspension
from yak.actors.policy.actions import ShellAction
from yak.wire.a2a.types import TaskState, join_text_parts
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.input_requests import InputRequest
from yak.wire.protocol.frames import ActorStatus, Configure, Shutdown
from yak.wire.protocol.operations import SendMessage

pytestmark = pytest.mark.anyio


class QuestionTurn:
    """A script that asks a question and responds with the answer. If paused, it ends once `may_end` is set."""

    def __init__(self):
        self.paused = asyncio.Event()
        self.may_end = asyncio.Event()
        self.may_end.set()

    async def __call__(self, listener):
        try:
            listener.append_text(await listener.request_input("Colour?", [], allow_freeform=True))
        except TurnPaused:
            self.paused.set()
            await self.may_end.wait()
            raise


async def send_answer(actor, task, text="Blue"):
    return await actor.send(SendMessage.from_answer(text, task.id, InputRequest.from_status(task.status).request_id))


async def assert_answer_starts_a_turn(actor, task):
    assert (await send_answer(actor, task)).status.state is TaskState.COMPLETED
    assert [prompt.count("The answer:\nBlue") for prompt in actor.backend.prompts] == [0, 1]


async def test_wait_counts_toward_neither_the_timeout_nor_the_duration(tmp_path):
    async with run_actor(tmp_path, QuestionTurn(), turn_timeout=1) as actor:
        task = await actor.send("go")
        usage = actor.context.task_manager.active_tasks[task.id].execution.turn.usage
        assert actor.context.get_status() == ActorStatus(suspended=1)
        await asyncio.sleep(1.2)
        task = await send_answer(actor, task)
    assert (task.status.state, actor.backend.prompts) == (TaskState.COMPLETED, ["go"])
    assert usage.seconds < 1.2


async def test_suspension_timeout_pauses_the_task(tmp_path, monkeypatch):
    monkeypatch.setattr(suspension, "SUSPENSION_TIMEOUT_SECONDS", 0.01)
    turn = QuestionTurn()
    async with run_actor(tmp_path, turn) as actor:
        task = await actor.send("go")
        await turn.paused.wait()
        await actor.context.scheduler.join()
        assert not actor.context.get_status().is_busy
        await assert_answer_starts_a_turn(actor, task)


async def test_suspension_timeout_fails_a_task_that_waits_for_an_elicitation(tmp_path, monkeypatch):
    monkeypatch.setattr(suspension, "SUSPENSION_TIMEOUT_SECONDS", 0.01)
    async with run_actor(tmp_path, lambda listener: listener.request_elicitation("shop", "Name?", None)) as actor:
        task = await actor.send("go")
        await actor.context.scheduler.join()
        status = actor.context.store.get_task(task.id, 0).status
    assert status.state is TaskState.FAILED
    assert "Nobody answered the MCP server shop" in join_text_parts(status.message.parts)


async def test_answer_while_the_turn_is_ending_is_applied_once(tmp_path):
    turn = QuestionTurn()
    turn.may_end.clear()
    async with run_actor(tmp_path, turn) as actor:
        task = await actor.send("go")
        actor.context.task_runner.pause_suspended_turns()
        await turn.paused.wait()
        asyncio.get_running_loop().call_soon(turn.may_end.set)
        await assert_answer_starts_a_turn(actor, task)


@pytest.mark.parametrize("is_changed", [False, True])
async def test_only_changed_settings_pause_the_task(tmp_path, is_changed):
    async with run_actor(tmp_path, QuestionTurn()) as actor:
        task = await actor.send("go")
        config = actor.context.config
        settings = replace(config.settings, policy="read-only" if is_changed else config.settings.policy)
        actor.actor.handle_frame(Configure(replace(config, settings=settings)))
        assert (await send_answer(actor, task)).status.state is TaskState.COMPLETED
    assert len(actor.backend.prompts) == 1 + is_changed


async def test_backend_failure_during_the_wait_leaves_the_task_waiting(tmp_path):
    crashed = asyncio.Event()

    async def ask_then_crash(listener):
        question = asyncio.create_task(listener.request_input("Colour?", [], allow_freeform=True))
        await crashed.wait()
        question.cancel()
        raise YakError(ErrorCode.WORK_FAILED, "The runtime exited.")

    async with run_actor(tmp_path, ask_then_crash) as actor:
        task = await actor.send("go")
        crashed.set()
        await actor.context.scheduler.join()
        await assert_answer_starts_a_turn(actor, task)


@pytest.mark.parametrize("mode", ["drain", "stop"])
async def test_shutdown_leaves_the_task_waiting(tmp_path, mode):
    async with run_actor(tmp_path, QuestionTurn()) as actor:
        task = await actor.send("go")
        actor.actor.handle_frame(Shutdown(mode))
        await actor.actor.stopped.wait()
        assert actor.context.store.get_task(task.id, 0).status == task.status


async def test_approval_does_not_cover_a_path_that_was_redirected_during_the_wait(tmp_path):
    async def write_through_link(listener):
        permission = await listener.authorize_tool_call(ShellAction("git push; echo x > link/file"))
        listener.append_text(permission.refusal or "Allowed.")

    async with run_actor(tmp_path, write_through_link) as actor:
        task = await actor.send("go")
        (tmp_path / "workspace/link").symlink_to("/etc")
        task = await send_answer(actor, task, "approve")
    assert "changed while the task waited" in join_text_parts(task.artifacts[0].parts)


async def test_resumed_turn_has_the_whole_request_for_a_conversation_without_history(tmp_path, monkeypatch):
    monkeypatch.setattr(suspension, "SUSPENSION_TIMEOUT_SECONDS", 0.01)
    request = "Paint it. " * 50 + "Keep the door white."
    question = QuestionTurn()
    turns = []

    async def record_turn(turn, _listener):
        turns.append(turn)

    async with run_actor(tmp_path, question) as actor:
        task = await actor.send(request)
        await question.paused.wait()
        actor.backend.run_turn = record_turn
        await send_answer(actor, task)
    [turn] = turns
    assert request in turn.introduction and request not in turn.notices + turn.prompt
