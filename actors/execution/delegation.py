"""Runs the acceptance command of a work request, exports its delivery and reports to the ledger."""

import asyncio
import shutil
from functools import partial
from pathlib import Path

from yak.actors.changes.diffs.patch_truncation import truncate_patch
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.ledger_client import LedgerClient
from yak.actors.execution.tool_call_recorder import record_host_command
from yak.actors.execution.toolchain import run_task_command
from yak.actors.execution.workspace import WorkspaceResources, describe_exit
from yak.actors.policy.actions import ShellAction
from yak.actors.policy.evaluation import PolicyDecision
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.execution_state import INTERRUPTED, TerminalStatus
from yak.wire.a2a.types import TaskState
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.receipts import Receipt
from yak.wire.models.work_requests import MAX_TEXT_LENGTH
from yak.wire.protocol.ledger_messages import TaskReport

_MAX_PATCH_LENGTH = 16_000
_MAX_OUTPUT_LENGTH = 8000


async def run_acceptance_command(task: ActiveTask, resources: WorkspaceResources, authorizer: TaskAuthorizer) -> None:
    """Run the command of the task's assignment on its delivery, and make the output the task's result.

    Raise `TurnPaused` if the command needs approval, and `YakError` if it is not allowed.
    """
    delegation = task.execution.delegation
    assignment = delegation.assignment
    assert assignment
    command = assignment.command
    evaluation = await authorizer.evaluate_actions(ShellAction(command))
    if evaluation.decision is PolicyDecision.REFUSE:
        raise YakError(ErrorCode.FORBIDDEN, f"The acceptance command was not allowed: {command}\n{evaluation.reason}")
    purpose = f"It is the acceptance command of request {assignment.revision.request}."
    if not (assignment.vetted or await authorizer.filter_allowed_commands([command], purpose)):
        raise YakError(ErrorCode.FORBIDDEN, f"The acceptance command was not allowed: {command}")
    task.start_turn()
    task.report_progress("Running the acceptance command", argument=command)
    directory = resources.get_directory(task.execution.worktree)
    run_command = partial(run_task_command, task, resources, directory, command, {"YAK_DELIVERY": assignment.delivery})
    result = await record_host_command(task, "acceptance", command, run_command)
    task.append_result(f"The acceptance command {describe_exit(result)}.\n{result.output[-_MAX_OUTPUT_LENGTH:]}")
    delegation.record_acceptance(is_passed=result.exit_code == 0)


async def export_delivery(task: ActiveTask, resources: WorkspaceResources) -> None:
    """Copy the tree to the assignment's delivery directory, if it has one to write.

    Call it before the task leaves its write queue, so that the copy is the tree that was checked.
    """
    delegation = task.execution.delegation
    assignment = delegation.assignment
    if not assignment or not assignment.delivery or assignment.kind == "accept" or delegation.is_delivery_exported:
        return
    await asyncio.to_thread(shutil.rmtree, assignment.delivery, ignore_errors=True)
    await asyncio.to_thread(resources.get_journal(task.execution.worktree).export_tree, Path(assignment.delivery))
    delegation.mark_delivery_exported()
    task.save()


async def report_waiting(task: ActiveTask, ledger_client: LedgerClient) -> None:
    """Tell the ledger that `task` waits for its requests. Its own assignment stays open."""
    report = TaskReport(
        revisions=list(task.execution.delegation.pending_revisions),
        state=TaskState.WORKING,
        text=task.get_result_text()[:MAX_TEXT_LENGTH],
        tokens=task.execution.turn.token_count,
        passed=task.execution.delegation.is_acceptance_passed,
    )
    await _send_report(task, ledger_client, report)


async def report_end(
    task: ActiveTask, ledger_client: LedgerClient, status: TerminalStatus, *, receipt: Receipt | None, patch: str
) -> None:
    """Tell the ledger that `task` ends with `status`."""
    delegation = task.execution.delegation
    revisions = list(delegation.pending_revisions)
    if delegation.assignment:
        revisions.append(delegation.assignment.revision)
    text = task.get_result_text() if status.state is TaskState.COMPLETED else status.text
    if receipt and receipt.verdict == "broken":
        text = "\n".join([text, *(check.output for check in receipt.checks if check.newly_failing)])
    report = TaskReport(
        revisions=revisions,
        state=status.state,
        text=text[:MAX_TEXT_LENGTH],
        interrupted=status == INTERRUPTED,
        receipt=receipt,
        patch=truncate_patch(patch, _MAX_PATCH_LENGTH, task.id),
        tokens=task.execution.turn.token_count,
        passed=delegation.is_acceptance_passed,
    )
    await _send_report(task, ledger_client, report)


async def _send_report(task: ActiveTask, ledger_client: LedgerClient, report: TaskReport) -> None:
    delegation = task.execution.delegation
    reported_count = len(delegation.pending_revisions)
    await ledger_client.send_query(task, report)
    delegation.remove_reported_revisions(reported_count)
