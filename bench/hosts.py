"""Hosts to measure: one with the real runtime and a scripted model, filling a store, and the memory in use."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from bench.bindings import RestBinding
from bench.load import generate_load
from tests.support.host import HostProcess
from tests.support.model_server import FakeModelServer
from yak.actors.backends.copilot.sdk.download import ensure_runtime
from yak.wire.models.history import HistoryTotals
from yak.wire.protocol.history_commands import GetHistoryTotals

MB = 1_000_000
PROMPT_TEXT = "Which module owns the retry policy?"


@contextmanager
def open_scripted_host(scratch_directory: Path) -> Iterator[tuple[HostProcess, FakeModelServer]]:
    """Yield a host that is not started yet, with the real runtime, and its scripted model."""
    with (
        FakeModelServer(record=False) as model,
        closing(HostProcess(scratch_directory, COPILOT_CLI_PATH=str(ensure_runtime()), **model.env)) as host,
    ):
        yield host, model


def measure_pss_mb(processes: Iterable[psutil.Process]) -> float:
    """Return the PSS of `processes` in MB, which divides each shared page among the processes that map it."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # such as a Git command that has just ended
            total += process.memory_full_info().pss
    return total / MB


def wait_for_history(host: HostProcess) -> HistoryTotals:
    """Return the history's totals once it has indexed every task."""
    while (totals := host.call_control(GetHistoryTotals(), HistoryTotals)).incomplete:
        pass
    return totals


def fill_store(host: HostProcess, agent: str, total: int) -> None:
    """Send echo tasks until `agent` has at least `total`."""
    request = RestBinding(host.port).build_send(agent, PROMPT_TEXT)
    while (missing := total - host.http.get(f"/agents/{agent}/tasks").raise_for_status().json()["totalSize"]) > 0:
        generate_load(host.port, [request] * min(32, missing), min(0.5, missing / 20_000), lambda _: None)
