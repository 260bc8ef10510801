"""The history respects contact rules, follows sleeping agents, and names the agents that it lacks."""

import fcntl
import os

import pytest

from tests.support.router import TERMINAL_ORIGIN, open_echo_supervisor, send_echo, wait_until
from yak.actors.history.summaries import PAGE_SIZE
from yak.supervisor.history import service
from yak.wire.errors import YakError
from yak.wire.protocol.history_commands import FindTasks, GetHistoryTotals, ListHistory
from yak.wire.protocol.operations import CallerOrigin

pytestmark = [pytest.mark.anyio, pytest.mark.event_loops("asyncio", "trio")]


async def test_agent_reads_only_the_agents_that_it_may_contact(tmp_path):
    async with open_echo_supervisor(tmp_path, "one", "two") as supervisor:
        await send_echo(supervisor, "one", "own")
        foreign_task = await send_echo(supervisor, "two", "foreign")
        execute_command = supervisor.history.execute_command
        origin = CallerOrigin("agent", "one")
        assert (await execute_command(GetHistoryTotals(), TERMINAL_ORIGIN)).total.tasks == 2
        assert (await execute_command(GetHistoryTotals(), origin)).total.tasks == 1
        assert [task.title for task in (await execute_command(ListHistory(), origin)).tasks] == ["own"]
        assert (await execute_command(FindTasks(foreign_task.id), origin)).tasks == []
        with pytest.raises(YakError, match="may not contact two"):
            await execute_command(ListHistory(agent="two"), origin)


@pytest.mark.parametrize("launcher", ["zygote", "exec"])
async def test_sleeping_agent_is_read_in_pages_once_its_store_is_unlocked(tmp_path, launcher, monkeypatch):
    async with open_echo_supervisor(tmp_path, "one", launcher=launcher) as supervisor:
        for number in range(PAGE_SIZE + 1):
            await send_echo(supervisor, "one", str(number))
        handle = supervisor.pool.get_handle("one")
        handle.sleep_once_idle()
        await wait_until(lambda: not handle.pid)
        lock_descriptor = os.open(handle.config.state_directory, os.O_RDONLY)
        fcntl.flock(lock_descriptor, fcntl.LOCK_EX)
        with monkeypatch.context() as patch:
            patch.setattr(service, "UPDATE_TIMEOUT_SECONDS", 0.2)
            assert list((await supervisor.history.execute_command(ListHistory(), TERMINAL_ORIGIN)).incomplete) == [
                "one"
            ]
        os.close(lock_descriptor)
        totals = await supervisor.history.execute_command(GetHistoryTotals(), TERMINAL_ORIGIN)
        assert (totals.total.tasks, totals.incomplete, handle.pid) == (PAGE_SIZE + 1, {}, None)


async def test_index_is_updated_without_a_query(tmp_path):
    async with open_echo_supervisor(tmp_path, "one") as supervisor:
        assert supervisor.history.version == 0
        await send_echo(supervisor, "one", "hello")
        await wait_until(lambda: supervisor.history.version > 0)
