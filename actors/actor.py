"""Dispatches the supervisor's frames to handlers, and recovers and shuts down an actor."""

import asyncio
import logging

from msgspec import json

from yak.actors.backends.session_logs import SessionLogMasker
from yak.actors.commands.breaking_locations import update_breaking_changes
from yak.actors.commands.change_states import update_change_states
from yak.actors.context import ActorContext
from yak.actors.dependencies.isolation import end_install
from yak.actors.handlers import assignments, breaking_changes, commit_task, policy_operations, task_queries
from yak.actors.handlers.batch_operations import handle_batch_operation
from yak.actors.handlers.library_checks import LibraryCheckHandler
from yak.actors.handlers.pruning import handle_prune_tasks
from yak.actors.handlers.send_message import handle_send_message
from yak.actors.redaction.stored_keys import mask_stored_keys
from yak.actors.tasks.execution_state import INTERRUPTED
from yak.wire.a2a.types import PAUSED_STATES
from yak.wire.errors import YakError
from yak.wire.protocol import frames, operations
from yak.wire.protocol.frames import Call, CallResult
from yak.wire.protocol.ledger_messages import CreateAssignedTask, NotifyTask

log = logging.getLogger(__name__)


class Actor:
    """The message loop of one agent. Call `recover` once, and then `handle_frame` until `stopped` is set."""

    def __init__(self, context: ActorContext) -> None:
        self.stopped = asyncio.Event()
        self._context = context
        self._is_stopping = False
        self._library_check_handler = LibraryCheckHandler(context)
        context.resources.rule_store.on_rules_added = lambda: context.task_group.create_task(
            policy_operations.approve_allowed_tasks(context)
        )

    def recover(self) -> None:
        """Fail the turns that an earlier actor had started, queue the other tasks again, and send the first status."""
        context = self._context
        # A killed actor leaves its runtime's logs unmasked.
        if (log_masker := SessionLogMasker(context.resources.agent_directory)).has_logs:
            context.task_group.create_task(asyncio.to_thread(log_masker.mask_abandoned_logs))
        self._recover_journals()
        tasks = context.task_manager.restore_tasks()
        context.push.restore([task.id for task in tasks])
        for task in tasks:
            execution = task.execution
            if execution.turn.is_running or execution.terminal_status:
                log.warning("Task %s was interrupted.", task.id)
                # In the task's own queue, so that its changes are recorded before another task writes.
                status = execution.terminal_status or INTERRUPTED
                context.task_runner.end_task(task, status, queue_name=execution.queue_name)
            elif task.state not in PAUSED_STATES:
                context.task_runner.queue_task(task)
        if context.resources.has_journals:  # A kill may have followed an undo, an apply or a discard.
            context.task_group.create_task(update_change_states(context))
        if context.task_manager.breaking_changes.records:  # A kill may have followed an undo.
            context.task_group.create_task(update_breaking_changes(context))
        context.outbox.report_status()

    def handle_frame(self, frame: frames.ToActor) -> None:  # noqa: C901  # one case for each frame
        """Handle `frame` without blocking. Responses go through the outbox."""
        if self.stopped.is_set():
            return  # the supervisor sends unanswered calls to the next actor
        context = self._context
        match frame:
            case Call():
                with context.catch_call_errors(frame):
                    self._dispatch_call(frame)
            case frames.LedgerReply():
                context.ledger_client.handle_reply(frame)
            case frames.CancelCall():
                context.task_manager.subscriptions.unsubscribe(frame.id)
                self._library_check_handler.cancel_check(frame.id)
            case frames.Ping():
                context.outbox.report_status()
            case frames.Configure():
                mask_stored_keys()
                context.resources.apply_config(frame.config)
                context.task_runner.pause_blocking_turns()
            case frames.GrantRuntime():
                context.backend_manager.grant_slot()
            case frames.EvictRuntime():
                context.task_group.create_task(context.backend_manager.evict_runtime())
            case frames.PauseSuspendedTurns():
                context.task_runner.pause_suspended_turns()
            case frames.Shutdown():
                self._begin_shutdown(frame.mode)

    def _dispatch_call(self, call: Call) -> None:  # noqa: C901 (one case for each operation)
        context = self._context
        match operation := call.operation:
            case operations.SendMessage():
                handle_send_message(context, call, operation)
            case CreateAssignedTask():
                assignments.handle_create_assigned_task(context, call, operation)
            case NotifyTask():
                assignments.handle_notify_task(context, call, operation)
            case operations.GetTask():
                task_queries.handle_get_task(context, call, operation)
            case operations.GetTranscript():
                task_queries.handle_get_transcript(context, call, operation)
            case operations.ListTasks():
                task_queries.handle_list_tasks(context, call, operation)
            case operations.ResolveTaskId():
                task_queries.handle_resolve_task_id(context, call, operation)
            case operations.SearchWorkspace():
                context.task_group.create_task(task_queries.handle_search(context, call, operation))
            case operations.ReadSummaries():
                context.task_group.create_task(task_queries.handle_read_summaries(context, call, operation))
            case operations.RedactTexts():
                context.task_group.create_task(task_queries.handle_redact_texts(context, call, operation))
            case (
                operations.DiffCommits()
                | operations.ExportCommit()
                | operations.ListSecretPaths()
                | operations.RemoveTaskWorktree()
            ):
                context.task_group.create_task(handle_batch_operation(context, call, operation))
            case operations.CheckAgainstLibrary():
                self._library_check_handler.start_check(call, operation)
            case operations.PruneAgentTasks():
                handle_prune_tasks(context, call, operation)
            case operations.SubscribeToTask():
                task_queries.handle_subscribe(context, call, operation)
            case operations.CancelTask():
                task_queries.handle_cancel_task(context, call, operation)
            case operations.GetBreakingChange():
                breaking_changes.handle_get_breaking_change(context, call, operation)
            case operations.ResolveBreakingChange():
                breaking_changes.handle_resolve_breaking_change(context, call, operation)
            case operations.CommitTask():
                commit_task.handle_commit_task(context, call, operation)
            case operations.SelectTaskToCommit():
                context.task_group.create_task(commit_task.handle_select_task(context, call, operation))
            case operations.RecordPullRequest():
                commit_task.handle_record_pull_request(context, call, operation)
            case operations.CheckCommand() | operations.ListRules() | operations.AllowRule() | operations.RevokeRule():
                context.task_group.create_task(policy_operations.handle_policy_operation(context, call, operation))
            case _:
                context.outbox.enqueue(CallResult(call.id, json.encode(context.push.perform_operation(operation))))

    def _recover_journals(self) -> None:
        """Roll back each undo, apply or install that a kill interrupted."""
        resources = self._context.resources
        for worktree in ("", *resources.worktrees.list_names()):
            try:
                resources.get_journal(worktree).recover()
            except YakError as error:
                log.warning("An interrupted undo or apply could not be rolled back. %s", error.message)
        for worktree in resources.worktrees.recover_worktrees(resources.get_journal("")):
            resources.delete_orphaned_journal(worktree)
        for worktree in resources.worktrees.list_names():
            try:
                end_install(resources.get_directory(worktree), was_killed=True)
            except (OSError, YakError) as error:
                log.warning("An interrupted install in the worktree %s could not be rolled back: %s", worktree, error)

    def _can_sleep(self) -> bool:
        """Return whether the actor is idle, and exiting would lose no task."""
        context = self._context
        has_open_tasks = bool(context.task_manager.active_tasks) or context.task_manager.inbox.has_breaking_entries
        has_unstored_tasks = has_open_tasks and not context.store.database.is_persistent
        return not (context.get_status().is_busy or has_unstored_tasks)

    def _begin_shutdown(self, mode: str) -> None:
        context = self._context
        if mode == "sleep" and not self._can_sleep():
            context.outbox.enqueue(frames.ShutdownRejected())
            return
        context.scheduler.close()
        self._library_check_handler.cancel_all_checks()
        if mode == "remove":
            self._cancel_all_tasks()
        context.task_runner.interrupt_tasks(finish_turns=mode == "drain")
        if not self._is_stopping:
            self._is_stopping = True
            context.task_group.create_task(self._finish_shutdown(cancel_tasks=mode == "remove"))

    async def _finish_shutdown(self, *, cancel_tasks: bool) -> None:
        context = self._context
        await context.scheduler.join()
        await context.backend_manager.close()
        if cancel_tasks:
            self._cancel_all_tasks()  # including those that were created during the shutdown
        await context.scheduler.join()
        context.notification_queue.close()
        context.outbox.report_status()
        context.outbox.flush()
        self.stopped.set()

    def _cancel_all_tasks(self) -> None:
        for task in list(self._context.task_manager.active_tasks.values()):
            self._context.task_runner.cancel_task(task)
