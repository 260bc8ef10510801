"""`yakctl policy` and the answer `always`, against a real host."""

import subprocess
from pathlib import Path

from tests.support.agent import get_input_request
from tests.support.approvals import script_commands
from tests.support.host import BIN_DIRECTORY, get_result_text, get_task_state
from tests.support.model_server import TextReply, call_shell, echo_tool_result
from tests.support.terminal import spawn_on_terminal

EXIT_INPUT_REQUIRED = 3
EXIT_REFUSED = 4
EXIT_NOT_FOUND = 5


def test_rules_belong_to_one_agent_and_survive_a_restart(create_agent):
    agent = create_agent("--backend", "echo")
    other_agent = create_agent("--backend", "echo")
    assert agent.run_yakctl_json("policy", "allow", "git push")["added"] == ["git push"]
    agent.run_yakctl_json("restart", agent.id)
    assert agent.run_yakctl_json("policy", "list") == ["git push"]
    assert agent.run_slash_command("/policy list") == {"rules": ["git push"]}
    assert agent.run_yakctl_json("policy", "check", "git push")["decision"] == "allow"
    assert agent.run_slash_command("/policy check git push --force")["decision"] == "ask"
    assert agent.run_yakctl_json("policy", "check", "git push", "-a", other_agent.id)["decision"] == "ask"

    completion_env = {"_YAKCTL_COMPLETE": "bash_complete", "COMP_WORDS": "yakctl policy revoke g", "COMP_CWORD": "3"}
    completion = subprocess.run(
        [BIN_DIRECTORY / "yakctl"], env=agent.host.env | completion_env, cwd=agent.workspace, capture_output=True
    )
    assert completion.stdout == b"plain,git push\n"

    assert agent.run_yakctl_json("policy", "revoke", "git", "push")["revoked"] == ["git push"]
    agent.run_yakctl_json("policy", "revoke", "git push", expect=EXIT_NOT_FOUND)


def test_always_at_the_prompt_and_by_reply_applies_to_later_tasks(create_agent):
    agent = create_agent("--policy", "ask")
    with spawn_on_terminal(agent.host, "run", script_commands(agent, "a", "b"), "-a", agent.id) as (process, terminal):
        output = terminal.read_until("`deny`): ")
        assert "|   touch a" in output
        assert "3. always" in output
        terminal.send_keys("ALWAYS\n")
        terminal.read_until("`deny`): ")
        terminal.send_keys("y\n")
        terminal.read_until("Done.")
        assert process.wait(60) == 0
    for name in "ab":
        (agent.workspace / name).unlink()

    task = agent.send(script_commands(agent, "a", "b"))
    assert get_input_request(task)["rules"] == ["touch b"]
    agent.run_yakctl_json("reply", task["id"], "always", "--request", "stale", expect=EXIT_REFUSED)
    assert agent.run_yakctl_json("inbox", "-a", agent.id)[0]["rules"] == ["touch b"]
    assert get_task_state(agent.run_yakctl_json("reply", task["id"], "always")) == "COMPLETED"
    assert agent.run_yakctl_json("policy", "list") == ["touch a", "touch b"]


def test_always_applies_to_an_acceptance_command_in_a_worktree(create_agent):
    agent = create_agent("--policy", "ask")
    arguments = ("run", agent.add_script(TextReply("Done.")), "--worktree", "--accept", "test -f README.md")
    task = agent.run_yakctl_json(*arguments, expect=EXIT_INPUT_REQUIRED)
    assert get_task_state(agent.run_yakctl_json("reply", task["id"], "always")) == "COMPLETED"
    assert get_task_state(agent.run_yakctl_json(*arguments)) == "COMPLETED"


def test_agent_cannot_add_a_rule_from_its_shell(create_agent):
    agent = create_agent("--policy", "open")
    command = f"YAK_HOME={agent.host.env['YAK_HOME']} {BIN_DIRECTORY}/yakctl policy allow 'git push'"
    assert "Only a person" in get_result_text(agent.run_task(call_shell(command), echo_tool_result))
    assert agent.run_yakctl_json("policy", "list") == []


def test_no_rule_and_no_default_lets_an_agent_write_the_rule_file(create_agent):
    agent = create_agent("--backend", "echo")
    assert agent.run_yakctl_json("policy", "list") == []
    (agent_directory,) = Path(agent.host.env["YAK_HOME"], "agents").glob(f"{agent.id}-*")
    check = agent.run_yakctl_json("policy", "check", f"echo x > {agent_directory}/policy_rules.json")
    assert (check["decision"], check["rules"]) == ("ask", [])
