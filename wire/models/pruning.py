"""What `yakctl prune` has deleted or would delete, and what it keeps."""

from datetime import datetime

from msgspec import Struct, field


class KeptTask(Struct, frozen=True):
    """A task or a request that is old enough to be deleted, and is still needed."""

    id: str
    reason: str


class AgentPruneResult(Struct, rename="camel"):
    """The counts of one agent."""

    agent: str
    tasks: int = 0
    conversations: int = 0
    freed_bytes: int = 0
    """0 in a dry run."""
    kept: list[KeptTask] = []
    error: str = ""
    """Why the agent was not pruned, or only in part."""


class RemovedAgentResult(Struct, rename="camel"):
    """The saved state of an agent that was removed before the cutoff."""

    agent: str
    freed_bytes: int = 0
    """0 in a dry run."""
    kept: str = ""
    """Why its state is not deleted."""
    error: str = ""


class RequestPruneResult(Struct, rename="camel"):
    """The counts of the requests between repositories."""

    deleted: int = 0
    freed_bytes: int = 0
    """0 in a dry run."""
    kept: list[KeptTask] = []
    error: str = ""


class PruneResult(Struct, rename="camel"):
    """The totals, and the counts of each selected agent, sorted by id."""

    before: datetime
    dry_run: bool
    tasks: int
    conversations: int
    freed_bytes: int
    """Includes the history index and the ledger."""
    agents: list[AgentPruneResult]
    removed_agents: list[RemovedAgentResult] = []
    """Empty if the command names agents or a catalog."""
    requests: RequestPruneResult = field(default_factory=RequestPruneResult)
