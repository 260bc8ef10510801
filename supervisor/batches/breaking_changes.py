"""Lists the breaking results of batches for the inbox, and carries out a person's decision on any breaking change."""

from pathlib import Path

import anyio
from msgspec import json, structs

from yak.supervisor.batches.adaptation import build_adapting_change
from yak.supervisor.batches.libraries import get_failures, list_undecided_consumers
from yak.supervisor.batches.records import Entry, EntryDecision, LibraryResult
from yak.supervisor.batches.service import BatchService
from yak.supervisor.processes.pool import ActorPool
from yak.supervisor.router import Router
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models import breaking_changes as models
from yak.wire.models.input_requests import InboxEntry
from yak.wire.protocol import operations
from yak.wire.protocol.batch_commands import DecideBreakingChange, RunBatch
from yak.wire.protocol.operations import HOST_ORIGIN, CallerOrigin

_ID_SUFFIX_LENGTH = 8


class BreakingChangeService:
    """The entry of a batch's result is derived from the batch store. That of any other task is its actor's."""

    def __init__(self, *, batches: BatchService, pool: ActorPool, router: Router) -> None:
        self._batches = batches
        self._store = batches.store
        self._pool = pool
        self._router = router
        self._lock = anyio.Lock()

    def list_inbox_entries(self) -> list[InboxEntry]:
        """Return an entry for each undecided breaking result of a batch. Starts no actor."""
        return [inbox_entry for _, inbox_entry in self._list_undecided_entries()]

    async def decide_change(self, command: DecideBreakingChange, origin: CallerOrigin) -> models.BreakingDecision:
        """Carry out and record the choice. Raise `YakError` if `origin` is no person, or the entry no longer waits."""
        if not origin.is_person:
            raise YakError(ErrorCode.FORBIDDEN, "Only a person may decide on a breaking change. Ask the user.")
        if len(command.note) > models.MAX_NOTE_LENGTH or "\0" in command.note:
            message = f"A note has at most {models.MAX_NOTE_LENGTH} characters, and no NUL."
            raise YakError(ErrorCode.INVALID_PARAMS, message)
        if origin.via != "terminal":
            command.toolchain = None
        async with self._lock:
            for entry, inbox_entry in self._list_undecided_entries():
                if (entry.agent, inbox_entry.id) == (command.agent, command.task):
                    if inbox_entry.request_id != command.request_id:
                        break
                    with self._batches.borrow_actor(entry.agent):
                        return await self._decide_entry(entry, command, origin)
            return await self._decide_task(command, origin)

    def _list_undecided_entries(self) -> list[tuple[Entry, InboxEntry]]:
        try:
            entries = self._store.list_breaking_entries()
        except YakError:  # An unreadable batch store must not hide the rest of the inbox.
            return []
        pairs = []
        for entry in entries:
            if entry.agent in self._pool.handles and (reports := list_undecided_consumers(self._store, entry)):
                heading = f"Its commit in the batch {entry.batch} breaks these consumers:"
                attempt = entry.attempt
                inbox_entry = models.build_breaking_entry(attempt.task_id or attempt.id, attempt.id, heading, reports)
                pairs.append((entry, structs.replace(inbox_entry, agent=entry.agent)))
        return pairs

    async def _decide_task(self, command: DecideBreakingChange, origin: CallerOrigin) -> models.BreakingDecision:
        batch_name = None
        if command.choice == "adapt":
            query = operations.GetBreakingChange(command.task, command.request_id)
            change = json.decode(await self._router.call(command.agent, query, HOST_ORIGIN), type=models.BreakingChange)
            library = LibraryResult(provider=command.agent, task=command.task)
            batch_name = await self._run_adapting_batch(command, origin, change, library)
        operation = operations.ResolveBreakingChange(
            command.task, command.request_id, command.choice, command.note, batch_name, command.toolchain
        )
        return json.decode(await self._router.call(command.agent, operation, origin), type=models.BreakingDecision)

    async def _decide_entry(
        self, entry: Entry, command: DecideBreakingChange, origin: CallerOrigin
    ) -> models.BreakingDecision:
        name = entry.batch
        agent = entry.agent
        async with self._batches.lock_batch(name):
            entry = self._store.get_entry(name, agent)
            reports = list_undecided_consumers(self._store, entry)
            if not reports or entry.attempt.id != command.request_id:
                raise YakError(ErrorCode.CONFLICT, f"{agent} has changed in the batch {name}. See `yakctl inbox`.")
            if command.choice == "compatible":
                paragraphs = [models.COMPATIBILITY_REQUEST, command.note, models.format_consumer_failures(reports)]
                text = "\n\n".join(filter(None, paragraphs))
                self._batches.queue_follow_up(name, agent, text, origin, message="Keep the consumers working")
                return models.BreakingDecision(agent, command.task, command.choice, command.note, batch=name)
            if entry.state == "failed":  # The decision is on the commit, so the later, failed attempt is abandoned.
                self._store.update_entry(name, agent, state="working")
                entry = self._store.update_entry(name, agent, state=entry.settled_state, detail="")
            batch_name = None
            if command.choice == "adapt":
                directory = await self._batches.library_trees.export_commit(name, agent, entry.commit)
                patch = await self._batches.patch_reader.read_patch(entry)
                change = models.BreakingChange(reports, str(directory), patch)
                library = LibraryResult(provider=agent, batch=name, commit=entry.commit)
                batch_name = await self._run_adapting_batch(command, origin, change, library)
            failures = {report.agent: get_failures(report) for report in reports}
            decision = EntryDecision(
                choice=command.choice, failures=failures, note=command.note, batch=batch_name or ""
            )
            result = models.BreakingDecision(agent, command.task, command.choice, command.note, batch=batch_name)
            detail = f"Decision: {result.summary}"
            self._store.update_entry(name, agent, decisions=(*entry.decisions, decision), detail=detail)
        return result

    async def _run_adapting_batch(
        self, command: DecideBreakingChange, origin: CallerOrigin, change: models.BreakingChange, library: LibraryResult
    ) -> str:
        """Start the batch that adapts the consumers of `change`, and return its name. A repeat starts no other."""
        name = f"adapt-{command.agent}-{command.request_id[-_ID_SUFFIX_LENGTH:]}"
        if self._store.find_batch(name):
            return name
        libraries = {
            report.agent: structs.replace(library, failures=get_failures(report))
            for report in change.consumers
            if report.agent in self._pool.handles
        }
        if not libraries:
            raise YakError(ErrorCode.NOT_FOUND, "None of the broken consumers is still an agent. Choose `accept`.")
        await self._batches.library_trees.save_adapted_library(name, Path(change.directory))
        batch_change = build_adapting_change(command.agent, change.patch, command.note)
        run_command = RunBatch(name, list(libraries), batch_change, toolchain=command.toolchain)
        await self._batches.run_batch(run_command, origin, adapted_libraries=libraries)
        return name
