"""Executes `PruneTasks`: has each selected agent delete its old tasks, and updates the history and the ledger."""

from datetime import UTC, datetime
from pathlib import Path

import anyio
from msgspec import json

from yak.supervisor.batches.borrowing import borrow_actor
from yak.supervisor.batches.store import BatchStore
from yak.supervisor.control.removed_agents import prune_removed_agents
from yak.supervisor.history.indexer import HistoryIndexer
from yak.supervisor.ledger.prune_selection import RequestScope
from yak.supervisor.ledger.service import LedgerService
from yak.supervisor.processes.pool import ActorPool
from yak.supervisor.registry.registry import AgentRegistry
from yak.supervisor.router import Router
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.commits import BATCH_KEY_PREFIX
from yak.wire.models.pruning import AgentPruneResult, PruneResult
from yak.wire.protocol.control import PruneTasks
from yak.wire.protocol.history_feed import read_store_signature
from yak.wire.protocol.operations import HOST_ORIGIN, PruneAgentTasks

_MAX_CONCURRENT_AGENT_COUNT = 4
_FINISHED_ENTRY_STATES = ("unchanged", "merged", "closed")


class PruneService:
    """Wakes a few actors at a time, and puts each back to sleep."""

    def __init__(
        self,
        *,
        router: Router,
        pool: ActorPool,
        registry: AgentRegistry,
        ledger: LedgerService,
        batch_store: BatchStore,
        indexer: HistoryIndexer,
    ) -> None:
        self._router = router
        self._pool = pool
        self._registry = registry
        self._ledger = ledger
        self._batch_store = batch_store
        self._indexer = indexer
        self._semaphore = anyio.Semaphore(_MAX_CONCURRENT_AGENT_COUNT)

    async def prune_tasks(self, command: PruneTasks) -> PruneResult:
        """Return the result of `command`, with each agent's failure. Raise `YakError` if `command` is invalid."""
        operation = self._build_operation(command)
        results: dict[str, AgentPruneResult] = {}

        async def store_result(agent_id: str) -> None:
            try:
                async with self._semaphore:
                    results[agent_id] = await self._prune_agent(agent_id, operation)
            except YakError as error:
                results[agent_id] = AgentPruneResult(agent_id, error=error.message)

        agent_ids = self._select_agents(command)
        async with anyio.create_task_group() as task_group:
            for agent_id in agent_ids:
                task_group.start_soon(store_result, agent_id)
        removed_agents = []
        if not (command.agents or command.catalog):
            removed_agents = await prune_removed_agents(self._pool, command.before, dry_run=command.dry_run)
        scope = RequestScope(
            before=command.before,
            agent_ids=set(agent_ids) if command.agents or command.catalog else None,
            kept_task_ids={task.id for result in results.values() for task in result.kept},
            failed_agent_ids={result.agent for result in results.values() if result.error},
        )
        requests = await self._ledger.prune_requests(scope, dry_run=command.dry_run)
        index_bytes = 0 if command.dry_run else await self._indexer.compact_index()
        return PruneResult(
            before=command.before,
            dry_run=command.dry_run,
            tasks=sum(result.tasks for result in results.values()),
            conversations=sum(result.conversations for result in results.values()),
            freed_bytes=index_bytes
            + requests.freed_bytes
            + sum(result.freed_bytes for result in results.values())
            + sum(result.freed_bytes for result in removed_agents),
            agents=[results[agent_id] for agent_id in agent_ids],
            removed_agents=removed_agents,
            requests=requests,
        )

    def _select_agents(self, command: PruneTasks) -> list[str]:
        if command.agents and command.catalog:
            raise YakError(ErrorCode.INVALID_PARAMS, "Give only one of agents and catalog.")
        if command.catalog:
            return sorted(self._registry.list_members(command.catalog))
        return sorted({self._registry.get(agent_id).id for agent_id in command.agents} or self._registry.agents)

    def _build_operation(self, command: PruneTasks) -> PruneAgentTasks:
        """Return the operation for every agent, with the tasks that requests and batches still need."""
        now = datetime.now(UTC)
        if not command.before.tzinfo or command.before > now:
            message = f"before is {command.before.isoformat()}; it must be a past time with a time zone."
            raise YakError(ErrorCode.INVALID_PARAMS, message)
        needed_tasks: dict[str, str] = {}
        needed_keys = {}
        for request in self._ledger.list_active_requests():
            references = filter(None, [*request.tasks, request.assignee])
            task_ids = [request.opener, request.waiter, request.measured_by, *(task.id for task in references)]
            needed_tasks |= dict.fromkeys(filter(None, task_ids), f"The request {request.id} is open.")
        for batch in self._batch_store.list_batches():
            for entry in self._batch_store.list_entries(batch.name):
                if entry.state in _FINISHED_ENTRY_STATES:
                    continue
                reason = f"{entry.agent} is {entry.state} in the batch {batch.name}."
                for attempt in (entry.attempt, *entry.stale_attempts):  # Its task's id may not be stored yet.
                    needed_keys[f"{BATCH_KEY_PREFIX}{attempt.id}"] = reason
                if entry.adapted_library and entry.adapted_library.task:
                    needed_tasks[entry.adapted_library.task] = reason
        return PruneAgentTasks(command.before, now, command.dry_run, needed_tasks, needed_keys)

    async def _prune_agent(self, agent_id: str, operation: PruneAgentTasks) -> AgentPruneResult:
        handle = self._pool.get_handle(agent_id)
        if not (handle.process or read_store_signature(Path(handle.config.state_directory))):
            return AgentPruneResult(agent_id)
        with borrow_actor(self._pool, agent_id):
            async with self._indexer.suspend_updates(agent_id):
                body = await self._router.call(agent_id, operation, HOST_ORIGIN)
                result = json.decode(body, type=AgentPruneResult)
                if operation.dry_run:
                    return result
                await self._indexer.delete_tasks(agent_id, operation.before, [task.id for task in result.kept])
        return result
