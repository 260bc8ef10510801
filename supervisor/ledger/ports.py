"""The interfaces through which the ledger uses the rest of the supervisor."""

from collections.abc import Mapping
from typing import Protocol

from yak.supervisor.registry.config import AgentConfig
from yak.wire.manifests.declarations import Package
from yak.wire.models.dependencies import DependencyEdge
from yak.wire.models.input_requests import InboxEntry
from yak.wire.protocol.ledger_messages import CreateAssignedTask, NotifyTask
from yak.wire.protocol.operations import CallerOrigin, Operation


class AgentDirectory(Protocol):
    """Read access to the registered agents and their catalogs. `AgentRegistry` implements it."""

    @property
    def agents(self) -> Mapping[str, AgentConfig]:
        """The registered agents, by id."""

    @property
    def persistent(self) -> bool:
        """Whether tasks survive a restart of the host."""

    def get(self, agent_id: str) -> AgentConfig:
        """Return the agent with `agent_id`. Raise NOT_FOUND if there is none."""

    def list_agent_catalogs(self, agent_id: str) -> list[str]:
        """Return the names of the catalogs that contain `agent_id`."""

    def list_members(self, catalog: str) -> list[str]:
        """Return the ids of the agents in `catalog`."""


class AgentTransport(Protocol):
    """Calls to actors. `Router` implements it."""

    async def call(
        self, agent_id: str, operation: Operation | CreateAssignedTask | NotifyTask, origin: CallerOrigin
    ) -> bytes:
        """Return the JSON result of `operation`. Raise `YakError` if the call is refused or fails."""


class AgentMonitor(Protocol):
    """The last known state of the actors, without starting any. `ActorPool` implements it."""

    def has_failed(self, agent_id: str) -> bool:
        """Return whether `agent_id` is registered, and has failed or lost its workspace."""

    def is_task_paused(self, agent_id: str, task_id: str) -> bool:
        """Return whether the task has an inbox entry."""

    def list_inbox_entries(self) -> list[InboxEntry]:
        """Return the tasks of all agents that wait for user input, oldest first."""


class DependencyView(Protocol):
    """The dependency graph as of its last `refresh_edges`. `DependencyGraph` implements it."""

    async def refresh_edges(self) -> None:
        """Read what has changed. It must not be called in a transaction of the store."""

    def get_edges(self) -> list[DependencyEdge]:
        """Return all edges."""

    def get_packages(self, agent_id: str) -> list[Package]:
        """Return the packages that `agent_id` provides."""

    def is_removed(self, consumer: str, provider: str) -> bool:
        """Return whether the user has removed the edges of this pair."""
