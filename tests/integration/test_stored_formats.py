"""The current types read every field that commit a83aa19 stored.

msgspec ignores unknown keys and fills in defaults, so a renamed field raises no error: it loses its value. If a test
here fails after a rename, pin the stored name with `field(name=...)` or `tag=`. New fields need defaults.
"""

import base64
import hashlib
import json
import sqlite3
import zlib
from contextlib import closing

import msgspec
import pytest

from tests.support.saved_state import FIXTURE_DIRECTORY, extract_state
from yak.actors.changes.records import FileTransition, JournalRecord
from yak.actors.changes.snapshots import FileVersion
from yak.actors.changes.undo.notifications import UndoNotification
from yak.actors.changes.write_intervals import WriteInterval
from yak.actors.checks.runs.results import ParsedOutput
from yak.actors.tasks.execution_state import STATE_GROUPS, ExecutionState, TerminalStatus
from yak.actors.tasks.store import TaskStore
from yak.actors.worktrees.changes import WorktreeBaseline
from yak.cli.install.plan import _InstallManifest
from yak.supervisor.ledger.store import LedgerStore, OutboxMessage
from yak.supervisor.registry.config import read_config, write_config
from yak.wire import settings
from yak.wire.a2a import types as a2a
from yak.wire.models import receipts, work_requests
from yak.wire.protocol import control, frames
from yak.wire.protocol.operations import CallerOrigin
from yak.wire.state import sessions
from yak.wire.state.sessions import _SessionFile


def flatten_struct_type(struct_type, group_names):
    """Return `struct_type` as it is stored: with the fields of each nested group in place of that group."""
    fields = []
    for outer in msgspec.structs.fields(struct_type):
        members = msgspec.structs.fields(outer.type) if outer.name in group_names else [outer]
        for field in members:
            field_options = msgspec.field(
                name=field.encode_name, default=field.default, default_factory=field.default_factory
            )
            fields.append((field.name, field.type, field_options))
    return msgspec.defstruct(struct_type.__name__, fields)


STORED_TYPES = {
    "work": flatten_struct_type(ExecutionState, STATE_GROUPS),
    "results": ParsedOutput,
    "status": a2a.TaskStatus,
    "message": a2a.Message,
    "artifact": a2a.Artifact,
    "receipt": receipts.Receipt,
    "push_config": a2a.TaskPushNotificationConfig,
    "request": work_requests.WorkRequest,
    "history": work_requests.HistoryEntry,
    "mail": OutboxMessage,
    "record": JournalRecord,
    "window": WriteInterval,
    "news": list[UndoNotification],
    "base": WorktreeBaseline,
    "summary": frames.ActorStatus,
    "inbox": frames.InboxUpdate,
    "session": _SessionFile,
    "settings": settings.AgentSettings,
    "options": settings.HostOptions,
    "installed": _InstallManifest,
    "host_status": control.HostStatus,
}
TASK_STORES = "agents/*/tasks.sqlite3"
STORED_COLUMNS = [
    ("work", TASK_STORES, "SELECT work FROM tasks"),
    ("status", TASK_STORES, "SELECT status FROM tasks UNION ALL SELECT status FROM push_queue"),
    ("message", TASK_STORES, "SELECT body FROM entries WHERE kind = 1"),
    ("artifact", TASK_STORES, "SELECT body FROM entries WHERE kind = 3"),
    ("push_config", TASK_STORES, "SELECT config FROM push_configs"),
    ("request", "ledger.sqlite3", "SELECT body FROM requests"),
    ("history", "ledger.sqlite3", "SELECT body FROM history"),
    ("mail", "ledger.sqlite3", "SELECT body FROM mail"),
]
STORED_FILES = [
    ("record", "agents/*/journals/*/records/*.msgpack", msgspec.msgpack),
    ("window", "agents/*/journals/*/windows/*.msgpack", msgspec.msgpack),
    ("news", "agents/*/journals/*/news", msgspec.msgpack),
    ("base", "agents/*/worktrees/*/base", msgspec.msgpack),
    ("summary", "agents/*/summary.json", msgspec.json),
    ("inbox", "agents/*/inbox.json", msgspec.json),
    ("session", "agents/*/conversations/*.json", msgspec.json),
    ("options", "options.json", msgspec.json),
]


@pytest.fixture
def state_directory(tmp_path):
    extract_state(tmp_path)
    return tmp_path / "state"


def expand_fields(value):
    """Like `msgspec.to_builtins`, but keep the fields that `omit_defaults` leaves out."""
    if isinstance(value, msgspec.Struct):
        config = value.__struct_config__
        fields = {config.tag_field: config.tag} if config.tag else {}
        for attribute, stored_name in zip(value.__struct_fields__, value.__struct_encode_fields__, strict=True):
            if getattr(value, attribute) is not msgspec.UNSET:
                fields[stored_name] = expand_fields(getattr(value, attribute))
        return list(fields.values()) if config.array_like else fields
    if isinstance(value, dict):
        return {expand_fields(key): expand_fields(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(expand_fields, value))
    if isinstance(value, list | tuple):
        return list(map(expand_fields, value))
    return msgspec.to_builtins(value)


def assert_contains(actual, stored, location):
    """Assert that `actual` holds all of `stored`. It may have more keys, and more items at the end of a list."""
    if isinstance(stored, dict):
        for key, item in stored.items():
            assert key in actual, f"{location}.{key} was dropped"
            assert_contains(actual[key], item, f"{location}.{key}")
    elif isinstance(stored, list):
        assert len(actual) >= len(stored), f"{location} lost items"
        for index, item in enumerate(stored):
            assert_contains(actual[index], item, f"{location}[{index}]")
    else:
        assert actual == stored, f"{location} changed"


def assert_decodes_whole(content, kind, codec=msgspec.json):
    stored = expand_fields(codec.decode(content))
    if kind == "window":
        stored.get("ignored", []).sort()  # a set, which is stored in any order
    assert_contains(expand_fields(codec.decode(content, type=STORED_TYPES[kind])), stored, kind)


def select_rows(path, query):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(query).fetchall()


def select_values(state_directory, pattern, query):
    return [value for path in state_directory.glob(pattern) for (value,) in select_rows(path, query)]


def dump_tables(path):
    """Return each table's rows, as dictionaries by column name."""
    tables = {}
    for (table,) in select_rows(path, "SELECT name FROM sqlite_schema WHERE type = 'table'"):
        columns = [column[1] for column in select_rows(path, f"PRAGMA table_info({table})")]
        tables[table] = [dict(zip(columns, row, strict=True)) for row in select_rows(path, f"SELECT * FROM {table}")]
    return tables


def dump_schema(path):
    """Return the columns of each table and index."""
    objects = select_rows(path, "SELECT type, name FROM sqlite_schema")
    return {name: [row[1:] for row in select_rows(path, f"PRAGMA {type}_info({name})")] for type, name in objects}


def open_with_current_code(path):
    if path.name == "tasks.sqlite3":
        TaskStore(path).close()
    else:
        with closing(LedgerStore(path)) as ledger_store, ledger_store.open_transaction():
            pass


def load_samples(kind):
    samples = map(json.loads, (FIXTURE_DIRECTORY / "samples.jsonl").read_text().splitlines())
    return [sample for sample in samples if sample["kind"] == kind]


@pytest.mark.parametrize(("kind", "pattern", "query"), STORED_COLUMNS, ids=[row[0] for row in STORED_COLUMNS])
def test_stored_rows_decode_whole(state_directory, kind, pattern, query):
    values = select_values(state_directory, pattern, query)
    assert values
    for value in values:
        assert_decodes_whole(value, kind)


@pytest.mark.parametrize(("kind", "pattern", "codec"), STORED_FILES, ids=[row[0] for row in STORED_FILES])
def test_stored_files_decode_whole(state_directory, kind, pattern, codec):
    paths = list(state_directory.glob(pattern))
    assert paths
    for path in paths:
        assert_decodes_whole(path.read_bytes(), kind, codec)


def test_packed_check_results_decode_whole(state_directory):
    works = map(json.loads, select_values(state_directory, TASK_STORES, "SELECT work FROM tasks"))
    packed = [outcome["packed"] for work in works for outcome in work.get("baseline", []) if "packed" in outcome]
    assert packed
    for content in packed:
        assert_decodes_whole(zlib.decompress(base64.b64decode(content)), "results")


def test_config_file_is_read_and_rewritten_whole(state_directory):
    config = read_config(state_directory / "config.json")
    assert not config.other_keys
    assert not any(agent.other_keys for agent in config.agents.values())
    write_config(state_directory / "rewritten.json", config)
    rewritten = json.loads((state_directory / "rewritten.json").read_text())
    assert_contains(rewritten, json.loads((state_directory / "config.json").read_text()), "config")


def test_session_files_are_found_by_conversation_name(state_directory):
    (agent_directory,) = state_directory.glob("agents/app-*")
    path = agent_directory / "conversations" / f"{hashlib.sha256(b'main').hexdigest()}.json"
    session = sessions.SessionStore(agent_directory).get(sessions.MAIN_CONVERSATION)
    assert_contains(expand_fields(session), json.loads(path.read_text())["session"], "session")


@pytest.mark.parametrize("pattern", ["agents/app-*/tasks.sqlite3", "agents/echo-*/tasks.sqlite3", "ledger.sqlite3"])
def test_opened_database_keeps_its_rows_and_has_the_schema_of_a_new_one(state_directory, tmp_path, pattern):
    (path,) = state_directory.glob(pattern)
    stored = dump_tables(path)
    open_with_current_code(path)
    stored.pop("tally", None)  # It only held counts of the rows in `tasks`.
    assert_contains(dump_tables(path), stored, path.name)
    open_with_current_code(tmp_path / path.name)
    assert dump_schema(path) == dump_schema(tmp_path / path.name)


@pytest.mark.parametrize("kind", STORED_TYPES)
def test_every_field_tag_and_literal_decodes(kind):
    samples = load_samples(kind)
    assert samples
    for sample in samples:
        assert_decodes_whole(json.dumps(sample["value"]), kind)


@pytest.mark.parametrize("kind", [kind for kind in STORED_TYPES if kind != "host_status"])
def test_omitted_fields_keep_their_defaults(kind):
    samples = [sample for sample in load_samples(kind) if "withDefaults" in sample]
    assert samples
    for sample in samples:
        decoded = msgspec.json.decode(json.dumps(sample["value"]), type=STORED_TYPES[kind])
        assert_contains(expand_fields(decoded), sample["withDefaults"], kind)


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (CallerOrigin(via="agent", agent="app"), ["agent", "app"]),
        (
            TerminalStatus(state=a2a.TaskState.FAILED, text="text", data={"a": "b"}),
            ["TASK_STATE_FAILED", "text", {"a": "b"}],
        ),
        (FileVersion(mode=1, size=2, blob="blob", mtime_ns=3), [1, 2, "blob", 3]),
        (FileTransition(before=None, after=FileVersion(mode=1, size=2, blob="blob")), [None, [1, 2, "blob", 0]]),
        (frames.ActorStatus(queued=1, running=2, undelivered=3), ["Summary", 1, 2, 3]),
        (frames.CallResult(id=1, body=b"body"), ["Done", 1, "Ym9keQ=="]),
        (frames.CallError(id=1, error_code="BUSY", message="message"), ["Failed", 1, "BUSY", "message"]),
    ],
)
def test_positional_fields_keep_their_order(value, stored):
    assert_contains(expand_fields(value), stored, type(value).__name__)


@pytest.mark.parametrize("command", [{"type": "Status"}, {"type": "Stop", "restart": True}])
def test_control_requests_of_other_builds_decode_whole(command):
    stored = {"id": 1, "command": command, "mcp": True}
    assert_contains(expand_fields(msgspec.convert(stored, control.ControlRequest)), stored, "request")
