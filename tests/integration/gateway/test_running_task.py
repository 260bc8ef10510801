"""The official A2A client subscribes to and cancels a task that the real runtime is running."""

import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, create_client

from tests.support.host import is_process_alive, wait_until
from tests.support.model_server import Barrier, TextReply, call_shell

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("binding", ["HTTP+JSON", "JSONRPC"])]


async def test_late_subscriber_receives_full_result_and_cancellation(create_agent, binding):
    agent = create_agent()
    barrier = Barrier()
    pid_file = agent.workspace / "child"
    async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
        config = ClientConfig(httpx_client=http, supported_protocol_bindings=[binding])
        client = await create_client(f"{agent.host.url}/agents/{agent.id}", config)

        task = agent.run_task([TextReply("One, "), barrier, TextReply("two.")], wait=False)
        wait_until(lambda: agent.get_task(task).get("artifacts"))
        events = client.subscribe(types.SubscribeToTaskRequest(id=task["id"]))
        snapshot = (await anext(events)).task
        barrier.release.set()
        later_events = [event async for event in events]
        artifacts = [*snapshot.artifacts, *(event.artifact_update.artifact for event in later_events)]
        assert snapshot.status.state == types.TaskState.TASK_STATE_WORKING
        assert "".join(part.text for artifact in artifacts for part in artifact.parts) == "One, two."
        assert later_events[-1].status_update.status.state == types.TaskState.TASK_STATE_COMPLETED

        task = agent.run_task(call_shell("sleep 500 & echo $! > child; wait"), wait=False)
        pid = int(wait_until(lambda: pid_file.exists() and pid_file.read_text()))
        events = client.subscribe(types.SubscribeToTaskRequest(id=task["id"]))
        await anext(events)
        canceled_task = await client.cancel_task(types.CancelTaskRequest(id=task["id"]))
        assert canceled_task.status.state == types.TaskState.TASK_STATE_CANCELED
        assert [event async for event in events][-1].status_update.status == canceled_task.status
        wait_until(lambda: not is_process_alive(pid))
