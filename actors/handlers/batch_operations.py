"""Handles the operations that only the host's batches send."""

import asyncio
import shutil
from pathlib import Path

from msgspec import json

from yak.actors.changes.commit_export import export_commit
from yak.actors.changes.diffs.commit_diff import diff_commits
from yak.actors.changes.diffs.commit_secrets import list_secret_paths
from yak.actors.commands.change_states import update_change_states
from yak.actors.context import ActorContext
from yak.actors.execution.verification.library_exports import get_library_exports
from yak.actors.redaction.redactor import get_redactor
from yak.actors.tasks.scheduler import get_write_queue_name
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.frames import Call, CallResult
from yak.wire.protocol.operations import BatchOperation, DiffCommits, ExportCommit, ListSecretPaths


async def handle_batch_operation(context: ActorContext, call: Call, operation: BatchOperation) -> None:
    """Respond with the result of `operation`, or with its error. It does not wait for the workspace's queue."""
    with context.catch_call_errors(call):
        if call.origin.via != "host":
            raise YakError(ErrorCode.FORBIDDEN, f"Only the host may send {type(operation).__name__}.")
        result: str | list[str] | None = None
        workspace = context.resources.workspace
        redactor = get_redactor()
        if isinstance(operation, DiffCommits):
            await asyncio.to_thread(redactor.refresh)
            result = await asyncio.to_thread(diff_commits, workspace, operation.base, operation.commit, [redactor])
        elif isinstance(operation, ListSecretPaths):
            await asyncio.to_thread(redactor.refresh)
            result = await asyncio.to_thread(list_secret_paths, workspace, operation.commits, [redactor])
        elif isinstance(operation, ExportCommit):
            await asyncio.to_thread(export_commit, workspace, operation.commit, Path(operation.directory))
        else:
            await _remove_task_worktree(context, operation.task_id)
        context.outbox.enqueue(CallResult(call.id, json.encode(result)))


async def _remove_task_worktree(context: ActorContext, task_id: str) -> None:
    resources = context.resources
    if task_id in context.task_manager.active_tasks:
        raise YakError(ErrorCode.BUSY, f"The task {task_id} still uses its worktree.")
    exports = get_library_exports(resources.agent_directory, task_id)
    await asyncio.to_thread(shutil.rmtree, exports.directory, ignore_errors=True)
    for name in resources.worktrees.list_names():
        if task_id.endswith(name):
            async with context.scheduler.acquire_queue(get_write_queue_name(name)):
                journal = resources.get_journal(name)
                await asyncio.to_thread(resources.worktrees.discard_worktree, name, journal, confirmed=True)
                await asyncio.to_thread(resources.delete_orphaned_journal, name)
            await update_change_states(context)
