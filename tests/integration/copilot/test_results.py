import asyncio
import re

import pytest

from tests.support.backend import RecordingListener
from tests.support.host import write_files
from tests.support.model_server import TextReply, ToolCall, call_shell

pytestmark = pytest.mark.anyio


def call_grep(**arguments):
    return ToolCall("grep", **{"pattern": "KEY", "output_mode": "content"} | arguments)


async def test_directory_search_omits_credential_files(agent, model):
    (agent.workspace / ".env").write_text("hunter1\nKEY=hunter2\n")
    (agent.workspace / "a.txt").write_text("KEY=public\n")
    (agent.workspace / "d").mkdir()
    (agent.workspace / "d/x-1.pem").write_text("BIG hunter3 and some more\n" * 3000)
    for number in range(400):
        (agent.workspace / f"d/{number}.key").write_text(f"MANY hunter4 {'x' * 200}\n" * 3)
    context = {"-n": True, "-C": 1}
    small = [call_grep(), call_grep(**context), call_grep(paths=str(agent.workspace)), call_grep(output_mode="count")]
    large = [
        call_grep(pattern=word, **extra_arguments)
        for word in ("BIG", "MANY", "BIG|KEY")
        for extra_arguments in ({}, context)
    ]
    await agent.run_turn(model.add_script("search it", small, large, TextReply("Done.")))
    results = model.get_last_request().results
    assert [result[:300] for result in results if "hunter" in result or ".env" in result] == []
    assert all("a.txt" in result for result in results[:4])

    inner_prompt = model.add_script("look for keys", call_grep(), TextReply("Seen."))
    sub_agent_call = ToolCall("task", agent_type="explore", name="look", description="Look", prompt=inner_prompt)
    await agent.run_turn(model.add_script("hand it on", sub_agent_call, TextReply("Done.")))
    assert "public" in model.get_last_request(inner_prompt).text
    assert "hunter" not in model.get_last_request(inner_prompt).text

    listener = await agent.run_turn(model.add_script("name it", call_grep(paths=["a.txt", ".env"]), TextReply("Done.")))
    assert str(agent.workspace / ".env") in [action.path for action in listener.actions]
    assert ".env:KEY=[yakd-redacted:KEY." in model.get_last_request().results[0]

    listener.guards_credentials = False
    await agent.run_turn(model.add_script("search openly", call_grep(), TextReply("Done.")), listener=listener)
    assert ".env:KEY=[yakd-redacted:KEY." in model.get_last_request().results[0]


async def test_search_does_not_reveal_whether_a_credential_file_matched(agent, model):
    write_files(agent.workspace, {".env": "a\nKEY=hunter2\n", "a.txt": "x\npublic\n"})
    modes = [{}, {"-C": 1}, {"output_mode": "count"}, {"output_mode": "files_with_matches"}]
    variants = [(suffix, mode) for suffix in ("", "|public") for mode in modes]
    searches = [call_grep(pattern=guess + suffix, **mode) for guess in ("KEY=h", "KEY=z") for suffix, mode in variants]
    await agent.run_turn(model.add_script("guess it", searches, TextReply("Done.")))
    results = model.get_last_request().results
    assert results[:8] == results[8:]
    assert ["a.txt" in result for result in results[:8]] == [False] * 4 + [True] * 4


async def test_long_search_result_retains_public_lines_and_has_no_totals(agent, model):
    names = [f"d/{number}{'y' * 60}.{'txt' if number % 9 else 'key'}" for number in range(777)]
    write_files(agent.workspace, dict.fromkeys(names, f"KEY {'x' * 200}\n" * 3))
    modes = [{}, {"head_limit": 1}, {"output_mode": "count"}, {"output_mode": "files_with_matches"}]
    await agent.run_turn(model.add_script("find many", [call_grep(**mode) for mode in modes], TextReply("Done.")))
    results = model.get_last_request().results
    assert [result for result in results if re.search(r"\.key|\b(777|2331)\b", result)] == []
    assert [bool(re.match(r"\./d/\d+y+\.txt", result)) for result in results] == [True] * 4
    assert "KEY xxx" in results[0]


async def test_saved_search_output_is_hidden_and_deleted(agent, model):
    temporary_directory = agent.root / "state" / "tmp"
    write_files(agent.workspace, {".env": "KEY=hunter2" + " x" * 60_000, "wide.txt": "WIDE" + " x" * 60_000})
    await agent.run_turn(
        model.add_script("spill it", [call_grep(), call_grep(pattern="WIDE", paths="wide.txt")], TextReply("Done."))
    )
    assert "too much" in model.get_last_request().results[0]
    assert "hunter" not in model.get_last_request().text
    assert ["WIDE" in file.read_text() for file in temporary_directory.glob("*/copilot-tool-output-*")] == [True]


async def test_model_waits_for_flush_changes(agent, model):
    flushes = []

    class FlushListener(RecordingListener):
        async def flush_changes(self, *_):
            await asyncio.sleep(0.05)  # time for a model that does not wait to be called
            flushes.append(
                (model.get_last_request().step, sorted(file.name for file in agent.workspace.glob("made-*")))
            )

    both = [call_shell("touch made-a"), call_shell("sleep 0.1; touch made-b; false")]
    failing = ToolCall("edit", path=str(agent.workspace / "made-a"), old_str="absent", new_str="")
    late = call_shell("sleep 0.5; touch made-c", mode="async")
    await agent.run_turn(
        model.add_script("make them", both, failing, late, TextReply("Done.")), listener=FlushListener()
    )
    assert (0, ["made-a", "made-b"]) in flushes
    assert all(step < 2 or "made-c" in files for step, files in flushes)
    assert "made-c" in flushes[-1][1]
