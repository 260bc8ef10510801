import json

import pytest

from tests.support.model_server import FilterCutoff, ReasoningReply, TextReply, ToolCall
from yak.actors.backends.bad_replies import ReplyDefect
from yak.actors.backends.copilot.system_prompt import COMPACT_PROMPT_SUFFIX
from yak.wire.errors import YakError

pytestmark = pytest.mark.anyio

CALL = json.dumps({"name": "view", "arguments": {"path": "a.py"}})
PROVIDER_REPLIES = [
    ([TextReply("Half"), FilterCutoff()], ReplyDefect.FILTERED),
    ([FilterCutoff()], ReplyDefect.FILTERED),
    ([ReasoningReply("private")], ReplyDefect.ONLY_REASONING),
    ([], ReplyDefect.EMPTY),
]
TEXT_REPLIES = [
    (TextReply("<thi", "nk>private</think>\n"), ReplyDefect.ONLY_REASONING),
    (TextReply(CALL), ReplyDefect.CALL_AS_TEXT),
    (TextReply(f"<think>private</think>```json\n{CALL}\n```"), ReplyDefect.CALL_AS_TEXT),
    (TextReply(f"<tool_call>{CALL}</tool_call>"), ReplyDefect.CALL_AS_TEXT),
]


@pytest.mark.parametrize(
    ("overrides", "cases"),
    [
        ({}, PROVIDER_REPLIES + TEXT_REPLIES),
        ({"provider_type": "anthropic"}, PROVIDER_REPLIES),
        ({"provider_api": "responses"}, PROVIDER_REPLIES),
    ],
    ids=["completions", "messages", "responses"],
)
async def test_bad_reply_is_retried_with_a_hint_and_then_fails(agent, model, overrides, cases):
    url = model.origin if "provider_type" in overrides else model.url
    await agent.restart(overrides | {"provider_url": url})
    for reply, defect in cases:
        replies = iter([reply, TextReply("<think>private</think>", "Fixed.")])
        model.default = lambda _, replies=replies: next(replies)
        listener = await agent.run_turn("hello")
        assert listener.response_text == "Fixed."
        assert defect.hint in model.get_last_request().prompt
        assert listener.progress_lines == [f"The model {defect.cause}. Retry 1 of 2"]
        assert "private" not in str(listener.messages)

        model.default = reply
        model.requests.clear()
        with pytest.raises(YakError, match=defect.cause):
            await agent.run_turn("hello")
        assert len(model.requests) == 3


async def test_call_written_as_text_is_not_shown_to_the_model_again(agent, model):
    await agent.restart({"prompt_profile": "compact"})
    replies = iter([TextReply(CALL), ToolCall("view", path="."), TextReply("Done.")])
    model.default = lambda _: next(replies)
    model.requests.clear()
    await agent.run_turn("hello")
    assert model.requests[0].prompt == f"hello\n\n{COMPACT_PROMPT_SUFFIX}"
    assert ReplyDefect.CALL_AS_TEXT.hint in model.requests[1].prompt
    assert not any("a.py" in request.text for request in model.requests)


async def test_json_answer_completes(agent, model):
    for request, answer in [("describe it", CALL.replace("view", "get_weather")), ("show a tool call", CALL)]:
        listener = await agent.run_turn(model.add_script(request, TextReply(answer)), request=request)
        assert listener.messages == [[answer]]


async def test_repeated_failing_call_gets_a_hint_and_then_fails(agent, model):
    call = ToolCall("view", path=str(agent.workspace / "absent.py"))
    listener = await agent.run_turn(model.add_script("read it", call))
    assert listener.response_text == "OK"
    assert ReplyDefect.REPEATED_CALL.hint in model.get_last_request().prompt

    model.default = ToolCall("no_such_tool")
    with pytest.raises(YakError, match="kept repeating a tool call that fails"):
        await agent.run_turn("hello")
