"""Deletes an agent's old tasks with all their data.

A task's rows are deleted after its files, so a prune that a kill interrupts is completed by the next one.
"""

import asyncio
import itertools
import math
import sqlite3
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

from msgspec import json

from yak.actors.backends.attachments import delete_attachments, get_attachment_directory
from yak.actors.backends.created_sessions import CreatedSessionStore
from yak.actors.backends.session_logs import is_log_open
from yak.actors.commands.change_states import update_change_states
from yak.actors.context import ActorContext
from yak.actors.execution.conversations.deletion import delete_unused_conversation
from yak.actors.execution.verification.library_exports import get_library_exports
from yak.actors.handlers.assignments import NOTIFICATION_RESULT
from yak.actors.handlers.prune_selection import select_tasks
from yak.actors.tasks import deletion
from yak.actors.tasks.scheduler import WORKSPACE_QUEUE
from yak.wire.backends.conversation_logs import ConversationLog, delete_logs, list_older_logs
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.pruning import AgentPruneResult
from yak.wire.protocol.frames import Call, CallResult
from yak.wire.protocol.operations import PruneAgentTasks
from yak.wire.state.breaking_paths import EXPORTS_DIRECTORY
from yak.wire.state.created_sessions import CreatedSession
from yak.wire.state.files import measure_size
from yak.wire.state.paths import JOURNALS_DIRECTORY, TASK_STORE_FILE
from yak.wire.state.sessions import MAIN_CONVERSATION, SessionStore

_PRUNE_QUEUE = "prune"
_TASKS_PER_COMMIT = 2000


def handle_prune_tasks(context: ActorContext, call: Call, operation: PruneAgentTasks) -> None:
    """Queue `operation`, which waits for no task. Raise `YakError` unless the host has sent it."""
    if call.origin.via != "host":
        raise YakError(ErrorCode.FORBIDDEN, "Only the host may send PruneAgentTasks. Use `yakctl prune`.")

    async def run_job() -> None:
        with context.catch_call_errors(call):
            try:
                result = await _prune_tasks(context, operation)
            except OSError as error:
                raise YakError(ErrorCode.WORK_FAILED, f"A file could not be deleted: {error}") from error
            context.outbox.enqueue(CallResult(call.id, json.encode(result)))

    context.scheduler.enqueue(_PRUNE_QUEUE, run_job)


async def _prune_tasks(context: ActorContext, operation: PruneAgentTasks) -> AgentPruneResult:
    if context.resources.has_journals:
        await update_change_states(context)
    selection = select_tasks(context, operation)
    created_sessions = CreatedSessionStore(context.config)
    sessions = await asyncio.to_thread(created_sessions.list_sessions)
    conversations = await asyncio.to_thread(_filter_conversations, context, selection.conversations, sessions)
    replaced_sessions = [session for session in sessions if _is_replaced(context, session)]
    older_logs = await asyncio.to_thread(list_older_logs, context.resources.agent_directory, operation.before)
    replaced_logs = await asyncio.to_thread(_filter_unused_logs, context, older_logs)
    result = AgentPruneResult(
        context.config.agent,
        tasks=len(selection.task_ids),
        conversations=len(conversations) + len(replaced_sessions) + len(replaced_logs),
        kept=selection.kept_tasks,
    )
    if operation.dry_run:
        return result
    initial_size = await _measure_state(context, sessions, older_logs)
    for session in replaced_sessions:
        await asyncio.to_thread(created_sessions.delete_session, session)
    for conversation in conversations:
        is_in_use = partial(_has_newer_task, context, conversation, operation)
        await delete_unused_conversation(conversation, context.resources, context.store, is_in_use)
    unused_logs = await asyncio.to_thread(_filter_unused_logs, context, older_logs)
    try:
        await asyncio.to_thread(delete_logs, context.resources.agent_directory, unused_logs)
    except OSError as error:
        result.error = f"The log of a conversation was not deleted: {error}"
    await _delete_attachments(context, operation, set(selection.task_ids))
    await _delete_breaking_changes(context, set(selection.task_ids))
    if context.resources.has_journals:
        await _delete_undo_data(context, operation, set(selection.task_ids))
    result.tasks = await _delete_rows(context, selection.task_ids)
    response_count = deletion.delete_command_responses(context.store.database, operation.before)
    try:
        context.store.database.compact_file(has_deletions=bool(result.tasks or response_count))
    except sqlite3.OperationalError as error:
        result.error = f"Its tasks are deleted, but the task store was not compacted: {error}."
    result.freed_bytes = max(0, initial_size - await _measure_state(context, sessions, older_logs))
    return result


def _filter_conversations(context: ActorContext, names: Iterable[str], sessions: list[CreatedSession]) -> list[str]:
    """Return those of `names` that have a history, except a main one that may have been imported. Blocks."""
    session_store = SessionStore(context.resources.agent_directory)
    created_ids = {str(session.id) for session in sessions}

    def is_deletable(name: str) -> bool:
        if not (record := session_store.get(name)):
            return False
        is_importable = name == MAIN_CONVERSATION and session_store.get_owner(name).backend == "copilot"
        return record.id in created_ids or not is_importable

    return list(filter(is_deletable, names))


def _filter_unused_logs(context: ActorContext, logs: list[ConversationLog]) -> list[ConversationLog]:
    """Return those of `logs` that no turn can resume. Blocks."""
    # In this order, because a new session's record is stored while its log is open.
    if not (closed_logs := [log for log in logs if not is_log_open(log.pattern)]):
        return []
    session_ids = SessionStore(context.resources.agent_directory).list_session_ids()
    return [log for log in closed_logs if log.session_id not in session_ids]


def _is_replaced(context: ActorContext, session: CreatedSession) -> bool:
    """Return whether no turn can resume `session`. An active task may have a session that it has yet to store."""
    record = SessionStore(context.resources.agent_directory).get(session.conversation)
    is_current = record is not None and record.id == str(session.id)
    return not (is_current or _has_active_task(context, session.conversation))


def _has_active_task(context: ActorContext, conversation: str) -> bool:
    return any(task.execution.conversation == conversation for task in context.task_manager.active_tasks.values())


def _has_newer_task(context: ActorContext, conversation: str, operation: PruneAgentTasks) -> bool:
    """Return whether a task has started in `conversation` since the host received `operation`."""
    return conversation in deletion.list_newer_conversations(context.store.database, operation.start_time)


async def _delete_attachments(context: ActorContext, operation: PruneAgentTasks, task_ids: Collection[str]) -> None:
    """Delete the old files of live conversations, except those that were saved while a remaining task was open."""
    kept_intervals = [
        (start, math.inf if task_id in context.task_manager.active_tasks else end)
        for task_id, (start, end) in deletion.list_task_intervals(context.store.database, operation.before).items()
        if task_id not in task_ids
    ]
    await asyncio.to_thread(delete_attachments, context.config, operation.before.timestamp(), kept_intervals)


async def _delete_breaking_changes(context: ActorContext, task_ids: Collection[str]) -> None:
    breaking_changes = context.task_manager.breaking_changes
    async with breaking_changes.update_lock:
        records = [record for record in breaking_changes.records if record.task_id not in task_ids]
        if records != breaking_changes.records:
            breaking_changes.records = records
            breaking_changes.save_records()
    agent_directory = context.resources.agent_directory
    for directory in list((agent_directory / EXPORTS_DIRECTORY).glob("*")):
        if directory.name in task_ids:
            await asyncio.to_thread(get_library_exports(agent_directory, directory.name).delete_exports)


async def _delete_undo_data(context: ActorContext, operation: PruneAgentTasks, task_ids: Collection[str]) -> None:
    """Delete the checkpoints, and the file contents too unless a job uses the workspace."""
    states = context.store.change_states.list_tracked_states()
    needed_ids = {state.checkpoint for task_id, state in states.items() if task_id not in task_ids}
    needed_ids.update(context.task_manager.active_tasks)
    journal = context.resources.get_journal("")
    await asyncio.to_thread(journal.delete_checkpoints, int(operation.before.timestamp() * 1e9), needed_ids)
    if context.scheduler.is_idle(WORKSPACE_QUEUE):
        async with context.scheduler.acquire_queue(WORKSPACE_QUEUE):
            await asyncio.to_thread(journal.collect_pending_garbage)


async def _delete_rows(context: ActorContext, selected_ids: list[str]) -> int:
    """Return the number of deleted tasks. Other calls are served between two commits."""
    store = context.store
    task_count = 0
    for chunk in itertools.batched(selected_ids, _TASKS_PER_COMMIT, strict=False):
        task_ids = set(chunk) - deletion.list_undelivered_task_ids(store.database)  # A push config may be new.
        deletion.delete_tasks(store.database, task_ids)
        context.outbox.commit()
        task_count += len(task_ids)
        await asyncio.sleep(0)
    if not any(task.execution.delegation.must_report for task in context.task_manager.active_tasks.values()):
        store.idempotency.delete_by_result(NOTIFICATION_RESULT)
    return task_count


async def _measure_state(context: ActorContext, sessions: list[CreatedSession], logs: list[ConversationLog]) -> int:
    """Return the total size in bytes of the files that a prune can delete or shrink."""
    agent_directory = context.resources.agent_directory
    paths: list[Path] = [
        *agent_directory.glob(f"{TASK_STORE_FILE}*"),
        agent_directory / JOURNALS_DIRECTORY,
        agent_directory / EXPORTS_DIRECTORY,
        get_attachment_directory(context.config),
        *(session.directory for session in sessions),
        *(log.path for log in logs),
    ]
    return await asyncio.to_thread(measure_size, paths)
