"""The progress line of a call that needs authorization."""

import pytest

from tests.support.in_process_actor import TERMINAL_ORIGIN, run_actor
from yak.actors.backends.tool_calls import ToolCall, ToolCallUpdate

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    ("statuses", "expected_lines"),
    [
        (["waiting"], []),
        (["waiting", "running", "completed"], ["Running command: make"]),
        (["waiting", "refused"], ["Did not run bash: make"]),
    ],
)
async def test_call_is_shown_as_running_only_once_it_runs(tmp_path, statuses, expected_lines):
    async def run_command(listener):
        listener.start_tool_call(ToolCall("1", "bash", "Running command", command="make", needs_authorization=True))
        for status in statuses:
            listener.update_tool_call("1", ToolCallUpdate(status))

    async with run_actor(tmp_path, run_command) as actor:
        task = await actor.send("go", TERMINAL_ORIGIN)
    assert [message.parts[0].text for message in task.history[1:]] == expected_lines
