"""`yakctl diff`, `undo` and `checkpoint`, and their slash commands."""

import subprocess

from tests.support.host import BIN_DIRECTORY
from tests.support.model_server import TextReply, call_shell


def read_yakctl_stdout(agent, *arguments):
    """Run `yakctl` in the agent's workspace and return its stdout as bytes, with no newline translation."""
    command = [BIN_DIRECTORY / "yakctl", *arguments]
    return subprocess.run(command, env=agent.host.env, cwd=agent.workspace, capture_output=True, check=True).stdout


def test_task_changes_are_diffed_undone_and_redone(create_agent):
    agent = create_agent("--policy", "open", files={"a": "1\n", "b": "1\n"})
    (agent.workspace / "mine").write_text("user\n")
    assert agent.run_yakctl_json("checkpoint", "before lunch")["label"] == "before lunch"
    task = agent.run_task(call_shell(r"printf '\033[1m2\r\n' > a; echo 2 > b"), TextReply("Done."))
    patch = read_yakctl_stdout(agent, "diff", task["id"][-8:])
    assert b"+\x1b[1m2\r\n" in patch
    subprocess.run(["git", "apply", "--check", "--reverse"], cwd=agent.workspace, input=patch, check=True)
    assert [file["path"] for file in agent.run_yakctl_json("diff")["files"]] == ["a", "b", "mine"]

    undo_result = agent.run_yakctl_json("undo")
    assert (undo_result["restored"], (agent.workspace / "a").read_text()) == (["a", "b"], "1\n")
    assert "task, undone" in read_yakctl_stdout(agent, "checkpoint", "--list").decode()
    assert agent.run_slash_command(f"/undo {undo_result['checkpoint']}")["restored"] == ["a", "b"]
    (agent.workspace / "b").write_text("user\n")
    undo_result = agent.run_yakctl_json("undo", "before lunch", expect=4)
    assert undo_result["restored"] == ["a"]
    assert undo_result["refused"] == ["b"]
    assert (agent.workspace / "b").read_text() == "user\n"

    agent.run_yakctl_json("diff", "nothing", expect=5)
    agent.run_yakctl_json("undo", "", expect=2)
    agent.run_yakctl_json("set", agent.id, "--policy", "read-only")
    assert agent.run_yakctl_json("undo", undo_result["checkpoint"], expect=4)["error"]["reason"] == "FORBIDDEN"


def test_undo_of_a_worktree_agent_reverts_its_worktree(create_agent):
    agent = create_agent("--policy", "open", "--worktree", files={"a": "1\n"})
    agent.run_yakctl_json("undo", expect=5)
    agent.run_task(call_shell("echo 2 > a"), TextReply("Done."))
    assert "+2\n" in agent.run_slash_command("/diff")["patch"]
    assert agent.run_slash_command("/undo")["restored"] == ["a"]
    assert agent.run_slash_command("/diff")["files"] == []


def test_diff_of_the_maximum_size_is_complete(create_agent):
    agent = create_agent(files={"a": "1\n"})
    (agent.workspace / "big").write_text('"é"\n' * 1_350_000)
    assert read_yakctl_stdout(agent, "diff").count('+"é"\n'.encode()) == 1_350_000


def test_undo_of_a_worktree_apply_reverts_the_workspace_and_leaves_no_journal(create_agent):
    agent = create_agent("--worktree", files={"a": "1\n"})
    agent.run_task(call_shell("echo 2 > a"), TextReply("Done."))
    apply_result = agent.run_slash_command("/worktree apply")
    assert not list(agent.host.state_directory.glob(f"agents/{agent.id}-*/journals/standing"))
    assert agent.run_slash_command(f"/undo {apply_result['checkpoint']}")["restored"] == ["a"]
    assert (agent.workspace / "a").read_text() == "1\n"
