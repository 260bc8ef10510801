"""Times operations, and checks their output. All times are in milliseconds."""

import statistics
import time
from collections.abc import Callable

Operation = Callable[[], str]
"""What is timed. It returns what its user would see."""


def get_elapsed_ms(start: float) -> float:
    """Return the time since `start`, a value of `time.perf_counter`."""
    return 1000 * (time.perf_counter() - start)


def require_output(expected: str, operation: Operation) -> Operation:
    """Wrap `operation` so that it raises `RuntimeError` unless its output contains `expected`."""

    def checked() -> str:
        if expected not in (output := operation()):
            raise RuntimeError(f"{expected!r} is not in this answer: {output[:300]!r} ... {output[-300:]!r}")
        return output

    return checked


def time_operation(operation: Operation, expected: str) -> float:
    """Return the duration of `operation`, whose output must contain `expected`."""
    start = time.perf_counter()
    require_output(expected, operation)()
    return get_elapsed_ms(start)


def measure_median(prepare: Callable[[], Operation | None], expected: str) -> float | None:
    """Return the median of 3 to 50 runs after a warm-up, or a warm-up of over 10 s. `prepare` is not timed."""
    if not (operation := prepare()):
        return None
    if (first := time_operation(operation, expected)) > 10_000:
        return first
    times: list[float] = []
    deadline = time.monotonic() + 1
    while len(times) < 3 or (len(times) < 50 and time.monotonic() < deadline):
        times.append(time_operation(prepare(), expected))
    return statistics.median(times)


def measure_alternately(rounds: int, *subjects: Callable[[], float]) -> list[float]:
    """Return each subject's median. Alternating spreads the machine's noise evenly; the first round is a warm-up."""
    figures = [[subject() for subject in subjects] for _ in range(1 + rounds)]
    return [statistics.median(item) for item in zip(*figures[1:], strict=True)]
