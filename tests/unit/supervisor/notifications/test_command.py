import json
import os
import sys
import uuid

import anyio
import pytest

from tests.support.host import is_process_alive, wait_until
from yak.supervisor.notifications.command import MAX_QUEUED_EVENT_COUNT, NotifyCommand
from yak.supervisor.notifications.formatting import EventFormatter

pytestmark = [pytest.mark.anyio, pytest.mark.event_loops("asyncio", "trio")]


def create_command(home, command_line, event_count, **options):
    """Return a closed command whose queue was given `event_count` events."""
    command = NotifyCommand(
        command_line, {"HOME": str(home), "PATH": os.environ["PATH"]}, f"{uuid.uuid4()}/", **options
    )
    for index in range(event_count):
        command.queue_event(EventFormatter("http://127.0.0.1:1").format_agent_failure(f"repo-{index}"))
    command.close()
    return command


async def test_failure_is_logged_and_later_events_are_delivered_in_order(tmp_path, caplog):
    await create_command(tmp_path, "cat >> events; echo no display >&2; exit 7", 2).deliver_events()
    lines = (tmp_path / "events").read_text().splitlines()
    assert [json.loads(line)["agent"] for line in lines] == ["repo-0", "repo-1"]
    assert caplog.text.count('exited with 7 for the agent-failed event. Its output: "no display"') == 2


async def test_timeout_kills_a_command_that_floods_its_output(tmp_path, caplog):
    await create_command(tmp_path, "yes", 1, timeout=0.2).deliver_events()
    assert "was killed after 0.2 s" in caplog.text
    assert len(caplog.text) < 2000


async def test_cancellation_kills_a_child_in_another_session(tmp_path):
    child = "import os, time; os.setsid(); os.symlink(str(os.getpid()), 'pid'); time.sleep(60)"
    command = create_command(tmp_path, f'{sys.executable} -c "{child}" &', 1)
    async with anyio.create_task_group() as task_group:
        task_group.start_soon(command.deliver_events)
        await anyio.to_thread.run_sync(wait_until, (tmp_path / "pid").is_symlink)
        task_group.cancel_scope.cancel()
    wait_until(lambda: not is_process_alive(int((tmp_path / "pid").readlink().name)))


async def test_full_queue_drops_the_event_and_logs_it(tmp_path, caplog):
    command = create_command(tmp_path, "true", MAX_QUEUED_EVENT_COUNT + 1)
    assert [message.partition("Dropped: ")[2] for message in caplog.messages] == ["The agent repo-100 failed"]
    with anyio.move_on_after(0):
        await command.deliver_events()
