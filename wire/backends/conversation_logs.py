"""Finds and deletes the logs that Claude Code and Codex keep of an agent's conversations. Functions block."""

import fcntl
import glob
import os
import sqlite3
import subprocess
import time
from collections.abc import Collection
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import DecodeError, json

from yak.wire.backends.programs import PROGRAMS, locate_program
from yak.wire.errors import YakError
from yak.wire.state.files import delete_directory, write_file_atomically
from yak.wire.text import strip_control_characters, truncate_end

LOG_OFFSETS_FILE = "session-logs.json"
"""In an agent's directory: the masked length of each log that one of its runtimes has opened, by glob pattern."""
ROLLOUT_PREFIX = "rollout-"
"""Starts the name of a log of Codex."""
THREAD_ID_LENGTH = 36
_COPILOT_LOG_FILE = "events.jsonl"
_PENDING_COMPACTIONS_FILE = "codex-compactions"
"""In an agent's directory: the directories whose databases may hold deleted text, separated by NUL."""
_DELETION_TIMEOUT_SECONDS = 60
_BUSY_SECONDS = 1
_MAX_COMPACTION_ATTEMPT_COUNT = 3
_MAX_SHARED_REWRITE_BYTES = 64 << 20
"""The rewrite of a larger database could outlast another writer's timeout, so nobody may have that open."""
_WRITER_RETRY_SECONDS = 0.15
"""Longer than the interval at which SQLite retries a write to a locked database."""


class ConversationLog(NamedTuple):
    """The log at `path`, which is recorded as `pattern`."""

    pattern: str
    path: Path

    @property
    def session_id(self) -> str:
        """The id of the session."""
        return self.path.stem[-THREAD_ID_LENGTH:] if self.path.name.startswith(ROLLOUT_PREFIX) else self.path.stem

    def delete_history(self) -> None:
        """Delete all that the program stores of the session, which must not be open. Raise `OSError` on failure."""
        if self.path.name.startswith(ROLLOUT_PREFIX):
            _delete_codex_thread(self.session_id, codex_home=self.path.parents[4])  # HOME/sessions/YEAR/MONTH/DAY
        else:
            with suppress(FileNotFoundError):
                delete_directory(self.path.with_suffix(""))  # the logs of sub-agents, and long tool results
        self.path.unlink(missing_ok=True)


def read_log_offsets(agent_directory: Path) -> dict[str, int]:
    """Return the content of `LOG_OFFSETS_FILE`; empty if it is missing or damaged."""
    try:
        return json.decode((agent_directory / LOG_OFFSETS_FILE).read_bytes(), type=dict[str, int])
    except FileNotFoundError, DecodeError:
        return {}


def find_log(pattern: str) -> Path | None:
    """Return the file that matches `pattern`, or None."""
    return next(map(Path, glob.iglob(pattern)), None)


def list_older_logs(agent_directory: Path, before: datetime) -> list[ConversationLog]:
    """Return the agent's logs that were last written before `before`, so not one that its user has since resumed.

    Copilot's are omitted, because such a session may be imported.
    """
    logs = []
    for pattern in read_log_offsets(agent_directory):
        if not pattern.endswith(f"/{_COPILOT_LOG_FILE}") and (path := find_log(pattern)):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < before.timestamp():
                    logs.append(ConversationLog(pattern, path))
    return logs


def get_codex_database_directory(rollout_path: Path) -> Path:
    """Return the directory of the SQLite databases that go with `rollout_path`."""
    return Path(os.environ.get("CODEX_SQLITE_HOME") or rollout_path.parents[4])  # HOME/sessions/YEAR/MONTH/DAY


def delete_logs(agent_directory: Path, logs: Collection[ConversationLog]) -> None:
    """Delete `logs`, and what Codex's databases keep of them in unused pages and in write-ahead logs.

    Raise the first `OSError` once the remainder is done. The next call for this agent tries those steps again.
    """
    pending_path = agent_directory / _PENDING_COMPACTIONS_FILE
    rollout_paths = [log.path for log in logs if log.path.name.startswith(ROLLOUT_PREFIX)]
    directories = {bytes(get_codex_database_directory(path)) for path in rollout_paths}
    with suppress(FileNotFoundError):
        directories.update(pending_path.read_bytes().split(b"\0"))
    if directories:
        write_file_atomically(pending_path, b"\0".join(directories))
    steps = [log.delete_history for log in logs]
    steps += [partial(_compact_databases, Path(os.fsdecode(directory))) for directory in directories]
    errors = []
    for step in steps:
        try:
            step()
        except OSError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    pending_path.unlink(missing_ok=True)


def _compact_databases(directory: Path) -> None:
    with suppress(FileNotFoundError), ExitStack() as stack:
        descriptor = os.open(directory, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        # Several agents are pruned at once, and their rewrites would otherwise leave no time for another writer.
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        for path in (*directory.glob("thread_history_*.sqlite"), *directory.glob("state_*.sqlite")):
            for attempt_number in range(1, _MAX_COMPACTION_ATTEMPT_COUNT + 1):
                try:
                    _compact_database(path)
                    break
                except sqlite3.Error as error:
                    if attempt_number == _MAX_COMPACTION_ATTEMPT_COUNT:
                        raise OSError(f"{path} keeps its text: {error}. Quit Codex, and prune again.") from error
                finally:
                    time.sleep(_WRITER_RETRY_SECONDS)


def _compact_database(path: Path) -> None:
    is_large = path.stat().st_size > _MAX_SHARED_REWRITE_BYTES
    with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as connection:
        if is_large:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        connection.execute("VACUUM")
        is_busy, *_ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_busy:
        raise sqlite3.OperationalError("database is being read")


def _delete_codex_thread(thread_id: str, *, codex_home: Path) -> None:
    """Have Codex delete the thread, since it also has rows in several databases. Do nothing if it is not installed."""
    try:
        executable = locate_program(PROGRAMS["codex"], os.environ)
    except YakError:
        return
    try:
        process = subprocess.run(
            [executable, "delete", "--force", "--disable=apps", "--disable=plugins", "--", thread_id],
            cwd="/",  # outside any repository, whose settings the program might load
            env=os.environ | {"CODEX_HOME": str(codex_home)},
            input="",
            capture_output=True,
            errors="replace",
            timeout=_DELETION_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise OSError(f"`codex delete {thread_id}` took more than {_DELETION_TIMEOUT_SECONDS} s") from error
    if process.returncode:
        output = truncate_end(" ".join(strip_control_characters(process.stderr).split()), 200)
        raise OSError(f"`codex delete {thread_id}` failed: {output}")
