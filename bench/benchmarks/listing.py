"""The whole process of `yakctl list` with 200 repositories, beside Repomoot's `inbox` with one."""

from functools import partial
from pathlib import Path

from bench.clients import YakctlClient
from bench.competitors import run_repomoot
from bench.hosts import open_scripted_host
from bench.results import Measurement, at_most
from bench.timing import measure_alternately, time_operation
from tests.support.host import create_repository


def run_benchmark(scratch_directory: Path) -> list[Measurement]:
    """Run the benchmark in `scratch_directory`, and return its measurements."""
    directory = create_repository(scratch_directory / "theirs")
    with (
        open_scripted_host(scratch_directory) as (host, _),
        run_repomoot(scratch_directory / "rival", directory) as inbox,
    ):
        host.start().register_agents([f"repository-{number}" for number in range(200)])
        yakd_value, peer_value = measure_alternately(
            15,
            partial(time_operation, YakctlClient(host).list_agents(), "repository-199"),
            partial(time_operation, inbox, "inbox empty"),
        )
    return [
        Measurement("`yakctl list`, whole process, ms", yakd_value, target=at_most(150)),
        Measurement(
            "The same, beside Repomoot's `inbox`",
            yakd_value,
            peer_value,
            at_most(0.5),
            headline="yakctl list (Repomoot's inbox)",
        ),
    ]
