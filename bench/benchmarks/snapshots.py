"""What measuring a command costs: a snapshot before it, another after it, and the patch."""

import statistics
import time
from pathlib import Path

from bench.results import Measurement, at_most
from tests.support.host import create_repository
from yak.actors.changes.journal import ChangeJournal

TARGETS_MS = {1_000: 100, 50_000: 1_000}
ROUNDS = 5


def run_benchmark(scratch_directory: Path) -> list[Measurement]:
    """Run the benchmark in `scratch_directory`, and return its measurements."""
    measurements = []
    for count, target in TARGETS_MS.items():
        files = {f"part{n // 50}/file{n}.py": f"value = {n}\n" * 60 for n in range(count)}
        directory = create_repository(scratch_directory / f"tree-{count}", files)
        journal = ChangeJournal(scratch_directory / f"home-{count}", directory)
        first, *later = (_measure_change_set(journal, directory, number) for number in range(ROUNDS + 1))
        measurements += [
            Measurement(
                f"Snapshots and delta of {count:,} files, ms", statistics.median(later), target=at_most(target)
            ),
            Measurement(f"The first, of {count:,} files, ms", first),
        ]
    return measurements


def _measure_change_set(journal: ChangeJournal, directory: Path, number: int) -> float:
    task = f"task-{number}"
    start = time.perf_counter()
    journal.begin_write(task, None)
    (directory / "part0/file0.py").write_text(task)
    (directory / f"part1/file{50 + number}.py").unlink()
    (directory / f"{task}.py").write_text("new\n")
    journal.flush_changes(task)
    change_set = journal.get_change_set(task)
    seconds = time.perf_counter() - start
    if not change_set or sorted(file.change for file in change_set.files) != ["added", "deleted", "modified"]:
        raise RuntimeError(f"The delta is wrong: {change_set}")
    journal.finish_task(task, task)
    return 1000 * seconds
