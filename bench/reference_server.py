"""The peer: echo agents on the stock a2a-sdk server with its in-memory store, under uvicorn at its fastest."""

import asyncio
import json
import socket
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import uvicorn
import uvloop
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part, Task
from google.protobuf.json_format import ParseDict
from starlette.applications import Starlette
from starlette.routing import Mount


@contextmanager
def run_reference_server(agents: Sequence[str], stored: int = 0, first: object = None) -> Iterator[int]:
    """Yield the port of a process that serves `/agents/{id}/...`. Connections wait until it is ready.

    The last agent holds `stored` tasks: `first`, and copies of it.
    """
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        port = listener.getsockname()[1]
        command = [sys.executable, "-m", __name__, json.dumps([listener.fileno(), agents, stored, first])]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()], cwd=Path(__file__).parent.parent)
    try:
        yield port
    finally:
        process.kill()
        process.wait()


class _EchoExecutor(AgentExecutor):
    """The events of our echo backend: submitted, working, a chunk for each line, completed.

    A text that starts with `HOLD` is echoed once a message `GO` has come.
    """

    def __init__(self) -> None:
        self._released = asyncio.Event()

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.start_work()
        if (text := context.get_user_input()).startswith("HOLD"):
            await self._released.wait()
        elif text == "GO":
            self._released.set()
            self._released = asyncio.Event()
        for number, line in enumerate(text.splitlines(keepends=True)):
            await updater.add_artifact([Part(text=line)], "result", name="Result", append=number > 0)
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """Do nothing, because an echo ends before it can be cancelled."""


def _create_agent_mount(agent: str, store: InMemoryTaskStore) -> Mount:
    card = AgentCard(
        name=agent,
        description="Echoes.",
        version="1",
        supported_interfaces=[
            AgentInterface(url=f"http://127.0.0.1/agents/{agent}", protocol_binding="HTTP+JSON", protocol_version="1.0")
        ],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="echo", name="Echo", description="Echoes.", tags=["echo"])],
    )
    handler = DefaultRequestHandler(_EchoExecutor(), store, card)
    routes = [*create_jsonrpc_routes(handler, "/a2a", enable_v0_3_compat=True), *create_rest_routes(handler)]
    return Mount(f"/agents/{agent}", routes=routes)


async def _serve_agents(listener: int, agents: list[str], stored: int, first: dict[str, object] | None) -> None:
    stores = {agent: InMemoryTaskStore() for agent in agents}
    task = ParseDict(first or {}, Task())
    for _ in range(stored):
        await stores[agents[-1]].save(task, ServerCallContext())
        task.id = str(uuid.uuid4())
    app = Starlette(routes=[_create_agent_mount(*item) for item in stores.items()])
    config = uvicorn.Config(app, http="httptools", access_log=False, log_level="warning")
    await uvicorn.Server(config).serve([socket.socket(fileno=listener)])


if __name__ == "__main__":
    uvloop.run(_serve_agents(*json.loads(sys.argv[1])))
