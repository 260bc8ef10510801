import pytest
from msgspec import json

from tests.support.host import is_process_alive
from tests.support.router import TERMINAL_ORIGIN, open_echo_supervisor, send_echo
from yak.wire.a2a.types import StreamResponse, Task, TaskState, join_text_parts
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.operations import GetTask, SendMessage

pytestmark = [pytest.mark.anyio, pytest.mark.event_loops("asyncio", "trio")]


@pytest.mark.parametrize("launcher", ["zygote", "exec"])
async def test_each_agent_has_its_own_process_and_store(tmp_path, launcher):
    async with open_echo_supervisor(tmp_path, "one", "two", launcher=launcher) as supervisor:
        assert supervisor.pool.get_handle("one").process is None
        first, second = await send_echo(supervisor, "one", "a"), await send_echo(supervisor, "two", "b")
        assert [join_text_parts(task.artifacts[0].parts) for task in (first, second)] == ["a", "b"]
        pids = {supervisor.pool.get_handle(agent).process.pid for agent in ("one", "two")}
        with pytest.raises(YakError) as raised:
            await supervisor.router.call("two", GetTask(first.id), TERMINAL_ORIGIN)
    assert raised.value.error_code is ErrorCode.TASK_NOT_FOUND
    assert len(pids) == 2
    assert not any(map(is_process_alive, pids))


async def test_stream_reports_every_state_and_task_survives_host_restart(tmp_path):
    async with (
        open_echo_supervisor(tmp_path, "one") as supervisor,
        supervisor.router.stream("one", SendMessage.from_text("hi"), TERMINAL_ORIGIN) as stream,
    ):
        events = [json.decode(body, type=StreamResponse) async for batch in stream for body in batch]
    states = [update.status.state for event in events if (update := event.task or event.status_update)]
    assert states == [TaskState.SUBMITTED, TaskState.WORKING, TaskState.COMPLETED]
    async with open_echo_supervisor(tmp_path) as supervisor:
        task = json.decode(await supervisor.router.call("one", GetTask(events[0].task.id), TERMINAL_ORIGIN), type=Task)
    assert (task.status, join_text_parts(task.artifacts[0].parts)) == (events[-1].status_update.status, "hi")


async def test_removed_agent_keeps_its_tasks_when_added_again(tmp_path):
    async with open_echo_supervisor(tmp_path, "one") as supervisor:
        task = await send_echo(supervisor, "one", "kept")
        pid = supervisor.pool.get_handle("one").process.pid
        await supervisor.pool.remove_agent("one")
        assert not is_process_alive(pid)
        with pytest.raises(YakError, match="no agent 'one'"):
            await send_echo(supervisor, "one", "lost")
        supervisor.pool.configure_agent(supervisor.registry.add(tmp_path / "one", "one", None, {"backend": "echo"}))
        assert json.decode(await supervisor.router.call("one", GetTask(task.id), TERMINAL_ORIGIN), type=Task) == task
