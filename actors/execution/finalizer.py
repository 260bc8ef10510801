"""Ends a task: builds its receipt, reports to the ledger, cleans up and stores the final status."""

import asyncio
from enum import Enum, auto

from yak.actors.execution import delegation
from yak.actors.execution.conversations.deletion import delete_worktree_conversation
from yak.actors.execution.ledger_client import HostDisconnectedError
from yak.actors.execution.verification.missing_changes import note_missing_change
from yak.actors.execution.verification.verifier import TaskVerifier
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.redaction.redactor import get_redactor
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.execution_state import TerminalStatus
from yak.actors.worktrees.manager import STANDING_WORKTREE
from yak.wire.a2a.types import TaskState
from yak.wire.errors import YakError
from yak.wire.protocol.frames import TaskEnded


class RunResult(Enum):
    """What an executor leaves its task as."""

    FINISHED = auto()
    """The task is in a terminal state."""
    PAUSED = auto()
    """The task waits for a person or for another agent."""
    REQUEUE = auto()
    """The task must be scheduled again."""


class TaskFinalizer:
    """Ends `task`, whose changes `verifier` has tracked."""

    def __init__(self, task: ActiveTask, resources: WorkspaceResources, verifier: TaskVerifier) -> None:
        self._task = task
        self._execution = task.execution
        self._resources = resources
        self._verifier = verifier
        self._directory = resources.get_directory(task.execution.worktree)

    def begin_ending(self, status: TerminalStatus) -> RunResult:
        """End the task with `status`. If it needs a receipt or a report first, store `status` and return `REQUEUE`."""
        if self._verifier.needs_receipt or self._execution.delegation.must_report or self._has_own_worktree:
            self._execution.terminal_status = status
            self._task.save()
            return RunResult.REQUEUE
        self._end_task(status)
        return RunResult.FINISHED

    async def finalize_task(self, status: TerminalStatus) -> RunResult:
        """Build the receipt, export the delivery and report to the ledger, as far as needed, and end the task."""
        if self.begin_ending(status) is RunResult.FINISHED:
            return RunResult.FINISHED
        verifier = self._verifier
        try:
            status = await verifier.finalize(status)
            for warning in await verifier.tracker.describe_stashes():
                if warning not in status.text:
                    status = status._replace(text=f"{status.text} {warning}".strip())
            if status.state is TaskState.COMPLETED:
                await delegation.export_delivery(self._task, self._resources)
        except (YakError, OSError) as error:
            text = f"{status.text} The task's changes could not be measured: {error}"
            status = TerminalStatus(TaskState.FAILED, text.strip())
        if self._execution.delegation.must_report:
            try:
                await delegation.report_end(
                    self._task, self._resources.ledger_client, status, receipt=verifier.receipt, patch=verifier.patch
                )
            except HostDisconnectedError:
                return RunResult.REQUEUE  # the next actor finalizes it again
        await delete_worktree_conversation(self._task, self._resources, verifier.receipt)
        await self._remove_unchanged_worktree()
        self._end_task(status)
        return RunResult.FINISHED

    def _end_task(self, status: TerminalStatus) -> None:
        receipt = self._verifier.receipt
        if self._resources.backend_manager.uses_model or self._execution.script:
            status = note_missing_change(self._task, status, receipt)
        self._verifier.add_artifacts()
        verdict = receipt.verdict if receipt else None
        self._task.store.metrics.record_task(
            status.state,
            verdict=verdict,
            repair_count=self._execution.verification.repair_count,
            usage=self._execution.turn.usage,
        )
        self._task.update_status(status.state, status.text, status.data)
        is_long = self._execution.turn.usage.seconds >= self._resources.config.notify_after
        if is_long and not self._execution.is_batch_task:
            get_redactor().refresh(include_history=False)  # An actor that only ends the task has read no secrets.
            self._resources.send_frame(TaskEnded(self._task.id, self._task.load_title(), status.state.label, verdict))

    @property
    def _has_own_worktree(self) -> bool:
        """Whether a worktree was created for this task alone. A work request's later rounds reuse its worktree."""
        is_shared = self._execution.worktree in ("", STANDING_WORKTREE) or self._execution.delegation.assignment
        return not is_shared and self._directory.exists()

    async def _remove_unchanged_worktree(self) -> None:
        receipt = self._verifier.receipt
        if not self._has_own_worktree or (receipt and receipt.files):
            return
        is_removed = await asyncio.to_thread(self._resources.remove_unchanged_worktree, self._execution.worktree)
        if is_removed and receipt:
            receipt.worktree = ""
