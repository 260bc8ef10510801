"""Combines the edges from manifests, closed requests and the user."""

import logging
from collections import defaultdict
from pathlib import Path

from yak.supervisor.dependencies.manifest_index import ManifestIndex
from yak.supervisor.dependencies.user_edges import USER_EDGES_FILE, AgentPair, UserEdges, UserEdgeStore
from yak.supervisor.ledger.ports import AgentDirectory
from yak.supervisor.ledger.store import LedgerStore
from yak.wire.errors import ErrorCode, YakError
from yak.wire.manifests.declarations import Package
from yak.wire.models.dependencies import DependencyEdge, DependencyReport, GraphWarning

log = logging.getLogger(__name__)


class DependencyGraph:
    """Which agent depends on which. It starts no actor, and applies no access rule.

    A coroutine reflects the files at the time of its call, and a `get_` method the last `refresh_edges`. The graph
    can have cycles, but no agent depends on itself.
    """

    def __init__(self, directory: AgentDirectory, ledger_store: LedgerStore, state_directory: Path) -> None:
        self._directory = directory
        self._ledger_store = ledger_store
        self._user_edge_store = UserEdgeStore(state_directory / USER_EDGES_FILE)
        self._index = ManifestIndex()
        self._request_pairs: set[AgentPair] = set()
        self._user_edges = UserEdges()
        self._storage_errors: list[str] = []

    async def list_edges(self) -> list[DependencyEdge]:
        """Return all edges, sorted by consumer and provider. A pair's are in the order manifest, request, user."""
        await self.refresh_edges()
        return self.get_edges()

    async def list_consumers(self, agent_id: str) -> list[DependencyEdge]:
        """Return the edges whose provider is `agent_id`."""
        if len(self._directory.agents) < 2:
            return []
        return [edge for edge in await self.list_edges() if edge.provider == agent_id]

    async def build_report(self) -> DependencyReport:
        """Return the edges, those that the user's removals hide, and the warnings."""
        edges = await self.list_edges()
        warnings = [GraphWarning("", message) for message in self._storage_errors]
        for agent_id, snapshot in sorted(self._index.snapshots.items()):
            warnings += [GraphWarning(agent_id, message) for message in snapshot.manifests.errors]
        removed_edges = [edge for edge in self._get_derived_edges() if self.is_removed(edge.consumer, edge.provider)]
        return DependencyReport(edges, warnings + _find_ambiguities(edges), removed_edges)

    async def add_edge(self, consumer: str, provider: str) -> None:
        """Store that `consumer` depends on `provider`, or undo its removal. Raise `YakError` for an invalid pair."""
        await self.refresh_edges()
        pair = self._validate_pair(consumer, provider)
        edges = self._user_edge_store.load_edges()
        is_restored = pair in edges.removed and self._is_derived(pair)
        added_pairs = edges.added if is_restored else edges.added | {pair}
        self._user_edge_store.save_edges(UserEdges(added_pairs, edges.removed - {pair}))

    async def remove_edge(self, consumer: str, provider: str) -> None:
        """Remove the pair's edges until `add_edge`, whatever manifests say. Raise NOT_FOUND if it never had one."""
        await self.refresh_edges()
        pair = self._validate_pair(consumer, provider)
        edges = self._user_edge_store.load_edges()
        is_derived = self._is_derived(pair)
        if not is_derived and pair not in edges.added | edges.removed:
            raise YakError(ErrorCode.NOT_FOUND, f"{consumer} does not depend on {provider}. See `yakctl deps`.")
        removed_pairs = edges.removed | {pair} if is_derived else edges.removed
        self._user_edge_store.save_edges(UserEdges(edges.added - {pair}, removed_pairs))

    def prune_removed_agents(self) -> None:
        """Delete the user's edges of unregistered agents, so that a reused id inherits none. Log a failure."""
        try:
            edges = self._user_edge_store.load_edges()
            self._user_edge_store.save_edges(edges.restrict_to_agents(self._directory.agents))
        except YakError as error:
            log.error("%s", error.message)

    async def refresh_edges(self) -> None:
        """Read what has changed. A source that cannot be read becomes a warning."""
        await self._index.refresh_manifests({agent.id: agent.workspace for agent in self._directory.agents.values()})
        self._storage_errors = []
        try:
            self._user_edges = self._user_edge_store.load_edges()
        except YakError as error:
            self._storage_errors.append(error.message)
        if self._ledger_store.exists:
            try:
                with self._ledger_store.open_transaction():
                    self._request_pairs = self._ledger_store.get_closed_change_pairs()
            except YakError as error:
                self._storage_errors.append(error.message)

    def get_edges(self) -> list[DependencyEdge]:
        """Return the edges, in the order of `list_edges`."""
        agents = self._directory.agents
        edges = self._get_derived_edges() + [DependencyEdge(*pair, "user") for pair in self._user_edges.added]
        edges = [
            edge
            for edge in edges
            if edge.consumer in agents and edge.provider in agents and not self.is_removed(edge.consumer, edge.provider)
        ]
        return sorted(edges, key=lambda edge: (edge.consumer, edge.provider))

    def get_packages(self, agent_id: str) -> list[Package]:
        """Return the packages that `agent_id` provides, shallowest first."""
        snapshot = self._index.snapshots.get(agent_id)
        return snapshot.manifests.packages if snapshot else []

    def is_removed(self, consumer: str, provider: str) -> bool:
        """Return whether the user has removed the edges of this pair."""
        return (consumer, provider) in self._user_edges.removed

    def _get_derived_edges(self) -> list[DependencyEdge]:
        return self._index.edges + [DependencyEdge(*pair, "request") for pair in sorted(self._request_pairs)]

    def _is_derived(self, pair: AgentPair) -> bool:
        return any((edge.consumer, edge.provider) == pair for edge in self._get_derived_edges())

    def _validate_pair(self, consumer: str, provider: str) -> AgentPair:
        if self._directory.get(consumer) is self._directory.get(provider):
            raise YakError(ErrorCode.INVALID_PARAMS, f"{consumer} cannot depend on itself. Name two agents.")
        return consumer, provider


def _find_ambiguities(edges: list[DependencyEdge]) -> list[GraphWarning]:
    """Return a warning for each requirement that several agents, such as two clones, can satisfy."""
    providers = defaultdict(set)
    for edge in edges:
        if edge.reference in ("name", "git"):
            providers[edge.consumer, edge.ecosystem, edge.package].add(edge.provider)
    return [
        GraphWarning(
            consumer,
            f"{' and '.join(sorted(agent_ids))} each provide {package}, so each has an edge. "
            f"`yakctl deps remove {consumer} PROVIDER` removes one.",
        )
        for (consumer, _, package), agent_ids in providers.items()
        if len(agent_ids) > 1
    ]
