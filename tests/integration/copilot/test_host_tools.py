import pytest

from tests.support.model_server import TextReply, ToolCall
from yak.actors.backends.base import ToolDefinition, TurnPaused

pytestmark = pytest.mark.anyio

TOOLS = (ToolDefinition("yak_note", "Keeps a note.", {"type": "object", "properties": {}}),)


async def test_conversation_tools_change_between_turns_and_introduction_is_sent_once(agent, model):
    await agent.run_turn("the first prompt", introduction="Welcome aboard.")
    prompt = model.add_script("keep a note", ToolCall("yak_note", text="hi"), TextReply("Kept."))
    listener = await agent.run_turn(prompt, tools=TOOLS, introduction="Welcome aboard.")
    request = model.get_last_request(prompt)
    assert request.results == ["yak_note got {'text': 'hi'}"]
    assert not listener.actions
    assert "the first prompt" in request.text
    assert request.text.count("Welcome aboard.") == 1

    with pytest.raises(TurnPaused):
        await agent.run_turn(
            model.add_script("wait for a note", ToolCall("yak_note", pause=True), TextReply("No.")), tools=TOOLS
        )
    assert (await agent.run_turn("go on after it", tools=TOOLS)).response_text == "OK"
    await agent.run_turn("with no tools")
    assert "yak_note" not in model.get_last_request("with no tools").tools
