"""Executes the control commands on batches."""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup
from msgspec import json, structs

from yak.supervisor.batches import validation
from yak.supervisor.batches.attempts.executor import AttemptExecutor
from yak.supervisor.batches.attempts.runner import CANCELED_DETAIL, EntryRunner, is_same_repository
from yak.supervisor.batches.attempts.scheduler import BatchScheduler
from yak.supervisor.batches.borrowing import borrow_actor
from yak.supervisor.batches.diffs import PatchReader, group_patches
from yak.supervisor.batches.discarding import discard_entry
from yak.supervisor.batches.libraries import build_entry_status
from yak.supervisor.batches.library_trees import LibraryTrees
from yak.supervisor.batches.ordering import select_providers
from yak.supervisor.batches.planning import find_colliding_name
from yak.supervisor.batches.records import Attempt, Batch, Entry, LibraryResult
from yak.supervisor.batches.retries import build_retry
from yak.supervisor.batches.store import BatchStore
from yak.supervisor.change_notifier import ChangeNotifier
from yak.supervisor.dependencies.graph import DependencyGraph
from yak.supervisor.processes.pool import ActorPool
from yak.supervisor.router import Router
from yak.wire.errors import ErrorCode, YakError
from yak.wire.ids import generate_id
from yak.wire.models import batches as models
from yak.wire.models.dependencies import DependencyEdge
from yak.wire.protocol import batch_commands as commands
from yak.wire.protocol.operations import CallerOrigin
from yak.wire.text import format_list


class BatchService:
    """The batches of one host. An attempt runs on the first of `executors` that supports it."""

    def __init__(
        self,
        *,
        store: BatchStore,
        executors: Sequence[AttemptExecutor],
        router: Router,
        pool: ActorPool,
        graph: DependencyGraph,
        library_trees: LibraryTrees,
        patch_reader: PatchReader,
        change_notifier: ChangeNotifier,
        task_group: TaskGroup,
    ) -> None:
        self.store = store
        self.library_trees = library_trees
        self.patch_reader = patch_reader
        self._graph = graph
        self._router = router
        self._pool = pool
        self._change_notifier = change_notifier
        self._runner = EntryRunner(store=store, pool=pool, executors=executors)
        self.scheduler = BatchScheduler(
            store=store, runner=self._runner, change_notifier=change_notifier, task_group=task_group
        )
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    async def execute_command(self, command: commands.BatchCommand, origin: CallerOrigin) -> object:
        """Return the result of `command`. Raise `YakError` if `origin` may not send it, or if it fails."""
        if isinstance(command, commands.ListBatches):
            batches = self.store.list_batches()
            return [self._summarize_batch(batch) for batch in batches if validation.may_read_batch(batch, origin)]
        if not isinstance(command, commands.RunBatch):
            validation.require_read_access(self.store.get_batch(command.name), origin)
        match command:
            case commands.RunBatch():
                await self.run_batch(command, origin)
            case commands.RetryBatch():
                async with self.lock_batch(command.name):
                    self._retry_entries(command, origin)
            case commands.CancelBatch():
                validation.require_write_access(self.store.get_batch(command.name), origin)
                self._cancel_publishing(command.name, command.agents)
                await self._cancel_entries(command.name, command.agents)
            case commands.WaitForBatch():
                await self._wait_for_revision(command)
            case commands.DiffBatch():
                return await self._diff_entries(command)
            case commands.DiscardBatch():
                return await self._discard_batch(command.name, origin)
        status = self.get_status(command.name)
        await self.store.flush_writes()
        return status

    async def run_batch(
        self, command: commands.RunBatch, origin: CallerOrigin, adapted_libraries: Mapping[str, LibraryResult] = {}
    ) -> None:
        """Store and start the batch. `adapted_libraries` has, by agent, the change to which its entry adapts."""
        validation.validate_run(command)
        async with self.lock_batch(command.name):
            is_repeated = self.store.find_batch(command.name) is not None
            edges = await self._graph.list_edges() if is_repeated or len(command.agents) > 1 else []
            if is_repeated and not any(entry.is_active for entry in self.store.list_entries(command.name)):
                await self.library_trees.delete_commits(command.name)
            self._run_batch(command, origin, edges, adapted_libraries)

    def get_status(self, name: str) -> models.BatchStatus:
        """Return the status of the batch `name`. Raise NOT_FOUND if there is none."""
        batch = self.store.get_batch(name)
        entries = [build_entry_status(self.store, entry) for entry in self.store.list_entries(name)]
        status = models.BatchStatus(name, entries, batch.change, batch.jobs, batch.created, revision="")
        status.revision = hashlib.sha256(json.encode(status)).hexdigest()[:16]
        return status

    def borrow_actor(self, agent: str) -> AbstractContextManager[None]:
        """Return a context manager after which the actor of `agent` sleeps, unless it was awake before."""
        return borrow_actor(self._pool, agent)

    def lock_batch(self, name: str) -> AbstractAsyncContextManager[None]:
        """Return the lock that a run, a retry and a discard of the batch `name` wait for. It is freed once unused."""
        return self._locks.setdefault(name, anyio.Lock())

    async def commit_held_result(self, name: str, agent: str) -> Entry:
        """Commit the result of an entry with `has_held_result`, and return the entry. Raise `YakError` on failure."""
        entry = self.store.get_entry(name, agent)
        if not entry.has_held_result:
            raise YakError(ErrorCode.CONFLICT, f"{agent} has no finished result to commit in the batch {name}.")
        self.store.update_entry(name, agent, state="queued", attempt=structs.replace(entry.attempt, is_committing=True))
        self.scheduler.start_batch(name)
        await self._wait_until_ended(name, [agent])
        entry = self.store.get_entry(name, agent)
        if entry.state == "failed":
            raise YakError(ErrorCode.WORK_FAILED, entry.detail)
        return entry

    def queue_follow_up(
        self, name: str, agent: str, text: str, origin: CallerOrigin, *, message: str = "", **entry_changes: Any
    ) -> None:
        """Queue a model turn with the instructions `text` on top of the entry's branch, and store `entry_changes`.

        The turn has the rights of `origin` only if a person ran the batch. Raise CONFLICT if the entry has no commit.
        """
        entry = self.store.get_entry(name, agent)
        if entry.is_active or not entry.commit:
            raise YakError(ErrorCode.CONFLICT, f"{agent} is {entry.state} in the batch {name}, and takes no follow-up.")
        batch = self.store.get_batch(name)
        request = entry.committed_change or batch.change
        change = structs.replace(
            request,
            text=f"This branch has a change that needs more work. It came from:\n{request.text or request.script}",
            script="",
            message=message or f"Address the feedback on {name}",
        )
        attempt = Attempt(
            id=generate_id(),
            change=change,
            origin=origin if batch.origin.is_person and entry.attempt.origin.is_person else entry.attempt.origin,
            toolchain=entry.attempt.toolchain,
            instructions=text,
            is_follow_up=True,
        )
        self.store.update_entry(name, agent, **entry.replace_attempt(attempt), **entry_changes)
        self.scheduler.start_batch(name)

    def _run_batch(
        self,
        command: commands.RunBatch,
        origin: CallerOrigin,
        edges: Sequence[DependencyEdge],
        adapted_libraries: Mapping[str, LibraryResult],
    ) -> None:
        name = command.name
        earlier_entries = {}
        if earlier_batch := self.store.find_batch(name):
            validation.require_write_access(earlier_batch, origin)
            earlier_entries = {entry.agent: entry for entry in self.store.list_entries(name)}
        if active_agents := [agent for agent, entry in earlier_entries.items() if entry.is_active]:
            message = f"The batch {name} is still running in {format_list(active_agents, 5)}."
            raise YakError(ErrorCode.CONFLICT, f"{message} See `yakctl batch wait` and `yakctl batch cancel`.")
        if other_name := find_colliding_name(name, (batch.name for batch in self.store.list_batches())):
            message = f"The branch {name} would collide with that of the batch {other_name}. Use another name."
            raise YakError(ErrorCode.CONFLICT, message)
        entries = dict(earlier_entries)
        for agent in sorted(set(command.agents)):
            workspace = self._pool.get_handle(agent).config.workspace
            self._router.authorize_call(agent, origin)
            attempt = Attempt(id=generate_id(), change=command.change, origin=origin, toolchain=command.toolchain)
            entry = earlier_entries.get(agent)
            if entry and is_same_repository(entry, workspace):
                entries[agent] = structs.replace(entry, **entry.replace_attempt(attempt))
            else:
                library = adapted_libraries.get(agent)
                entries[agent] = Entry(
                    batch=name, agent=agent, workspace=workspace, attempt=attempt, adapted_library=library
                )
        providers = select_providers(entries, edges)
        batch = Batch(
            name=name,
            change=command.change,
            origin=origin,
            jobs=command.jobs or (earlier_batch.jobs if earlier_batch else _get_default_job_count(command.change)),
            created=earlier_batch.created if earlier_batch else time.time(),
        )
        self.store.save_batch(batch, [structs.replace(entries[agent], providers=providers[agent]) for agent in entries])
        self.scheduler.start_batch(name)

    def _retry_entries(self, command: commands.RetryBatch, origin: CallerOrigin) -> None:
        batch = self.store.get_batch(command.name)
        validation.require_write_access(batch, origin)
        entries = self.store.list_entries(command.name, command.agents)
        if not command.agents:
            entries = [entry for entry in entries if entry.state == "failed"]
        self.store.save_batch(batch, [build_retry(entry, command.text) for entry in entries])
        if entries:  # Otherwise the scheduler would report the batch's end again.
            self.scheduler.start_batch(command.name)

    def _cancel_publishing(self, name: str, agents: Sequence[str]) -> None:
        """Delete the publish intents of `agents`, or of all entries. One that is under way still finishes."""
        entries = [entry for entry in self.store.list_entries(name, agents) if entry.publish_intent]
        if entries:
            canceled_entries = [structs.replace(entry, publish_intent=None) for entry in entries]
            self.store.save_batch(self.store.get_batch(name), canceled_entries)

    async def _cancel_entries(self, name: str, agents: Sequence[str]) -> None:
        entries = [entry for entry in self.store.list_entries(name, agents) if entry.is_active]
        canceled_entries = []
        for entry in entries:
            changes: dict[str, Any] = {"attempt": structs.replace(entry.attempt, is_canceled=True)}
            if entry.state == "queued":
                changes |= {"state": "failed", "detail": CANCELED_DETAIL}
            canceled_entries.append(structs.replace(entry, **changes))
        self.store.save_batch(self.store.get_batch(name), canceled_entries)
        if entries:
            await self._wait_until_ended(name, [entry.agent for entry in entries])

    async def _discard_batch(self, name: str, origin: CallerOrigin) -> models.DiscardResult:
        async def record_discard(entry: Entry) -> None:
            removal = await discard_entry(entry, self._runner)
            if removal.is_branch_gone:
                result.deleted_branches.append(entry.agent)
            result.kept.extend(models.KeptItem(entry.agent, reason) for reason in removal.kept_reasons)

        if not origin.is_person:
            raise YakError(ErrorCode.FORBIDDEN, "Only a person may discard a batch. Ask the user to run it.")
        result = models.DiscardResult(name, [], [])
        self._cancel_publishing(name, [])
        async with self.lock_batch(name):
            await self._cancel_entries(name, [])
            errors = await self._visit_entries(self.store.list_entries(name), record_discard)
            if errors:
                raise YakError(ErrorCode.WORK_FAILED, next(iter(errors.values())))
            await self.library_trees.delete_trees(name)
            self.store.delete_batch(name)
        result.deleted_branches.sort()
        result.kept.sort(key=lambda item: item.agent)
        return result

    async def _diff_entries(self, command: commands.DiffBatch) -> models.BatchDiff:
        async def collect_patch(entry: Entry) -> None:
            patches[entry.agent] = await self.patch_reader.read_patch(entry)

        patches: dict[str, str] = {}
        errors = await self._visit_entries(self.store.list_entries(command.name, command.agents), collect_patch)
        return models.BatchDiff(command.name, group_patches(patches), errors)

    async def _visit_entries(self, entries: list[Entry], visit: Callable[[Entry], Awaitable[None]]) -> dict[str, str]:
        """Call `visit` for a few entries at a time, leaving no further actor awake. Return the errors by agent."""
        remaining_entries = iter(entries)
        errors = {}

        async def visit_remaining_entries() -> None:
            for entry in remaining_entries:
                try:
                    with borrow_actor(self._pool, entry.agent):
                        await visit(entry)
                except YakError as error:
                    errors[entry.agent] = error.message

        async with anyio.create_task_group() as task_group:
            for _ in range(models.DEFAULT_JOB_COUNT):
                task_group.start_soon(visit_remaining_entries)
        return dict(sorted(errors.items()))

    def _summarize_batch(self, batch: Batch) -> models.BatchSummary:
        states = Counter(entry.state for entry in self.store.list_entries(batch.name))
        return models.BatchSummary(batch.name, batch.change, batch.created, dict(states))

    async def _wait_for_revision(self, command: commands.WaitForBatch) -> None:
        if any(entry.is_active for entry in self.store.list_entries(command.name)):
            self.store.require_disk_space()
        with anyio.move_on_after(min(commands.MAX_WAIT_SECONDS, command.timeout)):
            with anyio.move_on_after(command.min_seconds):
                while any(entry.is_active for entry in self.store.list_entries(command.name)):
                    await self._change_notifier.wait_for_change()
            while self.get_status(command.name).revision == command.revision:
                await self._change_notifier.wait_for_change()

    async def _wait_until_ended(self, name: str, agents: Sequence[str]) -> None:
        while any(entry.is_active for entry in self.store.list_entries(name, agents)):
            await self._change_notifier.wait_for_change()


def _get_default_job_count(change: models.BatchChange) -> int:
    """Return a higher limit for a script with no checks, which mostly waits for Git."""
    if change.script and not (change.checks or change.accept):
        return min(models.MAX_JOB_COUNT, max(models.DEFAULT_JOB_COUNT, 2 * (os.process_cpu_count() or 1)))
    return models.DEFAULT_JOB_COUNT
