"""When a batch reports its end."""

import anyio
import pytest

from tests.support.host import create_repository
from tests.support.router import TERMINAL_ORIGIN, open_echo_supervisor, wait_until
from yak.wire.models.batches import BatchChange
from yak.wire.protocol.batch_commands import RetryBatch, RunBatch

pytestmark = pytest.mark.anyio


async def test_retry_of_no_entry_reports_no_end(tmp_path):
    async with open_echo_supervisor(tmp_path) as supervisor:
        workspace = create_repository(tmp_path / "app")
        supervisor.pool.configure_agent(supervisor.registry.add(workspace, "app", None, {"backend": "echo"}))
        ended_names = []
        supervisor.batches.scheduler.end_listeners.append(ended_names.append)
        change = BatchChange(script="true", checks=False)
        await supervisor.batches.execute_command(RunBatch("fix", ["app"], change), TERMINAL_ORIGIN)
        await wait_until(lambda: ended_names)
        status = await supervisor.batches.execute_command(RetryBatch("fix"), TERMINAL_ORIGIN)
        await anyio.wait_all_tasks_blocked()
        assert (status.count_states(), ended_names) == ({"unchanged": 1}, ["fix"])
