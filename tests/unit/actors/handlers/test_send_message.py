import pytest
from msgspec import json, structs

from tests.support.in_process_actor import run_actor
from yak.wire.a2a.types import TaskState
from yak.wire.errors import YakError
from yak.wire.models.input_requests import InputRequest
from yak.wire.protocol.operations import CallerOrigin, ResolveTaskId, SendMessage

pytestmark = pytest.mark.anyio


async def ask_colour(listener):
    listener.append_text(await listener.request_input("Colour?", ["Red", "Blue"], allow_freeform=False))


def build_answer(task, text):
    return SendMessage.from_answer(text, task.id, InputRequest.from_status(task.status).request_id)


async def test_send_with_repeated_idempotency_key_returns_the_same_task(tmp_path):
    async with run_actor(tmp_path) as actor:
        operation = structs.replace(SendMessage.from_text("once"), key="key")
        assert (await actor.send(operation)).id == (await actor.send(operation)).id
        with pytest.raises(YakError, match="another message"):
            await actor.send(structs.replace(SendMessage.from_text("other"), key="key"))
    assert actor.backend.prompts == ["once"]


async def test_answer_is_validated_and_then_resumes_the_turn(tmp_path):
    async with run_actor(tmp_path, ask_colour) as actor:
        task = await actor.send("go")
        with pytest.raises(YakError, match="must be one of"):
            await actor.send(build_answer(task, "green"))
        task = await actor.send(build_answer(task, "blue"))
    assert (task.status.state, task.artifacts[0].parts[0].text) == (TaskState.COMPLETED, "Blue")
    assert actor.backend.prompts == ["go"]


async def test_plan_is_approved_only_by_a_person_and_cancelled_when_denied(tmp_path):
    async with run_actor(tmp_path) as actor:
        task = await actor.send("/plan rename it")
        with pytest.raises(YakError, match="Only a person"):
            await actor.send(build_answer(task, "approve"), CallerOrigin("mcp"))
        assert (await actor.send(build_answer(task, "deny"))).status.state is TaskState.CANCELED
    assert actor.backend.prompts == ["rename it"]


async def test_mutating_command_in_a_read_only_send_is_refused(tmp_path):
    async with run_actor(tmp_path) as actor:
        with pytest.raises(YakError, match="a question may not"):
            await actor.send(SendMessage.from_text("/undo", read_only=True))


async def test_resolve_task_id_returns_the_id_with_that_suffix(tmp_path):
    async with run_actor(tmp_path) as actor:
        task = await actor.send("go")
        assert json.decode(await actor.call(ResolveTaskId(task.id[-8:]))) == [task.id]
