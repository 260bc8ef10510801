"""Worktrees on a real host: the stash, branches, and a SIGKILL during an apply."""

import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from tests.support.agent import AgentClient, get_input_request
from tests.support.host import (
    BIN_DIRECTORY,
    HostProcess,
    get_status_text,
    get_task_state,
    run_git,
    wait_until,
    write_files,
)
from tests.support.model_server import TextReply, ToolCall, call_shell

SET_IDENTITY_COMMAND = "git config user.name Test && git config user.email test@example.invalid"


def stash_user_edit(agent):
    """Stash an edit in the agent's workspace and return the output of `git stash list`."""
    subprocess.run(SET_IDENTITY_COMMAND, shell=True, cwd=agent.workspace, check=True)
    write_files(agent.workspace, {"a.txt": "user\n"})
    run_git(agent.workspace, "stash")
    return run_git(agent.workspace, "stash", "list")


def test_script_in_a_worktree_cannot_pop_the_user_stash(create_agent):
    agent = create_agent("--policy", "open", files={"a.txt": "one\n", "lint.sh": "git stash && ls; git stash pop\n"})
    stash_list = stash_user_edit(agent)
    command = "sh lint.sh; git switch -c feature && git commit --allow-empty -m Feature"
    task = agent.run_task(call_shell(command), TextReply("Done."), metadata={"worktree": True})
    assert get_task_state(task) == "COMPLETED"
    assert run_git(agent.workspace, "log", "-1", "--format=%s", "feature") == "Feature\n"
    assert agent.run_slash_command("/worktree discard")["discarded"]
    assert run_git(agent.workspace, "stash", "list") == stash_list


def test_workspace_task_needs_approval_to_pop_any_stash_entry_but_its_own(create_agent):
    agent = create_agent(files={"a.txt": "one\n"})
    stash_list = stash_user_edit(agent)
    task = agent.run_task(call_shell("git stash && ls; git stash pop"), TextReply("Done."))
    assert "stash entry" in get_input_request(task)["question"]
    agent.cancel_task(task)
    write_files(agent.workspace, {"a.txt": "dirty\n"})
    task = agent.run_task(call_shell("git stash"), call_shell("git stash pop"), TextReply("Done."))
    assert get_task_state(task) == "COMPLETED"
    assert run_git(agent.workspace, "stash", "list") == stash_list
    assert (agent.workspace / "a.txt").read_text() == "dirty\n"


def test_new_clone_during_a_task_is_named_and_the_work_can_be_applied(create_agent):
    agent = create_agent(files={"a.txt": "one\n"})
    question = ToolCall("ask_user", question="Go on?")
    task = agent.run_task(call_shell("echo two > a.txt"), question, TextReply("Done."), metadata={"worktree": True})
    origin = agent.workspace.rename(agent.workspace.with_suffix(".origin"))
    run_git(origin, "clone", "-q", ".", str(agent.workspace))
    shutil.rmtree(origin)
    agent.post_parts([{"text": "yes"}], taskId=task["id"])
    status_text = get_status_text(agent.wait_for_state(task, "COMPLETED", "FAILED"))
    (worktree,) = agent.run_slash_command("/worktree list")["worktrees"]
    assert "cloned again during the task" in status_text
    assert worktree["path"] in status_text
    assert agent.run_slash_command(f"/worktree apply {worktree['name']}")["files"] == ["a.txt"]
    assert (agent.workspace / "a.txt").read_text() == "two\n"


def test_git_works_in_a_sandboxed_worktree(copilot_runtime_path, model):
    with TemporaryDirectory(dir="/var/tmp") as root:  # the sandbox allows everything in the temporary directory
        host = HostProcess(Path(root), COPILOT_CLI_PATH=str(copilot_runtime_path), **model.env)
        with closing(host):
            agent = AgentClient(host.start(), model, "--sandbox", "--worktree", files={"a.txt": "one\n"})
            stash_list = stash_user_edit(agent)
            command = "echo two > a.txt; git stash && git stash pop && git switch -c feature && git commit -am Two"
            task = agent.run_task(call_shell(command), TextReply("Done."))
            if "sandbox cannot run here" in str(task["status"]):
                pytest.skip(get_status_text(task))
            assert run_git(agent.workspace, "show", "feature:a.txt") == "two\n"
            assert run_git(agent.workspace, "stash", "list") == stash_list


@pytest.mark.parametrize("killed_process", ["actor", "host"])
def test_killed_apply_is_rolled_back_without_a_command(copilot_host, model, killed_process):
    host = copilot_host
    agent = AgentClient(host, model, "--worktree", files={f"{index:03}.txt": "old\n" for index in range(400)})
    agent.run_task(call_shell("sed -i s/old/new/ *.txt"), TextReply("Done."))
    host.stop()
    host.start()  # the saved summary is now idle
    agent.run_slash_command("/worktree list")
    actor = psutil.Process(host.get_agent(agent.id)["pid"])

    def read_contents():
        return {path.read_text() for path in agent.workspace.glob("*.txt")}

    command = [BIN_DIRECTORY / "yakctl", "worktree", "apply", "--agent", agent.id]
    with subprocess.Popen(command, env=host.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        while read_contents() == {"old\n"}:  # the actor runs in short slices, so that it cannot finish between polls
            if actor.status() == psutil.STATUS_STOPPED:
                actor.resume()
            time.sleep(0.005)
            actor.suspend()
        assert read_contents() == {"old\n", "new\n"}
        if killed_process == "host":
            host.process.kill()
        actor.kill()
    if killed_process == "host":
        host.start()
    wait_until(lambda: read_contents() == {"old\n"}, 60)
    assert len(agent.run_slash_command("/worktree apply")["files"]) == 400
    assert read_contents() == {"new\n"}
    agent.run_slash_command("/undo")
    assert run_git(agent.workspace, "status", "--short") == ""
