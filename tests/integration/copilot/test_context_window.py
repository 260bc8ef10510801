import re
from pathlib import Path

import pytest

from tests.support.backend import RecordingListener
from tests.support.context_limit import (
    ANTHROPIC_OVERFLOW,
    LLAMA_OVERFLOW,
    OPENAI_OVERFLOW,
    UNNUMBERED_OVERFLOW,
    ContextLimit,
)
from tests.support.model_server import HttpError, TextReply, ToolCall, call_shell
from yak.actors.backends.base import MAIN_CONVERSATION, Attachment
from yak.wire.errors import YakError

pytestmark = pytest.mark.anyio

COMPACTING = "Compacting the conversation to fit the model's context"
TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3


@pytest.fixture(autouse=True)
async def use_automatic_profile(agent):
    await restart_backend(agent)


async def restart_backend(agent, settings=None):
    await agent.restart({"prompt_profile": "auto"} | (settings or {}))


def create_filler(byte_count):
    return "the quick brown fox " * (byte_count // 20)


def find_saved_path(text):
    return re.findall(r"saved as `(.+?)`", text)[-1]


async def fill_conversation(agent, turn_count, byte_count):
    """Run turns that each state a fact, and return their progress lines."""
    listeners = [await agent.run_turn(f"FACT-{index} {create_filler(byte_count)}") for index in range(turn_count)]
    assert {listener.response_text for listener in listeners} == {"OK"}
    return [line for listener in listeners for line in listener.progress_lines]


@pytest.mark.parametrize(
    ("size", "profile", "provider_api"), [(32_768, "full", "responses"), (8192, "compact", "completions")]
)
async def test_conversation_is_compacted_before_it_overflows(agent, model, size, profile, provider_api):
    limit = ContextLimit(model, size)
    settings = {"context_size": size, "prompt_profile": profile, "provider_api": provider_api}
    await restart_backend(agent, settings)
    assert set(await fill_conversation(agent, 12, size // 3)) == {COMPACTING}
    summary_count = len(limit.summary_requests)
    await restart_backend(agent, settings)
    await agent.run_turn("what do you remember?")
    assert set(re.findall(r"FACT-(\d+)", model.requests[-1].text)) == set(map(str, range(12)))
    assert len(limit.summary_requests) == summary_count
    assert limit.refusal_count == 0


@pytest.mark.parametrize("error_format", [OPENAI_OVERFLOW, ANTHROPIC_OVERFLOW, UNNUMBERED_OVERFLOW])
async def test_overflow_within_a_turn_repeats_no_call_and_is_remembered(agent, model, error_format):
    limit = ContextLimit(model, 32_768, error_format)
    settings = (
        {"provider_type": "anthropic", "provider_url": model.origin} if error_format == ANTHROPIC_OVERFLOW else {}
    )
    await restart_backend(agent, settings)
    calls = [call_shell(f"echo {index} >> calls; yes the quick brown fox | head -c 15000") for index in range(10)]
    listener = await agent.run_turn(model.add_script("run them", *calls, TextReply("Done.")))
    assert listener.response_text == "Done."
    assert (agent.workspace / "calls").read_text().split() == list(map(str, range(10)))
    assert COMPACTING in listener.progress_lines
    assert limit.refusal_count == 1
    await restart_backend(agent, settings)
    await fill_conversation(agent, 10, 11_000)
    assert limit.refusal_count == 1


async def test_conversation_outlasts_the_compaction_of_the_runtime(agent, model):
    await agent.run_turn("FACT-first")
    await fill_conversation(agent, 7, 60_000)
    ContextLimit(model, 32_768)
    calls = [call_shell(f"echo {index} >> calls; yes the quick brown fox | head -c 15000") for index in range(5)]
    model.add_script("run them", *calls, TextReply("Done."))
    await agent.run_turn("run them")
    await agent.run_turn("FACT-last")
    assert (await agent.run_turn("go on")).response_text == "OK"
    assert any("Some of the conversation history has been summarized" in request.text for request in model.requests)
    assert "FACT-last" in model.requests[-1].text


async def test_token_count_of_an_overflow_corrects_the_estimate(agent, model):
    limit = ContextLimit(model, 16_384, LLAMA_OVERFLOW, bytes_per_token=2)
    await restart_backend(agent, {"context_size": 16_384})
    await fill_conversation(agent, 12, 4000)
    assert limit.refusal_count == 1


async def test_conversation_from_a_larger_model_recovers_and_reports_what_it_drops(agent, model):
    await fill_conversation(agent, 6, 30_000)
    ContextLimit(model, 8192, LLAMA_OVERFLOW)
    listener = await agent.run_turn("go on")
    assert listener.response_text == "OK"
    assert any(re.match(r"Dropped the oldest \d+ messages", line) for line in listener.progress_lines)
    assert "FACT-5" in model.requests[-1].text
    assert "dropped without a summary" in model.requests[-1].text
    assert (await agent.run_turn("and on")).progress_lines == []


async def test_missing_summary_is_reported_and_a_refused_key_drops_nothing(agent, model):
    await fill_conversation(agent, 8, 3000)
    limit = ContextLimit(model, 8192)
    await restart_backend(agent, {"context_size": 8192})
    limit.summary_reply = HttpError(401, "The key has expired.")
    with pytest.raises(YakError, match="401"):
        await agent.run_turn("go on")
    limit.summary_reply = TextReply("")
    listener = await agent.run_turn("go on")
    assert listener.response_text == "OK"
    assert listener.progress_lines[-1].endswith("the model wrote no summary")


async def test_manual_compaction_fits_a_conversation_that_overflows(agent, model):
    await fill_conversation(agent, 4, 30_000)
    ContextLimit(model, 16_384)
    await agent.backend.compact_conversation(MAIN_CONVERSATION, agent.workspace)
    await agent.run_turn("go on")
    assert "FACT-3" in model.requests[-1].text


async def test_listed_size_is_followed_when_the_server_restarts(agent, model):
    limit = ContextLimit(model, 8192)
    model.models = [{"id": "scripted", "max_model_len": 8192}]
    assert COMPACTING in await fill_conversation(agent, 8, 3000)
    limit.size = model.models[0]["max_model_len"] = 32_768
    assert await fill_conversation(agent, 8, 3000) == []
    assert limit.refusal_count == 0


async def test_prompt_that_cannot_fit_names_the_flags_and_a_larger_server_recovers(agent, model):
    limit = ContextLimit(model, 4096)
    await restart_backend(agent, {"prompt_profile": "full"})
    with pytest.raises(YakError, match=r"context of 4,096 tokens.*--context-size.*--prompt-profile compact"):
        await agent.run_turn("hello")
    limit.size = 32_768
    assert (await agent.run_turn("hello")).response_text == "OK"


async def test_overflow_of_the_full_profile_selects_the_compact_one(agent, model):
    limit = ContextLimit(model, 8192)
    await restart_backend(agent, {"model": "gemini-behind-a-gateway"})
    assert (await agent.run_turn("hello")).response_text == "OK"
    assert "hello" in model.requests[-1].prompt
    assert limit.refusal_count == 1


async def test_huge_tool_results_do_not_break_the_conversation(agent, model):
    limit = ContextLimit(model, 8192)
    await restart_backend(agent, {"context_size": 8192})
    calls = [call_shell(f"seq {index} 3500") for index in range(4)]
    await agent.run_turn(model.add_script("count", calls, TextReply("Done.")))
    assert all("3500" in result for result in model.requests[-1].results)
    assert "\n1750\n" in Path(find_saved_path(model.requests[-1].results[0])).read_text()
    assert (await agent.run_turn("go on")).response_text == "OK"
    assert limit.refusal_count == 0


@pytest.mark.parametrize("line_count", [40_000, 1500])
async def test_pasted_log_becomes_a_redacted_file(agent, model, line_count):
    ContextLimit(model, 8192)
    await agent.run_turn("FACT-first")
    log = "".join(f"INFO request {index} served\n" for index in range(line_count))
    prompt = f"Explain this log.\n{log}token {TOKEN}\n{log[:20_000]}Answer briefly."
    await agent.run_turn(prompt, request=prompt, notices=create_filler(3000))
    request = model.requests[-1]
    assert "Explain this log." in request.prompt
    assert "Answer briefly." in request.prompt
    assert "FACT-first" in request.text
    path = re.findall(r"Explain this log.*?saved as `(.+?)`", request.prompt, re.DOTALL)[0]
    assert Path(path).read_text().strip().startswith("Explain this log.")
    await restart_backend(agent)
    model.add_script("read it", ToolCall("view", path=path, view_range=[2, 3]), TextReply("Done."))
    await agent.run_turn("read it", listener=RecordingListener(lambda _: "No."))
    assert "request 1 served" in model.requests[-1].results[0]
    assert not any(TOKEN in file.read_text() for file in Path(path).parent.iterdir())
    assert not any(TOKEN in request.text for request in model.requests)


async def test_large_answer_and_attachment_become_files(agent, model):
    class AnsweringListener(RecordingListener):
        async def request_input(self, question, choices, *, allow_freeform):
            return f"Start. {create_filler(1_000_000)} End."

    ContextLimit(model, 8192)
    await restart_backend(agent, {"context_size": 8192})
    model.add_script("ask me", ToolCall("ask_user", question="Which log?"), TextReply("Done."))
    attachment = Attachment("notes.txt", "text/plain", create_filler(30_000).encode())
    await agent.run_turn("ask me", attachments=[attachment], listener=AnsweringListener())
    request = model.requests[-1]
    assert "quick brown" not in request.prompt
    assert re.search(r"Start\..*End\.", request.results[0], re.DOTALL)
    assert Path(find_saved_path(request.results[0])).stat().st_size > 1_000_000


async def test_burst_of_chunks_is_delivered_once(agent, model):
    chunks = [f"w{index} " for index in range(12_000)]
    listener = await agent.run_turn(model.add_script("flood", TextReply(*chunks)))
    assert listener.messages == [chunks]
    assert (await agent.run_turn("next")).messages == [["OK"]]
