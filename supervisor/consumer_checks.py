"""Has the consumers of a changed library checked, within the contact rules and the limits on concurrency and time."""

import logging

import anyio
from msgspec import json

from yak.supervisor.change_notifier import ChangeNotifier
from yak.supervisor.dependencies.graph import DependencyGraph
from yak.supervisor.ledger.acceptance_commands import list_acceptance_commands
from yak.supervisor.ledger.access_control import AccessControl
from yak.supervisor.ledger.store import LedgerStore
from yak.supervisor.processes.pool import ActorPool
from yak.supervisor.router import Router
from yak.wire.errors import YakError
from yak.wire.models.receipts import ConsumerReport
from yak.wire.protocol.consumer_queries import CancelConsumerChecks, CheckConsumer, ConsumerQuery, ListConsumers
from yak.wire.protocol.ledger_messages import CallerContext, LedgerResult
from yak.wire.protocol.operations import HOST_ORIGIN, CheckAgainstLibrary
from yak.wire.state.disk_space import describe_unexpected_error

log = logging.getLogger(__name__)

MAX_CONCURRENT_CONSUMERS = 4
"""For the whole host."""


class ConsumerCheckService:
    """Executes the consumer queries of tasks. It stores nothing: a check ends with the process that asked for it."""

    def __init__(
        self,
        *,
        graph: DependencyGraph,
        ledger_store: LedgerStore,
        access_control: AccessControl,
        router: Router,
        pool: ActorPool,
        change_notifier: ChangeNotifier,
    ) -> None:
        self._graph = graph
        self._ledger_store = ledger_store
        self._access_control = access_control
        self._router = router
        self._pool = pool
        self._change_notifier = change_notifier
        self._slots = anyio.Semaphore(MAX_CONCURRENT_CONSUMERS)
        self._running_checks: dict[anyio.CancelScope, tuple[str, str]] = {}
        """The agent id and the task id of each check's caller."""

    async def handle_query(self, library_id: str, caller: CallerContext, query: ConsumerQuery) -> LedgerResult:
        """Execute `query` for a task of `library_id`. A failure is returned as the result's text, and never raised."""
        try:
            match query:
                case ListConsumers():
                    return await self._list_consumers(library_id, caller)
                case CheckConsumer():
                    return LedgerResult("", consumer_reports=[await self._check_consumer(library_id, caller, query)])
                case CancelConsumerChecks():
                    for cancel_scope, caller_ids in self._running_checks.items():
                        if caller_ids == (library_id, caller.task):
                            cancel_scope.cancel()
                    return LedgerResult("")
        except YakError as error:
            return LedgerResult(error.message)
        except Exception as error:  # One agent's call must not stop the host.
            log.exception("A consumer query of %s failed.", library_id)
            return LedgerResult(f"The host failed unexpectedly ({describe_unexpected_error(error)}).")

    async def _list_consumers(self, library_id: str, caller: CallerContext) -> LedgerResult:
        result = LedgerResult("")
        for consumer_id in sorted({edge.consumer for edge in await self._graph.list_consumers(library_id)}):
            if reason := self._find_refusal(library_id, caller, consumer_id):
                result.consumer_reports.append(ConsumerReport(consumer_id, "unverified", reason=reason))
            else:
                result.consumer_ids.append(consumer_id)
        return result

    def _find_refusal(self, library_id: str, caller: CallerContext, consumer_id: str) -> str:
        """Return why the calling task may not have `consumer_id` checked; empty if it may."""
        handle = self._pool.handles.get(consumer_id)
        if handle is None:
            return "Its agent was removed."
        if not handle.config.settings.check_as_consumer:
            return "Its agent has the setting --no-check-as-consumer."
        with self._ledger_store.open_transaction():
            request = self._ledger_store.get_request(caller.serves) if caller.serves else None
            unauthorized_ids = self._access_control.find_unauthorized_agents(library_id, request, consumer_id)
        if not unauthorized_ids:
            return ""
        return (
            f"{unauthorized_ids[0]} may not contact it. A person can put both in a named catalog, "
            f"or run `yakctl contacts --allow {unauthorized_ids[0]} {consumer_id}`."
        )

    async def _check_consumer(self, library_id: str, caller: CallerContext, query: CheckConsumer) -> ConsumerReport:
        """Return the report of one consumer. The timeout includes the wait for a slot, so it bounds the whole task."""
        timeout_seconds = self._pool.get_handle(library_id).config.settings.consumer_timeout
        report = ConsumerReport(query.agent, "unverified", reason="The host was busy with other consumers.")
        cancel_scope = anyio.move_on_after(timeout_seconds)
        self._running_checks[cancel_scope] = (library_id, caller.task)
        try:
            with cancel_scope:
                async with anyio.create_task_group() as task_group:
                    task_group.start_soon(self._cancel_at_process_exit, library_id, cancel_scope)
                    async with self._slots:
                        report.reason = f"Its checks did not end within --consumer-timeout, {timeout_seconds:g} s."
                        report = await self._call_consumer(library_id, caller, query)
                    task_group.cancel_scope.cancel()
        finally:
            del self._running_checks[cancel_scope]
        return report

    async def _cancel_at_process_exit(self, agent_id: str, cancel_scope: anyio.CancelScope) -> None:
        handle = self._pool.handles.get(agent_id)
        if handle and (process := handle.process):
            while handle.process is process:
                await self._change_notifier.wait_for_change()
        cancel_scope.cancel()

    async def _call_consumer(self, library_id: str, caller: CallerContext, query: CheckConsumer) -> ConsumerReport:
        consumer_id = query.agent
        try:
            edges = [edge for edge in await self._graph.list_consumers(library_id) if edge.consumer == consumer_id]
            # A permission may have been revoked during the wait for a slot.
            if reason := self._find_refusal(library_id, caller, consumer_id):
                return ConsumerReport(consumer_id, "unverified", reason=reason)
            if not edges:
                return ConsumerReport(consumer_id, "unverified", reason=f"It no longer depends on {library_id}.")
            operation = CheckAgainstLibrary(
                provider=library_id,
                library_path=self._pool.get_handle(library_id).config.workspace,
                before_directory=query.before_directory,
                after_directory=query.after_directory,
                edges=edges,
                acceptance_commands=list_acceptance_commands(self._ledger_store, consumer_id, library_id),
                worktree_path=query.worktree_path,
            )
            return json.decode(await self._call_actor(consumer_id, operation), type=ConsumerReport)
        except YakError as error:
            return ConsumerReport(consumer_id, "unverified", reason=error.message)

    async def _call_actor(self, agent_id: str, operation: CheckAgainstLibrary) -> bytes:
        """Return the result of `operation`. An actor that it wakes sleeps again, since there may be hundreds."""
        handle = self._pool.get_handle(agent_id)
        was_asleep = handle.process is None
        try:
            return await self._router.call(agent_id, operation, HOST_ORIGIN)
        finally:
            if was_asleep:
                handle.sleep_once_idle()
