from types import SimpleNamespace

import pytest
from msgspec import json

from tests.support.in_process_actor import TERMINAL_ORIGIN, run_actor
from yak.actors.backends.tool_calls import ToolCall, ToolCallUpdate
from yak.wire.errors import YakError
from yak.wire.models.transcripts import TranscriptEntry
from yak.wire.protocol.operations import CallerOrigin, GetTask, GetTranscript, ListTasks

pytestmark = pytest.mark.anyio
SECRET = "kq7Zr2vXw9Lm4Tb8Hs3d"


async def record_entries(directory, script):
    async with run_actor(directory, script) as actor:
        task = await actor.send("go")
        return json.decode(await actor.call(GetTranscript(task.id)), type=list[TranscriptEntry])


async def test_duration_excludes_the_wait_for_authorization(tmp_path, monkeypatch):
    clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr("yak.actors.execution.tool_call_recorder.time", clock)

    async def run_command(listener):
        listener.start_tool_call(ToolCall("1", "bash", command="make"))
        for seconds, status in [(0, "waiting"), (60, "running"), (62, "background"), (65, "completed")]:
            clock.seconds = seconds
            listener.update_tool_call("1", ToolCallUpdate(status))

    (entry,) = await record_entries(tmp_path, run_command)
    assert entry.seconds == 5


async def test_interrupted_read_of_an_unknown_credential_file_is_masked(tmp_path):
    async def read_file(listener):
        listener.start_tool_call(ToolCall("1", "bash", command="tail -f ../other/.env"))
        listener.update_tool_call("1", ToolCallUpdate("background", output=f"DB_PASS={SECRET}\n"))

    (entry,) = await record_entries(tmp_path, read_file)
    assert entry.status == "interrupted"
    assert entry.output.startswith("DB_PASS=[yakd-redacted:")


@pytest.mark.parametrize("origin", [CallerOrigin("mcp"), CallerOrigin("agent", "other"), CallerOrigin("host")])
async def test_only_a_person_gets_arguments_and_transcripts(tmp_path, origin):
    async def run_command(listener):
        listener.start_tool_call(ToolCall("1", "bash", "Running command", command="echo private-argument"))

    async with run_actor(tmp_path, run_command) as actor:
        task = await actor.send("go", origin)
        assert task.history[-1].parts[0].text == "Running command"
        assert b"private-argument" not in json.encode(task)
        for operation in GetTask(task.id), ListTasks():
            assert b"Running command: echo private-argument" in await actor.call(operation, TERMINAL_ORIGIN)
            assert b"private-argument" not in await actor.call(operation, origin)
        with pytest.raises(YakError, match="Only a person"):
            await actor.call(GetTranscript(task.id), origin)
        if origin.via == "mcp":
            with pytest.raises(YakError, match="Only a person"):
                await actor.send("/transcript", origin)
