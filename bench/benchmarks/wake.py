"""How soon an agent answers after its actor was killed, or went to sleep."""

import statistics
import time
from pathlib import Path

import psutil

from bench.hosts import open_scripted_host
from bench.results import Measurement, Threshold, at_most
from tests.support.host import HostProcess, get_result_text, wait_until
from yak.supervisor.processes.restart_policy import MAX_RESTART_COUNT

ECHO_AGENTS = [f"echo-{number}" for number in range(4)]
KILL_COUNT = MAX_RESTART_COUNT
"""For each agent, in a row, so that the longest back-off is measured too."""
WAKE_COUNT = 20


def run_benchmark(scratch_directory: Path) -> list[Measurement]:
    """Run the benchmark in `scratch_directory`, and return its measurements."""
    with open_scripted_host(scratch_directory) as (host, _):
        host.start().register_agents(ECHO_AGENTS, backend="echo")
        host.register_agents(["copilot"])
        _time_answer(host, "copilot")  # the zygote has then finished its imports
        killed = [_time_answer_after_kill(host, agent) for agent in ECHO_AGENTS for _ in range(KILL_COUNT)]
        turns = [_time_answer_after_kill(host, "copilot") for _ in range(KILL_COUNT)]
        host.run_program("yakd", "stop")
        host.start("--idle-timeout", "0.2")
        _time_answer(host, "copilot")
        slept = [_time_answer_after_sleep(host, ECHO_AGENTS[0]) for _ in range(WAKE_COUNT)]
    return [
        *_summarize_times("Killed echo actor answers", killed, at_most(500)),
        *_summarize_times("Sleeping echo actor answers", slept, at_most(50)),
        *_summarize_times("Killed Copilot actor ends a new turn", turns),
    ]


def _summarize_times(measure: str, times: list[float], target: Threshold | None = None) -> list[Measurement]:
    return [
        Measurement(f"{measure}, ms, median", statistics.median(times)),
        Measurement(f"{measure}, ms, slowest of {len(times)}", max(times), target=target),
    ]


def _time_answer(host: HostProcess, agent: str) -> float:
    start = time.perf_counter()
    task = host.send(agent, "OK")
    if get_result_text(task) != "OK":
        raise RuntimeError(f"This is not the answer: {task}")
    return 1000 * (time.perf_counter() - start)


def _get_actor_pid(host: HostProcess, agent: str) -> int | None:
    return next(agent_info.pid for agent_info in host.list_agents() if agent_info.id == agent)


def _time_answer_after_kill(host: HostProcess, agent: str) -> float:
    _time_answer(host, agent)
    psutil.Process(_get_actor_pid(host, agent) or -1).kill()
    return _time_answer(host, agent)


def _time_answer_after_sleep(host: HostProcess, agent: str) -> float:
    wait_until(lambda: not any(agent_info.pid for agent_info in host.list_agents()))
    return _time_answer(host, agent)
