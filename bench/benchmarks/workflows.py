"""Reviewing and committing a task, and work on many repositories, through each interface at two sizes."""

import itertools
from pathlib import Path
from typing import NamedTuple

from bench.clients import Client, Invocation
from bench.features import Feature, create_feature, measure_features, merge_sizes
from bench.hosts import open_scripted_host
from bench.results import Measurement
from bench.synthetic_workspaces import generate_source_files
from bench.timing import Operation
from tests.support.batches import BatchClient
from tests.support.host import HostProcess
from tests.support.model_server import FakeModelServer, TextReply, call_shell


class Size(NamedTuple):
    """The input sizes of one host."""

    repositories: int
    changed_files: int
    tool_calls: int
    pipeline_commands: int


SIZES = (Size(3, 1, 2, 2), Size(200, 1000, 100, 100))
_FILE_COUNT = 1000
_BATCH_NAME = "rename"


def run_benchmark(scratch_directory: Path) -> list[Measurement]:
    """Run the benchmark in `scratch_directory`, and return its measurements."""
    return merge_sizes([_measure_size(scratch_directory / f"size-{size.repositories}", size) for size in SIZES])


def _measure_size(scratch_directory: Path, size: Size) -> list[list[Measurement]]:
    with open_scripted_host(scratch_directory) as (host, model):
        host.start()
        _add_fleet(host, size)
        return measure_features(host, [*_list_task_features(host, model, size), *_list_fleet_features(size)])


def _add_fleet(host: HostProcess, size: Size) -> None:
    """Add repositories that each depend on up to three earlier ones, and run a batch over them."""
    names = [f"service-{number}" for number in range(size.repositories)]
    for number, name in enumerate(names):
        providers = sorted({names[number // divisor] for divisor in (2, 3, 10)} - {name})
        files = {
            "pyproject.toml": f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {providers}\n',
            "app.py": f"VALUE_{number % 20} = old_api()\n",
        }
        host.add_agent(name, "--backend", "echo", files=files)
    BatchClient(host, _BATCH_NAME).run(*names, script="sed -i s/old_api/new_api/ app.py", checks=False)


def _list_task_features(host: HostProcess, model: FakeModelServer, size: Size) -> list[Feature]:
    files = generate_source_files(_FILE_COUNT, 1000)
    host.add_agent("code", "--trust", files=files)
    paths = " ".join(list(files)[: size.changed_files])
    numbers = itertools.count()

    def call_edit(_: object) -> object:
        return call_shell(f"sed -i '1i walrus = {next(numbers)}' {paths}")

    edit = model.add_script("Add the walrus", call_edit, TextReply("Added."))
    calls = [call_shell(f"echo narwhal {number}; seq 100") for number in range(size.tool_calls)]
    transcript_id = host.send("code", model.add_script("Count", *calls, TextReply("Counted.")))["id"]
    diff_id = host.send("code", edit)["id"]
    host.run_program("yakctl", "commit", "-a", "code")

    def prepare_commit(client: Client) -> Operation | None:
        invocation = Invocation(["commit", "-a", "code"], slash_command=("code", "/commit"))
        if client.prepare_invocation(invocation) is None:
            return None
        host.send("code", edit)
        return client.prepare_invocation(invocation)

    pipeline = " | ".join(["cat README.md", *["grep -v walrus"] * (size.pipeline_commands - 1)])
    return [
        create_feature(
            f"Diff of a task, {size.changed_files:,} changed",
            "walrus",
            _build_slash_invocation(f"/diff {diff_id}", ["diff", diff_id]),
        ),
        create_feature(
            f"Transcript of {size.tool_calls} calls",
            "narwhal",
            Invocation(["show", transcript_id, "--transcript"], slash_command=("code", f"/transcript {transcript_id}")),
        ),
        create_feature(
            f"Policy check of {size.pipeline_commands} commands",
            "allow",
            _build_slash_invocation(f"/policy check {pipeline}", ["policy", "check", pipeline], "service-0"),
        ),
        Feature(f"Commit a task, {size.changed_files:,} changed", prepare_commit, "Committed"),
    ]


def _build_slash_invocation(text: str, yakctl_arguments: list[str], agent: str = "code") -> Invocation:
    return Invocation(
        [*yakctl_arguments, "-a", agent], slash_command=(agent, text), mcp_call=("run", {"agent": agent, "text": text})
    )


def _list_fleet_features(size: Size) -> list[Feature]:
    return [
        create_feature(
            f"Dependencies of {size.repositories} repositories",
            "service-1",
            Invocation(
                ["deps"],
                mcp_call=("list_dependencies", {}),
                page=("/dependencies", "[data-view=dependencies] #view svg a"),
            ),
        ),
        create_feature(
            f"Status of a batch of {size.repositories}",
            "committed",
            Invocation(
                ["batch", "status", _BATCH_NAME],
                mcp_call=("show_batch", {"name": _BATCH_NAME}),
                page=(f"/batches/{_BATCH_NAME}", "[data-view=batch] #view tbody tr"),
            ),
        ),
        create_feature(
            f"Diff of a batch of {size.repositories}",
            "new_api",
            Invocation(
                ["batch", "diff", _BATCH_NAME],
                mcp_call=("diff_batch", {"name": _BATCH_NAME}),
                page=(f"/batches/{_BATCH_NAME}/diff", ".diff-group .added"),
            ),
        ),
    ]
