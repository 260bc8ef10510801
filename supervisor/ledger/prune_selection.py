"""Decides which ended requests `yakctl prune` deletes, and why it keeps the others."""

from collections import defaultdict
from collections.abc import Container
from datetime import datetime
from typing import NamedTuple

from yak.supervisor.ledger.store import LedgerStore
from yak.wire.models.pruning import KeptTask
from yak.wire.models.work_requests import TERMINAL_REQUEST_STATES, WorkRequest


class RequestScope(NamedTuple):
    """The requests that a prune may delete."""

    before: datetime
    agent_ids: Container[str] | None
    """Both parties must be among them. None selects all, also removed ones."""
    kept_task_ids: Container[str]
    failed_agent_ids: Container[str]
    """The agents whose tasks were not examined."""


def select_requests(store: LedgerStore, scope: RequestScope) -> tuple[list[WorkRequest], list[KeptTask]]:
    """Return the requests to delete, and the other ended ones in `scope`. It must run in a transaction of `store`.

    A tree is deleted whole, because a request refers to its parent and shares its budget.
    """
    requests = store.list_requests(include_ended=True)
    trees = defaultdict(list)
    for request in requests:
        trees[request.tree].append(request)
    reasons = _find_reasons(store, requests, scope)
    deleted_requests = []
    kept_requests = []
    for tree in trees.values():
        selected_requests = [request for request in tree if _is_in_scope(request, scope)]
        if len(selected_requests) == len(tree) and not any(request.id in reasons for request in tree):
            deleted_requests += tree
        else:
            tree_reason = "Another request of its tree is kept."
            kept_requests += [KeptTask(item.id, reasons.get(item.id, tree_reason)) for item in selected_requests]
    return deleted_requests, kept_requests


def _is_in_scope(request: WorkRequest, scope: RequestScope) -> bool:
    if scope.agent_ids is not None and not all(agent_id in scope.agent_ids for agent_id in _list_parties(request)):
        return False
    return request.state in TERMINAL_REQUEST_STATES and datetime.fromisoformat(request.updated) < scope.before


def _list_parties(request: WorkRequest) -> list[str]:
    return list(filter(None, (request.initiator, request.to)))


def _find_reasons(store: LedgerStore, requests: list[WorkRequest], scope: RequestScope) -> dict[str, str]:
    """Return why a request is still needed, by its id."""
    reasons = {}
    recipient_ids = store.list_message_recipients()
    for request in requests:
        agent_ids = {*_list_parties(request), *(task.agent for task in request.tasks)}
        if any(task.id in scope.kept_task_ids for task in request.tasks):
            reasons[request.id] = "One of its tasks is kept."
        elif any(agent_id in scope.failed_agent_ids for agent_id in agent_ids):
            reasons[request.id] = "One of its agents was not pruned."
        elif not agent_ids.isdisjoint(recipient_ids):
            reasons[request.id] = "A message to one of its agents is not delivered yet."
    return reasons
