"""Each feature through each interface, on a small host and on a large one. A2A is beside the stock server."""

import itertools
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from bench.bindings import BINDINGS, RestBinding
from bench.clients import A2aClient, Client, Invocation
from bench.features import Feature, create_feature, measure_features, merge_sizes
from bench.hosts import PROMPT_TEXT, fill_store, open_scripted_host
from bench.reference_server import run_reference_server
from bench.results import Measurement
from bench.synthetic_workspaces import generate_source_files
from bench.timing import Operation, time_operation
from tests.support.host import HostProcess
from tests.support.ledger_client import LedgerClient
from tests.support.model_server import FakeModelServer, TextReply, call_shell
from yak.wire.models.search import SearchResult
from yak.wire.protocol.control import CallAgent
from yak.wire.protocol.operations import SearchWorkspace


class Size(NamedTuple):
    """The input sizes of one host."""

    characters: int
    chunks: int
    tasks: int
    agents: int
    requests: int
    files: int


SIZES = (Size(100, 10, 100, 5, 1, 10), Size(1 << 20, 10_000, 100_000, 500, 500, 50_000))


def run_benchmark(scratch_directory: Path) -> list[Measurement]:
    """Run the benchmark in `scratch_directory`, and return its measurements."""
    return merge_sizes([_measure_size(scratch_directory / f"size-{size.files}", size) for size in SIZES])


def _measure_size(scratch_directory: Path, size: Size) -> list[list[Measurement]]:
    with ExitStack() as exit_stack:
        host, model = exit_stack.enter_context(open_scripted_host(scratch_directory))
        task = _populate_host(host.start(), size)
        port = exit_stack.enter_context(run_reference_server(["echo", "stored"], stored=size.tasks, first=task))
        peers = [A2aClient(exit_stack, binding(port)) for binding in BINDINGS]
        first_edit = _measure_first_edit(host, model, size)
        return [*measure_features(host, _list_features(host, model, size, task), peers), [first_edit]]


def _measure_first_edit(host: HostProcess, model: FakeModelServer, size: Size) -> Measurement:
    """Time the turn that takes the repository's first snapshot, which any other row would discard as its warm-up."""
    host.send("code", model.add_script("Start the runtime", TextReply("Started.")))
    edit = model.add_script("Add a walrus", call_shell("echo 'walrus = 2' > zoo.py"), TextReply("Added."))
    with ExitStack() as exit_stack:
        client = A2aClient(exit_stack, RestBinding(host.port))
        elapsed_ms = time_operation(client.send("code", edit), "+walrus = 2")
    return Measurement(f"The first turn that edits, {size.files:,} files", elapsed_ms, via=client.name)


def _populate_host(host: HostProcess, size: Size) -> dict:
    """Add the agents, tasks and requests of `size`, and return the oldest stored task."""
    host.register_agents(["echo", "stored"], backend="echo")
    oldest = host.send("stored", PROMPT_TEXT)
    host.add_agent("code", files=generate_source_files(size.files, 1000) | {"zoo.py": "walrus = 1\n"})
    host.register_agents([f"idle-{number}" for number in range(size.agents - 3)], backend="echo", requests="person")
    for number in range(size.requests):
        LedgerClient(host).create_request(f"idle-{number % (size.agents - 4) + 1}", "idle-0", title="A walrus")
    fill_store(host, "stored", size.tasks)
    while host.call_control(CallAgent("code", SearchWorkspace("")), SearchResult).partial:
        time.sleep(1)
    return oldest


def _list_features(host: HostProcess, model: FakeModelServer, size: Size, task: dict) -> list[Feature]:
    text, chunks = ("word " * size.characters)[: size.characters], "token\n" * size.chunks
    # One word is one chunk. The dashboard may draw a later chunk after the task's final state.
    question = model.add_script("Where is the walrus set?", TextReply("zoo.py."))
    numbers = itertools.count()
    edit = model.add_script(
        "Count the walruses", lambda _: call_shell(f"echo 'walrus = {next(numbers)}0' > zoo.py"), TextReply("Set.")
    )

    def undo(client: Client) -> Operation:
        host.send("code", edit)
        return client.undo("code")

    files = f"{size.files:,} files"
    return [
        Feature(
            f"Send {size.characters:,} bytes", lambda client: client.send("echo", text), "word word", has_peer=True
        ),
        Feature(f"Stream {size.chunks:,} chunks", lambda client: client.stream("echo", chunks), "token", has_peer=True),
        Feature(
            f"Get one of {size.tasks:,} tasks",
            lambda client: client.get_task("stored", task["id"]),
            PROMPT_TEXT,
            has_peer=True,
        ),
        Feature(
            f"List the latest of {size.tasks:,}",
            lambda client: client.list_tasks("stored"),
            PROMPT_TEXT[:20],
            has_peer=True,
        ),
        create_feature(
            f"Show one of {size.tasks:,} by its short id", PROMPT_TEXT, Invocation(["show", task["id"][-8:]])
        ),
        create_feature(
            f"Search the history of {size.tasks:,}",
            PROMPT_TEXT[:12],
            Invocation(
                ["history", "retry"],
                mcp_call=("history", {"text": "retry"}),
                page=("/history?text=retry", "[data-view=history] [aria-label=Tasks] tbody tr"),
            ),
        ),
        create_feature(
            f"Preview a prune of {size.tasks:,}",
            "stored",
            Invocation(["prune", "--older-than", "1s", "--dry-run", "-a", "stored"]),
        ),
        Feature(f"List {size.agents} agents", lambda client: client.list_agents(), "idle-1"),
        Feature(f"List requests, of {size.requests}", lambda client: client.list_requests(), "A walrus"),
        Feature(f"Search {files}", lambda client: client.search("code", "walrus"), "zoo.py"),
        Feature(f"A turn that answers, {files}", lambda client: client.send("code", question), "zoo.py."),
        Feature(f"A turn that edits, {files}", lambda client: client.send("code", edit), "Set."),
        Feature(f"Undo, {files}", undo, "zoo.py"),
    ]
