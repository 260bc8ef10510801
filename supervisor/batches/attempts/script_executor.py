"""Runs a person's script that needs no checks in the script worker, which saves an actor and a task for each entry."""

from pathlib import Path

import anyio
from anyio import to_thread

from yak.supervisor.batches.attempts.executor import AttemptCommit, AttemptExecutor
from yak.supervisor.batches.attempts.script_worker import PendingRequest, ScriptWorkerClient
from yak.supervisor.batches.records import Attempt, AttemptResult, Entry
from yak.supervisor.batches.store import BatchStore
from yak.supervisor.change_notifier import ChangeNotifier
from yak.supervisor.processes.pool import ActorPool
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.script_worker import CommitScript, RunScript, ScriptJob, WorkerReply
from yak.wire.state.script_checkouts import CheckoutPaths
from yak.wire.system.processes import kill_tagged_processes

_INTERRUPTED_RESULT = AttemptResult(error="The script was interrupted.", is_interrupted=True)


class ScriptExecutor:
    """An `AttemptExecutor` that hands over to `fallback` where the agent's settings or repository need an actor."""

    def __init__(
        self,
        *,
        store: BatchStore,
        pool: ActorPool,
        change_notifier: ChangeNotifier,
        worker: ScriptWorkerClient,
        fallback: AttemptExecutor,
    ) -> None:
        self._store = store
        self._pool = pool
        self._change_notifier = change_notifier
        self._worker = worker
        self._fallback = fallback

    def supports_attempt(self, entry: Entry, attempt: Attempt) -> bool:
        """Return whether `attempt` is a person's script, with no checks and no acceptance command."""
        change = attempt.change
        return bool(change.script) and attempt.origin.is_person and not (change.checks or change.accept)

    async def run_attempt(self, entry: Entry, settings_listing: bytes | None = None) -> AttemptResult:
        """Run the script in a new checkout. An existing one means that an earlier host may have started it."""
        if self._locate_checkout(entry, entry.attempt).exists():
            return _INTERRUPTED_RESULT
        settings = self._pool.get_handle(entry.agent).config.settings
        if entry.attempt.task_id or settings.sandbox or settings.worktree_setup or settings.policy == "read-only":
            return await self._fallback.run_attempt(entry)
        operation = RunScript(self._build_job(entry), settings_listing)
        reply = await self._call_worker(entry, operation)
        if reply is None:
            return _INTERRUPTED_RESULT
        if reply.needs_actor:
            return await self._fallback.run_attempt(entry)
        has_changes = reply.receipt is not None
        return AttemptResult(has_changes=has_changes, receipt=reply.receipt, summary=reply.output, error=reply.error)

    async def commit_attempt(self, entry: Entry) -> AttemptCommit:
        """Return the commit of the staged changes; empty if they change no tracked content."""
        attempt = entry.attempt
        if attempt.task_id:
            return await self._fallback.commit_attempt(entry)
        assert attempt.plan
        assert attempt.result
        assert attempt.result.receipt
        operation = CommitScript(
            self._build_job(entry),
            entry.batch,
            attempt.plan.expected_tip,
            attempt.change.message,
            attempt.result.receipt,
        )
        reply = await self._call_worker(entry, operation) or await self._call_worker(entry, operation)
        if reply is None:
            raise YakError(ErrorCode.UNAVAILABLE, "The script worker exited during the commit. See the host's log.")
        if reply.error:
            raise YakError(ErrorCode[reply.error_code], reply.error)
        return AttemptCommit(reply.commit, tuple(reply.secret_paths), tuple(reply.omitted_paths), tuple(reply.notes))

    async def clean_up_attempt(self, entry: Entry, attempt: Attempt) -> None:
        """Remove the checkout or the worktree of `attempt`."""
        if attempt.task_id:
            await self._fallback.clean_up_attempt(entry, attempt)
            return
        try:
            await to_thread.run_sync(self._locate_checkout(entry, attempt).delete_checkout)
        except OSError as error:
            raise YakError(ErrorCode.WORK_FAILED, f"The script's checkout was not removed: {error}") from error

    async def _call_worker(self, entry: Entry, operation: RunScript | CommitScript) -> WorkerReply | None:
        """Return the reply to `operation`, or None if the worker exits first."""
        self._pool.script_count += 1
        try:
            with self._worker.send_request(operation) as request:
                async with anyio.create_task_group() as task_group:
                    if isinstance(operation, RunScript):
                        task_group.start_soon(self._forward_cancellation, entry, request)
                    await request.done.wait()
                    task_group.cancel_scope.cancel()
            if request.reply is None:
                await to_thread.run_sync(kill_tagged_processes, operation.job.process_tag)
            return request.reply
        finally:
            self._pool.script_count -= 1

    async def _forward_cancellation(self, entry: Entry, request: PendingRequest) -> None:
        while not self._store.get_entry(entry.batch, entry.agent).attempt.is_canceled:
            await self._change_notifier.wait_for_change()
        request.cancel_request()

    def _build_job(self, entry: Entry) -> ScriptJob:
        attempt = entry.attempt
        assert attempt.plan
        return ScriptJob(
            id=attempt.id,
            config=self._pool.get_handle(entry.agent).config,
            script=attempt.change.script,
            start_commit=attempt.plan.start_commit,
            toolchain=attempt.toolchain,
            process_tag=f"{self._pool.process_tag}{entry.agent}/script-{attempt.id}/",
        )

    def _locate_checkout(self, entry: Entry, attempt: Attempt) -> CheckoutPaths:
        config = self._pool.get_handle(entry.agent).config
        return CheckoutPaths.locate_checkout(Path(config.workspace), Path(config.state_directory), attempt.id)
