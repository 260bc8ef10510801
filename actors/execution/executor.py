"""Runs a task's turns until it ends or must wait."""

import asyncio
import logging
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from yak.actors.backends.base import Backend, InputResult, TurnPaused
from yak.actors.backends.prompt_profile import get_prompt_profile
from yak.actors.execution import delegation
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.conversations.backend_changes import adopt_task
from yak.actors.execution.conversations.prompt_context import add_model_context
from yak.actors.execution.conversations.prompts import start_turn
from yak.actors.execution.finalizer import RunResult, TaskFinalizer
from yak.actors.execution.ledger_client import HostDisconnectedError
from yak.actors.execution.scripts import run_script
from yak.actors.execution.setup.git_pull import pull_branch
from yak.actors.execution.setup.worktree_setup import use_task_worktree
from yak.actors.execution.toolchain import load_task_environment
from yak.actors.execution.turns.handler import TurnHandler
from yak.actors.execution.turns.provider_wait import ProviderWaiter, TurnReleased
from yak.actors.execution.turns.timing import TaskStopwatch
from yak.actors.execution.verification.missing_changes import remind_of_missing_change
from yak.actors.execution.verification.verifier import TaskVerifier
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.policy.paths.created_files import ClaimRecorder
from yak.actors.redaction.redactor import get_redactor
from yak.actors.shell.system_sleep import start_awake_timeout
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.execution_state import CANCELED, COMPLETED, INTERRUPTED, TerminalStatus
from yak.actors.tasks.input_requests import create_plan_approval
from yak.wire.a2a.types import PAUSED_STATES, TaskState
from yak.wire.backends.diagnosis import suggest_installed_backends
from yak.wire.errors import ErrorCode, NoModelError, YakError
from yak.wire.models.input_requests import InputRequest
from yak.wire.state.disk_space import describe_unexpected_error

log = logging.getLogger(__name__)


class TaskExecutor:
    """One scheduled run of `task`. If the task already has a terminal status, the run only finalizes it.

    `on_suspended` is called whenever a turn has begun to wait for a person. `on_outage_change` is that of
    `ProviderWaiter`.
    """

    def __init__(
        self,
        task: ActiveTask,
        resources: WorkspaceResources,
        *,
        on_suspended: Callable[[], None],
        on_outage_change: Callable[[], None],
    ) -> None:
        self.task = task
        self.provider_waiter = ProviderWaiter(task, resources, on_outage_change)
        self._execution = task.execution
        self._resources = resources
        self._directory = resources.get_directory(task.execution.worktree)
        self._verifier = TaskVerifier(task, resources)
        self.finalizer = TaskFinalizer(task, resources, self._verifier)
        self._claim_recorder = ClaimRecorder(resources.agent_directory)
        self._stopwatch = TaskStopwatch(task.execution.turn)
        self._on_suspended = on_suspended
        self._turn_handler: TurnHandler | None = None
        self._cancel_scope: asyncio.Timeout | None = None
        self._stop_status: TerminalStatus | None = None

    @property
    def is_suspended(self) -> bool:
        """Whether the task is stored as waiting for a person, although this run has not returned."""
        execution = self._execution
        return self.task.state in PAUSED_STATES and not (execution.turn.is_running or execution.terminal_status)

    @property
    def has_outdated_settings(self) -> bool:
        """Whether the settings have changed since the current turn started."""
        if not self._turn_handler:
            return False
        config = self._turn_handler.config
        return config.settings != self._resources.settings or config.model != self._resources.config.model

    def resume_turn(self, result: InputResult) -> bool:
        """Pass `result` to the call that waits for it, and return whether there is one."""
        if self._stop_status or not self._turn_handler:
            return False
        return self._turn_handler.suspension.resume_turn(result)

    def pause_turn(self) -> None:
        """End the turn if it waits for an approval or an answer. The task keeps waiting."""
        if self._turn_handler:
            self._turn_handler.suspension.pause_turn()

    def stop(self, status: TerminalStatus) -> None:
        """Make `run` end the task with `status`. Only the first call has an effect."""
        if not self._stop_status:
            self._stop_status = status
            if self._cancel_scope:
                self._cancel_scope.reschedule(0)

    async def run(self) -> RunResult:
        """Run the task until it ends, waits or is stopped. Raise `YakError` if the workspace no longer exists."""
        if not os.path.isdir(workspace := self._resources.workspace):
            raise YakError(ErrorCode.MISCONFIGURED, f"The workspace {workspace} no longer exists.")
        execution = self._execution
        get_redactor().add_provider_workspaces(execution.delegation.provider_workspaces)
        if execution.terminal_status:
            return await self.finalizer.finalize_task(execution.terminal_status)
        with closing(self._claim_recorder):
            status = await self._run_until_stopped()
        if status and self._stop_status is INTERRUPTED and not execution.turn.is_running:
            await self._verifier.flush_changes()
            if self.is_suspended:
                return RunResult.PAUSED
            execution.approval.close_request()
            return RunResult.REQUEUE  # a turn that had not started stays queued
        if self._stop_status is CANCELED:
            return await self.finalizer.finalize_task(CANCELED)
        if status:
            return await self.finalizer.finalize_task(self._stop_status or status)
        if self.is_suspended:
            return RunResult.PAUSED
        if execution.approval.input_request:
            execution.turn.stop()
            self.task.pause()
        elif execution.turn.has_pending_input:  # it arrived while the task was being paused
            return RunResult.REQUEUE
        return RunResult.PAUSED

    def _create_authorizer(self) -> TaskAuthorizer:
        """Return an authorizer for the current stage and settings, both of which change during a run."""
        resources = self._resources
        return TaskAuthorizer(
            self._execution,
            resources.settings.policy,
            self._directory,
            resources.rule_store,
            self._claim_recorder,
            self.task.git_commands,
        )

    async def _run_until_stopped(self) -> TerminalStatus | None:
        """Return the status that the task ends with, or None if it waits."""
        self._stopwatch.start()
        try:
            async with asyncio.timeout(None) as self._cancel_scope:
                try:
                    await self._run_in_working_directory()
                except TurnPaused:
                    await self._verifier.flush_changes()
                    if not self.is_suspended:
                        await self._warn_about_stashes(self._execution.approval.input_request)
                    return None
            return COMPLETED
        except HostDisconnectedError:
            self._stop_status = self._stop_status or INTERRUPTED
            return self._stop_status
        except sqlite3.DatabaseError:
            raise  # the actor cannot continue without its store
        except Exception as error:
            return self._stop_status or self._build_failure_status(error)
        finally:
            self._cancel_scope = None
            self._stopwatch.stop()

    async def _prepare_request(self, backend: Backend, request: InputRequest) -> None:
        await self._warn_about_stashes(request)
        await backend.save_conversation(self._execution.conversation)

    async def _warn_about_stashes(self, request: InputRequest | None) -> None:
        """Say where the user's edits are, if the task waits while they are in a stash entry that it made."""
        if not self._verifier.has_baseline:
            return
        warning = " ".join(await self._verifier.tracker.describe_stashes())
        if request:
            request.question = f"{warning}\n\n{request.question}".lstrip()
        elif warning:
            self.task.report_progress(warning)

    async def _run_in_working_directory(self) -> None:
        if self._execution.worktree:
            async with use_task_worktree(self.task, self._resources, self._create_authorizer):
                await self._run_stages()
        else:
            await self._run_stages()

    async def _run_stages(self) -> None:
        """Return when the task is complete or stopped. Raise `TurnPaused` if it must wait."""
        execution = self._execution
        if execution.verification.acceptance_command:
            self.task.update_status(TaskState.WORKING)
            await self._verifier.authorize_acceptance_command(self._create_authorizer())
        if execution.stage in ("verify", "measure", "accept", "script"):
            await self._run_without_model()
        while not self._stop_status:
            if execution.turn.has_pending_input:
                await self._run_pending_turns()
            elif execution.delegation.list_open_requests():
                await self._suspend_for_requests()
            elif execution.stage == "plan":
                self._create_authorizer().pause_for_input(create_plan_approval(self.task.reset_result()))
            else:
                if execution.turn.count and self._verifier.needs_review:
                    await self._verifier.review_changes(self._create_authorizer())
                if not execution.turn.has_pending_input:
                    return

    async def _run_without_model(self) -> None:
        authorizer = self._create_authorizer()
        self.task.update_status(TaskState.WORKING)
        if self._execution.stage == "accept":
            await delegation.run_acceptance_command(self.task, self._resources, authorizer)
        elif self._execution.stage == "script":
            await run_script(self.task, self._resources, self._verifier, authorizer)
        elif self._execution.stage == "verify" or not authorizer.is_read_only:
            await self._verifier.run_checks_only(authorizer)
        else:
            self.task.start_turn()
        self._execution.stage = "work"

    async def _suspend_for_requests(self) -> None:
        """Raise `TurnPaused` to wait for other agents with no job and no runtime, unless one has just responded."""
        execution = self._execution
        if execution.turn.is_running or execution.delegation.pending_revisions:
            execution.turn.stop()
            self.task.save()
            await delegation.report_waiting(self.task, self._resources.ledger_client)
            self.task.reset_result()
            if request_ids := execution.delegation.list_open_requests():
                self.task.report_progress(f"Waiting for {', '.join(request_ids)}")
        if not execution.turn.has_pending_input:
            raise TurnPaused

    async def _run_pending_turns(self) -> None:
        backend_manager = self._resources.backend_manager
        try:
            async with backend_manager.acquire_backend() as backend:
                if backend.needs_runtime:
                    await adopt_task(self.task, backend_manager.backend_config)
                while self._execution.turn.has_pending_input and not (self._stop_status or backend_manager.is_outdated):
                    await self._run_turn(backend)
        except TurnReleased:
            if self._execution.turn.pause_notice:
                raise  # another call waits for a person
            await self._verifier.flush_changes()
            await self.provider_waiter.wait_until_available()

    async def _run_turn(self, backend: Backend) -> None:
        task = self.task
        execution = self._execution
        settings = self._resources.settings
        authorizer = self._create_authorizer()
        handler = TurnHandler(
            task,
            self._resources,
            authorizer=authorizer,
            verifier=self._verifier,
            stopwatch=self._stopwatch,
            prepare_request=partial(self._prepare_request, backend),
            on_suspended=self._on_suspended,
            provider_waiter=self.provider_waiter,
        )
        self._turn_handler = handler
        try:
            await handler.command_monitor.install_after_failure()  # before the prompt says so
            async with start_awake_timeout(handler.deadline.timeout):
                task.reset_result()
                self.provider_waiter.begin_turn()
                turn = start_turn(task, self._directory, read_only=authorizer.is_read_only)
                load_environment = partial(load_task_environment, task, self._resources)
                turn = replace(turn, load_environment=load_environment)
                # A question may run during an edit, and a later turn must find the files as the task left them.
                if settings.pull and execution.turn.count == 1 and not (execution.read_only or execution.worktree):
                    task.report_progress(await pull_branch(self._directory, (await load_environment()).git_variables))
                self._verifier.tracker.mark_turn_start()  # after the pull, which is not an edit of the user's
                if backend.needs_runtime:
                    context_task = asyncio.create_task(add_model_context(turn, task, self._resources, self._verifier))
                    try:
                        await backend.warm_up()
                        turn = await context_task
                    finally:
                        context_task.cancel()
                await backend.run_turn(turn, handler)
        except TimeoutError:
            if not handler.deadline.timeout.expired():
                raise
            if not execution.turn.pause_notice:
                raise YakError(ErrorCode.TIMED_OUT, handler.describe_timeout()) from None
        except YakError as error:
            if not execution.turn.pause_notice:
                raise
            log.warning("The suspended turn of task %s ended, and the task keeps waiting. %s", task.id, error.message)
        finally:
            handler.close()
            self._turn_handler = None
        if execution.turn.pause_notice:
            raise TurnPaused
        if backend.needs_runtime and not (handler.has_refusal_or_question or authorizer.is_read_only):
            remind_of_missing_change(task, get_prompt_profile(handler.config), needs_review=self._verifier.needs_review)

    def _build_failure_status(self, error: Exception) -> TerminalStatus:
        if isinstance(error, NoModelError):
            message = error.message
            if self._resources.settings.backend == "copilot":
                message = f"{message} {suggest_installed_backends(self._resources.config.agent, os.environ)}".strip()
            return TerminalStatus(TaskState.FAILED, message, error.DATA)
        if isinstance(error, YakError):
            return TerminalStatus(TaskState.FAILED, error.message)
        log.exception("The turn of task %s failed.", self.task.id)
        hint = f"`yakctl logs -a {self._resources.config.agent}` has the details"
        cause = describe_unexpected_error(error)
        return TerminalStatus(TaskState.FAILED, f"The turn failed unexpectedly ({cause}). {hint}.")
