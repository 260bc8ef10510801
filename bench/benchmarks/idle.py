"""What 200 registered repositories cost while nobody asks them anything."""

import statistics
import time
from pathlib import Path

from bench.hosts import measure_pss_mb, open_scripted_host
from bench.results import Measurement, at_most
from tests.support.host import HostProcess

AGENTS = [f"repository-{number}" for number in range(200)]
START_COUNT = 5
WARM_UP_SECONDS = 5
"""The zygote goes on importing after the host is ready."""
IDLE_SECONDS = 20


def run_benchmark(scratch_directory: Path) -> list[Measurement]:
    """Run the benchmark in `scratch_directory`, and return its measurements."""
    with open_scripted_host(scratch_directory) as (host, _):
        host.start().register_agents(AGENTS)
        starts = [_measure_start_seconds(host) for _ in range(START_COUNT)]
        for agent in AGENTS:
            host.http.get(f"/agents/{agent}/").raise_for_status()
        time.sleep(WARM_UP_SECONDS)
        before = _get_cpu_seconds(host)
        time.sleep(IDLE_SECONDS)
        share = 100 * (_get_cpu_seconds(host) - before) / IDLE_SECONDS
        return [
            Measurement(
                f"Ready with {len(AGENTS)} repositories, s, median of {START_COUNT}",
                statistics.median(starts),
                None,
                at_most(2),
            ),
            Measurement("Whole host, MB PSS", measure_pss_mb(host.list_processes()), target=at_most(150)),
            Measurement("Idle CPU, % of one core", share, target=at_most(0.1)),
        ]


def _measure_start_seconds(host: HostProcess) -> float:
    host.run_program("yakd", "stop")
    start = time.perf_counter()
    host.start()
    host.http.get(f"/agents/{AGENTS[-1]}/").raise_for_status()
    seconds = time.perf_counter() - start
    if (statuses := [agent_info.status for agent_info in host.list_agents()]) != ["ready"] * len(AGENTS):
        raise RuntimeError(f"Not every agent is ready: {statuses}")
    return seconds


def _get_cpu_seconds(host: HostProcess) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in host.list_processes())
