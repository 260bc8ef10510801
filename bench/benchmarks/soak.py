"""Memory, file descriptors and read times as one echo agent's store grows to 200,000 tasks."""

import itertools
import statistics
from contextlib import closing
from pathlib import Path

from bench.hosts import MB, PROMPT_TEXT, fill_store, wait_for_history
from bench.load import build_get_request, generate_load
from bench.results import Measurement, at_most
from tests.support.host import HostProcess, wait_until

SMALL_TASK_COUNT, WARM_UP_TASK_COUNT, LARGE_TASK_COUNT, FINAL_TASK_COUNT = 100, 20_000, 100_000, 200_000
ROUNDS = 7
_READS = {
    "Get": "tasks/{id}",
    "List": "tasks",
    "List by state": "tasks?status=TASK_STATE_COMPLETED",
    "List by context": "tasks?contextId={contextId}",
}


def run_benchmark(scratch_directory: Path) -> list[Measurement]:
    """Run the benchmark in `scratch_directory`, and return its measurements."""
    with closing(HostProcess(scratch_directory)) as host:
        host.start().register_agents(["small", "large"], backend="echo")
        oldest = {agent: host.send(agent, PROMPT_TEXT) for agent in ("large", "small")}
        for _ in range(SMALL_TASK_COUNT - 1):
            host.send("small", PROMPT_TEXT)
        fill_store(host, "large", WARM_UP_TASK_COUNT)
        memory, descriptors = _measure_resources(host)
        fill_store(host, "large", LARGE_TASK_COUNT)
        reads = [_compare_read_times(host, name, path, oldest) for name, path in _READS.items()]
        fill_store(host, "large", FINAL_TASK_COUNT)
        memory_now, descriptors_now = _measure_resources(host)
    return [
        Measurement(
            f"MB RSS after {FINAL_TASK_COUNT:,} tasks, beside {WARM_UP_TASK_COUNT:,}", memory_now, memory, at_most(1.05)
        ),
        Measurement("File descriptors, likewise", descriptors_now, descriptors, at_most(1)),
        *reads,
    ]


def _measure_resources(host: HostProcess) -> tuple[float, int]:
    """Return the RSS in MB and the descriptor count. PSS would vary with unrelated processes."""
    wait_for_history(host)  # During a burst the index is opened after up to 30 s, which takes two descriptors.
    wait_until(lambda: len(host.process.net_connections("tcp")) <= 2)  # the listener, and `host.http`
    processes = host.list_processes()
    return sum(item.memory_info().rss for item in processes) / MB, sum(item.num_fds() for item in processes)


def _compare_read_times(host: HostProcess, name: str, path: str, oldest: dict[str, dict[str, str]]) -> Measurement:
    latencies: dict[str, list[float]] = {agent: [] for agent in oldest}
    for _, (agent, task) in itertools.product(range(ROUNDS), oldest.items()):
        request = build_get_request(host.port, f"/agents/{agent}/{path.format_map(task)}")
        latencies[agent] += generate_load(host.port, [request], 0.1, _check_read).latencies
    large, small = (1000 * statistics.median(latencies[agent]) for agent in ("large", "small"))
    return Measurement(
        f"{name}, ms, with {LARGE_TASK_COUNT:,} stored beside {SMALL_TASK_COUNT}", large, small, at_most(2)
    )


def _check_read(body: bytes) -> None:
    if b"TASK_STATE_COMPLETED" not in body:
        raise RuntimeError(f"There is no task in this answer: {body[:500]!r}")
