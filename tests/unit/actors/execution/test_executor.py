import asyncio

import pytest

from tests.support.in_process_actor import run_actor
from yak.actors.backends.tool_calls import ToolCall
from yak.wire.a2a.types import TaskState, join_text_parts
from yak.wire.models.input_requests import InputRequest
from yak.wire.protocol.frames import Shutdown
from yak.wire.protocol.operations import CancelTask, SendMessage

pytestmark = pytest.mark.anyio


class BlockedTurn:
    """A script that never returns."""

    def __init__(self):
        self.started = asyncio.Event()

    async def __call__(self, _listener):
        self.started.set()
        await asyncio.Event().wait()


async def test_turn_past_its_timeout_fails_the_task(tmp_path):
    async with run_actor(tmp_path, BlockedTurn(), turn_timeout=0.01) as actor:
        task = await actor.send("go")
    assert task.status.state is TaskState.FAILED
    assert "--turn-timeout" in join_text_parts(task.status.message.parts)


async def test_turn_past_the_tool_call_limit_fails_the_task(tmp_path):
    async def call_two_tools(listener):
        listener.start_tool_call(ToolCall("1", "first"))
        listener.start_tool_call(ToolCall("2", "second"))

    async with run_actor(tmp_path, call_two_tools, max_tool_calls=1) as actor:
        task = await actor.send("go")
    assert task.status.state is TaskState.FAILED
    assert "--max-tool-calls" in join_text_parts(task.status.message.parts)


async def test_cancel_ends_a_queued_task_without_a_turn_and_stops_a_running_one(tmp_path):
    turn = BlockedTurn()
    async with run_actor(tmp_path, turn) as actor:
        sends = asyncio.gather(actor.send("running"), actor.send("queued"))
        await turn.started.wait()
        for task_id in reversed(list(actor.context.task_manager.active_tasks)):
            await actor.call(CancelTask(task_id))
        assert [task.status.state for task in await sends] == [TaskState.CANCELED] * 2
        assert actor.backend.prompts == ["running"]
        assert not actor.context.get_status().is_busy


async def test_shutdown_fails_a_running_turn_as_interrupted(tmp_path):
    turn = BlockedTurn()
    async with run_actor(tmp_path, turn) as actor:
        send = asyncio.create_task(actor.send("go"))
        await turn.started.wait()
        actor.actor.handle_frame(Shutdown("stop"))
        task = await send
    assert task.status.state is TaskState.FAILED
    assert "was interrupted" in join_text_parts(task.status.message.parts)


async def test_elicitation_response_reaches_the_same_turn(tmp_path):
    async def request_name(listener):
        response = await listener.request_elicitation("server", "Name?", {"properties": {"name": {"type": "string"}}})
        listener.append_text(response.content["name"])

    async with run_actor(tmp_path, request_name) as actor:
        task = await actor.send("go")
        request_id = InputRequest.from_status(task.status).request_id
        task = await actor.send(SendMessage.from_answer("Ada", task.id, request_id))
        assert not actor.context.task_runner.resume_turn(task.id, "again")
    assert (task.status.state, join_text_parts(task.artifacts[0].parts)) == (TaskState.COMPLETED, "Ada")
    assert actor.backend.prompts == ["go"]
