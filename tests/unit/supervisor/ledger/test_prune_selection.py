"""Which requests a prune deletes, and what the ledger still knows afterwards."""

from contextlib import closing
from datetime import UTC, datetime
from functools import partial

import anyio
import pytest

from tests.support.ledger import LedgerFixture, build_receipt
from yak.supervisor.ledger import pruning
from yak.supervisor.ledger.acceptance_commands import list_acceptance_commands
from yak.supervisor.ledger.prune_selection import RequestScope, select_requests
from yak.wire.a2a.types import TaskState
from yak.wire.models.pruning import RequestPruneResult
from yak.wire.protocol.ledger_messages import RequestRevision, TaskReport

FULL_SCOPE = RequestScope(datetime.max.replace(tzinfo=UTC), None, (), ())


@pytest.fixture
def ledger(tmp_path):
    with closing(LedgerFixture(tmp_path)) as ledger:
        ledger.add_agent("app")
        ledger.add_agent("lib")
        yield ledger


def close_request(ledger, **fields):
    request_id = ledger.open_request(**fields)
    ledger.finish_assignment(request_id, receipt=build_receipt("verified"))
    if fields.get("accept"):
        request = ledger.finish_assignment(request_id, passed=True)
    else:
        request = ledger.apply_step(request_id, "initiator", "evaluate", passed=True)
    assert request.state == "closed"
    return request


def prune_requests(ledger, **scope_fields):
    """Deliver all messages, prune, and return the ids of the deleted requests."""
    for agent_id in ("app", "lib"):
        ledger.pop_messages(agent_id)
    initial_ids = list_request_ids(ledger)
    result = anyio.run(
        partial(pruning.prune_requests, dry_run=False), ledger.store, FULL_SCOPE._replace(**scope_fields)
    )
    deleted_ids = sorted(initial_ids - list_request_ids(ledger))
    assert (result.deleted, result.error) == (len(deleted_ids), RequestPruneResult().error)
    return deleted_ids


def list_request_ids(ledger):
    return {request.id for request in ledger.store.list_requests(include_ended=True)}


def test_pruned_request_leaves_no_text_and_keeps_its_id_contact_and_dependency(ledger):
    open_id = ledger.open_request(goal="giraffe", constraints="antelope")
    request = close_request(ledger, goal="zebra-crossing")
    assert prune_requests(ledger) == [request.id]
    store = ledger.store
    assert not any(b"zeb" in path.read_bytes() for path in ledger.paths.state_directory.glob("ledger.*"))
    assert [found.id for found in store.search_requests("giraffe antelope", 5)] == [open_id]
    assert (store.count_requests_by_pair(), store.get_closed_change_pairs()) == ({("app", "lib"): 2}, {("app", "lib")})
    assert ledger.open_request() == "r-3"
    assert store.search_requests("zebra", 5) == []
    ledger.apply_report("lib", "late", TaskReport([RequestRevision(request.id, 1)], TaskState.COMPLETED, ""))

    store.record_agent_removal("lib")
    assert (store.count_requests_by_pair(), store.get_closed_change_pairs()) == ({}, set())


@pytest.mark.parametrize("becomes_needed", [False, True])
def test_ledger_is_used_while_its_index_is_replaced(ledger, monkeypatch, becomes_needed):
    open_ids = [ledger.open_request(goal="giraffe")]
    request = close_request(ledger, goal="zebra")
    ledger.store.start_index_replacement([]).index_entries()  # left by a killed prune

    async def use_ledger(_):
        assert [found.id for found in ledger.store.search_requests("giraffe", 9)] == open_ids
        if len(open_ids) == 1:
            open_ids.insert(0, ledger.open_request(goal="giraffe"))
            if not becomes_needed:
                ledger.pop_messages("lib")

    monkeypatch.setattr(pruning.anyio, "sleep", use_ledger)
    assert prune_requests(ledger) == ([] if becomes_needed else [request.id])
    assert [found.id for found in ledger.store.search_requests("giraffe", 9)] == open_ids == ["r-3", "r-1"]
    assert len(ledger.store.search_requests("zebra", 9)) == becomes_needed


def test_acceptance_command_is_retired_with_its_last_request(ledger):
    older_requests = [close_request(ledger, accept=command) for command in ("make old", "make test")]
    kept_task = close_request(ledger, accept="make test").tasks[0]
    assert prune_requests(ledger, kept_task_ids={kept_task.id}) == [request.id for request in older_requests]
    assert [item.command for item in list_acceptance_commands(ledger.store, "app", "lib")] == ["make test"]


def test_request_is_kept_with_an_open_request_of_its_tree(ledger):
    parent_id = ledger.open_request()
    child_id = ledger.open_request("lib", to="app", parent=parent_id)
    ledger.apply_step(child_id, "initiator", "withdraw")
    assert prune_requests(ledger) == []
    ledger.apply_step(parent_id, "initiator", "withdraw")
    assert sorted(prune_requests(ledger)) == [parent_id, child_id]


def test_request_is_kept_outside_the_scope_or_while_it_is_needed(ledger):
    request = close_request(ledger)
    assert select_requests(ledger.store, FULL_SCOPE)[0] == []  # Its messages are not delivered.
    assert prune_requests(ledger, before=datetime.fromisoformat(request.updated)) == []
    assert prune_requests(ledger, agent_ids={"app"}) == []
    assert prune_requests(ledger, kept_task_ids={request.tasks[0].id}) == []
    assert prune_requests(ledger, failed_agent_ids={"lib"}) == []
    assert prune_requests(ledger, agent_ids={"app", "lib"}) == [request.id]
