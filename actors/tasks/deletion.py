"""Selects old tasks, and deletes their rows from every table of the task store."""

import uuid
from collections.abc import Collection
from datetime import datetime

from msgspec import json

from yak.actors.tasks.database import TaskDatabase
from yak.actors.tasks.listing import STATUS_TIME, to_microseconds
from yak.actors.tasks.store import get_key_range
from yak.wire.state.sessions import MAIN_CONVERSATION

_IN_TASK_IDS = "IN (SELECT value FROM json_each(?))"
_CONVERSATION = f"coalesce(CAST(work AS TEXT) ->> 'conversation', '{MAIN_CONVERSATION}')"


def list_older_tasks(database: TaskDatabase, before: datetime) -> dict[str, str]:
    """Return the conversation of each task whose latest status precedes `before`, by task id, oldest first."""
    query = f"SELECT id, {_CONVERSATION} FROM tasks WHERE {STATUS_TIME} < ? ORDER BY updated"
    return dict(database.execute(query, (to_microseconds(before),)))


def list_newer_conversations(database: TaskDatabase, before: datetime) -> set[str]:
    """Return the conversations of the tasks whose latest status does not precede `before`."""
    query = f"SELECT DISTINCT {_CONVERSATION} FROM tasks WHERE {STATUS_TIME} >= ?"
    return {conversation for (conversation,) in database.execute(query, (to_microseconds(before),))}


def list_task_intervals(database: TaskDatabase, before: datetime) -> dict[str, tuple[float, float]]:
    """Return the Unix times of the creation and latest status of each task that was created before `before`, by id."""
    query = f"SELECT id, {STATUS_TIME} FROM tasks WHERE replace(id, '-', '') < ?"
    rows = database.execute(query, (_format_id_prefix(before),))
    return {task_id: (uuid.UUID(task_id).time / 1e3, status_time / 1e6) for task_id, status_time in rows}


def list_undelivered_task_ids(database: TaskDatabase) -> set[str]:
    """Return the ids of the tasks that have a queued push notification."""
    query = "SELECT task FROM push_configs WHERE seq IN (SELECT config FROM push_queue)"
    return {task_id for (task_id,) in database.execute(query)}


def delete_tasks(database: TaskDatabase, task_ids: Collection[str]) -> None:
    """Delete `task_ids` in the current transaction. Each must have ended, and have no queued push notification."""
    values = (json.encode(list(task_ids)).decode(),)
    rows = database.execute(f"DELETE FROM tasks WHERE id {_IN_TASK_IDS} RETURNING seq", values).fetchall()
    for (row_id,) in rows:
        database.execute("DELETE FROM entries WHERE key BETWEEN ? AND ?", get_key_range(row_id))
    database.ended_task_counts = None
    for table in ("tool_calls", "change_states", "push_configs"):
        database.execute(f"DELETE FROM {table} WHERE task {_IN_TASK_IDS}", values)
    database.execute(f"DELETE FROM sends WHERE CAST(outcome AS TEXT) {_IN_TASK_IDS}", values)


def delete_command_responses(database: TaskDatabase, before: datetime) -> int:
    """Delete the stored responses to slash commands that precede `before`, and return their number."""
    # A row has no time of its own, but a message's id starts with its creation time.
    message_id = "CASE WHEN json_valid(CAST(outcome AS TEXT)) THEN CAST(outcome AS TEXT) ->> '$.message.messageId' END"
    id_prefix = _format_id_prefix(before)
    return database.execute(f"DELETE FROM sends WHERE replace({message_id}, '-', '') < ?", (id_prefix,)).rowcount


def _format_id_prefix(timestamp: datetime) -> str:
    """Return the start, without hyphens, of an id that is generated at `timestamp`."""
    return f"{to_microseconds(timestamp) // 1000:012x}"
