"""Decides which agent may contact which: members of one named catalog, and pairs that the user has approved."""

from yak.supervisor.ledger.ports import AgentDirectory
from yak.supervisor.ledger.store import LedgerStore
from yak.supervisor.registry.config import DEFAULT_CATALOG
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.work_requests import Contact, WorkRequest


class AccessControl:
    """The contact rules. Every method except `authorize_call` must run in a transaction of the store."""

    def __init__(self, store: LedgerStore, directory: AgentDirectory) -> None:
        self._store = store
        self._directory = directory

    def authorize_call(self, caller_id: str, target_id: str) -> None:
        """Raise FORBIDDEN unless the agent `caller_id` may contact `target_id`."""
        with self._store.open_transaction():
            if self.find_unauthorized_agents(caller_id, None, target_id):
                command = f"yakctl contacts --allow {caller_id} {target_id}"
                hint = f"A person can put both in a named catalog, or run `{command}`."
                raise YakError(ErrorCode.FORBIDDEN, f"The agent {caller_id} may not contact {target_id}. {hint}")

    def get_catalog_peers(self, agent_id: str) -> set[str]:
        """Return the members of the catalogs of `agent_id`, other than the default catalog."""
        catalogs = [name for name in self._directory.list_agent_catalogs(agent_id) if name != DEFAULT_CATALOG]
        return {member for catalog in catalogs for member in self._directory.list_members(catalog)}

    def find_unauthorized_agents(self, agent_id: str, request: WorkRequest | None, target_id: str) -> list[str]:
        """Return the agents that may not contact `target_id`, among `agent_id` and those on whose behalf it acts.

        It acts for the initiators of `request` and of its ancestors, so delegation never widens permissions.
        Raise NOT_FOUND if `target_id` is not registered.
        """
        self._directory.get(target_id)
        principals = [agent_id]
        while request:
            if request.channel != "person":
                principals.append(request.initiator)
            request = self._store.get_request(request.parent) if request.parent else None
        return [principal for principal in dict.fromkeys(principals) if not self._may_contact(principal, target_id)]

    def get_reachable_agents(self, agent_id: str, request: WorkRequest | None = None) -> set[str]:
        """Return the agents that `agent_id` may contact while it works on `request`, itself included."""
        return {
            target_id
            for target_id in self._directory.agents
            if not self.find_unauthorized_agents(agent_id, request, target_id)
        }

    def are_in_contact(self, first_id: str, second_id: str) -> bool:
        """Return whether either agent may contact the other."""
        return self._may_contact(first_id, second_id) or self._may_contact(second_id, first_id)

    def list_consumers(self, agent_id: str) -> list[str]:
        """Return the sorted ids of the registered agents that have sent `agent_id` a request."""
        return sorted(
            initiator
            for initiator, recipient in self._store.count_requests_by_pair()
            if recipient == agent_id and initiator in self._directory.agents
        )

    def list_contacts(self) -> list[Contact]:
        """Return every pair of agents that is approved or has a request, sorted."""
        approved_pairs = self._store.get_approved_pairs()
        request_counts = self._store.count_requests_by_pair()
        return [
            Contact(*pair, approved=pair in approved_pairs, requests=request_counts.get(pair, 0))
            for pair in sorted(approved_pairs | request_counts.keys())
        ]

    def remove_agent(self, agent_id: str) -> None:
        """Revoke the approvals of `agent_id` and its access to its requests, since another agent may reuse the id."""
        self._store.record_agent_removal(agent_id)
        for pair in self._store.get_approved_pairs():
            if agent_id in pair:
                self._store.set_contact_approval(*pair, approved=False)

    def _may_contact(self, agent_id: str, target_id: str) -> bool:
        return (
            (agent_id, target_id) in self._store.get_approved_pairs()
            or target_id == agent_id
            or target_id in self.get_catalog_peers(agent_id)
        )
