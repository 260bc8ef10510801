"""A first and a later turn in a repository of a few files, beside a2acode and the Copilot SDK called directly.

yakd flushes its task store to disk at the start and the end of each turn, as it does by default.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from copilot import CopilotClient, CopilotSession, PermissionHandler, RuntimeConnection

from bench.bindings import RestBinding
from bench.competitors import run_a2acode
from bench.hosts import PROMPT_TEXT, open_scripted_host
from bench.load import KeepAliveConnection
from bench.results import Measurement, at_most
from bench.synthetic_workspaces import generate_source_files
from bench.timing import Operation, measure_alternately, time_operation
from tests.support.host import HostProcess, build_isolated_environment, create_repository, wait_until
from tests.support.model_server import FakeModelServer, TextReply
from yak.actors.backends.copilot.sdk.download import ensure_runtime

ANSWER = "The walrus does."
FIRST_ROUNDS, WARM_ROUNDS = 7, 40
Subject = Callable[[], Iterator[Operation]]


def run_benchmark(scratch_directory: Path) -> list[Measurement]:
    """Run the benchmark in `scratch_directory`, and return its measurements."""
    files = generate_source_files(5, 2000)
    directory = create_repository(scratch_directory / "theirs", files)
    with open_scripted_host(scratch_directory) as (host, model):
        model.add_script(PROMPT_TEXT, TextReply(ANSWER))
        host.start("--idle-timeout", "0.5").add_agent("ours", files=files)
        subjects = [
            partial(_open_yakd, host),
            partial(_open_a2acode, scratch_directory, directory, model),
            partial(_open_sdk, scratch_directory, directory, model),
        ]
        first = measure_alternately(FIRST_ROUNDS, *(partial(_time_first_answer, subject) for subject in subjects))
        host.send("ours", "/new-session")
        host.run_program("yakd", "stop")
        host.start()
        with subjects[0]() as yakd_value, subjects[1]() as a2acode_operation, subjects[2]() as sdk:
            warm = measure_alternately(
                WARM_ROUNDS,
                *(partial(time_operation, operation, ANSWER) for operation in (yakd_value, a2acode_operation, sdk)),
            )
    cold = "First answer from a sleeping repository"
    return [
        Measurement(f"{cold}, ms, beside a2acode", first[0], first[1], at_most(1 / 4), headline=f"{cold} (a2acode)"),
        Measurement("The same, beside the bare Copilot SDK", first[0], first[2]),
        Measurement(
            "Warm turn, ms, beside the bare SDK", warm[0], warm[2], at_most(1.1), headline="Warm turn (bare SDK)"
        ),
        Measurement("The same, beside a2acode", warm[0], warm[1]),
    ]


def _time_first_answer(subject: Subject) -> float:
    with subject() as operation:
        return time_operation(operation, ANSWER)


@contextmanager
def _open_yakd(host: HostProcess) -> Iterator[Operation]:
    """Yield a turn of an agent whose actor is asleep, and resumes its conversation."""
    wait_until(lambda: not any(agent_info.pid for agent_info in host.list_agents()))
    with closing(KeepAliveConnection(host.port)) as connection:
        yield lambda: connection.prepare_call(RestBinding(host.port).build_send("ours", PROMPT_TEXT))()


@contextmanager
def _open_a2acode(scratch_directory: Path, directory: Path, model: FakeModelServer) -> Iterator[Operation]:
    """Yield a turn of an a2acode server that has not yet started Copilot."""
    with (
        run_a2acode(scratch_directory / "rival", directory, model) as (port, _),
        closing(KeepAliveConnection(port)) as connection,
    ):
        yield lambda: connection.prepare_call(RestBinding(port, "").build_send("", PROMPT_TEXT, contextId="one"))()


@contextmanager
def _open_sdk(scratch_directory: Path, directory: Path, model: FakeModelServer) -> Iterator[Operation]:
    """Yield a turn of the imported SDK, which has not yet started the runtime."""
    client = CopilotClient(
        connection=RuntimeConnection.for_stdio(path=str(ensure_runtime())),
        env=build_isolated_environment(scratch_directory / "sdk"),
        use_logged_in_user=False,
    )
    session: CopilotSession | None = None

    async def turn() -> str:
        nonlocal session
        if not session:
            await client.start()
            session = await client.create_session(
                model="scripted",
                provider={"type": "openai", "base_url": model.url},
                working_directory=str(directory),
                streaming=True,
                on_permission_request=PermissionHandler.approve_all,
            )
        return (await session.send_and_wait(PROMPT_TEXT)).data.content

    with asyncio.Runner() as runner:
        try:
            yield lambda: runner.run(turn())
        finally:
            runner.run(client.stop())
