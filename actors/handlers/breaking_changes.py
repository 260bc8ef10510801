"""Handles the operations on a breaking change that waits for a person."""

from functools import partial

from msgspec import json, to_builtins

from yak.actors.commands.breaking_locations import update_breaking_changes
from yak.actors.context import ActorContext
from yak.actors.execution.verification.library_exports import get_library_exports
from yak.actors.redaction.redactor import get_redactor
from yak.actors.tasks.breaking_changes import OpenChange
from yak.actors.tasks.execution_state import ExecutionState, decode_execution_state
from yak.actors.tasks.scheduler import WORKSPACE_QUEUE
from yak.actors.tasks.toolchain_state import ToolchainState
from yak.actors.worktrees.manager import STANDING_WORKTREE
from yak.wire.a2a.types import Artifact, Message, Part, Role
from yak.wire.errors import ErrorCode, YakError
from yak.wire.ids import generate_id
from yak.wire.models import breaking_changes as models
from yak.wire.models.receipts import get_patch
from yak.wire.protocol.frames import Call, CallResult
from yak.wire.protocol.operations import GetBreakingChange, ResolveBreakingChange


def handle_get_breaking_change(context: ActorContext, call: Call, operation: GetBreakingChange) -> None:
    """Respond with the `BreakingChange`. Raise `YakError` if the caller is not the host, or nothing waits."""
    if call.origin.via != "host":
        raise YakError(ErrorCode.FORBIDDEN, "Only the host may send GetBreakingChange.")
    change = context.task_manager.breaking_changes.get_open_change(operation.task_id, operation.request_id)
    record = change.record
    task_ids = [task_id for task_id in (record.task_id, *record.fix_task_ids) if task_id not in record.reverted_ids]
    patch = "".join(get_patch(context.store.get_task(task_id, history_length=0)) for task_id in task_ids)
    directory = get_library_exports(context.resources.agent_directory, change.checked_task_id).after
    result = models.BreakingChange(change.consumers, str(directory), patch)
    context.outbox.enqueue(CallResult(call.id, json.encode(result)))


def handle_resolve_breaking_change(context: ActorContext, call: Call, operation: ResolveBreakingChange) -> None:
    """Record a person's choice with the task, and for `compatible` start a new one. Raise `YakError` if refused."""
    if not call.origin.is_person:
        raise YakError(ErrorCode.FORBIDDEN, "Only a person may decide on a breaking change. Ask the user.")
    breaking_changes = context.task_manager.breaking_changes
    change = breaking_changes.get_open_change(operation.task_id, operation.request_id)
    new_task_id = None
    if operation.choice == "compatible":
        new_task_id = call.key
        _start_compatibility_task(context, call, operation, change)
        change.record.fix_task_ids.append(new_task_id)
    else:
        change.record.is_decided = True
    note = get_redactor().redact(operation.note)
    decision = models.BreakingDecision(
        context.config.agent, operation.task_id, operation.choice, note, new_task_id, operation.batch
    )
    artifact = Artifact(f"decision-{call.key}", [Part(data=to_builtins(decision))], models.DECISION_ARTIFACT)
    context.store.append_artifact(operation.task_id, artifact)
    context.outbox.commit()  # The record must not name a task that a kill would lose.
    breaking_changes.save_records()
    context.scheduler.enqueue(WORKSPACE_QUEUE, partial(update_breaking_changes, context))
    context.outbox.enqueue(CallResult(call.id, json.encode(decision)))


def _start_compatibility_task(
    context: ActorContext, call: Call, operation: ResolveBreakingChange, change: OpenChange
) -> None:
    """Queue a task where the change is. Its consumers are compared with the library from before the first change."""
    if context.settings.policy == "read-only":
        raise YakError(ErrorCode.FORBIDDEN, "This would change files, and the agent's policy is read-only.")
    context.require_queue_capacity()
    record = change.record
    location = record.fix_locations.get(change.checked_task_id, record.location)
    row = context.store.get_row(record.task_id)
    earlier_execution = decode_execution_state(row.execution_json)
    toolchain = operation.toolchain if call.origin.via == "terminal" else None
    execution = ExecutionState(call.origin, toolchain=ToolchainState(toolchain), worktree=location.worktree)
    if location.branch:
        execution.worktree = call.key[-8:]
        execution.base_ref = location.branch
    execution.conversation = context.get_conversation_name(row.context_id, call.origin, read_only=False)
    if execution.worktree not in ("", STANDING_WORKTREE):
        execution.conversation += f"@{execution.worktree}"
    execution.verification.library_baseline = str(
        get_library_exports(context.resources.agent_directory, record.task_id).before
    )
    patch = get_patch(context.store.get_task(record.task_id, history_length=0))
    if execution.conversation != earlier_execution.conversation or earlier_execution.script:
        execution.turn.add_instruction(models.quote_patch(patch))
    execution.turn.add_instruction(models.format_consumer_failures(change.consumers))
    text = "\n\n".join(filter(None, [models.COMPATIBILITY_REQUEST, operation.note]))
    message = Message(generate_id(), Role.USER, [Part(text=text)], row.context_id)
    context.task_runner.queue_task(context.task_manager.create_task(call.key, message, execution))
