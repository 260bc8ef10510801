"""Finds and kills the processes that an actor started, by a tag in the environment that they all inherit.

Shell commands leave their parent's session and process group, so neither group signals nor ancestry reach them.
A process whose environment is cleared or unreadable is found by its actor's mark: see `process_marks.py`.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import suppress

lazy import psutil

from yak.wire.system.process_environment import get_process_environment, read_environment_block
lazy from yak.wire.system.process_marks import find_marked_processes

PROCESS_TAG_VARIABLE = "YAK_ACTOR"
"""Holds `HOST/AGENT/INCARNATION/`, so that a prefix selects a host's processes or one actor's."""
KEEP_ASSERTIONS_VARIABLES = {"PYTHONOPTIMIZE": ""}
"""For a process that imports the Copilot SDK, whose decoders choose between the types of a union with `assert`."""
_MAX_LISTING_COUNT = 10
_TERMINATION_SECONDS = 5

type ProcessKey = tuple[str, int]
"""The name and the inode of a directory in `/proc`. A process that reuses a pid has another inode."""


def list_process_keys() -> set[ProcessKey]:
    """Return a key for each existing process on Linux, and nothing on other systems."""
    if sys.platform != "linux":
        return set()
    return {(entry.name, entry.inode()) for entry in os.scandir("/proc") if entry.name.isdecimal()}


def get_process_tag(process: psutil.Process) -> str:
    """Return the tag of `process`; empty if it has none, has exited or cannot be read."""
    return get_process_environment(process).get(PROCESS_TAG_VARIABLE, "")


def find_tagged_processes(prefix: str, earlier_keys: Set[ProcessKey] = frozenset()) -> list[psutil.Process]:
    """Return every other process whose tag or mark matches `prefix`, with its descendants, tagged or not.

    `earlier_keys` are those from before the tag's first use. The environments of these processes are not read.
    """
    processes: dict[int, psutil.Process] = {}
    for pid in _list_candidate_pids(prefix, earlier_keys):
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid not in processes and get_process_tag(process).startswith(prefix):
                processes[pid] = process
                processes.update((child.pid, child) for child in process.children(recursive=True))
    for process in find_marked_processes(prefix):
        with suppress(psutil.Error, OSError):
            if process.pid not in processes and process.pid != os.getpid():
                processes[process.pid] = process
                processes.update((child.pid, child) for child in process.children(recursive=True))
    processes.pop(os.getpid(), None)
    return list(processes.values())


def kill_tagged_processes(prefix: str, earlier_keys: Set[ProcessKey] = frozenset()) -> None:
    """Kill the processes that `find_tagged_processes` returns. Blocks for a few milliseconds."""
    kill_until_none_left(lambda: find_tagged_processes(prefix, earlier_keys))


def kill_until_none_left(find_processes: Callable[[], Iterable[psutil.Process]]) -> None:
    """Kill what `find_processes` returns, and repeat until it returns no new process, since one may fork meanwhile."""
    killed_processes: set[psutil.Process] = set()
    while new_processes := set(find_processes()) - killed_processes:
        for process in new_processes:
            with suppress(psutil.Error):
                process.kill()
        killed_processes |= new_processes


def stop_process_tree(process: subprocess.Popen[bytes]) -> None:
    """End `process` and its descendants. SIGTERM precedes SIGKILL, so that Git deletes its lock files. Blocks."""
    descendants = []
    with suppress(psutil.Error):
        descendants = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_TERMINATION_SECONDS)
    process.kill()
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.terminate()


def _list_candidate_pids(prefix: str, earlier_keys: Set[ProcessKey]) -> Iterator[int]:
    """Yield the pids that may have a tag with `prefix`. Searching the raw environment is several times faster."""
    if sys.platform != "linux" or not prefix:
        yield from psutil.pids()
        return
    assignment = os.fsencode(f"{PROCESS_TAG_VARIABLE}={prefix}")
    seen_keys = set(earlier_keys)
    for _ in range(_MAX_LISTING_COUNT):
        new_keys = list_process_keys() - seen_keys
        seen_keys |= new_keys
        has_exits = False
        for name, _ in new_keys:
            environment = read_environment_block(int(name))
            has_exits |= not environment
            if assignment in environment:
                yield int(name)
        if not has_exits:  # A process that has exited since the listing may have forked first, as a daemon does.
            return
