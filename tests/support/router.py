"""The supervisor's core in the test's own event loop, with real echo actors."""

import os
from contextlib import asynccontextmanager, closing

import anyio
from msgspec import json

from tests.support.host import build_isolated_environment
from yak.supervisor.host import open_supervisor
from yak.supervisor.registry.registry import AgentRegistry
from yak.wire.a2a.types import StreamResponse
from yak.wire.protocol.operations import CallerOrigin, SendMessage
from yak.wire.settings import HostOptions
from yak.wire.state.paths import HostPaths

TERMINAL_ORIGIN = CallerOrigin("terminal")


@asynccontextmanager
async def open_echo_supervisor(root, *agents, launcher="", **options):
    """Yield a `Supervisor` with an echo agent for each of `agents`, whose workspaces are created under `root`."""
    env = build_isolated_environment(root / "home") | {"YAK_HOME": str(root / "state"), "YAK_LAUNCHER": launcher}
    paths = HostPaths.locate(None, None, env)
    for directory in (paths.state_directory, paths.socket_directory):
        directory.mkdir(0o700, exist_ok=True)
    with closing(AgentRegistry(paths, env)) as registry:
        for agent in agents:
            os.makedirs(root / agent)
            registry.add(root / agent, agent, None, {"backend": "echo"})
        async with open_supervisor(paths, registry, HostOptions(**options), env) as supervisor:
            yield supervisor


async def send_echo(supervisor, agent, text):
    """Send `text` to `agent` and return the finished task."""
    return json.decode(
        await supervisor.router.call(agent, SendMessage.from_text(text), TERMINAL_ORIGIN), type=StreamResponse
    ).task


async def wait_until(condition):
    """Poll `condition` until it is true. Raise `TimeoutError` after 30 seconds."""
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.005)
