"""The interface through which MCP tools call the host. It is the only difference between the two transports."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from yak.wire.a2a.types import StreamResponse
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.control import AgentInfo, ControlCommand, ListAgents
from yak.wire.protocol.operations import Operation


class HostClient(ABC):
    """A connection to the host. The host never attributes its calls to a person."""

    @abstractmethod
    async def ensure_host_running(self) -> None:
        """Ensure that the host is running. Called once before each tool call."""

    @abstractmethod
    async def get_default_agent_id(self) -> str:
        """Return the id of the agent for a tool call that names none. Raise `YakError` if there is no default."""

    @abstractmethod
    async def call[T](self, command: ControlCommand, result_type: type[T], /) -> T:
        """Execute `command` and return its result as `result_type`."""

    @abstractmethod
    async def wait_for_event(
        self, agent_id: str, operation: Operation, predicate: Callable[[StreamResponse], bool], /
    ) -> StreamResponse | None:
        """Stream `operation` and return the first event that satisfies `predicate`, or None if the stream ends.

        Cancellation closes the stream and does not cancel the task.
        """

    async def check_agent_exists(self, agent_id: str | None) -> None:
        """Raise `YakError` if `agent_id` is neither None nor registered.

        A mistyped id would otherwise be treated as an agent with no entries, or as the owner.
        """
        if agent_id is None:
            return
        agents = await self.call(ListAgents(), list[AgentInfo])
        if not any(agent.id == agent_id for agent in agents):
            raise YakError(ErrorCode.NOT_FOUND, f"There is no agent {agent_id!r}. `list_agents` names them.")
