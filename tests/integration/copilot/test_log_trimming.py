"""The runtime's log of a long conversation is trimmed, and the model gets the same history from it."""

import pytest

from tests.support.model_server import TextReply, call_shell
from yak.actors.backends import copilot_history
from yak.actors.backends.base import MAIN_CONVERSATION
from yak.actors.backends.copilot_home import get_copilot_home
from yak.wire.state.created_sessions import CREATED_SESSIONS_DIRECTORY

pytestmark = pytest.mark.anyio


async def test_only_an_own_log_is_trimmed_and_its_history_is_unchanged(agent, model, monkeypatch):
    monkeypatch.setattr(copilot_history, "MIN_TRIMMED_BYTES", 0)
    prompt = model.add_script("list files", call_shell("ls"), TextReply("Done."))
    records_directory = agent.root / "state" / CREATED_SESSIONS_DIRECTORY
    await agent.run_turn(f"{prompt} first")
    moved_directory = records_directory.rename(agent.root / "records")  # An imported session has no record.
    await agent.restart()
    await agent.run_turn("the last request before the summary")
    await agent.backend.compact_conversation(MAIN_CONVERSATION, agent.workspace)
    await agent.restart()
    (log_path,) = get_copilot_home().glob("session-state/*/events.jsonl")
    assert "tool.execution_complete" in log_path.read_text()

    moved_directory.rename(records_directory)
    await agent.run_turn("from the whole log")
    expected_history = model.requests[-1].body["messages"][1:]
    await agent.restart()
    assert "tool.execution_complete" not in log_path.read_text()
    await agent.run_turn("from the trimmed log")

    assert model.requests[-1].body["messages"][1:-2] == expected_history
    assert f"{prompt} first" in model.requests[-1].text
