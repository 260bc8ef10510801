"""Executes the control commands of `yakctl`, the dashboard and MCP."""

import sys
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from anyio import to_thread
from msgspec import json, structs

from yak.supervisor.batches.breaking_changes import BreakingChangeService
from yak.supervisor.batches.publishing.service import PublishService
from yak.supervisor.batches.service import BatchService
from yak.supervisor.control.dashboard_sessions import DashboardSessions
from yak.supervisor.control.dependencies import execute_dependency_command
from yak.supervisor.control.models import execute_model_command
from yak.supervisor.control.pruning import PruneService
from yak.supervisor.control.toolchains import describe_toolchain
from yak.supervisor.dependencies.graph import DependencyGraph
from yak.supervisor.history.service import HistoryService
from yak.supervisor.ledger.service import LedgerService
from yak.supervisor.notifications.event_log import EventLog
from yak.supervisor.processes.actor_handle import ActorHandle
from yak.supervisor.processes.pending_calls import PendingCall
from yak.supervisor.processes.pool import ActorPool
from yak.supervisor.processes.resource_usage import UsageMonitor
from yak.supervisor.registry.registry import AgentRegistry, merge_settings
from yak.supervisor.router import Router
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.input_requests import InboxEntry
from yak.wire.models.toolchains import ToolchainInfo
from yak.wire.protocol import control
from yak.wire.protocol.batch_commands import BatchCommand, DecideBreakingChange
from yak.wire.protocol.dependency_commands import DependencyCommand, SetDependency
from yak.wire.protocol.event_commands import WaitForEvents
from yak.wire.protocol.history_commands import HistoryCommand
from yak.wire.protocol.operations import CallerOrigin, SendMessage
from yak.wire.protocol.publish_commands import PublishCommand
from yak.wire.providers.provider import require_azure_key
from yak.wire.settings import AgentSettings, HostOptions
from yak.wire.state.toolchain_file import write_agent_toolchain

type _HostCommand = control.GetStatus | control.StopHost | control.CreateDashboardLink
_AgentCommand = control.AddAgent | control.MoveAgent | control.UpdateAgent | control.RestartAgent | control.RemoveAgent

_USER_ONLY_COMMANDS = (
    control.AddAgent,
    control.MoveAgent,
    control.UpdateAgent,
    control.RemoveAgent,
    control.RestartAgent,
    control.GetToolchain,
    control.SetToolchain,
    control.CheckSignIn,
    control.SaveDefaultModel,
    control.StoreKey,
    control.StopHost,
    control.CreateDashboardLink,
    control.PruneTasks,
    SetDependency,
    WaitForEvents,
)


class StopHandler(Protocol):
    """The host's handler of a stop command."""

    def __call__(self, *, restart: bool) -> None:
        """Begin the shutdown, and return without waiting for it."""


class ControlService:
    """The control plane, independent of the transport that a command arrives on."""

    def __init__(
        self,
        *,
        router: Router,
        pool: ActorPool,
        registry: AgentRegistry,
        graph: DependencyGraph,
        ledger: LedgerService,
        batches: BatchService,
        publishing: PublishService,
        history: HistoryService,
        event_log: EventLog,
        breaking_changes: BreakingChangeService,
        options: HostOptions,
        host_status: control.HostStatus,
        request_stop: StopHandler,
    ) -> None:
        self.dashboard_sessions = DashboardSessions()
        self._router = router
        self._pool = pool
        self._registry = registry
        self._graph = graph
        self._ledger = ledger
        self._batches = batches
        self._publishing = publishing
        self._history = history
        self._pruning = PruneService(
            router=router,
            pool=pool,
            registry=registry,
            ledger=ledger,
            batch_store=batches.store,
            indexer=history.indexer,
        )
        self._event_log = event_log
        self._breaking_changes = breaking_changes
        self._options = options
        self._host_status = host_status
        self._request_stop = request_stop
        self._usage_monitor = UsageMonitor(pool, options.max_awake)

    @property
    def has_ledger(self) -> bool:
        """Whether the ledger's database exists. Any ledger command creates it."""
        return self._ledger.has_database

    @property
    def batch_version(self) -> int:
        """A counter that rises when any batch changes."""
        return self._batches.store.version

    @property
    def history_version(self) -> int:
        """A number that increases when the history changes."""
        return self._history.version

    def stream(
        self, command: control.ControlCommand, origin: CallerOrigin
    ) -> AbstractAsyncContextManager[PendingCall] | None:
        """Return the event stream of `command`, or None if it has a single result and needs `execute_command`."""
        if isinstance(command, control.CallAgent) and command.streamed:
            return self.stream_call(command, origin)
        return None

    def stream_call(self, command: control.CallAgent, origin: CallerOrigin) -> AbstractAsyncContextManager[PendingCall]:
        """Return the event stream of a call to an agent. Leaving its block ends the stream, and never the task."""
        _reject_host_options(command)
        return self._router.stream(command.agent, command.operation, origin)

    async def execute_command(self, command: control.ControlCommand, origin: CallerOrigin) -> bytes:  # noqa: C901 (a dispatch)
        """Return the JSON result of `command`. Raise `YakError` if `origin` may not send it, or if it fails."""
        if isinstance(command, control.CallAgent):
            _reject_host_options(command)
            return await self._router.call(command.agent, command.operation, origin)
        if isinstance(command, _USER_ONLY_COMMANDS) and not origin.is_person:
            reason = f"This is a command of the agent {origin.agent}. Only a person may manage agents or the host."
            raise YakError(ErrorCode.FORBIDDEN, f"{reason} Ask the user to run it.")
        result: object
        match command:
            case control.GetStatus() | control.StopHost() | control.CreateDashboardLink():
                result = self._execute_host_command(command, origin)
            case control.ListAgents():
                result = self._list_agents(command.catalog)
            case control.GetResourceUsage():
                result = await self._usage_monitor.measure_usage()
            case control.ListInbox():
                await self._pool.refresh_reverted_changes()
                entries = self._ledger.list_inbox_entries() + self._breaking_changes.list_inbox_entries()
                result = self._filter_inbox_entries(entries, origin)
            case WaitForEvents():
                result = await self._event_log.wait_for_events(command.after)
            case DecideBreakingChange():
                result = await self._breaking_changes.decide_change(command, origin)
            case control.PruneTasks():
                result = await self._pruning.prune_tasks(command)
            case control.ListBlockers():
                result = self._filter_inbox_entries(self._ledger.list_blockers(command.agent, command.task), origin)
            case control.GetToolchain() | control.SetToolchain():
                result = await self._execute_toolchain_command(command)
            case _ if isinstance(command, control.ModelCommand):
                result = await execute_model_command(command, self._pool, self._registry)
            case _ if isinstance(command, BatchCommand):
                result = await self._batches.execute_command(command, origin)
            case _ if isinstance(command, PublishCommand):
                result = await self._publishing.execute_command(command, origin)
            case _ if isinstance(command, HistoryCommand):
                result = await self._history.execute_command(command, origin)
            case _ if isinstance(command, DependencyCommand):
                result = await execute_dependency_command(
                    command, origin, graph=self._graph, registry=self._registry, ledger=self._ledger
                )
            case _ if isinstance(command, _AgentCommand):
                result = self._build_agent_info(await self._execute_agent_command(command))
            case _:
                result = await self._ledger.execute_command(command, origin)
        return json.encode(result)

    def _filter_inbox_entries(self, entries: list[InboxEntry], origin: CallerOrigin) -> list[InboxEntry]:
        """Return the `entries` that `origin` may read. An agent reads those of the agents that it may contact."""
        if origin.via != "agent" or not entries:
            return entries
        reachable_ids = self._ledger.get_reachable_agents(origin.agent)
        return [entry for entry in entries if entry.agent in reachable_ids]

    def _execute_host_command(
        self, command: _HostCommand, origin: CallerOrigin
    ) -> control.HostStatus | control.DashboardLink:
        if isinstance(command, control.CreateDashboardLink):
            return self._create_dashboard_link()
        if isinstance(command, control.StopHost):
            self._request_stop(restart=command.restart)
        options = self._options
        if not origin.is_person:  # The command may hold a token.
            options = structs.replace(options, notify_command=None)
        return structs.replace(
            self._host_status,
            options=options,
            model=self._pool.default_model,
            saved_model=self._registry.default_model,
            outages={
                agent_id: handle.summary.outage
                for agent_id, handle in self._pool.handles.items()
                if handle.summary.outage
            },
        )

    async def _execute_agent_command(self, command: _AgentCommand) -> ActorHandle:
        """Execute `command`, and return the handle of the agent that it concerns."""
        if isinstance(command, control.AddAgent):
            return await self._add_agent(command)
        if isinstance(command, control.MoveAgent):
            return await self._move_agent(Path(command.path), command.id)
        handle = self._pool.get_handle(command.id)
        match command:
            case control.UpdateAgent():
                self._validate_model(merge_settings(self._registry.get(command.id).settings, command.settings))
                self._pool.configure_agent(self._registry.update(command.id, command.settings, command.catalog))
            case control.RestartAgent():
                await self._pool.restart_agent(command.id)
            case control.RemoveAgent() if command.catalog:
                self._registry.leave_catalog(command.id, command.catalog)
            case control.RemoveAgent():
                await self._pool.remove_agent(command.id)
                self._graph.prune_removed_agents()
                self._ledger.remove_agent(command.id)
        return handle

    async def _move_agent(self, path: Path, agent_id: str | None) -> ActorHandle:
        if agent_id is None:
            for directory in (path, *path.parents):
                if agent := self._registry.find_moved_agent(directory):
                    return await self._move_agent(directory, agent.id)
            raise YakError(ErrorCode.NOT_FOUND, f"No agent's workspace has moved to {path}.")
        await self._pool.move_agent(agent_id, path)
        return self._pool.get_handle(agent_id)

    async def _add_agent(self, command: control.AddAgent) -> ActorHandle:
        path = Path(command.path)
        if moved_agent := self._registry.find_moved_agent(path):
            if command.id not in (None, moved_agent.id):
                message = f"{path} is the moved workspace of {moved_agent.id}."
                raise YakError(ErrorCode.CONFLICT, f"{message} Omit --id, or first `yakctl remove {moved_agent.id}`.")
            self._validate_model(merge_settings(moved_agent.settings, command.settings))
            await self._pool.move_agent(moved_agent.id, path)
            return self._pool.configure_agent(self._registry.update(moved_agent.id, command.settings, command.catalog))
        agent_id = command.id
        if not self._registry.find_by_workspace(path):
            self._validate_model(merge_settings(AgentSettings(), command.settings))
            agent_id = command.default_id if agent_id is None else agent_id
        agent = self._registry.add(path, agent_id, command.catalog, command.settings)
        is_new = agent.id not in self._pool.handles
        handle = self._pool.configure_agent(agent)
        if is_new:
            write_agent_toolchain(Path(handle.config.state_directory), command.toolchain)
        return handle

    def _validate_model(self, settings: AgentSettings) -> None:
        if settings.backend == "copilot":
            require_azure_key(settings.with_defaults(self._pool.default_model), self._pool.env)

    async def _execute_toolchain_command(self, command: control.GetToolchain | control.SetToolchain) -> ToolchainInfo:
        config = self._pool.get_handle(command.id).config
        if isinstance(command, control.SetToolchain):
            write_agent_toolchain(Path(config.state_directory), command.toolchain)
        return await to_thread.run_sync(describe_toolchain, config)

    def _list_agents(self, catalog: str | None) -> list[control.AgentInfo]:
        agent_ids = self._registry.list_members(catalog) if catalog else self._registry.agents
        handles = [self._pool.get_handle(agent_id) for agent_id in agent_ids]
        for handle in handles:
            handle.reset_if_cause_removed()
        return [self._build_agent_info(handle) for handle in handles]

    def _create_dashboard_link(self) -> control.DashboardLink:
        needs_code = self._options.requires_token or sys.platform != "linux"
        return control.DashboardLink(f"{self._host_status.url}/ui", self.dashboard_sessions.create_code(), needs_code)

    def _build_agent_info(self, handle: ActorHandle) -> control.AgentInfo:
        config = handle.config
        url = f"{self._host_status.url}/agents/{config.agent}/"
        workspace_error = handle.find_workspace_error() if handle.state.is_in_service else None
        return control.AgentInfo(
            id=config.agent,
            workspace_path=config.workspace,
            status="failed" if workspace_error else handle.status,
            error=handle.error or workspace_error or handle.summary.outage or None,
            url=url,
            card_url=f"{url}.well-known/agent-card.json",
            persona=config.settings.persona,
            catalogs=self._registry.list_agent_catalogs(config.agent),
            pid=handle.pid,
            restarts=handle.restart_count,
            queued=handle.summary.queued,
            running=handle.summary.running,
            settings=config.settings,
        )


def _reject_host_options(command: control.CallAgent) -> None:
    """Raise FORBIDDEN if a client's message names directories of libraries."""
    operation = command.operation
    if isinstance(operation, SendMessage) and (operation.libraries or operation.library_baseline):
        raise YakError(ErrorCode.FORBIDDEN, "Only the host may set libraries or library_baseline.")
