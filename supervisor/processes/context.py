"""The dependencies that the actor pool provides to each actor handle."""

from dataclasses import dataclass
from typing import Protocol

from anyio.abc import TaskGroup

from yak.supervisor.change_notifier import ChangeNotifier
from yak.supervisor.processes.launcher import ExecLauncher
from yak.supervisor.processes.transport import ActorTransport
from yak.supervisor.registry.registry import AgentRegistry
from yak.wire.protocol import frames
from yak.wire.settings import HostOptions


class ActorListener(Protocol):
    """Receives the events of one actor that concern other agents."""

    def try_reserve_runtime_slot(self, agent_id: str) -> bool:
        """Return whether a runtime slot was free, and now belongs to the process that the agent is about to launch."""

    def handle_runtime_state(self, agent_id: str, frame: frames.RuntimeStateChanged) -> None:
        """Grant and evict runtimes after the state of the agent's runtime has changed."""

    def handle_status(self, agent_id: str, status: frames.ActorStatus) -> None:
        """Make the agent's runtime available to others if only suspended turns use it."""

    def handle_ledger_call(self, agent_id: str, identity: bytes, call: frames.LedgerCall) -> None:
        """Start executing `call`, and later send the reply to the process with `identity`."""

    def handle_task_end(self, agent_id: str, frame: frames.TaskEnded) -> None:
        """Report the end of a long task to the user."""

    def handle_process_start(self) -> None:
        """Limit the number of idle actors, now that there is one more process."""

    def handle_process_exit(self, agent_id: str) -> None:
        """Release the runtime slot that the agent's process used or waited for."""


@dataclass(frozen=True, kw_only=True)
class SupervisorContext:
    """The dependencies that all actor handles of one host share."""

    options: HostOptions
    process_tag: str
    """The prefix of the tag of every process that this host starts."""
    task_group: TaskGroup
    transport: ActorTransport
    launcher: ExecLauncher
    registry: AgentRegistry
    change_notifier: ChangeNotifier
    listener: ActorListener
