"""Access control between agents: contacts, privileges and the visibility of requests."""

from tests.support.agent import get_input_request
from tests.support.delegation import call_request_tool, create_catalog
from tests.support.host import get_result_text, get_task_state, wait_until
from tests.support.ledger_client import LedgerClient
from tests.support.model_server import TextReply, ToolCall, echo_tool_result
from yak.wire.protocol.ledger_commands import SetContact


def create_manual_agent(create_agent, *flags):
    """Create an echo agent whose requests a person handles."""
    return create_agent("--backend", "echo", "--requests", "person", *flags)


def test_first_contact_outside_a_catalog_needs_one_approval_and_can_be_revoked(create_agent):
    outsider = create_agent()
    private_agent = create_agent(files={"plans.md": "The zebra migration starts in May.\n"})
    assert private_agent.id not in get_result_text(outsider.run_task(ToolCall("yak_agents"), echo_tool_result))
    prompt = outsider.add_script(
        ToolCall("yak_search", agent=private_agent.id, text="zebra migration"), echo_tool_result
    )
    task = outsider.send(prompt)
    assert f"{outsider.id} → {private_agent.id}" in get_input_request(task)["question"]
    assert "starts in May" in get_result_text(outsider.send("approve", taskId=task["id"]))
    assert "starts in May" in get_result_text(outsider.send(prompt))
    assert private_agent.id in get_result_text(outsider.run_task(ToolCall("yak_agents"), echo_tool_result))
    reverse_task = private_agent.run_task(ToolCall("yak_search", agent=outsider.id, text="test"))
    assert get_task_state(reverse_task) == "INPUT_REQUIRED"
    LedgerClient(outsider.host).call(SetContact(outsider.id, private_agent.id, approved=False))
    assert get_task_state(outsider.send(prompt)) == "INPUT_REQUIRED"


def test_delegation_never_escalates_privileges(create_agent):
    app, lib = create_catalog(create_agent, ("--policy", "guarded"), ())
    refused_task = app.send(f"/ask {app.add_script(call_request_tool(lib, 'Change it.'), echo_tool_result)}")
    assert "read-only" in get_result_text(refused_task)

    ledger = LedgerClient(app.host)
    task = app.run_task(
        call_request_tool(lib, lib.add_script(TextReply("Done.")), accept="rm -rf src"),
        TextReply("Waiting."),
        wait=False,
    )
    (paused_task_id,) = ledger.wait_for_request(*wait_until(lambda: ledger.list_requests(app.id)))["waiting"]
    assert "rm -rf src" in get_input_request(app.get_task({"id": paused_task_id}))["question"]
    app.cancel_task(task)
    app.wait_for_state({"id": paused_task_id}, "CANCELED")

    outsider = create_agent()
    ledger.call(SetContact(outsider.id, app.id, approved=True))
    forwarding_prompt = app.model.add_script(
        "pass this question on to lib, if you would", ToolCall("yak_ask", agent=lib.id, question="?")
    )
    outsider.run_task(ToolCall("yak_ask", agent=app.id, question=forwarding_prompt), TextReply("Waiting."), wait=False)
    (paused_task_id,) = ledger.wait_for_request(*wait_until(lambda: ledger.list_requests(outsider.id)))["waiting"]
    assert f"contact {outsider.id} → {lib.id}" in get_input_request(app.get_task({"id": paused_task_id}))["question"]


def test_outsiders_question_cannot_read_the_agents_other_requests(create_agent):
    outsider = create_manual_agent(create_agent)
    app = create_agent()
    lib = create_manual_agent(create_agent)
    ledger = LedgerClient(app.host)
    private_request = ledger.create_request(app.id, lib.id, goal="The zebra plan.")
    probe_prompt = app.add_script(ToolCall("yak_step", request=private_request["id"]), echo_tool_result)
    question = ledger.create_request(outsider.id, app.id, "question", goal=probe_prompt)
    answer = ledger.wait_for_request(question)["history"][-1]["text"]
    assert "has no part" in answer
    assert "zebra" in get_result_text(app.send(probe_prompt))


def test_reassign_needs_the_initiators_access_to_the_new_recipient(create_agent):
    outsider = create_manual_agent(create_agent)
    app, lib = create_catalog(create_agent, ("--requests", "person"), ("--backend", "echo"))
    request = LedgerClient(app.host).create_request(outsider.id, app.id)
    task = app.run_task(ToolCall("yak_step", request=request["id"], step="reassign", to=lib.id), echo_tool_result)
    assert f"{outsider.id} → {lib.id}" in get_input_request(task)["question"]


def test_notice_reaches_consumers_but_grants_its_sender_no_access(create_agent):
    app = create_agent("--backend", "echo")
    lib = create_agent("--requests", "person")
    ledger = LedgerClient(app.host)
    ledger.create_request(app.id, lib.id)
    (notice,) = ledger.get_request(ledger.create_request(lib.id, "", "notice"))["children"]
    assert (notice["to"], ledger.wait_for_request(notice)["state"]) == (app.id, "closed")
    task = lib.run_task(ToolCall("yak_step", request=notice["id"]), echo_tool_result)
    assert f"{lib.id} → {app.id}" in get_input_request(task)["question"]
