"""Migrations run in order, each in one transaction, and a later format is refused."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from yak.wire.errors import YakError
from yak.wire.state.database import open_database

CREATE_TABLE = "CREATE TABLE items (name TEXT); INSERT INTO items VALUES ('first');"
ADD_COLUMN = "ALTER TABLE items ADD COLUMN size INTEGER NOT NULL DEFAULT 0;"
KILLED_MIGRATION = f"""
import os, pathlib, signal, sys
from yak.wire.state.database import open_database

def fill_and_die(connection):
    connection.execute("PRAGMA cache_size = 2")  # so that uncommitted pages reach the file
    connection.execute("DELETE FROM items")
    connection.executemany("INSERT INTO items VALUES (?, 1)", [("x" * 1000,)] * 1000)
    os.kill(os.getpid(), signal.SIGKILL)

open_database(pathlib.Path(sys.argv[1]), "store", [{CREATE_TABLE!r}, {ADD_COLUMN!r}, fill_and_die], sync_commits=False)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.sqlite3"


def fill_sizes(connection):
    connection.execute("UPDATE items SET size = size + length(name)")


def migrate(path, *migrations):
    """Return the format and the rows after opening `path` with `migrations`."""
    with closing(open_database(path, "store", migrations, sync_commits=False)) as connection:
        (stored_format,) = connection.execute("PRAGMA user_version").fetchone()
        return stored_format, connection.execute("SELECT * FROM items").fetchall()


def kill_during_third_migration(path):
    assert subprocess.run([sys.executable, "-c", KILLED_MIGRATION, path]).returncode == -signal.SIGKILL


def test_missing_migrations_run_once_and_in_order(path):
    assert migrate(path, CREATE_TABLE) == (1, [("first",)])
    for _ in range(2):
        assert migrate(path, CREATE_TABLE, ADD_COLUMN, fill_sizes) == (3, [("first", 5)])
    assert migrate(None, CREATE_TABLE, ADD_COLUMN, fill_sizes) == (3, [("first", 5)])


def delete_and_raise(connection):
    connection.executescript("DELETE FROM items")
    connection.commit()
    raise ValueError("a row cannot be converted")


@pytest.mark.parametrize(
    "migration", ["DROP TABLE items; SELECT * FROM missing;", "DELETE FROM items; COMMIT;", delete_and_raise]
)
def test_failed_migration_is_rolled_back_and_earlier_ones_stay(path, migration):
    with pytest.raises(sqlite3.DatabaseError, match="migration to format 3 was rolled back"):
        migrate(path, CREATE_TABLE, ADD_COLUMN, migration)
    assert migrate(path, CREATE_TABLE, "not run again") == (2, [("first", 0)])


def test_killed_migration_runs_again_from_its_start(path):
    kill_during_third_migration(path)
    assert migrate(path, CREATE_TABLE, ADD_COLUMN, fill_sizes) == (3, [("first", 5)])


def test_later_format_is_refused_with_its_write_ahead_log_unmodified(path):
    kill_during_third_migration(path)
    files = {file.name: file.read_bytes() for file in path.parent.iterdir()}
    assert files["test.sqlite3-wal"]
    with pytest.raises(YakError, match="has format 2, and this release reads up to 1"):
        migrate(path, CREATE_TABLE)
    assert {file.name: file.read_bytes() for file in path.parent.iterdir()} == files


def test_writes_after_opening_wait_for_a_commit(path):
    with closing(open_database(path, "store", [CREATE_TABLE], sync_commits=True)) as connection:
        connection.execute("DELETE FROM items")
    assert migrate(path, CREATE_TABLE) == (1, [("first",)])
