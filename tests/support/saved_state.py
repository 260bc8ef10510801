"""Extracts the state that commit a83aa19 wrote (tests/data/state_v1). It uses none of the code under test."""

import hashlib
import json
import os
import sqlite3
import tarfile
import time
from contextlib import closing
from pathlib import Path

from msgspec import msgpack

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "data" / "state_v1"
ORIGINAL_ROOT = Path("/yakd-fixture")
_TEXT_FILES_WITH_PATHS = (
    "tasks.json",
    "state/config.json",
    "state/agents/*/*.json",
    "state/agents/*/worktrees/*/tree/.git",
    "repos/*/.git/worktrees/*/gitdir",
    "home/.copilot/session-state/*/events.jsonl",
)
_COLUMNS_WITH_PATHS = {
    "state/agents/*/tasks.sqlite3": [("tasks", "work"), ("tasks", "status"), ("entries", "body")],
    "state/ledger.sqlite3": [("requests", "body"), ("history", "body"), ("mail", "body")],
}


def extract_state(root):
    """Extract the archive into `root`, byte for byte."""
    with tarfile.open(FIXTURE_DIRECTORY / "state.tar.xz") as archive:
        archive.extractall(root, filter="tar")


def restore_state(root, webhook_url):
    """Extract the archive so that a `HostProcess(root)` can start on it. Return the content of `tasks.json`.

    The stored push config is pointed at `webhook_url`.
    """
    extract_state(root)
    _relocate_paths(root)
    _redirect_webhook(root, webhook_url)
    _refresh_journal_times(root)
    return json.loads((root / "tasks.json").read_text())


def _get_agent_directory(root, agent_id):
    digest = hashlib.sha256(bytes(root / "repos" / agent_id)).hexdigest()[:12]
    return root / "state" / "agents" / f"{agent_id}-{digest}"


def _relocate_paths(root):
    replacements = {}
    for directory in list(root.glob("state/agents/*")):
        agent_id = directory.name.rpartition("-")[0]
        new_directory = directory.rename(_get_agent_directory(root, agent_id))
        replacements[str(_get_agent_directory(ORIGINAL_ROOT, agent_id))] = str(new_directory)
    replacements[str(ORIGINAL_ROOT)] = str(root)

    def replace_paths(content):
        for old, new in replacements.items():
            content = content.replace(old.encode(), new.encode())
        return content

    for pattern in _TEXT_FILES_WITH_PATHS:
        for path in root.glob(pattern):
            path.write_bytes(replace_paths(path.read_bytes()))
    for pattern, columns in _COLUMNS_WITH_PATHS.items():
        for path in root.glob(pattern):
            with closing(sqlite3.connect(path)) as connection, connection:
                connection.create_function("replace_paths", 1, replace_paths)
                for table, column in columns:
                    connection.execute(f"UPDATE {table} SET {column} = replace_paths({column})")


def _redirect_webhook(root, webhook_url):
    statement = "UPDATE push_configs SET config = CAST(json_set(CAST(config AS TEXT), '$.url', ?) AS BLOB)"
    with closing(sqlite3.connect(_get_agent_directory(root, "app") / "tasks.sqlite3")) as connection, connection:
        connection.execute(statement, (webhook_url,))


def _refresh_journal_times(root):
    """Make the kill look recent: journal records expire, and an interval's mtime is its last heartbeat."""
    records = {path: msgpack.decode(path.read_bytes()) for path in root.glob("state/agents/*/journals/*/records/*")}
    age_ns = time.time_ns() - max(record["ended"] for record in records.values())
    for path, record in records.items():
        if record["ended"]:
            path.write_bytes(msgpack.encode(record | {"ended": record["ended"] + age_ns}))
    for path in root.glob("state/agents/*/journals/*/windows/*"):
        os.utime(path)
