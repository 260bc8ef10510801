"""Samples the memory and CPU usage of the host and of each agent, on request only."""

import os
import sys
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import anyio
import anyio.to_thread
import psutil
from msgspec import structs

from yak.supervisor.processes.pool import ActorPool
from yak.wire.protocol.control import AgentResourceUsage, HostResourceUsage, ResourceUsage
from yak.wire.system.processes import get_process_tag

HOST_KEY = ""
"""The owner key of the supervisor and its zygote. Every other owner key is an agent id."""
_MIN_INTERVAL_SECONDS = 0.5
"""The kernel counts CPU time in steps of 10 ms, so a shorter interval would measure mostly noise."""
_MAX_SAMPLE_AGE_SECONDS = 5.0


@dataclass
class ProcessTotals:
    """The sums over the processes of one owner."""

    process_count: int = 0
    memory_bytes: int = 0
    cpu_seconds: float = 0.0


@dataclass
class UsageSample:
    """The totals of each owner key at one monotonic time."""

    time: float
    totals: defaultdict[str, ProcessTotals]


async def sample_usage(pool: ActorPool) -> UsageSample:
    """Return the current totals of the host and of the agents in `pool`. The scan runs in a thread."""
    root_owners = pool.get_agent_ids_by_pid() | {os.getpid(): HOST_KEY}
    return await anyio.to_thread.run_sync(scan_processes, pool.process_tag, root_owners)


def scan_processes(host_tag: str, root_owners: dict[int, str]) -> UsageSample:
    """Sum each process under the owner that `root_owners` or its tag names, or else under its parent's owner.

    Actors must be in `root_owners`, because a forked process still shows the zygote's environment.
    """
    processes: dict[int, psutil.Process] = {}
    child_pids: defaultdict[int, list[int]] = defaultdict(list)
    owners = dict(root_owners)
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = processes[pid] = psutil.Process(pid)
            child_pids[process.ppid()].append(pid)
            tag = get_process_tag(process)
            if tag.startswith(host_tag) and (agent_id := tag.removeprefix(host_tag).partition("/")[0]):
                owners.setdefault(pid, agent_id)
    sample = UsageSample(time.monotonic(), defaultdict(ProcessTotals))
    stack = [(pid, owner) for pid, owner in owners.items() if pid in processes]
    while stack:
        pid, owner = stack.pop()
        stack += [(child_pid, owner) for child_pid in child_pids.pop(pid, []) if child_pid not in owners]
        with suppress(psutil.Error, OSError):
            _add_process(sample.totals[owner], processes[pid], include_exited_children=owner != HOST_KEY)
    return sample


def _add_process(totals: ProcessTotals, process: psutil.Process, *, include_exited_children: bool) -> None:
    cpu_times = process.cpu_times()
    totals.cpu_seconds += cpu_times.user + cpu_times.system
    if include_exited_children:  # Most processes of a build start and exit between two samples.
        totals.cpu_seconds += cpu_times.children_user + cpu_times.children_system
    if sys.platform == "linux":
        totals.memory_bytes += process.memory_full_info().pss  # RSS would count the zygote's pages once per actor.
    else:
        totals.memory_bytes += process.memory_info().rss
    totals.process_count += 1


class UsageMonitor:
    """Computes rates from pairs of samples. Callers within _MIN_INTERVAL_SECONDS share one pair."""

    def __init__(self, pool: ActorPool, max_runtime_count: int) -> None:
        self._pool = pool
        self._max_runtime_count = max_runtime_count
        self._lock = anyio.Lock()
        self._samples: tuple[UsageSample, UsageSample] | None = None

    async def measure_usage(self) -> HostResourceUsage:
        """Return the usage of the host and of each agent. Without a recent sample, this takes half a second."""
        before, after = await self._refresh_samples()
        agents = [
            AgentResourceUsage(
                **structs.asdict(_compute_usage(agent_id, before, after)),
                id=agent_id,
                status=handle.status,
                pid=handle.pid,
                queued=handle.summary.queued,
                running=handle.summary.running,
                restarts=handle.restart_count,
            )
            for agent_id, handle in self._pool.handles.items()
        ]
        return HostResourceUsage(
            host=_compute_usage(HOST_KEY, before, after),
            runtimes=self._pool.runtime_count,
            max_awake=self._max_runtime_count,
            agents=agents,
        )

    async def _refresh_samples(self) -> tuple[UsageSample, UsageSample]:
        async with self._lock:
            if not self._samples or (age := time.monotonic() - self._samples[1].time) > _MAX_SAMPLE_AGE_SECONDS:
                first_sample = await sample_usage(self._pool)
                await anyio.sleep(_MIN_INTERVAL_SECONDS)
                self._samples = first_sample, await sample_usage(self._pool)
            elif age > _MIN_INTERVAL_SECONDS:
                self._samples = self._samples[1], await sample_usage(self._pool)
            return self._samples


def _compute_usage(owner: str, before: UsageSample, after: UsageSample) -> ResourceUsage:
    totals = after.totals[owner]
    # The sum can decrease, because the CPU time of an orphan is lost when it exits.
    cpu_seconds = max(0.0, totals.cpu_seconds - before.totals[owner].cpu_seconds)
    cpu_percent = round(100 * cpu_seconds / (after.time - before.time), 1)
    return ResourceUsage(totals.process_count, totals.memory_bytes, cpu_percent)
