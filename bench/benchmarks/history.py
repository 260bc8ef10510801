"""The history's backfill, listing, search and totals with 200 sleeping agents and 100,000 tasks."""

import statistics
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec import json, to_builtins

from bench.hosts import wait_for_history
from bench.results import Measurement, at_most
from tests.support.host import HostProcess
from yak.actors.tasks.execution_state import ExecutionState, encode_execution_state
from yak.actors.tasks.store import EntryKind, TaskStore
from yak.wire.a2a.types import Artifact, Message, Part, Role, TaskState, TaskStatus
from yak.wire.ids import generate_id
from yak.wire.models.receipts import RECEIPT_ARTIFACT, FileChange, Receipt, TaskUsage
from yak.wire.protocol.control import ControlCommand
from yak.wire.protocol.history_commands import FindTasks, GetHistoryTotals, ListHistory
from yak.wire.protocol.operations import CallerOrigin
from yak.wire.state.paths import TASK_STORE_FILE, HostPaths

AGENT_COUNT = 200
TASKS_PER_AGENT = 500
_RUN_COUNT = 7
_REQUEST = "Make the retry policy configurable, and add a test for the timeout. " * 2
_ANSWER = "The policy now reads its limits from the settings, and a test covers the timeout. " * 6


def run_benchmark(scratch_directory: Path) -> list[Measurement]:
    """Run the benchmark in `scratch_directory`, and return its measurements."""
    with closing(HostProcess(scratch_directory)) as host:
        host.start().register_agents([f"repository-{number}" for number in range(AGENT_COUNT)], backend="echo")
        agents = host.list_agents()
        host.stop()
        paths = HostPaths.locate(None, None, host.env)
        for agent in agents:
            task_id = _fill_store(paths.get_agent_directory(agent.id, Path(agent.workspace_path)))
        host.start()
        start_time = time.perf_counter()
        totals = wait_for_history(host)
        backfill_seconds = time.perf_counter() - start_time
        assert totals.total.tasks == AGENT_COUNT * TASKS_PER_AGENT
        queries: dict[str, tuple[ControlCommand, int]] = {
            "List the newest 50 tasks": (ListHistory(), 50),
            "Find a task by its short id": (FindTasks(task_id[-8:]), 50),
            "Search for a common word": (ListHistory(text="retry"), 50),
            "Search for an absent word": (ListHistory(text="absent"), 500),
            "Totals by agent and day": (GetHistoryTotals(), 500),
            "Totals of a search": (GetHistoryTotals(text="retry"), 1000),
        }
        measurements = [
            Measurement(f"{name}, ms", _time_query(host, command), target=at_most(limit))
            for name, (command, limit) in queries.items()
        ]
        assert not any(agent.pid for agent in host.list_agents())
    return [*measurements, Measurement("Build the index from the task stores, s", backfill_seconds)]


def _time_query(host: HostProcess, command: ControlCommand) -> float:
    durations = []
    for _ in range(_RUN_COUNT):
        start_time = time.perf_counter()
        host.call_control(command)
        durations.append((time.perf_counter() - start_time) * 1000)
    return statistics.median(durations)


def _fill_store(agent_directory: Path) -> str:
    """Store completed tasks that are 17 hours apart, and return the id of the last."""
    agent_directory.mkdir(parents=True, exist_ok=True)
    execution_json = encode_execution_state(ExecutionState(CallerOrigin("terminal")))
    files = [FileChange("src/retry.py", "modified"), FileChange("tests/test_retry.py", "added")]
    receipt = Receipt(files, [], 0, TaskUsage(9000, 400, 6, 30, 0.02), "verified", [])
    bodies = {
        EntryKind.MESSAGE: json.encode(Message(message_id="1", role=Role.USER, parts=[Part(text=_REQUEST)])),
        EntryKind.RESULT_TEXT: _ANSWER.encode(),
        EntryKind.ARTIFACT: json.encode(Artifact("receipt", [Part(data=to_builtins(receipt))], RECEIPT_ARTIFACT)),
    }
    with closing(TaskStore(agent_directory / TASK_STORE_FILE)) as store:
        for age in range(TASKS_PER_AGENT, 0, -1):
            task_id = generate_id()
            status = TaskStatus(TaskState.COMPLETED, datetime.now(UTC) - timedelta(hours=17 * age))
            row_id = store.insert_task(task_id, task_id, status, execution_json)
            for index, (kind, body) in enumerate(bodies.items()):
                store.append_entry(row_id, index, kind, body)
        store.database.commit()
    return task_id
