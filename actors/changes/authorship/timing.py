"""Decides whether a path changed at a time when the command's steps can have written it."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from msgspec import Struct

from yak.actors.changes.authorship.evidence import Evidence, Phase
from yak.actors.changes.file_listing import iter_parents

MAX_STEP_SECONDS = 1.0
"""The maximum time between consecutive writes of steps that return at once, such as `mv`."""
_MAX_LOAD_DELAY_SECONDS = 4.0


class ObservedWrites(Struct):
    """What the monitor of a write interval saw. Times are in nanoseconds."""

    counts: dict[bytes, int] = {}
    """How many separate writes of each watched path there were."""
    first_times: dict[bytes, int] = {}
    last_times: dict[bytes, int] = {}
    load_delay_seconds: float = 0
    """The result of `estimate_load_delay` when the interval began."""


def get_change_time(root: bytes, path: bytes) -> int:
    """Return the ctime of `path` in nanoseconds; for a deleted path, that of its nearest existing parent."""
    for candidate in (path, *iter_parents(path)):
        with suppress(OSError):
            return os.lstat(root + candidate).st_ctime_ns
    return os.stat(root).st_ctime_ns


def estimate_load_delay() -> float:
    """Return the seconds by which the machine's load may delay the start of a command, or the report of its end."""
    try:
        load_per_core = os.getloadavg()[0] / (os.process_cpu_count() or 1)
    except OSError:
        return 0
    return min(max(load_per_core - 1, 0), _MAX_LOAD_DELAY_SECONDS)


def find_timely_paths(
    root: bytes, paths: Collection[bytes], evidence: Evidence, writes: ObservedWrites, *, start_ns: int, end_ns: int
) -> set[bytes]:
    """Return those of `paths` that last changed in a phase in which `evidence` says that the command writes them.

    The command was allowed to start at `start_ns`, and its end was reported at `end_ns`.
    """
    step_ns = MAX_STEP_SECONDS * 1e9
    delay_ns = writes.load_delay_seconds * 1e9
    timely_paths = set()
    start_times = {}
    end_times = {}
    for path in paths:
        phases = evidence.get_phases(path)
        if not phases and evidence.formatters and os.path.lexists(root + path):
            phases = {phase for formatter in evidence.list_formatters(path) for phase in formatter.phases}
        if not phases:
            continue
        change_time = None if Phase.ANY in phases else _get_write_time(root, path, writes)
        if change_time is None or change_time < start_ns:  # renaming a directory leaves the times of its files
            timely_paths.add(path)
            continue
        if Phase.START in phases:
            start_times[path] = change_time
        if Phase.END in phases:
            end_times[path] = change_time

    unnamed_times = {}
    if evidence.writes_unnamed_at_start:
        unnamed_times = {path: get_change_time(root, path) for path in paths}
    unnamed_times |= {path: time for path, time in start_times.items() if not evidence.names_path(path)}
    first_writes = [writes.first_times[path] for path in evidence.start_paths & writes.first_times.keys()]
    # An unnamed change may be the user's, so it dates the start only as late as the load can explain.
    first_writes += [time for time in unnamed_times.values() if start_ns <= time <= start_ns + step_ns + delay_ns]
    origin = min(first_writes, default=start_ns)
    start_limit = _find_burst_end(origin, start_times.values(), step_ns) + step_ns
    timely_paths.update(path for path, time in (unnamed_times | start_times).items() if time <= start_limit)

    ages: Mapping[bytes, int] = {path: end_ns - time for path, time in end_times.items()}
    max_age = _find_burst_end(delay_ns, ages.values(), step_ns) + step_ns
    return timely_paths.union(path for path, age in ages.items() if age <= max_age)


def _find_burst_end(origin: float, times: Iterable[int], max_gap: float) -> float:
    """Return the last of the `times` that follow `origin` without a gap above `max_gap`, as those of a long copy do."""
    burst_end = origin
    for time in sorted(times):
        if time > burst_end + max_gap:
            break
        burst_end = max(burst_end, time)
    return burst_end


def _get_write_time(root: bytes, path: bytes, writes: ObservedWrites) -> int | None:
    """Return when `path` last changed, or None if it was deleted unobserved.

    The ctime of its parent does not date a deletion, because a test run that creates a cache there changes it too.
    """
    if os.path.lexists(root + path):
        return get_change_time(root, path)
    for candidate in (path, *iter_parents(path)):
        if candidate in writes.last_times and not os.path.lexists(root + candidate):
            return writes.last_times[candidate]
    return None
