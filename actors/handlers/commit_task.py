"""Handles `CommitTask`, `SelectTaskToCommit` and `RecordPullRequest`."""

from msgspec import json

from yak.actors.commands.breaking_locations import update_breaking_changes
from yak.actors.commands.change_states import update_change_states
from yak.actors.commands.commit_sources import select_task
from yak.actors.commands.task_commits import commit_task, validate_commit
from yak.actors.context import ActorContext
from yak.actors.tasks.execution_state import decode_execution_state
from yak.actors.tasks.scheduler import get_write_queue_name
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.frames import Call, CallResult
from yak.wire.protocol.operations import CommitTask, RecordPullRequest, SelectTaskToCommit


def handle_commit_task(context: ActorContext, call: Call, operation: CommitTask) -> None:
    """Queue `operation`, and respond to `call` when it has run. Raise `YakError` if it is invalid."""
    validate_commit(context, operation, call.origin)
    context.require_queue_capacity()
    # With `expected_tip` the workspace is never written, so a worktree's commit does not wait for its tasks.
    row = context.store.find_row(operation.task_id) if operation.expected_tip is not None else None
    worktree = decode_execution_state(row.execution_json).worktree if row else ""

    async def run_commit() -> None:
        with context.catch_call_errors(call):
            result = await commit_task(context, operation, call.origin, locked_worktree=worktree)
            await update_change_states(context)
            await update_breaking_changes(context)
            context.outbox.enqueue(CallResult(call.id, json.encode(result)))

    context.scheduler.enqueue(get_write_queue_name(worktree), run_commit)


async def handle_select_task(context: ActorContext, call: Call, operation: SelectTaskToCommit) -> None:
    """Respond with the id of the task, or with the error if there is none."""
    with context.catch_call_errors(call):
        context.outbox.enqueue(CallResult(call.id, json.encode(await select_task(context, operation.task_id))))


def handle_record_pull_request(context: ActorContext, call: Call, operation: RecordPullRequest) -> None:
    """Store the pull request of a task. Raise `YakError` if the caller is not a person."""
    if not call.origin.is_person:
        raise YakError(ErrorCode.FORBIDDEN, "Only a person may send RecordPullRequest.")
    context.store.change_states.record_pull_request(operation.task_id, operation.url)
    context.outbox.enqueue(CallResult(call.id, b"{}"))
