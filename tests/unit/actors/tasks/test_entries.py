import pytest
from msgspec import json, structs

from tests.support.in_process_actor import run_actor
from yak.actors.tasks.entries import MAX_CACHED_BYTES
from yak.wire.a2a.types import SendMessageConfiguration, SendMessageRequest, Task, join_text_parts
from yak.wire.protocol.operations import GetTask, SendMessage


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.anyio
@pytest.mark.parametrize("history_length", [None, 0, 1])
@pytest.mark.parametrize("answer_length", [1, MAX_CACHED_BYTES])
async def test_response_to_send_equals_the_stored_task(tmp_path, history_length, answer_length):
    async def write_answer(listener):
        (task,) = actor.context.task_manager.active_tasks.values()
        listener.append_text("First, ")
        listener.append_text("a plan. ")
        task.reset_result()
        task.report_progress("Reading", argument="notes.txt")
        listener.append_text("The answer is ")
        listener.append_text("a" * answer_length)

    request = json.decode(SendMessage.from_text("Go").request, type=SendMessageRequest)
    request = structs.replace(request, configuration=SendMessageConfiguration(history_length=history_length))
    async with run_actor(tmp_path, write_answer) as actor:
        response = await actor.send(SendMessage(json.encode(request)))
        assert response == json.decode(await actor.call(GetTask(response.id, history_length)), type=Task)
    assert join_text_parts(response.artifacts[0].parts) == "The answer is " + "a" * answer_length
    assert len(response.history) == (3 if history_length is None else history_length)
