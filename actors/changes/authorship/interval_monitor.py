"""Watches an open write interval from a background thread."""

import copy
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from yak.actors.changes.authorship import timing

POLL_SECONDS = 0.25
MAX_WATCHED_PATHS = 500
_WRITE_SECONDS = 0.05
"""The time allowed for a write in progress to finish, so that it does not count twice."""


class IntervalMonitor:
    """Touches `interval_file` as a heartbeat, and counts and dates the writes to the paths that the tool calls name.

    A path that is written more often than the tool calls explain has had a second writer.
    """

    def __init__(self, interval_file: Path, root: bytes) -> None:
        self._interval_file = interval_file
        self._root = root
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._write_keys: dict[bytes, tuple[int, int] | None] = {}
        self._writes = timing.ObservedWrites(load_delay_seconds=timing.estimate_load_delay())
        threading.Thread(target=self._poll_until_stopped, name="interval-monitor", daemon=True).start()

    def watch_paths(self, paths: Iterable[bytes]) -> None:
        """Start counting the writes to `paths`, up to MAX_WATCHED_PATHS in all."""
        with self._lock:
            for path in paths:
                if path not in self._write_keys and len(self._write_keys) < MAX_WATCHED_PATHS:
                    self._write_keys[path] = self._read_write_key(path)

    def copy_writes(self) -> timing.ObservedWrites:
        """Return what the polls have found so far."""
        with self._lock:
            return copy.deepcopy(self._writes)

    def stop(self) -> timing.ObservedWrites:
        """End the thread, and return what its polls found."""
        self._stopped.set()
        self._poll_paths()
        return self._writes

    def _poll_until_stopped(self) -> None:
        while not self._stopped.wait(POLL_SECONDS):
            with suppress(OSError):
                os.utime(self._interval_file)
            self._poll_paths(is_final=False)

    def _poll_paths(self, *, is_final: bool = True) -> None:
        with self._lock:
            if self._stopped.is_set() and not is_final:
                return  # the caller of `stop` may already be reading the result
            changed_paths = [path for path, key in self._write_keys.items() if self._read_write_key(path) != key]
            if changed_paths:
                self._stopped.wait(_WRITE_SECONDS)
            for path in changed_paths:
                self._write_keys[path] = self._read_write_key(path)
                self._writes.counts[path] = self._writes.counts.get(path, 0) + 1
                with suppress(OSError):
                    self._writes.last_times[path] = timing.get_change_time(self._root, path)
                    self._writes.first_times.setdefault(path, self._writes.last_times[path])

    def _read_write_key(self, path: bytes) -> tuple[int, int] | None:
        """Return the mtime and size of `path`. Unlike a file signature, they survive a `chmod` or a new hard link."""
        try:
            stat_result = os.lstat(self._root + path)
        except OSError, ValueError:
            return None
        return stat_result.st_mtime_ns, stat_result.st_size
