"""Tasks in worktrees, and applying and discarding their changes, on the real runtime."""

from pathlib import Path

from tests.support.agent import get_input_request
from tests.support.host import get_task_state, run_git
from tests.support.model_server import TextReply, ToolCall, call_shell
from tests.support.terminal import spawn_on_terminal

FILES = {"a.txt": "one\n", ".gitignore": "*.log\n"}


def get_worktree_error(agent, *arguments, expect):
    """Assert that `yakctl worktree ARGUMENTS` exits with `expect`, and return its error message."""
    return agent.run_yakctl_json("worktree", *arguments, expect=expect)["error"]["message"]


def get_worktree_path(agent):
    (worktree,) = agent.run_slash_command("/worktree list")["worktrees"]
    return Path(worktree["path"])


def test_tasks_share_the_standing_worktree_until_it_is_applied(create_agent):
    agent = create_agent("--worktree", "--worktree-setup", "echo ready > set-up.txt", files=FILES)
    file = agent.workspace / "a.txt"
    file.write_text("dirty\n")
    assert get_task_state(agent.run_task(call_shell("cat set-up.txt >> a.txt"), TextReply("Done."))) == "COMPLETED"
    write_call = ToolCall("create", path=str(get_worktree_path(agent) / "tool.log"), file_text="tool\n")
    assert get_task_state(agent.run_task(write_call, call_shell("git add a.txt"), TextReply("Done."))) == "COMPLETED"
    assert file.read_text() == "dirty\n"
    assert "\n dirty\n+ready\n" in agent.host.run_program("yakctl", "worktree", "diff", cwd=agent.workspace).stdout

    apply_result = agent.run_yakctl_json("worktree", "apply")
    assert apply_result["files"] == ["a.txt", "tool.log"]
    assert file.read_text() == "dirty\nready\n"
    assert run_git(agent.workspace, "status", "--short") == " M a.txt\n"
    assert agent.run_slash_command("/worktree")["worktrees"] == []

    file.write_text("later\n")
    assert get_task_state(agent.run_task(call_shell("cp a.txt b.txt"), TextReply("Done."))) == "COMPLETED"
    assert (get_worktree_path(agent) / "b.txt").read_text() == "later\n"
    assert agent.run_slash_command("/worktree apply")["files"] == ["b.txt"]
    assert (agent.workspace / "tool.log").read_text() == "tool\n"


def test_task_worktree_is_discarded_only_after_confirmation(create_agent):
    agent = create_agent(files=FILES)
    task = agent.run_yakctl_json(
        "run", "--worktree", agent.add_script(call_shell("echo agent > a.txt"), TextReply("Done."))
    )
    worktree_path = get_worktree_path(agent)
    (agent.workspace / "a.txt").write_text("user\n")
    assert "a.txt" in get_worktree_error(agent, "apply", task["id"], expect=4)
    assert "--yes" in get_worktree_error(agent, "discard", expect=4)
    agent.run_yakctl_json("remove", agent.id)
    agent.run_yakctl_json("add", agent.workspace, "--policy", "read-only")
    assert "read-only" in get_worktree_error(agent, "discard", "--yes", expect=4)
    agent.run_yakctl_json("set", agent.id, "--policy", "guarded")
    for answer, exit_code in ("n", 4), ("y", 0):
        assert (worktree_path / "a.txt").read_text() == "agent\n"
        with spawn_on_terminal(agent.host, "worktree", "discard", "-a", agent.id) as (process, terminal):
            terminal.read_until("for good?")
            terminal.send_keys(f"{answer}\n")
            assert process.wait(60) == exit_code
    assert not worktree_path.exists()
    assert len(run_git(agent.workspace, "worktree", "list").splitlines()) == 1
    assert (agent.workspace / "a.txt").read_text() == "user\n"


def test_write_to_the_workspace_needs_approval_and_an_open_task_blocks_discard(create_agent):
    agent = create_agent("--worktree", files=FILES)
    target = agent.workspace / "new.txt"
    for write_call in ToolCall("create", path=str(target), file_text="x"), call_shell(f"echo x > {target}"):
        task = agent.run_task(write_call, TextReply("Done."))
        assert "outside the workspace" in get_input_request(task)["question"]
        assert task["id"] in agent.post_parts([{"text": "/worktree discard --yes"}]).json()["error"]["message"]
        with spawn_on_terminal(agent.host, "worktree", "discard", "-a", agent.id) as (process, terminal):
            assert "for good?" not in terminal.read_until("still uses the worktree")
            assert process.wait(60) == 4
        agent.cancel_task(task)
    assert not target.exists()
    assert "may not" in agent.run_yakctl_json("ask", "/worktree apply", expect=4)["error"]["message"]
    assert agent.run_slash_command("/worktree discard")["discarded"]


def test_undo_reverts_a_worktree_apply(create_agent):
    agent = create_agent(files=FILES)
    commit_command = "git -c user.name=Test -c user.email=test@example.invalid commit -am Change"
    agent.run_task(call_shell(f"echo two > a.txt && {commit_command}"), TextReply("Done."), metadata={"worktree": True})
    assert agent.run_slash_command("/worktree apply")["commit"]
    assert (agent.workspace / "a.txt").read_text() == "two\n"
    assert agent.run_slash_command("/undo")["restored"] == ["a.txt"]
    assert run_git(agent.workspace, "status", "--short") == ""
