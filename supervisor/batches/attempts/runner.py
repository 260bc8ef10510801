"""Advances one entry through the steps of its attempt. Each step is stored, so a resumed entry skips it."""

import logging
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import structs

from yak.supervisor.batches.attempts.executor import AttemptExecutor
from yak.supervisor.batches.borrowing import borrow_actor
from yak.supervisor.batches.libraries import add_libraries
from yak.supervisor.batches.outcomes import settle_commit, settle_empty_result
from yak.supervisor.batches.planning import plan_attempt
from yak.supervisor.batches.records import Attempt, AttemptPlan, Entry
from yak.supervisor.batches.store import BatchStore
from yak.supervisor.processes.pool import ActorPool
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.batches import MAX_JOB_COUNT
from yak.wire.system.git_settings import read_settings_listing

log = logging.getLogger(__name__)

CANCELED_DETAIL = "It was canceled."
MAX_ACTOR_INTERRUPTION_COUNT = 3
MAX_HOST_INTERRUPTION_COUNT = 20
"""Higher, because a stop of the host is no evidence against the entry."""


class EntryRunner:
    """Runs entries with the first of `executors` that supports their attempt."""

    def __init__(self, *, store: BatchStore, pool: ActorPool, executors: Sequence[AttemptExecutor]) -> None:
        self._store = store
        self._pool = pool
        self._executors = executors
        self._thread_limiter = anyio.CapacityLimiter(MAX_JOB_COUNT)

    async def run_entry(self, name: str, agent: str) -> None:
        """Run the active entry until it has ended or is queued again. Raise `YakError` only if the store fails."""
        entry = self._store.get_entry(name, agent)
        if not entry.is_active:
            return
        is_resumed = entry.state != "queued"
        if not is_resumed:
            with self._store.defer_flush():  # nothing has an effect before the plan is flushed
                entry = self._store.update_entry(name, agent, state="working")
        with borrow_actor(self._pool, agent, always_sleep=is_resumed):
            try:
                await self._run_steps(entry, is_resumed=is_resumed)
            except YakError as error:
                self._fail_entry(entry, error.message)
            except Exception as error:  # One entry's failure must not affect the others.
                log.exception("The entry %s of the batch %s failed.", agent, name)
                self._fail_entry(entry, f"The host failed: {error}")

    async def run_blocking[T](self, function: Callable[[Entry], T], entry: Entry) -> T:
        """Return `function(entry)`, run in a thread. Raise `YakError` if Git cannot be run or times out."""
        try:
            return await to_thread.run_sync(function, entry, abandon_on_cancel=True, limiter=self._thread_limiter)
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = error if isinstance(error, OSError) else f"it took more than {error.timeout:g} s"
            raise YakError(ErrorCode.WORK_FAILED, f"Git failed in {entry.workspace}: {cause}") from error

    def refresh_workspace(self, entry: Entry) -> Entry:
        """Return `entry` with its repository's current path. Raise `YakError` if its agent no longer serves it."""
        workspace = self._pool.get_handle(entry.agent).config.workspace
        if not is_same_repository(entry, workspace):
            message = f"The agent {entry.agent} now serves {workspace}, and not {entry.workspace}."
            raise YakError(ErrorCode.CONFLICT, message)
        return self._store.update_entry(entry.batch, entry.agent, workspace=workspace)

    async def clean_up_attempt(self, entry: Entry, attempt: Attempt) -> str | None:
        """Remove the worktree of `attempt`. Return why that failed, or None."""
        if attempt.plan is None or attempt.is_cleaned_up:
            return None
        try:
            await self._get_executor(entry, attempt).clean_up_attempt(entry, attempt)
        except YakError as error:
            return error.message
        return None

    async def _run_steps(self, entry: Entry, *, is_resumed: bool) -> None:
        entry = self.refresh_workspace(entry)
        if entry.attempt.plan is None:
            await self._prepare_entry(entry)
            plan, settings_listing = await self.run_blocking(_read_settings_and_plan, entry)
            async with self._store.flush_in_thread():
                entry = self._store_plan(entry, plan)
            if not entry.is_active:
                return
            await self._run_attempt(entry, settings_listing)
        elif entry.attempt.result is None:
            await self._run_attempt(entry)
        entry = self._reload_entry(entry)
        if entry.attempt.is_committing:
            await self._commit_result(entry)
        else:
            await self._handle_failure(entry, is_resumed=is_resumed)

    async def _run_attempt(self, entry: Entry, settings_listing: bytes | None = None) -> None:
        result = await self._get_executor(entry, entry.attempt).run_attempt(entry, settings_listing)
        is_committing = not (result.error or self._reload_entry(entry).attempt.is_canceled)
        async with self._store.flush_in_thread():
            self._store.update_attempt(entry.batch, entry.agent, result=result, is_committing=is_committing)

    async def _prepare_entry(self, entry: Entry) -> None:
        """Remove the checkouts of earlier attempts. Raise FORBIDDEN if the agent is read-only."""
        if self._pool.get_handle(entry.agent).config.settings.policy == "read-only":
            raise YakError(ErrorCode.FORBIDDEN, f"The policy of {entry.agent} is read-only, so it changes nothing.")
        if entry.stale_attempts:
            remaining = [attempt for attempt in entry.stale_attempts if await self.clean_up_attempt(entry, attempt)]
            self._store.update_entry(entry.batch, entry.agent, stale_attempts=tuple(remaining))

    def _store_plan(self, entry: Entry, plan: AttemptPlan) -> Entry:
        """Store `plan`, or end the entry if there is nothing to run."""
        attempt = self._reload_entry(entry).attempt
        if attempt.is_canceled:
            raise YakError(ErrorCode.WORK_FAILED, CANCELED_DETAIL)
        if plan.extends_branch and not attempt.instructions and attempt.change.has_same_work(entry.committed_change):
            detail = "The branch has this change and later commits, so it was left as it is."
            return self._store.update_entry(entry.batch, entry.agent, state=entry.settled_state, detail=detail)
        return self._store.update_attempt(entry.batch, entry.agent, plan=add_libraries(self._store, entry, plan))

    async def _commit_result(self, entry: Entry) -> None:
        name = entry.batch
        agent = entry.agent
        entry = self._store.update_entry(name, agent, state="working")
        assert entry.attempt.result
        if entry.attempt.result.has_changes and not entry.attempt.commit:
            try:
                outcome = await self._get_executor(entry, entry.attempt).commit_attempt(entry)
            except YakError as error:
                if error.error_code is not ErrorCode.UNAVAILABLE:  # Otherwise the branch may have moved.
                    self._store.update_attempt(name, agent, is_committing=False)
                raise
            result = structs.replace(entry.attempt.result, has_changes=bool(outcome.commit), notes=outcome.notes)
            async with self._store.flush_in_thread():
                entry = self._store.update_attempt(
                    name,
                    agent,
                    commit=outcome.commit,
                    secret_paths=outcome.secret_paths,
                    omitted_paths=outcome.omitted_paths,
                    result=result,
                )
        changes = await self.run_blocking(settle_commit if entry.attempt.commit else settle_empty_result, entry)
        is_cleaned_up = await self.clean_up_attempt(entry, entry.attempt) is None
        attempt = structs.replace(entry.attempt, is_committing=False, is_cleaned_up=is_cleaned_up)
        async with self._store.flush_in_thread():
            self._store.update_entry(name, agent, attempt=attempt, **changes)

    async def _handle_failure(self, entry: Entry, *, is_resumed: bool) -> None:
        attempt = entry.attempt
        assert attempt.result
        detail = CANCELED_DETAIL if attempt.is_canceled else attempt.result.error
        if attempt.result.is_interrupted and not attempt.is_canceled:
            count = attempt.interruption_count + 1
            if count <= (MAX_HOST_INTERRUPTION_COUNT if is_resumed else MAX_ACTOR_INTERRUPTION_COUNT):
                changes = entry.replace_attempt(structs.replace(attempt.copy_request(), interruption_count=count))
                self._store.update_entry(entry.batch, entry.agent, **changes)
                return
            detail = f"It was interrupted {count} times: its agent stopped during the turn."
        if not attempt.result.has_changes and await self.clean_up_attempt(entry, attempt) is None:
            self._store.update_attempt(entry.batch, entry.agent, is_cleaned_up=True)
        self._fail_entry(entry, detail)

    def _fail_entry(self, entry: Entry, detail: str) -> None:
        self._store.update_entry(entry.batch, entry.agent, state="failed", detail=detail)

    def _reload_entry(self, entry: Entry) -> Entry:
        return self._store.get_entry(entry.batch, entry.agent)

    def _get_executor(self, entry: Entry, attempt: Attempt) -> AttemptExecutor:
        return next(executor for executor in self._executors if executor.supports_attempt(entry, attempt))


def _read_settings_and_plan(entry: Entry) -> tuple[AttemptPlan, bytes]:
    settings_listing = read_settings_listing(Path(entry.workspace))
    return plan_attempt(entry, settings_listing), settings_listing


def is_same_repository(entry: Entry, workspace: str) -> bool:
    """Return whether `workspace` is the repository of `entry`, which may have been moved there."""
    return workspace == entry.workspace or not Path(entry.workspace).exists()
