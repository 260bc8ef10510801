"""A task's commands and checks run the toolchain of the terminal that sent it or registered its agent."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.host import BIN_DIRECTORY, build_message, create_repository, get_result_text, get_task_state
from tests.support.model_server import Barrier, TextReply, ToolCall, call_shell, echo_tool_result
from tests.support.toolchains import create_toolchain, run_in_terminal

PRINT_VERSION = call_shell("node --version")


def run_task(agent, env, *replies, command="run", flags=(), cwd=None, expect=0):
    arguments = (command, "-a", agent.id, *flags, agent.add_script(*replies))
    return run_in_terminal(agent.host, env, *arguments, cwd=cwd or agent.workspace, expect=expect)


def test_each_task_gets_its_terminals_toolchain_from_one_runtime(create_agent, tmp_path):
    agent = create_agent("--policy", "open")
    show_environment = call_shell('echo "$(node --version) java=$JAVA_HOME token=$NPM_TOKEN tag=$YAK_ACTOR"')
    first_env = create_toolchain(tmp_path / "it's 1") | {"JAVA_HOME": str(tmp_path), "NPM_TOKEN": "hush"}
    first = run_task(agent, first_env, show_environment, echo_tool_result)
    second = run_task(agent, create_toolchain(tmp_path / "v2"), show_environment, echo_tool_result)
    assert f"node it's 1 java={tmp_path} token= " in get_result_text(first)
    assert "node v2 java= token= " in get_result_text(second)
    tags = {get_result_text(task).split("tag=")[1].split()[0] for task in (first, second)}
    assert len(tags) == 1  # each runtime has its own tag


def test_concurrent_tasks_keep_their_own_toolchains(create_agent, tmp_path):
    agent = create_agent("--policy", "open")
    barrier = Barrier()
    replies = (PRINT_VERSION, [barrier, PRINT_VERSION], echo_tool_result)
    executor = ThreadPoolExecutor()
    edit_future = executor.submit(run_task, agent, create_toolchain(tmp_path / "edit"), *replies)
    executor.shutdown(wait=False)
    assert barrier.reached.wait(60)
    question_env = create_toolchain(tmp_path / "question")
    question = run_task(agent, question_env, call_shell("which node"), echo_tool_result, command="ask")
    barrier.release.set()
    assert f"{tmp_path}/question/bin/node" in get_result_text(question)
    assert "node edit" in get_result_text(edit_future.result())


def test_setup_checks_and_acceptance_use_the_toolchain(create_agent, tmp_path):
    log = tmp_path / "log"
    flags = ["--policy", "open", "--check", f"node check >> {log}", "--worktree-setup", f"node setup >> {log}"]
    agent = create_agent(*flags)
    replies = (call_shell("echo 1 > new.txt"), TextReply("Done."))
    flags = ["--worktree", "--accept", f"node accept >> {log}"]
    run_task(agent, create_toolchain(tmp_path / "v1"), *replies, flags=flags)
    assert log.read_text().splitlines() == [f"node v1 {step}" for step in ("setup", "check", "check", "accept")]


def test_baseline_is_reused_only_with_the_same_toolchain(create_agent, tmp_path):
    log = tmp_path / "log"
    agent = create_agent("--policy", "open", "--check", f"node >> {log}")
    old_env = create_toolchain(tmp_path / "old")
    for index, env in enumerate([old_env, old_env, create_toolchain(tmp_path / "new")]):
        create_file = ToolCall("create", path=str(agent.workspace / f"{index}.txt"), file_text="x")
        run_task(agent, env, create_file, TextReply("Done."))
    assert log.read_text().splitlines() == ["node old"] * 3 + ["node new"] * 2


def test_toolchain_survives_a_pause_and_a_restart_and_stays_private(create_agent, tmp_path):
    agent = create_agent("--policy", "open")
    question = ToolCall("ask_user", question="Which version?")
    replies = (lambda request: PRINT_VERSION if "the latest" in request.prompt else question, echo_tool_result)
    task = run_task(agent, create_toolchain(tmp_path / "sender"), *replies, expect=3)
    agent.run_yakctl_json("restart", agent.id)
    run_in_terminal(
        agent.host, create_toolchain(tmp_path / "other"), "reply", task["id"], "the latest", cwd=agent.workspace
    )
    task = agent.wait_for_state(task, "COMPLETED")
    assert "node sender" in get_result_text(task)
    assert str(tmp_path) not in json.dumps(task)


def test_http_task_uses_the_registered_toolchain_until_it_is_refreshed(create_agent, tmp_path):
    agent = create_agent()
    agent.workspace = create_repository(tmp_path / "registered")
    agent.id = run_in_terminal(agent.host, create_toolchain(tmp_path / "v1"), "add", agent.workspace)["id"]
    offered = {"toolchain": {"variables": create_toolchain(tmp_path / "offered")}}

    def get_version():
        message = build_message(agent.add_script(PRINT_VERSION, echo_tool_result), metadata=offered)
        response = agent.host.http.post(f"/agents/{agent.id}/message:send", json={"message": message, **offered})
        return get_result_text(response.json()["task"])

    assert "node v1" in get_version()
    info = run_in_terminal(agent.host, create_toolchain(tmp_path / "v2"), "toolchain", "-a", agent.id, "--refresh")
    assert (info["source"], info["programs"]["node"]) == ("terminal", f"{tmp_path}/v2/bin/node")
    assert "node v2" in get_version()
    assert agent.run_yakctl_json("toolchain", "--reset")["source"] == "host"
    assert "node v" not in get_version()


def test_agents_shell_cannot_refresh_the_toolchain(create_agent):
    agent = create_agent("--policy", "open")
    yakctl = BIN_DIRECTORY / "yakctl"
    task = agent.run_task(call_shell(f"env -u YAK_ACTOR {yakctl} toolchain --refresh"), echo_tool_result)
    assert "Only a person may" in get_result_text(task)


def test_another_projects_virtual_environment_is_not_used(create_agent, tmp_path):
    owner = create_agent("--policy", "open")
    other = create_agent("--policy", "open")
    prefix = owner.workspace / ".venv"
    subprocess.run(["python3", "-m", "venv", "--without-pip", prefix], check=True)
    env = create_toolchain(tmp_path / "v1")
    env = {"PATH": f"{prefix}/bin:{env['PATH']}", "VIRTUAL_ENV": str(prefix)}
    replies = (call_shell('which python3; echo "env=$VIRTUAL_ENV"; node'), echo_tool_result)
    owner_output = get_result_text(run_task(owner, env, *replies))
    other_task = run_task(other, env, *replies, cwd=owner.workspace)
    assert f"{prefix}/bin/python3\nenv={prefix}\nnode v1" in owner_output
    assert get_task_state(other_task) == "COMPLETED"
    assert str(prefix) not in get_result_text(other_task)
    assert "node v1" in get_result_text(other_task)


def test_sandboxed_commands_and_checks_use_the_toolchain(create_agent):
    agent = create_agent("--sandbox", "--policy", "open", "--check", "node --version | grep sandboxed")
    env = create_toolchain(Path(agent.host.env["HOME"], "tools/sandboxed"))
    Path(agent.host.env["HOME"], "tools/sandboxed/credentials").write_text("private")
    replies = (call_shell("node --version | tee new.txt; cat ~/tools/sandboxed/credentials"), echo_tool_result)
    task = run_task(agent, env, *replies, flags=["--accept", "node --version | grep sandboxed"], expect=None)
    if "sandbox cannot run here" in json.dumps(task):
        pytest.skip("The sandbox cannot run here.")
    assert "node sandboxed" in get_result_text(task)
    assert "private" not in get_result_text(task)
    assert get_task_state(task) == "COMPLETED", task["status"]
