"""The SQLite database in which `yakctl` processes record what they displayed and which fan-outs they sent."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
lazy import sqlite3

from yak.wire.errors import ErrorCode, YakError
from yak.wire.state.paths import HostPaths
lazy from yak.wire.state.disk_space import is_disk_full_error

FILE_NAME = "yakctl.sqlite3"
RETENTION_SECONDS = 30 * 86400
_LOCK_TIMEOUT_SECONDS = 30
_SCHEMA = """
BEGIN IMMEDIATE;
-- The latest question of each task or request that each terminal displayed.
CREATE TABLE IF NOT EXISTS displays (
    subject_id TEXT NOT NULL, terminal_id TEXT NOT NULL, question_id TEXT NOT NULL, is_complete INTEGER NOT NULL,
    created REAL NOT NULL DEFAULT (strftime('%s')), PRIMARY KEY (subject_id, terminal_id)
);
CREATE INDEX IF NOT EXISTS displays_by_time ON displays (created);
-- One row for each agent of a fan-out. `catalog` is null for --all.
CREATE TABLE IF NOT EXISTS fan_outs (
    id TEXT NOT NULL, catalog TEXT, agent TEXT NOT NULL, checkpoint_id TEXT NOT NULL DEFAULT '',
    undo_state TEXT NOT NULL DEFAULT 'pending', created REAL NOT NULL DEFAULT (strftime('%s')), PRIMARY KEY (id, agent)
);
CREATE INDEX IF NOT EXISTS fan_outs_by_time ON fan_outs (created);
-- The inbox entries of each displayed group of identical approvals, as JSON.
CREATE TABLE IF NOT EXISTS approval_groups (
    id TEXT PRIMARY KEY, entries BLOB NOT NULL, created REAL NOT NULL DEFAULT (strftime('%s'))
);
"""


class ClientStoreError(YakError):
    """The database cannot be read or written."""


@contextmanager
def open_client_store(paths: HostPaths) -> Iterator[sqlite3.Connection]:
    """Yield a connection inside one write transaction, without expired rows. Raise `ClientStoreError` on failure."""
    path = paths.state_directory / FILE_NAME
    try:
        with suppress(FileExistsError):  # closing a descriptor of an existing file would drop other threads' locks
            path.touch(0o600, exist_ok=False)
        with closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)) as connection, connection:
            connection.executescript(_SCHEMA)
            for table in ("displays", "fan_outs", "approval_groups"):
                connection.execute(f"DELETE FROM {table} WHERE created < ?", (time.time() - RETENTION_SECONDS,))
            yield connection
    except (OSError, sqlite3.DatabaseError) as error:
        hint = "Make it writable or, if it is corrupt, delete it"
        if is_disk_full_error(error, path):
            hint = "Free some space"
        message = f"{path} cannot be used: {error}. {hint}."
        raise ClientStoreError(ErrorCode.MISCONFIGURED, message) from error
