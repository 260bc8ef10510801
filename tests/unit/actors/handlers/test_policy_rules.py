"""Answers to approvals, and the stored rules. The scripted backend only asks for authorization, and runs nothing."""

import asyncio
import json

import pytest

from tests.support.in_process_actor import run_actor
from yak.actors.policy.actions import ShellAction
from yak.wire.a2a.types import TaskState
from yak.wire.errors import YakError
from yak.wire.models.input_requests import InputRequest, split_approval_answer
from yak.wire.protocol.operations import (
    AllowRule,
    CallerOrigin,
    CheckCommand,
    ListRules,
    RevokeRule,
    SendMessage,
)

pytestmark = pytest.mark.anyio

TOKEN = "ghp_" + "aB3dE5gH7jK9" * 3


def request_commands(*commands, **options):
    """Return a script that has each of `commands` authorized."""

    async def run_script(listener):
        for command in commands:
            await listener.authorize_tool_call(ShellAction(command), **options)

    return run_script


async def call_json(actor, operation):
    return json.loads(await actor.call(operation))


def build_answer(task, text):
    return SendMessage.from_answer(text, task.id, InputRequest.from_status(task.status).request_id)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        *((keyword, ("approve", "")) for keyword in ("y", "YES", " Once ", "Approve.")),
        ("ALWAYS", ("always", "")),
        ("N", ("deny", "")),
        ("No, use staging", ("deny", "use staging")),
        ("deny not now", ("deny", "not now")),
        ("nothing else", (None, "else")),
        ("", (None, "")),
    ],
)
def test_split_approval_answer(answer, expected):
    assert split_approval_answer(answer) == expected


@pytest.mark.parametrize(("policy", "command"), [("guarded", "git push"), ("ask", "git push"), ("ask", "touch a")])
async def test_always_stores_the_displayed_rule_and_allows_nothing_wider(tmp_path, policy, command):
    script = request_commands(command, command, "git push --force")
    async with run_actor(tmp_path, script, script, policy=policy) as actor:
        task = await actor.send("work")
        request = InputRequest.from_status(task.status)
        assert (request.choices, request.rules) == (["approve", "deny", "always"], [command])
        assert request.question.endswith(f"`always` stores this rule:\n  {command}")
        task = await actor.send(build_answer(task, "Always"))
        assert "Run: git push --force" in InputRequest.from_status(task.status).question
        assert await call_json(actor, ListRules()) == [command]
        await actor.send(build_answer(task, "n"))


@pytest.mark.parametrize(
    ("prompt", "script", "reason"),
    [
        ("/plan work", request_commands(), "No rule can approve a plan"),
        ("work", request_commands("echo 'unclosed"), "can't be parsed"),
        ("work", request_commands("git push", requires_approval=True), "managed settings"),
        ("work", request_commands(f"sudo login {TOKEN}"), "secret|No rule can"),
        ("work", request_commands("yakctl policy allow x"), "No rule can allow this"),
    ],
)
async def test_always_is_refused_with_the_reason_if_there_is_no_rule(tmp_path, prompt, script, reason):
    async with run_actor(tmp_path, script) as actor:
        task = await actor.send(prompt)
        request = InputRequest.from_status(task.status)
        assert (request.choices, request.rules) == (["approve", "deny"], [])
        with pytest.raises(YakError, match=reason):
            await actor.send(build_answer(task, "always"))
        assert await call_json(actor, ListRules()) == []
        await actor.send(build_answer(task, "no"))


@pytest.mark.parametrize("origin", [CallerOrigin("mcp"), CallerOrigin("agent", "app"), CallerOrigin("host")])
async def test_only_a_person_changes_rules(tmp_path, origin):
    async with run_actor(tmp_path, request_commands("git push")) as actor:
        await actor.call(AllowRule("npm publish"))
        task = await actor.send("work", origin)
        operations = [AllowRule("git push"), RevokeRule("npm publish"), build_answer(task, "always")]
        if origin.via != "agent":  # an agent may send no slash command
            operations.append(SendMessage.from_text("/policy allow git push"))
        for operation in operations:
            with pytest.raises(YakError, match="Only a person"):
                await actor.call(operation, origin)
        assert await call_json(actor, ListRules()) == ["npm publish"]
        await actor.send(build_answer(task, "N"), origin)


async def test_always_with_a_condition_or_a_damaged_store_leaves_the_question_open(tmp_path):
    async with run_actor(tmp_path, request_commands("git push")) as actor:
        (tmp_path / "state/policy_rules.json").write_text("{")
        task = await actor.send("work")
        with pytest.raises(YakError, match="The question stands"):
            await actor.send(build_answer(task, "always for main"))
        with pytest.raises(YakError, match=r"policy_rules\.json cannot be read"):
            await actor.send(build_answer(task, "always"))
        assert (await actor.send(build_answer(task, "y"))).status.state is TaskState.COMPLETED


async def test_rule_changes_apply_within_a_running_turn(tmp_path):
    async def run_script(listener):
        await actor.call(SendMessage.from_text("/policy allow git push"))
        await listener.authorize_tool_call(ShellAction("git push"))
        await actor.call(SendMessage.from_text("/policy revoke git push"))
        await listener.authorize_tool_call(ShellAction("git  push"))

    async with run_actor(tmp_path, run_script) as actor:
        task = await actor.send("work")
        assert "Run: git  push" in InputRequest.from_status(task.status).question
        await actor.send(build_answer(task, "n"))


@pytest.mark.parametrize("uses_always", [True, False])
async def test_new_rule_approves_only_the_waiting_tasks_that_it_covers(tmp_path, uses_always):
    commands = ["git push", "git push", "git push --force", "git push && npm publish"]
    async with run_actor(tmp_path, *map(request_commands, commands)) as actor:
        await actor.call(AllowRule("npm publish"))
        tasks = [await actor.send("work") for _ in commands]
        await actor.call(RevokeRule("npm publish"))
        await actor.call(build_answer(tasks[0], "always") if uses_always else AllowRule("git push"))
        active_tasks = actor.context.task_manager.active_tasks
        async with asyncio.timeout(30):
            while len(active_tasks) > 2:
                await asyncio.sleep(0.01)
        assert {task.id: task.state for task in active_tasks.values()} == {
            task.id: TaskState.INPUT_REQUIRED for task in tasks[2:]
        }


async def test_check_follows_the_policy_and_the_stored_rules(tmp_path):
    async with run_actor(tmp_path) as actor:
        assert (await call_json(actor, CheckCommand("ls")))["decision"] == "allow"
        check = await call_json(actor, CheckCommand("git push"))
        assert (check["decision"], check["rules"]) == ("ask", ["git push"])
        assert (await call_json(actor, AllowRule(" git   'push' ")))["added"] == ["git push"]
        assert (await call_json(actor, AllowRule("git push")))["added"] == []
        check = await call_json(actor, CheckCommand("git push"))
        assert (check["decision"], check["reason"]) == ("allow", 'Stored rules allow it: "git push".')
        assert (await call_json(actor, RevokeRule("git  push")))["revoked"] == ["git push"]
        assert (await call_json(actor, CheckCommand("git push")))["decision"] == "ask"


async def test_rule_under_the_ask_policy_allows_only_the_whole_command(tmp_path):
    async with run_actor(tmp_path, policy="ask") as actor:
        for rule in ("git push", "touch a"):
            assert (await call_json(actor, AllowRule(rule)))["added"] == [rule]
        for command in ("git push && touch b", "touch a > b", "touch a\ntouch b", "X=1 touch a"):
            assert (await call_json(actor, CheckCommand(command)))["decision"] == "ask"
        assert (await call_json(actor, CheckCommand(" touch  a\n")))["decision"] == "allow"
        assert (await call_json(actor, CheckCommand("write /etc/hosts")))["rules"] == []


async def test_program_name_allows_no_arguments_and_says_so(tmp_path):
    async with run_actor(tmp_path) as actor:
        assert "not a prefix" in (await call_json(actor, AllowRule("ssh")))["warning"]
        assert (await call_json(actor, CheckCommand("ssh server.invalid")))["decision"] == "ask"


async def test_rule_for_a_copy_into_a_directory_allows_no_other_write_to_it(tmp_path):
    async with run_actor(tmp_path) as actor:
        await actor.call(AllowRule("cp -r docs/. ../state"))
        assert (await call_json(actor, CheckCommand("cp -r docs/. ../state")))["decision"] == "allow"
        for command in ("cp policy_rules.json ../state", "cp -r other/. ../state", "mv ../state moved"):
            assert (await call_json(actor, CheckCommand(command)))["decision"] == "ask"


async def test_always_after_the_turn_ended_leaves_no_grant_that_outlasts_the_rule(tmp_path):
    async def repeat_call(listener):
        await listener.authorize_tool_call(ShellAction("git push"))
        await actor.call(RevokeRule("git push"))
        await listener.authorize_tool_call(ShellAction("git push"))

    async with run_actor(tmp_path, request_commands("git push"), request_commands(), repeat_call) as actor:
        task = await actor.send("work")
        await actor.send("other work")  # ends the suspended turn
        task = await actor.send(build_answer(task, "always"))
        assert task.status.state is TaskState.INPUT_REQUIRED
        await actor.send(build_answer(task, "n"))


async def test_rule_does_not_override_the_read_only_policy(tmp_path):
    async with run_actor(tmp_path, policy="read-only") as actor:
        assert "no effect" in (await call_json(actor, AllowRule("git push")))["warning"]
        assert (await call_json(actor, CheckCommand("git push")))["decision"] == "deny"


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (AllowRule("*"), "too broad"),
        (AllowRule("git push *"), "too broad"),
        (AllowRule("write /etc/**"), "too broad"),
        (AllowRule("write /"), "too broad"),
        (AllowRule("write ~"), "too broad"),
        (AllowRule("fetch example.com"), "with a scheme"),
        (AllowRule("git"), "never match"),
        (AllowRule("echo 'unclosed"), "can't be parsed"),
        (AllowRule(" "), "empty"),
        (AllowRule("git push " + "a" * 20_000), "longer than"),
        (AllowRule(f"dropdb {TOKEN}"), "secret"),
        (RevokeRule("git push"), 'No rule "git push" is stored'),
        (RevokeRule("'"), "is stored"),
        (CheckCommand(""), "empty"),
    ],
)
async def test_invalid_input_is_refused_with_its_cause(tmp_path, operation, message):
    async with run_actor(tmp_path) as actor:
        with pytest.raises(YakError, match=message):
            await actor.call(operation)
        assert await call_json(actor, ListRules()) == []
