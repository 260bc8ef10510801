"""Records which files an agent created, so that it may rewrite and delete them unasked.

An allowed call claims each path that it names and that does not exist. The claim expires when its task ends or
pauses. The path stays the agent's for as long as its inode has not changed after that. A later call that names it
renews the claim.
"""

import glob
import os
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from yak.wire.state.files import write_file_atomically

CLAIMS_FILE = "created_files.json"
MAX_CLAIM_COUNT = 2000
_MAX_CLAIM_SECONDS = 3600
"""When a claim expires if its task runs for longer, or the actor is killed."""


class CreatedFiles:
    """An agent's claims, as one tool call sees them. It collects what the call claims if it is allowed.

    `expiry_times` maps each claimed path, which has no symlinks, to seconds since the epoch.
    """

    def __init__(self, expiry_times: Mapping[str, float] = {}) -> None:
        self._expiry_times = expiry_times
        self.new_claims: set[str] = set()
        self.mktemp_patterns: Counter[str] = Counter()
        """The number of entries that `mktemp` creates for each absolute glob."""

    def contains(self, path: Path) -> bool:
        """Return whether the agent created `path` or a directory above it, and `path` has not changed since."""
        expiry_times = (self._expiry_times.get(str(candidate)) for candidate in (path, *path.parents))
        expiry_time = next(filter(None, expiry_times), None)
        if expiry_time is None or not os.path.lexists(path):
            return False
        stat_result = path.lstat()
        return stat_result.st_uid == os.getuid() and stat_result.st_ctime <= expiry_time

    def claim_path(self, path: Path) -> None:
        """Claim `path` if the call is allowed."""
        if str(path).isprintable():
            self.new_claims.add(str(path))

    def is_claimed_by_call(self, path: Path) -> bool:
        """Return whether an earlier step of the call may have created `path`."""
        return any(str(candidate) in self.new_claims for candidate in (path, *path.parents))


class _MktempCall(NamedTuple):
    pattern: str
    entry_count: int
    earlier_entries: set[str]


class ClaimRecorder:
    """Stores the claims of one run of a task in `agent_directory`. Its methods block, and are thread-safe."""

    _lock = threading.Lock()
    """Tasks in several worktrees share the file."""

    def __init__(self, agent_directory: Path) -> None:
        self._agent_directory = agent_directory
        self._open_claims: set[str] = set()
        self._mktemp_calls: list[_MktempCall] = []

    def load_files(self) -> CreatedFiles:
        """Return the agent's claims, for the evaluation of one tool call."""
        with self._lock:
            self._claim_mktemp_entries()
        return load_created_files(self._agent_directory)

    def record_call(self, files: CreatedFiles) -> None:
        """Store what the call that was evaluated with `files` claims. The call must not have started."""
        with self._lock:
            for pattern, entry_count in files.mktemp_patterns.items():
                self._mktemp_calls.append(_MktempCall(pattern, entry_count, set(glob.glob(pattern))))
            self._open_paths(files.new_claims)

    def close(self) -> None:
        """Expire the run's claims, so that later changes to their paths are somebody else's."""
        with self._lock:
            self._claim_mktemp_entries()
            self._mktemp_calls.clear()
            if self._open_claims:
                expiry_times = _read_expiry_times(self._agent_directory)
                for path in self._open_claims & expiry_times.keys():
                    expiry_times[path] = min(time.time(), expiry_times[path])
                    if not os.path.lexists(path):
                        del expiry_times[path]
                self._write_expiry_times(expiry_times)
                self._open_claims.clear()

    def _claim_mktemp_entries(self) -> None:
        """Claim the entries that have appeared since each call, unless there are more than it can have created."""
        for call in list(self._mktemp_calls):
            entries = set(glob.glob(call.pattern)) - call.earlier_entries - self._open_claims
            if entries:
                self._mktemp_calls.remove(call)
            if len(entries) <= call.entry_count:
                self._open_paths(entries)

    def _open_paths(self, paths: Iterable[str]) -> None:
        if new_times := dict.fromkeys(paths, time.time() + _MAX_CLAIM_SECONDS):
            self._open_claims.update(new_times)
            self._write_expiry_times(_read_expiry_times(self._agent_directory) | new_times)

    def _write_expiry_times(self, expiry_times: dict[str, float]) -> None:
        latest_claims = dict(sorted(expiry_times.items(), key=lambda item: item[1])[-MAX_CLAIM_COUNT:])
        with suppress(OSError):  # without its claims, the agent asks
            write_file_atomically(self._agent_directory / CLAIMS_FILE, msgspec.json.encode(latest_claims), sync=False)


def load_created_files(agent_directory: Path) -> CreatedFiles:
    """Return the claims that are stored in `agent_directory`. Blocks."""
    return CreatedFiles(_read_expiry_times(agent_directory))


def _read_expiry_times(agent_directory: Path) -> dict[str, float]:
    try:
        return msgspec.json.decode((agent_directory / CLAIMS_FILE).read_bytes(), type=dict[str, float])
    except OSError, msgspec.DecodeError:
        return {}


def list_temporary_directories() -> list[Path]:
    """Return the system's temporary directories without symlinks, the deepest first."""
    directories = {Path(os.path.realpath(name)) for name in (tempfile.gettempdir(), "/tmp", "/var/tmp")}
    return sorted(directories - {Path.home()}, key=lambda directory: len(directory.parts), reverse=True)


def find_temporary_entry(path: Path) -> Path | None:
    """Return the top-level entry of a temporary directory that is or holds `path`, or None if there is none."""
    for directory in list_temporary_directories():
        if path.is_relative_to(directory):
            return directory / path.parts[len(directory.parts)] if path != directory else None
    return None
