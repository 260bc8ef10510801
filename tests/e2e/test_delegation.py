"""Agents delegate work requests to each other and verify the deliveries, on the real runtime."""

import re

import pytest

from tests.support.agent import AgentClient
from tests.support.delegation import call_request_tool, create_catalog
from tests.support.host import get_result_text, get_task_state, is_process_alive, wait_until
from tests.support.ledger_client import LedgerClient, list_steps
from tests.support.model_server import Barrier, TextReply, ToolCall, call_shell, echo_tool_result

ACCEPTANCE_COMMAND = (
    "PYTHONPATH=\"$YAK_DELIVERY\" python3 -c \"from slug import slug; assert slug('A B') == 'a-b', slug('A B')\""
)
WRITE_WRONG_SLUG = "printf 'def slug(text):\\n    return text.lower()\\n' > slug.py"
WRITE_CORRECT_SLUG = "printf 'def slug(text):\\n    return \"-\".join(text.lower().split())\\n' > slug.py"


def reply_in_sequence(*replies):
    """Return one reply that gives `replies` in order within a turn, for use in `reply_by_phrase`."""
    return lambda request: replies[min(request.step, len(replies) - 1)]


def reply_by_phrase(phrase, matching_reply, default_reply):
    """Return a reply that gives `matching_reply` if the prompt contains `phrase`, and `default_reply` otherwise."""

    def reply(request):
        selected_reply = matching_reply if phrase in request.prompt else default_reply
        return selected_reply(request) if callable(selected_reply) else selected_reply

    return reply


def test_delegation_completes_with_max_awake_1(unstarted_host, copilot_runtime_path, model):
    host = unstarted_host
    host.env |= {"COPILOT_CLI_PATH": str(copilot_runtime_path), **model.env}
    host.start("--max-awake", "1")
    app, lib = (AgentClient(host, model, "--catalog", "shop") for _ in range(2))
    provider_reply = reply_by_phrase(
        "AssertionError: a b",
        reply_in_sequence(call_shell(WRITE_CORRECT_SLUG), TextReply("Fixed.")),
        reply_in_sequence(call_shell(WRITE_WRONG_SLUG), TextReply("Built.")),
    )
    consumer_reply = reply_in_sequence(call_shell("echo 'import slug' > main.py"), TextReply("The app uses it."))
    model.add_script("is now: closed.", consumer_reply)
    request_call = call_request_tool(lib, lib.add_script(provider_reply), accept=ACCEPTANCE_COMMAND)
    task = app.run_yakctl_json("run", app.add_script(request_call, TextReply("I will wait.")))

    assert get_result_text(task) == "The app uses it."
    (request,) = LedgerClient(host).list_requests(app.id)
    request_tree = LedgerClient(host).get_request(request)
    assert (request_tree["state"], request_tree["rounds"]) == ("closed", 2)
    assert list_steps(request_tree) == ["open", "deliver", "evaluate", "deliver", "evaluate"]
    assert [entry["channel"] for entry in request_tree["history"]] == ["agent", "agent", "host", "agent", "host"]
    assert request_tree["receipt"]["files"] == [{"path": "slug.py", "change": "modified"}]
    wait_until(lambda: not list(host.state_directory.glob("agents/*/deliveries/*")))


def test_delegation_survives_a_host_kill_at_each_step(copilot_host, model):
    host = copilot_host
    ledger = LedgerClient(host)
    app, lib = (AgentClient(host, model, "--catalog", "shop", "--policy", "open") for _ in range(2))
    barriers = [Barrier() for _ in range(2)]
    unused_barriers = iter(barriers)

    def provider_reply(request):
        is_repair = "AssertionError: a b" in request.prompt
        if request.step == 0:
            return call_shell(WRITE_CORRECT_SLUG if is_repair else WRITE_WRONG_SLUG)
        if barriers[1 if is_repair else 0].reached.is_set():
            return TextReply("Built.")
        return [next(unused_barriers), TextReply("Never sent.")]

    def kill_host_when(condition):
        wait_until(condition, 40)
        host.process.kill()
        host.process.wait(60)
        host.start()

    # The acceptance command hangs the first time that it sees each delivery.
    marker_directory = host.root / "markers"
    marker_directory.mkdir()
    hang_once = (
        f'marker={marker_directory}/$(cksum < "$YAK_DELIVERY/slug.py" | tr -d " "); mkdir $marker 2>&- && sleep 60'
    )
    acceptance_command = f"{hang_once}; {ACCEPTANCE_COMMAND}"
    model.add_script("is now: closed.", TextReply("Finished."))
    task = app.run_task(
        call_request_tool(lib, lib.add_script(provider_reply), accept=acceptance_command),
        TextReply("I will wait."),
        wait=False,
    )
    wait_until(lambda: "Waiting for" in str(app.get_task(task)["status"]))
    for round_number in (1, 2):
        kill_host_when(barriers[round_number - 1].reached.is_set)
        kill_host_when(lambda round_number=round_number: len(list(marker_directory.iterdir())) == round_number)
    assert get_result_text(app.wait_for_state(task, "COMPLETED", "FAILED")) == "Finished."
    (request,) = ledger.list_requests(app.id)
    assert list_steps(ledger.get_request(request)).count("deliver") == request["rounds"] == 2


def test_three_failed_rounds_escalate_to_the_owner_with_undo_commands(create_agent):
    app, lib = create_catalog(create_agent, ("--backend", "echo"), ())
    ledger = LedgerClient(app.host)
    request = ledger.create_request(
        app.id, lib.id, goal=lib.add_script(call_shell("echo x >> tries"), TextReply("Done.")), accept="false"
    )
    blocked_request = ledger.wait_for_request(request)
    assert blocked_request["state"] == "blocked"
    assert blocked_request["rounds"] == 3
    assert blocked_request["block"]["kind"] == "stalemate"
    assert (request["id"], "decision") in [(entry["id"], entry["kind"]) for entry in app.run_yakctl_json("inbox")]
    ended_request = ledger.submit_step(request, "", "decide", option="withdraw")
    assert (lib.workspace / "tries").read_text() == "x\n" * 3
    message = lib.run_yakctl_json("commit", ended_request["tasks"][0]["id"], "--dry-run")["message"]
    assert message.lower().startswith(request["title"].lower()) and app.id not in message
    for command in ended_request["undo"]:
        app.host.run_program(*command.split())
    assert not (lib.workspace / "tries").exists()


def test_change_that_breaks_checks_is_refused_also_in_later_rounds(create_agent):
    app, lib = create_catalog(
        create_agent, ("--backend", "echo"), ("--check", "test ! -e broken", "--max-repairs", "0")
    )

    def provider_reply(request):
        earlier_round_count = request.prompt.count("refuse, by host")
        if request.step == 0 and earlier_round_count != 1:
            return call_shell("touch unrelated" if earlier_round_count else "touch broken")
        if earlier_round_count == 2:  # The user's edit makes a control run decide.
            (lib.workspace / "notes.txt").write_text("A note.")
        return TextReply("It is fine now.")

    ledger = LedgerClient(app.host)
    request_tree = ledger.wait_for_request(
        ledger.create_request(app.id, lib.id, goal=lib.add_script(provider_reply), accept="true")
    )
    assert (request_tree["state"], list_steps(request_tree)) == ("blocked", ["open", "refuse", "refuse", "refuse"])


@pytest.mark.parametrize("user_file", ["other.txt", "first.txt"])
def test_check_that_the_user_breaks_between_rounds_is_not_blamed_on_the_provider(create_agent, user_file):
    app, lib = create_catalog(create_agent, ("--backend", "echo"), ("--check", "! grep -q draft *.txt"))

    def provider_reply(request):
        if request.step:
            return TextReply("Done.")
        if not (lib.workspace / "first.txt").exists():
            return call_shell("echo 1 > first.txt")
        (lib.workspace / user_file).write_text("draft")
        return call_shell("touch second")

    ledger = LedgerClient(app.host)
    goal = lib.add_script(provider_reply)
    request_tree = ledger.wait_for_request(
        ledger.create_request(app.id, lib.id, goal=goal, accept='test -e "$YAK_DELIVERY/second"')
    )
    receipt = request_tree["receipt"]
    assert (request_tree["state"], request_tree["rounds"]) == ("closed", 2)
    assert (receipt["verdict"], receipt["changedByOthers"]) == ("unverified", [user_file])


def test_request_without_an_acceptance_command_is_evaluated_by_the_consumer(create_agent):
    app, lib = create_catalog(create_agent, (), ())
    provider_reply = reply_by_phrase(
        "Change nothing yet",
        TextReply("I would add slug.py."),
        reply_in_sequence(call_shell(WRITE_CORRECT_SLUG), TextReply("Built.")),
    )

    def consumer_reply(request):
        id_match = re.search(r"Request (r-\d+)", request.prompt)
        if request.step:
            return TextReply("Over to them.")
        if "is now: closed" in request.prompt:
            return TextReply("All in.")
        if not id_match:
            return call_request_tool(lib, goal)
        step_arguments = {"step": "evaluate", "passed": True} if "+def slug" in request.prompt else {"step": "accept"}
        return ToolCall("yak_step", request=id_match[1], **step_arguments)

    goal = lib.add_script(provider_reply)
    prompt = app.model.add_script("the consumer's longer phrase, which wins", consumer_reply)
    assert get_result_text(app.send(prompt)) == "All in."
    ledger = LedgerClient(app.host)
    (request,) = ledger.list_requests(app.id)
    assert list_steps(ledger.get_request(request)) == ["open", "propose", "accept", "deliver", "evaluate"]


def test_recursive_questions_end_at_the_depth_limit(create_agent):
    first, second = create_catalog(create_agent, (), ())
    phrase = f"ping pong between {first.id} and {second.id}"

    def ask_other_agent(request):
        if request.step:
            return echo_tool_result(request)
        if "is now: closed" in request.prompt:
            return TextReply("Answered.")
        other_agent_id = first.id if f"to {second.id} is now" in request.prompt else second.id
        return ToolCall("yak_ask", agent=other_agent_id, question=phrase)

    assert get_result_text(first.send(first.model.add_script(phrase, ask_other_agent))) == "Answered."
    requests = LedgerClient(first.host).list_requests(first.id)
    assert [(request["depth"], request["state"]) for request in requests] == [
        (depth, "closed") for depth in (1, 2, 3, 4)
    ]


def test_cancel_withdraws_the_request_and_stops_the_provider(create_agent):
    app, lib = create_catalog(create_agent, (), ())
    barrier = Barrier()
    task = app.run_task(
        call_request_tool(lib, lib.add_script([barrier, TextReply("Late.")]), type="bug"),
        TextReply("Waiting."),
        wait=False,
    )
    assert barrier.reached.wait(60)
    assert get_task_state(app.cancel_task(task)) == "CANCELED"
    assert barrier.dropped.wait(60)
    assert [request["state"] for request in LedgerClient(app.host).list_requests(app.id)] == ["withdrawn"]


@pytest.mark.parametrize(("kind", "expected_state"), [("conflict", "discussion"), ("breaking", "blocked")])
def test_product_owner_decides_only_unreserved_kinds(create_agent, kind, expected_state):
    manual_flags = ("--backend", "echo", "--requests", "person")
    app, lib, owner = create_catalog(create_agent, manual_flags, manual_flags, ("--product-owner",))
    ledger = LedgerClient(app.host)
    decision_prompt = owner.add_script(
        lambda request: ToolCall("yak_step", request=work_request["id"], step="decide", option="B"), TextReply("B.")
    )
    work_request = ledger.create_request(app.id, lib.id, "task", goal=decision_prompt)
    ledger.submit_step(work_request, lib.id, "discuss", "Which?")
    ledger.submit_step(work_request, app.id, "escalate", "We disagree.", options=["A", "B"], kind=kind)
    request_tree = ledger.wait_for_request(work_request)
    owner.run_yakctl_json("set", owner.id, "--no-product-owner")
    assert (request_tree["state"], request_tree["ruledOut"]) == (expected_state, ["A"] if kind == "conflict" else [])


def test_token_limit_applies_to_the_whole_request_tree(create_agent):
    app, lib = create_catalog(create_agent, ("--backend", "echo", "--max-tokens", "300"), ())
    ledger = LedgerClient(app.host)
    goal = lib.add_script(call_shell("true"), TextReply("Done."))
    request_tree = ledger.wait_for_request(ledger.create_request(app.id, lib.id, goal=goal, accept="false"))
    assert request_tree["state"] == "blocked"
    assert request_tree["rounds"] == 1
    assert "out of tokens" in request_tree["block"]["question"]


def test_delivery_copies_are_deleted_on_consumer_removal_and_after_a_kill(host):
    for name in ("app", "lib"):
        host.add_agent(name, "--backend", "echo")
    ledger = LedgerClient(host)
    request = ledger.create_request("app", "lib", accept="false")
    assert ledger.wait_for_request(request)["state"] == "blocked"
    (delivery_directory,) = host.state_directory.glob("agents/*/deliveries/*")
    host.run_yakctl_json("remove", "app")
    assert ledger.get_request(request)["state"] == "withdrawn"
    wait_until(lambda: not delivery_directory.exists())
    host.run_program("yakd", "stop")
    delivery_directory.mkdir()  # as if the host had died after the request ended and before it removed the directory
    host.start()
    wait_until(lambda: not delivery_directory.exists())


def test_delivery_reported_after_a_kill_excludes_later_edits(copilot_host, model):
    host = copilot_host
    ledger = LedgerClient(host)
    barrier = Barrier()
    app = AgentClient(host, model, "--backend", "echo")
    lib = AgentClient(host, model, "--no-check-consumers")  # The lookup of consumers would wait for the suspended host.
    request = ledger.create_request(
        app.id,
        lib.id,
        goal=lib.add_script(call_shell(WRITE_CORRECT_SLUG), [barrier, TextReply("Built.")]),
        accept=ACCEPTANCE_COMMAND,
    )
    assert barrier.reached.wait(60)
    actor_pid = host.get_agent(lib.id)["pid"]
    host.process.suspend()
    try:
        barrier.release.set()
        wait_until(lambda: list(host.state_directory.glob("agents/*/deliveries/*/*/slug.py")))
    finally:
        host.process.kill()
    wait_until(lambda: not is_process_alive(actor_pid))
    (lib.workspace / "slug.py").write_text("A later edit.")
    host.start()
    request_tree = ledger.wait_for_request(request)
    assert list_steps(request_tree) == ["open", "deliver", "evaluate"]
    assert request_tree["state"] == "closed"
