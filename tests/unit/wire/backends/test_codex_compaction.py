"""The compaction of Codex's databases, which the user's own Codex shares."""

import sqlite3
import time
from contextlib import closing

import pytest

from yak.wire.backends import conversation_logs
from yak.wire.backends.conversation_logs import ConversationLog, delete_logs
from yak.wire.state.files import try_lock


@pytest.fixture
def connection(tmp_path, monkeypatch):
    """Codex's connection to a database from which a thread was deleted."""
    monkeypatch.setattr(conversation_logs, "_delete_codex_thread", lambda *_, **__: None)
    monkeypatch.setattr(conversation_logs, "_BUSY_SECONDS", 0)
    monkeypatch.setattr(conversation_logs, "_WRITER_RETRY_SECONDS", 0)
    monkeypatch.delenv("CODEX_SQLITE_HOME", raising=False)
    with closing(sqlite3.connect(tmp_path / "thread_history_1.sqlite", autocommit=True)) as connection:
        connection.executescript("PRAGMA secure_delete = OFF; PRAGMA journal_mode = WAL; CREATE TABLE items (text)")
        connection.executescript("INSERT INTO items VALUES ('deleted thread'); DELETE FROM items")
        yield connection


def delete_rollout(directory):
    delete_logs(directory, [ConversationLog("", directory / "sessions/2027/01/08/rollout-a.jsonl")])


def has_deleted_text(directory):
    return any(b"deleted thread" in file.read_bytes() for file in directory.iterdir())


def test_compaction_excludes_other_agents_until_a_writer_could_retry(tmp_path, monkeypatch, connection):
    lock_attempts = []

    def write_during_pause(seconds):
        lock_attempts.append(try_lock(tmp_path))
        connection.execute("INSERT INTO items VALUES ('new')")

    monkeypatch.setattr(time, "sleep", write_during_pause)
    delete_rollout(tmp_path)
    assert lock_attempts == [None]
    assert not has_deleted_text(tmp_path)


@pytest.mark.parametrize("script", ["BEGIN IMMEDIATE", "BEGIN; SELECT * FROM items"])
def test_busy_database_is_reported_and_compacted_by_the_next_prune(tmp_path, connection, script):
    connection.executescript(script)
    with pytest.raises(OSError, match=r"thread_history_1\.sqlite keeps its text"):
        delete_rollout(tmp_path)
    connection.execute("COMMIT")
    delete_logs(tmp_path, [])
    assert not has_deleted_text(tmp_path)
    assert all(path.name.startswith("thread_history_1") for path in tmp_path.iterdir())


def test_large_database_is_compacted_once_nobody_has_it_open(tmp_path, monkeypatch, connection):
    monkeypatch.setattr(conversation_logs, "_MAX_SHARED_REWRITE_BYTES", 0)
    with pytest.raises(OSError, match="Quit Codex"):
        delete_rollout(tmp_path)
    connection.close()
    assert has_deleted_text(tmp_path)
    delete_logs(tmp_path, [])
    assert not has_deleted_text(tmp_path)
