"""Handles the ledger's messages, which are delivered at least once."""

from yak.actors.context import ActorContext
from yak.actors.redaction.redactor import get_redactor
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.execution_state import DelegationState, ExecutionState, decode_execution_state
from yak.actors.worktrees.manager import STANDING_WORKTREE
from yak.wire.a2a.types import PAUSED_STATES, Message, Part, Role
from yak.wire.errors import ErrorCode, YakError
from yak.wire.ids import generate_id
from yak.wire.protocol.frames import Call, CallResult
from yak.wire.protocol.ledger_messages import CreateAssignedTask, NotifyTask, RequestRevision
from yak.wire.protocol.operations import HOST_ORIGIN, CallerOrigin

NOTIFICATION_RESULT = b"taken"
"""The idempotency result of each notification that a task has received."""


def handle_create_assigned_task(context: ActorContext, call: Call, operation: CreateAssignedTask) -> None:
    """Create and queue the task of an assignment, unless it exists. Raise `YakError` if the agent cannot run it."""
    if not context.store.find_row(operation.task):
        context.require_queue_capacity()
        execution = _build_execution_state(context, operation)
        message = Message(
            message_id=generate_id(),
            role=Role.USER,
            parts=[Part(text=operation.text)],
            metadata={"request": operation.assignment.revision.request},
        )
        task = context.task_manager.create_task(operation.task, message, execution, author=HOST_ORIGIN)
        context.task_runner.queue_task(task)
    context.outbox.enqueue(CallResult(call.id))


def handle_notify_task(context: ActorContext, call: Call, operation: NotifyTask) -> None:
    """Pass the update of a request to an active task, once for each key. Raise `YakError` if the task is unknown."""
    task = context.task_manager.active_tasks.get(operation.task)
    if not task:
        context.store.get_row(operation.task)  # raises if it was lost; a task that ended has been reported
    elif not (task.execution.terminal_status or context.store.idempotency.get_result(operation.key)):
        context.store.idempotency.save_result(operation.key, NOTIFICATION_RESULT)
        _apply_notification(task, operation)
        if task.state not in PAUSED_STATES:
            context.task_runner.queue_task(task)
    context.outbox.enqueue(CallResult(call.id))


def _build_execution_state(context: ActorContext, operation: CreateAssignedTask) -> ExecutionState:
    assignment = operation.assignment
    if assignment.kind == "work" and context.settings.policy == "read-only":
        raise YakError(ErrorCode.FORBIDDEN, "Its policy is read-only, so it can change nothing.")
    origin = CallerOrigin("agent", operation.sender)
    read_only = assignment.kind == "think"
    execution = ExecutionState(
        origin=origin,
        conversation=context.get_conversation_name("", origin, read_only=read_only),
        read_only=read_only,
        delegation=DelegationState(assignment=assignment),
    )
    execution.delegation.add_provider_workspace(operation.provider_workspace)
    if assignment.kind == "measure" or assignment.kind == "accept":
        execution.stage = assignment.kind
    elif assignment.kind == "work" and context.settings.worktree:
        execution.worktree = STANDING_WORKTREE
    if previous_row := context.store.find_row(assignment.follows):
        previous = decode_execution_state(previous_row.execution_json)
        execution.worktree = previous.worktree
        if assignment.kind == "work":
            # With a new baseline, what an earlier round broke would count as already failing.
            execution.verification.set_baseline(previous.verification.baseline, previous.verification.baseline_context)
            execution.delegation.earlier_task_ids = [assignment.follows, *previous.delegation.earlier_task_ids]
    return execution


def _apply_notification(task: ActiveTask, notification: NotifyTask) -> None:
    execution = task.execution
    execution.turn.add_instruction(notification.text)
    if workspace := notification.provider_workspace:
        execution.delegation.add_provider_workspace(workspace)
        get_redactor().add_provider_workspaces([workspace])  # the task may be running
    if notification.ended:
        execution.delegation.mark_request_ended(notification.request)
    if notification.move is not None:
        execution.delegation.add_revision(RequestRevision(notification.request, notification.move))
    task.save()
