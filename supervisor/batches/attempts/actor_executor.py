"""Runs an attempt as a task of the repository's actor."""

import anyio
from msgspec import json

from yak.supervisor.batches.adaptation import format_failures, require_adaptation
from yak.supervisor.batches.attempts.executor import AttemptCommit
from yak.supervisor.batches.library_trees import LibraryTrees
from yak.supervisor.batches.records import Attempt, AttemptResult, Entry
from yak.supervisor.batches.store import BatchStore
from yak.supervisor.change_notifier import ChangeNotifier
from yak.supervisor.processes.pool import ActorPool
from yak.supervisor.router import Router
from yak.wire.a2a import types as a2a
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.commits import BATCH_KEY_PREFIX, CommitResult
from yak.wire.models.input_requests import InboxEntry
from yak.wire.models.receipts import Receipt
from yak.wire.protocol import operations
from yak.wire.protocol.operations import HOST_ORIGIN
from yak.wire.protocol.status_texts import INTERRUPTED_TEXT
from yak.wire.text import truncate_middle

_MAX_SUMMARY_LENGTH = 10_000


class ActorExecutor:
    """The `AttemptExecutor` that supports every attempt. The task has the rights of the attempt's origin."""

    def __init__(
        self,
        *,
        store: BatchStore,
        router: Router,
        pool: ActorPool,
        change_notifier: ChangeNotifier,
        library_trees: LibraryTrees,
    ) -> None:
        self._library_trees = library_trees
        self._store = store
        self._router = router
        self._pool = pool
        self._change_notifier = change_notifier

    def supports_attempt(self, entry: Entry, attempt: Attempt) -> bool:
        """Return True."""
        return True

    async def run_attempt(self, entry: Entry, settings_listing: bytes | None = None) -> AttemptResult:
        """Send the task unless it exists, and follow it to its end. The entry is `waiting` while it is in the inbox."""
        plan = entry.attempt.plan
        assert plan
        if not entry.attempt.task_id:
            send = _build_send(entry.attempt)
            send.libraries = await self._library_trees.list_versions(entry, plan.libraries)
            if plan.extends_branch and entry.receipt and entry.receipt.consumers:
                baseline = await self._library_trees.export_commit(entry.batch, entry.agent, plan.base_commit)
                send.library_baseline = str(baseline)
            body = await self._router.call(entry.agent, send, entry.attempt.origin)
            task = json.decode(body, type=a2a.StreamResponse).task
            assert task  # The text is never a slash command.
            entry = self._store.update_attempt(entry.batch, entry.agent, task_id=task.id)
        try:
            result = _build_result(await self._wait_for_end(entry))
            # A branch that is extended may hold the adaptation already.
            return (
                result if plan.extends_branch and not result.has_changes else require_adaptation(result, plan.libraries)
            )
        except YakError as error:
            if error.error_code is not ErrorCode.TASK_NOT_FOUND:
                raise
            return AttemptResult(error=error.message, is_interrupted=True)

    async def commit_attempt(self, entry: Entry) -> AttemptCommit:
        """Return the commit that the actor makes of the task's changes; empty if they change no tracked content."""
        attempt = entry.attempt
        assert attempt.plan
        operation = operations.CommitTask(
            task_id=attempt.task_id,
            branch=entry.batch,
            message=attempt.change.message,
            expected_tip=attempt.plan.expected_tip,
            force=True,
            runs_hooks=attempt.origin.is_person,
        )
        result = json.decode(await self._router.call(entry.agent, operation, HOST_ORIGIN), type=CommitResult)
        if not result.commit:
            return AttemptCommit(notes=tuple(result.notes))
        secret_paths = await fetch_secret_paths(self._router, entry.agent, [result.commit])
        return AttemptCommit(result.commit, secret_paths, tuple(result.omitted))

    async def clean_up_attempt(self, entry: Entry, attempt: Attempt) -> None:
        """End the task of `attempt` if it is active, and remove its worktree."""
        if attempt.task_id:
            if attempt.result is None:
                await self._cancel_task(entry.agent, attempt.task_id)
            await self._router.call(entry.agent, operations.RemoveTaskWorktree(attempt.task_id), HOST_ORIGIN)

    async def _wait_for_end(self, entry: Entry) -> a2a.Task:
        task_id = entry.attempt.task_id
        while True:
            if self._is_canceled(entry):
                await self._cancel_task(entry.agent, task_id)
            elif request := self._find_request(entry):
                self._store.update_entry(entry.batch, entry.agent, state="waiting", detail=request.question)
                await self._wait_for_answer(entry, request)
                continue
            else:
                self._store.update_entry(entry.batch, entry.agent, state="working", detail="")
                await self._wait_for_end_or_request(entry)
            body = await self._router.call(entry.agent, operations.GetTask(task_id, history_length=0), HOST_ORIGIN)
            task = json.decode(body, type=a2a.Task)
            if task.status.state in a2a.TERMINAL_STATES:
                return task

    async def _wait_for_answer(self, entry: Entry, request: InboxEntry) -> None:
        """Wait with no call to the actor, so that it can sleep."""
        self._pool.get_handle(entry.agent).sleep_once_idle()
        while self._find_request(entry) == request and not self._is_canceled(entry):
            await self._change_notifier.wait_for_change()

    async def _wait_for_end_or_request(self, entry: Entry) -> None:
        async def watch_entry() -> None:
            while not (self._is_canceled(entry) or self._find_request(entry)):
                await self._change_notifier.wait_for_change()
            task_group.cancel_scope.cancel()

        failure = None
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(watch_entry)
            try:
                operation = operations.SubscribeToTask(entry.attempt.task_id)
                async with self._router.stream(entry.agent, operation, HOST_ORIGIN) as events:
                    async for _ in events:
                        pass
            except YakError as error:
                failure = error
            task_group.cancel_scope.cancel()
        if failure and failure.error_code is not ErrorCode.UNSUPPORTED_OPERATION:  # That one means that it has ended.
            raise failure

    async def _cancel_task(self, agent: str, task_id: str) -> None:
        try:
            await self._router.call(agent, operations.CancelTask(task_id), HOST_ORIGIN)
        except YakError as error:
            if error.error_code not in (ErrorCode.TASK_NOT_CANCELABLE, ErrorCode.TASK_NOT_FOUND):
                raise

    def _is_canceled(self, entry: Entry) -> bool:
        return self._store.get_entry(entry.batch, entry.agent).attempt.is_canceled

    def _find_request(self, entry: Entry) -> InboxEntry | None:
        """Return the task's inbox entry, unless its agent has failed or is removed and so can take no answer."""
        if not self._pool.is_advertised(entry.agent):
            return None
        inbox_entries = self._pool.get_handle(entry.agent).inbox_entries
        return next((request for request in inbox_entries if request.id == entry.attempt.task_id), None)


async def fetch_secret_paths(router: Router, agent: str, commits: list[str]) -> tuple[str, ...]:
    """Return the files to which one of `commits` adds a secret that the actor of `agent` knows."""
    body = await router.call(agent, operations.ListSecretPaths(commits), HOST_ORIGIN)
    return json.decode(body, type=tuple[str, ...])


def _build_send(attempt: Attempt) -> operations.SendMessage:
    assert attempt.plan
    change = attempt.change
    paragraphs = [change.text, format_failures(attempt.plan.libraries), attempt.instructions]
    text = change.script or "\n\n".join(filter(None, paragraphs))
    send = operations.SendMessage.from_text(
        text, accept=change.accept, checks=change.checks, base=attempt.plan.start_commit, script=change.script or None
    )
    request = json.decode(send.request, type=a2a.SendMessageRequest)
    request.configuration = a2a.SendMessageConfiguration(history_length=0, return_immediately=True)
    return operations.SendMessage(
        json.encode(request), key=f"{BATCH_KEY_PREFIX}{attempt.id}", toolchain=attempt.toolchain
    )


def _build_result(task: a2a.Task) -> AttemptResult:
    receipt = Receipt.from_artifacts(task.artifacts)
    error = ""
    if task.status.state is not a2a.TaskState.COMPLETED:
        error = a2a.get_status_text(task.status) or f"Its task is {task.status.state.label}."
    if receipt and error.startswith(receipt.summary):
        error = receipt.summary  # The hint to undo does not apply to a batch.
    return AttemptResult(
        has_changes=bool(receipt and (receipt.files or receipt.uncertain)),
        receipt=receipt,
        summary=truncate_middle(a2a.get_result_text(task), _MAX_SUMMARY_LENGTH),
        error=error,
        is_interrupted=INTERRUPTED_TEXT in error,
    )
