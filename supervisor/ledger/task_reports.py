"""Converts the report of a task to steps, retries and escalations of its requests."""

from yak.supervisor.ledger import formatting, state_machine
from yak.supervisor.ledger.store import LedgerStore
from yak.supervisor.ledger.workflow import HOST_AUTHOR, RequestWorkflow, StepAuthor
from yak.wire.a2a.types import TERMINAL_STATES, TaskState
from yak.wire.models.work_requests import TERMINAL_REQUEST_STATES, RequestStep, WorkRequest
from yak.wire.protocol.ledger_messages import RequestRevision, TaskReport

MAX_ATTEMPT_COUNT = 3
"""The number of tasks that may be interrupted, or submit no step, on one revision."""
_MAX_FAILURE_TEXT_LENGTH = 2000


class TaskReportHandler:
    """Applies task reports through `workflow`. It must run in a transaction of the store."""

    def __init__(self, store: LedgerStore, workflow: RequestWorkflow) -> None:
        self._store = store
        self._workflow = workflow

    def apply_report(self, agent_id: str, task_id: str, report: TaskReport) -> None:
        """Apply a task's `report` to the requests assigned to it and to those that it opened. Idempotent."""
        for revision in report.revisions:
            if not self._store.has_request(revision.request):
                continue
            self._apply_assignment_report(revision, StepAuthor(agent_id, "agent", task_id), report)
            self._enforce_token_limit(self._store.get_request(revision.request))
        for request in self._store.list_active_requests_opened_by(task_id):
            self._store.set_token_usage(request.tree, task_id, report.tokens)
            if report.state is TaskState.CANCELED or (report.state in TERMINAL_STATES and request.waiter):
                request.waiter = ""
                step = RequestStep("withdraw", f"The task that opened it has ended as {report.state.label}.")
                self._workflow.apply_step(request, step, "initiator", StepAuthor(agent_id, "host", task_id))

    def _apply_assignment_report(self, revision: RequestRevision, author: StepAuthor, report: TaskReport) -> None:
        """Record the task's usage and receipt. If the task is still the assignee, also advance the request."""
        request = self._store.get_request(revision.request)
        self._store.set_token_usage(request.tree, author.task_id, report.tokens)
        previous_writer_id = request.last_writer_id
        for task in request.tasks:
            if task.id == author.task_id and report.receipt and task.agent != request.initiator:
                task.files = len({*(file.path for file in report.receipt.files), *report.receipt.uncertain})
                if task.agent == request.to:
                    request.receipt = report.receipt
        # Saving an ended request deletes the delivery copy that a superseded task may have left.
        if report.receipt or request.state in TERMINAL_REQUEST_STATES:
            self._workflow.save_request(request)
        if request.move == revision.move and request.assignee and request.assignee.id == author.task_id:
            self._advance_request(request, author, report)
        elif request.last_writer_id != previous_writer_id and request.assignee and formatting.is_change_due(request):
            # The next round was assigned before this report, so its task would not be checked against this baseline.
            self._workflow.assign_and_save(request, author)

    def _advance_request(self, request: WorkRequest, author: StepAuthor, report: TaskReport) -> None:
        """Convert the assignee's `report` to a step, a retry or an escalation."""
        has_completed = report.state in (TaskState.COMPLETED, TaskState.WORKING)
        step_name = formatting.get_default_step(request)
        role = request.turn
        assert role
        if report.passed is not None:
            step = RequestStep("evaluate", report.text, passed=report.passed)
            self._workflow.apply_step(request, step, "initiator", author._replace(channel="host"))
        elif request.unmeasured and not request.block and has_completed:
            request.unmeasured = False
            request.measured_by = author.task_id
            self._workflow.assign_and_save(request, author)
        elif report.receipt and report.receipt.verdict == "broken" and (role == "recipient" or request.unmeasured):
            self._reject_broken_delivery(request, author, report)
        elif has_completed and step_name in ("deliver", "propose", "discuss"):
            if step_name == "deliver":
                request.receipt = report.receipt
                request.measured_by = author.task_id
            step = RequestStep(step_name, report.text.strip() or "(It said nothing.)")
            self._workflow.apply_step(request, step, role, author, report.patch)
        else:
            self._retry_or_escalate(request, author, report, has_completed=has_completed)

    def _reject_broken_delivery(self, request: WorkRequest, author: StepAuthor, report: TaskReport) -> None:
        if not request.unmeasured:  # A user's delivery was counted by its deliver step.
            request.rounds += 1
        state_machine.fail_round(request, report.text)
        host_author = HOST_AUTHOR._replace(task_id=author.task_id)
        self._workflow.append_history(request, host_author, "refuse", report.text, patch=report.patch)
        self._workflow.assign_and_save(request, author)

    def _retry_or_escalate(
        self, request: WorkRequest, author: StepAuthor, report: TaskReport, *, has_completed: bool
    ) -> None:
        """Handle an assignee that submitted no step. If it is the waiter and has ended, `apply_report` withdraws."""
        if (has_completed or report.interrupted) and not request.block and request.failures + 1 < MAX_ATTEMPT_COUNT:
            request.failures += 1
            if report.interrupted:
                reason = "The last attempt was interrupted, and may have changed files."
            else:
                reason = "The turn ended with no step taken."
            self._workflow.append_history(request, HOST_AUTHOR, "retry", reason)
            self._workflow.assign_and_save(request, author)
        elif report.state not in TERMINAL_STATES or author.task_id != request.waiter:
            outcome = "took no step" if has_completed else f"ended as {report.state.label}"
            excerpt = report.text[:_MAX_FAILURE_TEXT_LENGTH]
            reason = f"The task {author.task_id} of {author.agent_id} {outcome}. {excerpt}"
            self._workflow.escalate_failure(RequestRevision(request.id, request.move), reason)

    def _enforce_token_limit(self, request: WorkRequest) -> None:
        """Block the running requests of a tree that is over budget. Each task was granted the whole remainder."""
        if self._store.get_token_usage(request.tree) < request.token_limit:
            return
        for running_request in self._store.list_running_leaf_requests(request.tree):
            if not running_request.block:
                self._workflow.assign_and_save(running_request, HOST_AUTHOR)
