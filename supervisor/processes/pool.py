"""Owns the actor handles and the runtime limiter, and adds, removes, restarts and stops actors."""

import hashlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup
from msgspec.structs import replace

from yak.supervisor.change_notifier import ChangeNotifier
from yak.supervisor.processes.actor_handle import ActorHandle, ShutdownMode
from yak.supervisor.processes.agent_files import mark_agent_removed
from yak.supervisor.processes.context import SupervisorContext
from yak.supervisor.processes.idle_limiter import IdleActorLimiter
from yak.supervisor.processes.launcher import create_launcher
from yak.supervisor.processes.recovery import monitor_disk_space, retry_log_masking
from yak.supervisor.processes.runtime_limiter import RuntimeCommands, RuntimeLimiter
from yak.supervisor.processes.transport import ActorTransport
from yak.supervisor.registry.config import AgentConfig
from yak.supervisor.registry.registry import AgentRegistry
from yak.wire.backends.validation import resolve_model_settings
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.breaking_changes import BREAKING_KIND
from yak.wire.models.input_requests import InboxEntry
from yak.wire.protocol import frames
from yak.wire.protocol.ledger_messages import CallerContext, HostQuery, LedgerResult
from yak.wire.providers.default_model import select_default_model
from yak.wire.settings import ActorConfig, HostOptions, ModelSettings
from yak.wire.state.breaking_paths import is_change_reverted
from yak.wire.state.paths import HostPaths
from yak.wire.system.processes import kill_tagged_processes

log = logging.getLogger(__name__)

ACTORS_SOCKET = "actors"

type LedgerHandler = Callable[[str, CallerContext, HostQuery], Awaitable[LedgerResult]]
"""Executes a ledger query for the agent with the given id. It must not raise."""


class ActorPool:
    """The actors of one host. Call `start` before use, and `close` afterwards even if `start` fails."""

    def __init__(
        self,
        *,
        paths: HostPaths,
        registry: AgentRegistry,
        options: HostOptions,
        env: Mapping[str, str],
        task_group: TaskGroup,
        change_notifier: ChangeNotifier,
        ledger_handler: LedgerHandler,
    ) -> None:
        self.handles: dict[str, ActorHandle] = {}
        """The handle of each registered agent, by agent id."""
        self.env = {**env, **paths.credentials_environment}
        """The environment of actors, with which the host also resolves a provider's key."""
        self._environment_model = ModelSettings.from_environment(env)
        self._credentials_revision = 0
        self.process_tag = hashlib.sha256(bytes(paths.state_directory)).hexdigest()[:12] + "/"
        """The prefix of the tag of every process that this host starts."""
        self.script_count = 0
        """The number of batch scripts that are running outside any actor, under their agent's process tag."""
        self.task_end_listeners: list[Callable[[str, frames.TaskEnded], None]] = []
        self._paths = paths
        self._registry = registry
        self._task_group = task_group
        self._change_notifier = change_notifier
        self._ledger_handler = ledger_handler
        self._reverted_changes: set[tuple[str, str]] = set()
        """The agent id and task id of each breaking change that was reverted outside yakd."""
        self._runtime_limiter = RuntimeLimiter(options.max_awake)
        self._idle_limiter = IdleActorLimiter(self.handles, self._runtime_limiter, task_group)
        self.launcher = create_launcher(self.process_tag, self.env)
        self.transport = ActorTransport(paths.get_socket_address(ACTORS_SOCKET))
        self._context = SupervisorContext(
            options=options,
            process_tag=self.process_tag,
            task_group=task_group,
            transport=self.transport,
            launcher=self.launcher,
            registry=registry,
            change_notifier=change_notifier,
            listener=self,
        )

    async def start(self) -> None:
        """Kill the processes that a crashed host left, then create a handle for each registered agent."""
        self._task_group.start_soon(self.transport.run)
        await anyio.to_thread.run_sync(kill_tagged_processes, self.process_tag)
        self._mark_unregistered_agents()
        for agent in self._registry.agents.values():
            self.configure_agent(agent)
        self._task_group.start_soon(monitor_disk_space, self.handles)
        self._task_group.start_soon(retry_log_masking, self.handles)

    def close(self) -> None:
        """Kill the launcher and every remaining process of this host."""
        self.launcher.close()
        kill_tagged_processes(self.process_tag)

    @property
    def default_model(self) -> ModelSettings:
        """The model flags of the host, with defaults from its environment and its config file."""
        base = select_default_model(self._environment_model, self._registry.default_model)
        return self._context.options.model.with_defaults(base)

    def reload_models(self) -> None:
        """Make every agent use the current default model and stored keys from its next turn on. Starts no actor."""
        self._credentials_revision += 1
        for agent in self._registry.agents.values():
            self.configure_agent(agent)

    @property
    def runtime_count(self) -> int:
        """The number of runtimes that count against `--max-awake`."""
        return len(self._runtime_limiter)

    def get_handle(self, agent_id: str) -> ActorHandle:
        """Return the handle of `agent_id`. Raise NOT_FOUND if there is none."""
        if handle := self.handles.get(agent_id):
            return handle
        raise YakError(ErrorCode.NOT_FOUND, f"There is no agent {agent_id!r}. `yakctl list` names the agents.")

    def get_agent_ids_by_pid(self) -> dict[int, str]:
        """Return the agent id of each actor process."""
        return {handle.process.pid: agent_id for agent_id, handle in self.handles.items() if handle.process}

    def is_advertised(self, agent_id: str) -> bool:
        """Return whether `agent_id` is registered, and neither failed nor stopping."""
        handle = self.handles.get(agent_id)
        return handle is not None and handle.state.is_in_service

    def has_failed(self, agent_id: str) -> bool:
        """Return whether `agent_id` is registered, and has failed or lost its workspace."""
        handle = self.handles.get(agent_id)
        return handle is not None and (handle.status == "failed" or bool(handle.find_workspace_error()))

    def is_task_paused(self, agent_id: str, task_id: str) -> bool:
        """Return whether the task is paused for an input request. Starts no actor."""
        handle = self.handles.get(agent_id)
        return handle is not None and any(
            entry.id == task_id and entry.kind != BREAKING_KIND for entry in handle.inbox_entries
        )

    async def refresh_reverted_changes(self) -> None:
        """Find the breaking changes whose files have been reverted, on a worker thread. Starts no actor."""
        changes = [
            (handle.config, entry.id)
            for handle in self.handles.values()
            for entry in handle.inbox_entries
            if entry.kind == BREAKING_KIND
        ]
        if changes:
            self._reverted_changes = await anyio.to_thread.run_sync(
                _select_reverted_changes, changes, abandon_on_cancel=True
            )

    def list_inbox_entries(self) -> list[InboxEntry]:
        """Return the tasks of all agents that wait for user input, oldest first. Starts no actor.

        It omits what the latest `refresh_reverted_changes` found.
        """
        entries = [
            replace(entry, agent=agent_id)
            for agent_id, handle in self.handles.items()
            for entry in handle.inbox_entries
            if entry.kind != BREAKING_KIND or (agent_id, entry.id) not in self._reverted_changes
        ]
        return sorted(entries, key=lambda entry: entry.request_id)

    def configure_agent(self, agent: AgentConfig) -> ActorHandle:
        """Create the handle of a new `agent`, or pass the settings to its existing handle. Return the handle."""
        config = ActorConfig(
            agent=agent.id,
            workspace=str(agent.workspace),
            state_directory=str(self._paths.get_agent_directory(agent.id, agent.workspace)),
            settings=agent.settings,
            model=resolve_model_settings(agent.settings, self.default_model),
            persistent=self._registry.persistent,
            credentials_revision=self._credentials_revision,
            notify_after=self._context.options.notify_after,
        )
        if handle := self.handles.get(agent.id):
            handle.update_config(config)
        else:
            handle = self.handles[agent.id] = ActorHandle(config, self._context)
            handle.reset_and_start()
        self.launcher.preload_backend(agent.settings.backend)
        return handle

    async def remove_agent(self, agent_id: str) -> None:
        """Cancel the agent's tasks, wait for its actor to exit and unregister it. Its state directory is kept.

        The removal marker cancels the tasks that the actor cannot, because it has failed or is killed meanwhile.
        """
        handle = self._get_handle_unless_stopping(agent_id)
        agent_directory = Path(handle.config.state_directory)
        mark_agent_removed(agent_directory)
        await handle.stop_agent("remove")
        try:
            mark_agent_removed(agent_directory)  # An actor that started meanwhile has deleted the marker.
            self._registry.remove(agent_id)
        except BaseException:
            handle.reset_and_start()
            raise
        del self.handles[agent_id]
        self._change_notifier.notify_waiters()

    def list_unregistered_directories(self) -> set[Path]:
        """Return the state directories that belong to no registered agent."""
        registered_directories = {
            self._paths.get_agent_directory(agent.id, agent.workspace) for agent in self._registry.agents.values()
        }
        directories = {path for path in self._paths.state_directory.glob("agents/*/") if not path.is_symlink()}
        return directories - registered_directories

    async def restart_agent(self, agent_id: str) -> None:
        """Stop the agent's process and clear any failure. Raise CONFLICT if the agent is stopping."""
        await self._get_handle_unless_stopping(agent_id).stop_process("stop")
        self._get_handle_unless_stopping(agent_id).reset_and_start()

    async def move_agent(self, agent_id: str, path: Path) -> None:
        """Make `path` the agent's workspace. Its running turns are interrupted, and its other tasks stay."""
        self._registry.validate_move(agent_id, path)
        handle = self._get_handle_unless_stopping(agent_id)
        with anyio.CancelScope(shield=True):  # a caller that disconnects must not leave the agent stopping
            await handle.stop_agent("stop")
        try:
            self.configure_agent(self._registry.move_workspace(agent_id, path))
        finally:
            handle.reset_and_start()

    async def drain_actors(self) -> None:
        """Stop every actor once its running turns have finished. Queued tasks stay in their stores."""
        await self._stop_agents("drain")

    async def stop_actors(self) -> None:
        """Stop every actor now, interrupting its running turns."""
        await self._stop_agents("stop")

    def try_reserve_runtime_slot(self, agent_id: str) -> bool:
        """Return whether a runtime slot was free, and now belongs to the process that the agent is about to launch."""
        return self._runtime_limiter.try_reserve_slot(agent_id)

    def handle_runtime_state(self, agent_id: str, frame: frames.RuntimeStateChanged) -> None:
        """Grant and evict runtimes after the state of the agent's runtime has changed."""
        match frame.state:
            case "wanted":
                commands = self._runtime_limiter.request_slot(agent_id)
                self._idle_limiter.evicted_agents.discard(agent_id)
            case "idle":
                commands = self._runtime_limiter.mark_idle(agent_id)
            case "gone":
                commands = self._runtime_limiter.release_slot(agent_id)
                self._idle_limiter.evicted_agents.add(agent_id)
                self._idle_limiter.start_polling()
        self._send_runtime_commands(commands)

    def handle_status(self, agent_id: str, status: frames.ActorStatus) -> None:
        """Make the agent's runtime available to others if only suspended turns use it."""
        is_suspended = bool(status.suspended) and not status.running
        self._send_runtime_commands(self._runtime_limiter.set_suspended(agent_id, is_suspended=is_suspended))

    def handle_ledger_call(self, agent_id: str, identity: bytes, call: frames.LedgerCall) -> None:
        """Start executing `call`, and later send the reply to the process with `identity`."""
        self._task_group.start_soon(self._execute_ledger_call, agent_id, identity, call)

    def handle_task_end(self, agent_id: str, frame: frames.TaskEnded) -> None:
        """Pass the end of a long task to `task_end_listeners`."""
        for listener in self.task_end_listeners:
            listener(agent_id, frame)

    def handle_process_start(self) -> None:
        """Limit the number of idle actors, now that there is one more process."""
        self._idle_limiter.start_polling()

    def handle_process_exit(self, agent_id: str) -> None:
        """Release the runtime slot that the agent's process used or waited for."""
        self._idle_limiter.evicted_agents.discard(agent_id)
        self._send_runtime_commands(self._runtime_limiter.remove_agent(agent_id))

    async def _execute_ledger_call(self, agent_id: str, identity: bytes, call: frames.LedgerCall) -> None:
        result = await self._ledger_handler(agent_id, call.caller, call.query)
        self.transport.send_frame(identity, frames.LedgerReply(call.id, result))

    def _send_runtime_commands(self, commands: RuntimeCommands) -> None:
        for agent_id, frame in commands:
            self.handles[agent_id].send_frame(frame)

    async def _stop_agents(self, mode: ShutdownMode) -> None:
        async with anyio.create_task_group() as task_group:
            for handle in self.handles.values():
                task_group.start_soon(handle.stop_agent, mode)

    def _get_handle_unless_stopping(self, agent_id: str) -> ActorHandle:
        handle = self.get_handle(agent_id)
        if handle.status == "stopping":
            raise YakError(ErrorCode.CONFLICT, f"The agent {agent_id} is already stopping.")
        return handle

    def _mark_unregistered_agents(self) -> None:
        """Write the removal marker of each agent that was removed by editing the config file."""
        for agent_directory in self.list_unregistered_directories():
            try:
                mark_agent_removed(agent_directory)
            except YakError as error:
                log.warning("%s", error.message)


def _select_reverted_changes(changes: list[tuple[ActorConfig, str]]) -> set[tuple[str, str]]:
    return {
        (config.agent, task_id)
        for config, task_id in changes
        if is_change_reverted(Path(config.state_directory), Path(config.workspace), task_id)
    }
