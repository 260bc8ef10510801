"""The ledger's limits and recovery. The test sends the reports that actors would."""

import sqlite3
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.ledger import LedgerFixture, build_receipt
from yak.supervisor.ledger import state_machine
from yak.supervisor.ledger.acceptance_commands import list_acceptance_commands
from yak.supervisor.ledger.store import FORMAT_VERSION, LEDGER_FILE
from yak.wire.a2a.types import TaskState
from yak.wire.errors import YakError
from yak.wire.models.receipts import FileChange
from yak.wire.protocol.ledger_messages import TaskReport
from yak.wire.protocol.operations import CancelTask


@pytest.fixture
def ledger(tmp_path):
    with closing(LedgerFixture(tmp_path)) as ledger:
        ledger.add_agent("app", maxTokens=1000)
        ledger.add_agent("lib")
        yield ledger


@pytest.mark.parametrize(("task_state", "state"), [(TaskState.CANCELED, "withdrawn"), (TaskState.COMPLETED, "open")])
def test_nonblocking_request_is_withdrawn_only_when_its_task_is_cancelled(ledger, task_state, state):
    request_id = ledger.open_request(task="t", blocking=False)
    ledger.apply_report("app", "t", TaskReport([], task_state, ""))
    assert ledger.store.get_request(request_id).state == state


def test_product_owner_cannot_extend_the_revision_limit(ledger):
    ledger.add_agent("boss", productOwner=True)
    request_id = ledger.open_request(accept="false")
    for _ in range(2 * state_machine.REVISIONS_PER_EXTENSION):
        if (request := ledger.store.get_request(request_id)).turn_of == "boss":
            ledger.apply_step(request_id, "owner", "decide", channel="agent", option="continue")
        elif request.assignee:
            ledger.finish_assignment(request_id, passed=False if request.state == "evaluation" else None)
    assert (request.mover, request.block.kind) == ("person", "budget")
    assert ledger.apply_step(request_id, "owner", "decide", option="continue").mover != "person"


def test_escalation_in_last_round_grants_no_more_rounds(ledger):
    request_id = ledger.open_request()
    for round_number in (1, 2, 3):
        ledger.finish_assignment(request_id)
        if round_number == 3:
            ledger.apply_step(request_id, "initiator", "escalate", "Unsure.")
            ledger.apply_step(request_id, "owner", "decide", option="continue")
        request = ledger.apply_step(request_id, "initiator", "evaluate", "Wrong.", passed=False)
    assert request.block.kind == "stalemate"


def build_change_receipt(**fields):
    return replace(build_receipt("verified"), files=[FileChange("lib.py", "modified")], **fields)


def test_each_round_follows_the_latest_one_that_may_have_changed_files(ledger):
    request_id = ledger.open_request()
    for receipt in build_change_receipt(), replace(build_receipt("broken"), uncertain=["lib.py"]):
        if ledger.finish_assignment(request_id, receipt=receipt).state == "evaluation":
            ledger.apply_step(request_id, "initiator", "evaluate", "Wrong.", passed=False)
    first, second, third = ledger.pop_messages("lib")
    assert [message.assignment.follows for message in (first, second, third)] == ["", first.task, second.task]


def test_round_is_assigned_again_if_the_previous_one_reports_its_changes_late(ledger):
    request_id = ledger.open_request()
    agent_id, task_id, report = ledger.build_report(request_id, receipt=build_change_receipt())
    ledger.apply_step(request_id, "recipient", "discuss", "Which one?")
    ledger.apply_step(request_id, "initiator", "discuss", "This one.")
    early_assignment = ledger.pop_messages("lib")[-1]
    for _ in range(2):
        ledger.apply_report(agent_id, task_id, report)
    cancellation, assignment = ledger.pop_messages("lib")
    assert (cancellation, assignment.assignment.follows) == (CancelTask(early_assignment.task), task_id)


def test_note_names_the_worktree_that_an_earlier_round_changed(ledger):
    request_id = ledger.open_request()
    ledger.finish_assignment(request_id, receipt=build_change_receipt(worktree="standing"))
    ledger.apply_step(request_id, "initiator", "evaluate", "Explain it.", passed=False)
    request = ledger.finish_assignment(request_id, receipt=replace(build_receipt("verified"), worktree="standing"))
    assert request.delivery_note.startswith("The delivery is in the worktree standing of lib.")


def test_command_of_an_overridden_request_does_not_check_later_changes(ledger):
    request_id = ledger.open_request(accept="false")
    for _ in range(3):
        ledger.finish_assignment(request_id)
        ledger.finish_assignment(request_id, passed=False)
    assert ledger.apply_step(request_id, "owner", "decide", option="accept").state == "closed"
    assert list_acceptance_commands(ledger.store, "app", "lib") == []


def test_queued_sibling_is_blocked_when_tree_exceeds_token_limit(ledger):
    first, second = (ledger.open_request(task="t") for _ in range(2))
    queued = ledger.store.get_request(second).assignee.id
    ledger.finish_assignment(first, tokens=1000)
    assert ledger.store.get_request(second).block.kind == "budget"
    assert CancelTask(queued) in ledger.pop_messages("lib")


def test_user_delivery_is_verified_first_and_returned_if_broken(ledger):
    ledger.registry.update("lib", {"requests": "person"})
    request_id = ledger.open_request()
    ledger.apply_step(request_id, "recipient", "deliver", "Here.")
    with pytest.raises(YakError, match="yet to be measured"):
        ledger.apply_step(request_id, "initiator", "evaluate", passed=True)
    request = ledger.finish_assignment(request_id, TaskState.FAILED, receipt=build_receipt("broken"))
    assert (request.state, request.rounds) == ("implementation", 1)


def test_broken_work_cannot_be_accepted_by_a_decision(ledger):
    request_id = ledger.open_request()
    for _ in range(3):
        request = ledger.finish_assignment(request_id, TaskState.FAILED, receipt=build_receipt("broken"))
    assert request.block.choices == ["continue", "withdraw"]


def test_superseded_task_cannot_overwrite_the_evaluated_copy(ledger):
    ledger.add_agent("other")
    request_id = ledger.open_request(accept="true")
    superseded_path = ledger.pop_messages("lib")[0].assignment.delivery
    ledger.apply_step(request_id, "recipient", "reassign", to="other")
    ledger.finish_assignment(request_id)
    assert (
        ledger.pop_messages("app")[0].assignment.delivery
        == ledger.pop_messages("other")[0].assignment.delivery
        != superseded_path
    )


def test_child_decision_clears_the_excluded_option_of_its_parent(ledger):
    request_id = ledger.open_request(type="task")
    ledger.apply_step(request_id, "recipient", "propose", "Either.", options=["A", "B"])
    ledger.apply_step(request_id, "initiator", "accept", option="A")
    decision = ledger.open_request("lib", type="decision", to="", parent=request_id, options=["A", "B"])
    ledger.apply_step(decision, "owner", "decide", option="B")
    assert (ledger.store.get_request(request_id).chosen, ledger.store.get_request(request_id).ruled_out) == ("", ["A"])


def test_agent_removed_while_host_is_down_leaves_no_access_for_a_reused_id(ledger):
    request_id = ledger.open_request()
    ledger.store.set_contact_approval("app", "lib", approved=True)
    ledger.registry.remove("app")
    ledger.workflow.recover_requests()
    ledger.add_agent("app")
    assert ledger.store.get_request(request_id).state == "withdrawn"
    assert ledger.access_control.list_contacts() == []
    assert ledger.store.predates_removal(ledger.store.get_request(request_id), "app")
    ledger.open_request()
    assert ledger.access_control.list_consumers("lib") == ["app"]


def test_decision_of_a_removed_product_owner_goes_to_the_user(ledger):
    ledger.add_agent("lead", productOwner=True)
    request_id = ledger.open_request()
    assert ledger.apply_step(request_id, "recipient", "escalate", "Which one?").assignee.agent == "lead"
    ledger.registry.remove("lead")
    ledger.workflow.recover_requests()
    assert [request.id for request in ledger.store.list_requests_awaiting_user()] == [request_id]


def test_recovery_ends_waits_for_in_memory_tasks(ledger):
    ids = ledger.open_request(), ledger.open_request(task="t")
    ledger.registry.persistent = False
    ledger.workflow.recover_requests()
    assert [ledger.store.get_request(request_id).state for request_id in ids] == ["blocked", "withdrawn"]


@pytest.mark.parametrize("text", ["slug.py", "slug()", "ÉT", "日本", "本", "%", '"a" OR', "-> SLUG", "NEAR(", "straße"])
def test_search_matches_any_substring_of_a_reason(ledger, text):
    request_id = ledger.open_request()
    ledger.open_request()
    ledger.apply_step(request_id, "recipient", "decline", 'slug() -> slug.py, été 日本語 5% "a" or near(x) STRASSE')
    assert [request.id for request in ledger.store.search_requests(text, 5)] == [request_id]


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=st.text())
def test_search_finds_any_goal_by_its_own_text(ledger, text):
    request_id = ledger.open_request(goal=f"Do {text}")
    assert [request.id for request in ledger.store.search_requests(f"do {text}", 1)] == [request_id]


def test_ledger_with_newer_format_is_refused_and_not_modified(ledger):
    path = ledger.paths.state_directory / LEDGER_FILE
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = path.read_bytes()
    with pytest.raises(YakError, match="Upgrade yakd"):
        ledger.open_request()
    assert path.read_bytes() == before


def test_repeated_report_is_applied_once(ledger):
    request_id = ledger.open_request(accept="true")
    reports = []
    for passed in (None, False, None, True):
        reports.append(ledger.build_report(request_id, passed=passed, tokens=10))
        for report in [*reports, reports[-1]]:
            ledger.apply_report(*report)
    request = ledger.store.get_request(request_id)
    assert [entry.step for entry in ledger.store.get_history(request)] == ["open", *["deliver", "evaluate"] * 2]
    assert (request.state, ledger.store.get_token_usage(request.tree), len(ledger.pop_messages("app"))) == (
        "closed",
        40,
        2,
    )
