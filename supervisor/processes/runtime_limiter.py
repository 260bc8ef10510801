"""Allocates runtime slots to agents, so that at most `--max-awake` runtimes are alive. No I/O."""

from yak.wire.protocol.frames import EvictRuntime, GrantRuntime, PauseSuspendedTurns

type RuntimeCommands = list[tuple[str, GrantRuntime | EvictRuntime | PauseSuspendedTurns]]
"""Pairs of an agent id and the frame to send to its actor."""


class RuntimeLimiter:
    """Grants slots in FIFO order, evicting the least recently used idle runtime when none is free.

    If none is idle either, the agent that has been suspended longest is told to pause, which makes its runtime idle.
    Each method returns the frames that the caller must send. It contains the agents that occupy a slot.
    """

    def __init__(self, slot_count: int) -> None:
        self._slot_count = slot_count
        self._busy_agents: set[str] = set()
        self._evicting_agents: set[str] = set()
        self._pausing_agents: set[str] = set()
        # These dictionaries are ordered sets, oldest first.
        self._idle_agents: dict[str, None] = {}
        self._queued_agents: dict[str, None] = {}
        self._suspended_agents: dict[str, None] = {}
        """A subset of the busy agents, which includes the pausing ones."""

    def __len__(self) -> int:
        return len(self._busy_agents) + len(self._idle_agents) + len(self._evicting_agents)

    def __contains__(self, agent_id: object) -> bool:
        return agent_id in self._busy_agents or agent_id in self._idle_agents or agent_id in self._evicting_agents

    def request_slot(self, agent_id: str) -> RuntimeCommands:
        """Grant `agent_id` its own idle slot if it has one, and otherwise queue it for a slot."""
        if agent_id in self._idle_agents:
            del self._idle_agents[agent_id]
            self._busy_agents.add(agent_id)
            return [(agent_id, GrantRuntime())]
        self._queued_agents[agent_id] = None
        return self._allocate_slots()

    def try_reserve_slot(self, agent_id: str) -> bool:
        """Give `agent_id` a slot, and return True, only if one is free and no agent is queued."""
        if self._queued_agents or len(self) >= self._slot_count:
            return False
        self._busy_agents.add(agent_id)
        return True

    def set_suspended(self, agent_id: str, *, is_suspended: bool) -> RuntimeCommands:
        """Record whether only suspended turns use the runtime of `agent_id`."""
        if is_suspended and agent_id in self._busy_agents:
            self._suspended_agents[agent_id] = None
            self._pausing_agents.discard(agent_id)  # it may have been resumed before it was told to pause
        else:
            self._clear_suspension(agent_id)
        return self._allocate_slots()

    def mark_idle(self, agent_id: str) -> RuntimeCommands:
        """Make the runtime of `agent_id` eligible for eviction."""
        self._clear_suspension(agent_id)
        if agent_id in self._busy_agents:
            self._busy_agents.remove(agent_id)
            self._idle_agents[agent_id] = None
        return self._allocate_slots()

    def release_slot(self, agent_id: str) -> RuntimeCommands:
        """Free the slot of a runtime that has exited. If `agent_id` is queued for another slot, it stays queued."""
        self._clear_suspension(agent_id)
        self._busy_agents.discard(agent_id)
        self._idle_agents.pop(agent_id, None)
        self._evicting_agents.discard(agent_id)
        return self._allocate_slots()

    def remove_agent(self, agent_id: str) -> RuntimeCommands:
        """Free the slot of an actor that has exited, and remove it from the queue."""
        self._queued_agents.pop(agent_id, None)
        return self.release_slot(agent_id)

    def _clear_suspension(self, agent_id: str) -> None:
        self._suspended_agents.pop(agent_id, None)
        self._pausing_agents.discard(agent_id)

    def _allocate_slots(self) -> RuntimeCommands:
        commands: RuntimeCommands = []
        eligible_agents = [agent_id for agent_id in self._queued_agents if agent_id not in self._evicting_agents]
        free_slot_count = self._slot_count - len(self)
        for agent_id in eligible_agents[:free_slot_count]:
            del self._queued_agents[agent_id]
            self._busy_agents.add(agent_id)
            commands.append((agent_id, GrantRuntime()))
        eviction_count = max(0, len(self._queued_agents) - len(self._evicting_agents))
        for agent_id in list(self._idle_agents)[:eviction_count]:
            del self._idle_agents[agent_id]
            self._evicting_agents.add(agent_id)
            commands.append((agent_id, EvictRuntime()))
        pause_count = max(0, len(self._queued_agents) - len(self._evicting_agents) - len(self._pausing_agents))
        pausable_agents = [agent_id for agent_id in self._suspended_agents if agent_id not in self._pausing_agents]
        for agent_id in pausable_agents[:pause_count]:
            self._pausing_agents.add(agent_id)
            commands.append((agent_id, PauseSuspendedTurns()))
        return commands
