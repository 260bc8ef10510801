"""Constructs, starts and stops every component of a host."""

import gc
import logging
import os
import signal
import socket
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

import anyio
import anyio.abc

from yak.supervisor.batches.attempts.actor_executor import ActorExecutor
from yak.supervisor.batches.attempts.script_executor import ScriptExecutor
from yak.supervisor.batches.attempts.script_worker import ScriptWorkerClient
from yak.supervisor.batches.breaking_changes import BreakingChangeService
from yak.supervisor.batches.diffs import PatchReader
from yak.supervisor.batches.library_trees import LIBRARY_TREES_DIRECTORY, LibraryTrees
from yak.supervisor.batches.publishing.service import PublishService
from yak.supervisor.batches.service import BatchService
from yak.supervisor.batches.store import BATCHES_FILE, BatchStore
from yak.supervisor.change_notifier import ChangeNotifier
from yak.supervisor.consumer_checks import ConsumerCheckService
from yak.supervisor.control.descriptor_limits import raise_open_file_limit
from yak.supervisor.control.file_restorer import FileRestorer
from yak.supervisor.control.server import ControlServer
from yak.supervisor.control.service import ControlService, StopHandler
from yak.supervisor.control.state_monitor import monitor_state_directory
from yak.supervisor.dependencies.graph import DependencyGraph
from yak.supervisor.gateway.auth import load_token
from yak.supervisor.gateway.server import open_listener, serve_http
from yak.supervisor.gateway.services import GatewayServices
from yak.supervisor.history.index import HISTORY_FILE
from yak.supervisor.history.indexer import HistoryIndexer
from yak.supervisor.history.service import HistoryService
from yak.supervisor.ledger.access_control import AccessControl
from yak.supervisor.ledger.service import LedgerService
from yak.supervisor.ledger.store import LEDGER_FILE, LedgerStore
from yak.supervisor.notifications.event_log import EventLog
from yak.supervisor.notifications.service import NotificationService
from yak.supervisor.processes.caller_origin import OriginResolver
from yak.supervisor.processes.pool import ACTORS_SOCKET, ActorPool
from yak.supervisor.registry.registry import AgentRegistry
from yak.supervisor.router import Router
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.consumer_queries import ConsumerQuery
from yak.wire.protocol.control import CONTROL_SOCKET, HostStatus
from yak.wire.protocol.ledger_messages import CallerContext, HostQuery, LedgerResult
from yak.wire.providers.provider import require_azure_key
from yak.wire.settings import HostOptions, ModelSettings
from yak.wire.state.files import sync_ancestors, try_lock
from yak.wire.state.paths import HostPaths
from yak.wire.version import BUILD_ID, VERSION

log = logging.getLogger(__name__)
_REPLY_FLUSH_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class Supervisor:
    """The components of a host below its control socket and gateway. Only this module and tests use the whole set."""

    paths: HostPaths
    options: HostOptions
    url: str
    registry: AgentRegistry
    change_notifier: ChangeNotifier
    pool: ActorPool
    router: Router
    graph: DependencyGraph
    ledger: LedgerService
    batches: BatchService
    publishing: PublishService
    history: HistoryService
    breaking_changes: BreakingChangeService
    event_log: EventLog


def run_host(paths: HostPaths, options: HostOptions, on_ready: Callable[[HostStatus], None]) -> bool:
    """Serve until stopped, and return whether a restart was requested. Call `on_ready` once requests are accepted.

    Raise `YakError` if the host cannot start, or loses its state directory.
    """
    env = {**os.environ, **paths.credentials_environment}
    require_azure_key(options.model.with_defaults(ModelSettings.from_environment(env)), env)
    raise_open_file_limit()
    initial_path = Path(options.initial_path) if options.initial_path else None
    with ExitStack() as exit_stack:
        exit_stack.callback(os.close, _lock_state_directory(paths))
        exit_stack.callback(paths.delete_socket_directory)
        registry = AgentRegistry(paths, os.environ, port=options.port, initial_path=initial_path)
        exit_stack.callback(registry.close)
        listener = exit_stack.enter_context(open_listener(registry.port))
        try:
            return anyio.run(
                _serve_requests, paths, registry, options, listener, on_ready, backend_options={"use_uvloop": True}
            )
        except* YakError as error_group:
            raise _get_first_error(error_group) from None


@asynccontextmanager
async def open_supervisor(
    paths: HostPaths, registry: AgentRegistry, options: HostOptions, env: Mapping[str, str] = os.environ
) -> AsyncIterator[Supervisor]:
    """Supervise the agents in `registry`. The caller must hold the host's lock. No process outlives the block."""

    async def handle_ledger_call(agent_id: str, caller: CallerContext, query: HostQuery) -> LedgerResult:
        # Actors call the ledger and the ledger calls actors, so one direction is bound late.
        if isinstance(query, ConsumerQuery):
            return await consumer_checks.handle_query(agent_id, caller, query)
        return await ledger.handle_agent_call(agent_id, caller, query)

    sync_ancestors(paths.config)  # Its directory may be new.
    change_notifier = ChangeNotifier()
    url = (options.public_url or f"http://127.0.0.1:{registry.port}").rstrip("/")
    with (
        closing(LedgerStore(paths.state_directory / LEDGER_FILE)) as ledger_store,
        closing(BatchStore(paths.state_directory / BATCHES_FILE, change_notifier)) as batch_store,
        ExitStack() as exit_stack,
    ):
        async with anyio.create_task_group() as task_group:
            pool = ActorPool(
                paths=paths,
                registry=registry,
                options=options,
                env=env,
                task_group=task_group,
                change_notifier=change_notifier,
                ledger_handler=handle_ledger_call,
            )
            access_control = AccessControl(ledger_store, registry)
            router = Router(pool, access_control.authorize_call)
            graph = DependencyGraph(registry, ledger_store, paths.state_directory)
            ledger = LedgerService(
                store=ledger_store,
                access_control=access_control,
                directory=registry,
                graph=graph,
                transport=router,
                monitor=pool,
                paths=paths,
                change_notifier=change_notifier,
                task_group=task_group,
            )
            consumer_checks = ConsumerCheckService(
                graph=graph,
                ledger_store=ledger_store,
                access_control=access_control,
                router=router,
                pool=pool,
                change_notifier=change_notifier,
            )
            library_trees = LibraryTrees(
                paths.state_directory / LIBRARY_TREES_DIRECTORY, pool, router, graph, ledger_store
            )
            actor_executor = ActorExecutor(
                store=batch_store,
                router=router,
                pool=pool,
                change_notifier=change_notifier,
                library_trees=library_trees,
            )
            script_worker = ScriptWorkerClient(task_group, pool.launcher)
            script_executor = ScriptExecutor(
                store=batch_store,
                pool=pool,
                change_notifier=change_notifier,
                worker=script_worker,
                fallback=actor_executor,
            )
            batches = BatchService(
                store=batch_store,
                executors=[script_executor, actor_executor],
                graph=graph,
                library_trees=library_trees,
                patch_reader=PatchReader(store=batch_store, router=router, pool=pool, worker=script_worker),
                router=router,
                pool=pool,
                change_notifier=change_notifier,
                task_group=task_group,
            )
            publishing = PublishService(batches=batches, pool=pool, router=router, task_group=task_group)
            history_path = paths.state_directory / HISTORY_FILE if registry.persistent else None
            indexer = exit_stack.enter_context(closing(HistoryIndexer(history_path, pool, router, change_notifier)))
            history = HistoryService(
                indexer=indexer, pool=pool, registry=registry, ledger=ledger, change_notifier=change_notifier
            )
            breaking_changes = BreakingChangeService(batches=batches, pool=pool, router=router)
            notifications = NotificationService(
                pool=pool,
                batches=batches,
                list_inbox_entries=lambda: ledger.list_inbox_entries() + breaking_changes.list_inbox_entries(),
                change_notifier=change_notifier,
                state_directory=paths.state_directory,
                host_url=url,
            )
            try:
                await pool.start()
                task_group.start_soon(history.run_updates)
                graph.prune_removed_agents()
                ledger.recover_requests()
                batches.scheduler.resume_batches()
                publishing.resume_publishing()
                async with notifications.publish_events(options.notify_command, env):
                    yield Supervisor(
                        paths=paths,
                        options=options,
                        url=url,
                        registry=registry,
                        change_notifier=change_notifier,
                        pool=pool,
                        router=router,
                        graph=graph,
                        ledger=ledger,
                        batches=batches,
                        publishing=publishing,
                        history=history,
                        breaking_changes=breaking_changes,
                        event_log=notifications.event_log,
                    )
                    batches.scheduler.stop_batches()
                    await pool.stop_actors()
            finally:
                pool.close()
                task_group.cancel_scope.cancel()


def create_control_service(supervisor: Supervisor, status: HostStatus, request_stop: StopHandler) -> ControlService:
    """Return the control service of `supervisor`, which calls `request_stop` for a stop or restart command."""
    return ControlService(
        router=supervisor.router,
        pool=supervisor.pool,
        registry=supervisor.registry,
        graph=supervisor.graph,
        ledger=supervisor.ledger,
        batches=supervisor.batches,
        publishing=supervisor.publishing,
        history=supervisor.history,
        breaking_changes=supervisor.breaking_changes,
        event_log=supervisor.event_log,
        options=supervisor.options,
        host_status=status,
        request_stop=request_stop,
    )


def create_gateway_services(supervisor: Supervisor, control_service: ControlService) -> GatewayServices:
    """Return the dependencies of the HTTP gateway."""
    return GatewayServices(
        router=supervisor.router,
        control_service=control_service,
        registry=supervisor.registry,
        pool=supervisor.pool,
        change_notifier=supervisor.change_notifier,
        origin_resolver=OriginResolver(supervisor.pool),
        options=supervisor.options,
        url=supervisor.url,
    )


class _ShutdownController:
    """Combines the stop and restart requests from commands and signals."""

    def __init__(self) -> None:
        self.should_restart = False
        self.stop_requested = anyio.Event()
        self.drain_scope = anyio.CancelScope()

    def request_stop(self, *, restart: bool) -> None:
        """Request a shutdown. A stop overrides a restart, even one that is already draining."""
        if not self.stop_requested.is_set():
            self.should_restart = restart
            self.stop_requested.set()
        if not restart:
            self.should_restart = False
            self.drain_scope.cancel()

    async def handle_signals(self, task_status: anyio.abc.TaskStatus[None]) -> None:
        """Request a stop on SIGINT, SIGTERM or SIGHUP."""
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            task_status.started()
            async for _ in signals:
                self.request_stop(restart=False)


async def _serve_requests(
    paths: HostPaths,
    registry: AgentRegistry,
    options: HostOptions,
    listener: socket.socket,
    on_ready: Callable[[HostStatus], None],
) -> bool:
    """Serve until a stop is requested, and return whether it was a restart."""
    shutdown = _ShutdownController()
    async with open_supervisor(paths, registry, options) as supervisor, anyio.create_task_group() as server_tasks:
        status = HostStatus(
            pid=os.getpid(),
            url=supervisor.url,
            version=VERSION,
            build=BUILD_ID,
            started=time.time(),
            model=supervisor.pool.default_model,
            options=options,
            configured_runtime=os.environ.get("COPILOT_CLI_PATH", ""),
        )
        await server_tasks.start(shutdown.handle_signals)
        control_service = create_control_service(supervisor, status, shutdown.request_stop)
        services = create_gateway_services(supervisor, control_service)
        control_address = paths.get_socket_address(CONTROL_SOCKET)
        control_server = ControlServer(control_address, control_service, services.origin_resolver)
        server_tasks.start_soon(control_server.run)
        sockets = {CONTROL_SOCKET: control_server.socket, ACTORS_SOCKET: supervisor.pool.transport.socket}
        server_tasks.start_soon(FileRestorer(paths, sockets, os.environ).monitor_files)
        server_tasks.start_soon(monitor_state_directory, paths.state_directory)
        server_tasks.start_soon(serve_http, services, listener, load_token(paths))
        await anyio.sleep(0)
        gc.freeze()  # Objects loaded so far live until exit, so collections need not visit them.
        log.info("Serving %d agents at %s (build %s).", len(registry.agents), supervisor.url, BUILD_ID)
        on_ready(status)
        await shutdown.stop_requested.wait()
        supervisor.batches.scheduler.stop_batches()  # or the stopping actors would fail their entries
        if shutdown.should_restart:
            with shutdown.drain_scope:
                await supervisor.pool.drain_actors()
        await supervisor.pool.stop_actors()
        await anyio.sleep(_REPLY_FLUSH_SECONDS)
        server_tasks.cancel_scope.cancel()
    log.info("Stopped.")
    return shutdown.should_restart


def _lock_state_directory(paths: HostPaths) -> int:
    """Create the state and socket directories, and return the descriptor of the host's lock."""
    try:
        paths.state_directory.mkdir(0o700, parents=True, exist_ok=True)
        paths.state_directory.chmod(0o700)
        descriptor = try_lock(paths.lock)
        paths.socket_directory.mkdir(0o700, exist_ok=True)  # After the lock, since a stopping host deletes it.
    except OSError as error:
        raise YakError(ErrorCode.MISCONFIGURED, f"The state directory cannot be used: {error}") from None
    if descriptor is None:
        raise YakError(ErrorCode.CONFLICT, f"A host is already running for {paths.config}. See `yakd status`.")
    return descriptor


def _get_first_error(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
