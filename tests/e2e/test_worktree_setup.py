"""The automatic set-up of a worktree from its lock files, with the real uv and npm."""

import shutil
from pathlib import Path

import psutil
import pytest
from msgspec import convert

from tests.support.agent import get_input_request
from tests.support.artifacts import get_receipt
from tests.support.host import get_task_state, read_tree, run_git, wait_until, write_files
from tests.support.locked_projects import write_npm_project, write_uv_project
from tests.support.model_server import TextReply, call_shell
from yak.actors.commits.message import build_commit_message
from yak.actors.execution.setup.dependency_setup import MAX_INSTALL_COUNT
from yak.actors.execution.turns.failed_commands import RERUN_INSTRUCTION
from yak.supervisor.forges.pull_requests import format_body
from yak.wire.models.receipts import Receipt


def commit_all(agent):
    run_git(agent.workspace, "add", "-A")
    run_git(agent.workspace, "commit", "-qm", "Add the project")


def list_setup_commands(agent, task):
    entries = agent.run_yakctl_json("show", task["id"], "--transcript")
    return [entry["command"].partition(" --p")[0] for entry in entries if entry["tool"] == "worktree-setup"]


def test_uv_project_checks_its_own_code_and_keeps_the_active_environment(create_agent, tmp_path, monkeypatch):
    agent = create_agent()
    write_uv_project(agent.workspace, agent.host.env)
    commit_all(agent)
    environment = tmp_path / "environment"
    (agent.workspace / ".venv").rename(environment)
    (agent.workspace / ".venv").symlink_to(environment)  # `.venv/` does not ignore a link, so it is copied
    expected = read_tree(environment)
    env = agent.host.env | {"VIRTUAL_ENV": str(environment), "PATH": f"{environment}/bin:{agent.host.env['PATH']}"}
    monkeypatch.setattr(agent.host, "env", env)
    task = agent.run_yakctl_json("run", "--script", "echo '# note' >> src/app.py")
    receipt = get_receipt(task)
    assert (receipt["verdict"], [file["path"] for file in receipt["files"]]) == ("verified", ["src/app.py"])
    script = "echo 'VALUE = 2' >> src/app.py"
    task = agent.run_yakctl_json("run", "--base", "HEAD", "--script", script, expect=None)
    assert get_receipt(task)["verdict"] == "broken"
    assert read_tree(environment) == expected


def test_npm_subproject_reuses_only_unmodified_packages_and_keeps_the_hooks(create_agent):
    agent = create_agent()
    project = agent.workspace / "web"
    write_files(project, {"hooks.js": 'require("./install-hook.js")', "install-hook.js": INSTALL_HOOK})
    write_npm_project(project, agent.host.env, prepare="node hooks.js")
    commit_all(agent)
    arguments = ("run", "--base", "HEAD", "--script", "test -e web/prepared && echo '// note' >> web/app.js")
    for command in "npm install --no-save", "npm ci":
        task = agent.run_yakctl_json(*arguments)
        assert list_setup_commands(agent, task) == [f"cd web && {command}"]
        receipt = get_receipt(task)
        assert (receipt["verdict"], [file["path"] for file in receipt["files"]]) == ("verified", ["web/app.js"])
        (project / "node_modules/dependency0/module0.js").write_text("module.exports = 2;\n")
    assert not (agent.workspace / ".git/hooks/pre-commit").exists()


INSTALL_HOOK = """
const hooks = require("child_process").execSync("git rev-parse --git-path hooks").toString().trim();
require("fs").writeFileSync(`${hooks}/pre-commit`, "");
require("fs").writeFileSync("prepared", "");
"""


def test_failed_install_is_reported_and_the_task_goes_on(create_agent):
    agent = create_agent()
    write_npm_project(agent.workspace, agent.host.env)
    shutil.rmtree(agent.workspace / "node_modules")
    (agent.workspace / "package-lock.json").write_text("{")
    prompt = agent.add_script(call_shell("echo '// note' >> app.js"), TextReply("Done."))
    task = agent.run_yakctl_json("run", "--worktree", prompt)
    receipt = get_receipt(task)
    assert get_task_state(task) == "COMPLETED"
    assert receipt["verdict"] != "verified"
    warning = "The worktree was not set up from package-lock.json: `npm ci"
    assert any(reason.startswith(warning) for reason in receipt["reasons"])
    assert any(warning in str(request.body) for request in agent.model.requests)
    assert "npm error" in " ".join(receipt["reasons"])
    message = build_commit_message(prompt, ["app.js"], convert(receipt, Receipt))
    for published_text in (message, format_body(message, convert(receipt, Receipt))):
        assert "was not set up" in " ".join(published_text.split())
        assert "npm error" not in " ".join(published_text.split())


def test_install_script_that_the_policy_questions_needs_approval(create_agent):
    agent = create_agent()
    write_npm_project(agent.workspace, agent.host.env, postinstall="touch installed && git push")
    task = agent.run_task(TextReply("Done."), metadata={"worktree": True})
    assert "npm ci" in str(get_input_request(task))
    agent.run_yakctl_json("reply", task["id"], "no")
    assert get_task_state(agent.wait_for_state(task, "COMPLETED")) == "COMPLETED"
    assert list_setup_commands(agent, task) == []


def test_setup_is_skipped_or_left_to_the_next_task(create_agent):
    agent = create_agent("--worktree-setup", "none")
    write_npm_project(agent.workspace, agent.host.env)
    assert list_setup_commands(agent, agent.run_yakctl_json("run", "--script", "true")) == []
    agent.run_yakctl_json("set", agent.id, "--worktree-setup", "")
    assert list_setup_commands(agent, agent.run_yakctl_json("run", "--script", "true", "--no-checks")) == []
    agent.run_yakctl_json("set", agent.id, "--worktree", "--policy", "read-only")
    assert list_setup_commands(agent, agent.run_task(TextReply("Done."))) == []
    agent.run_yakctl_json("set", agent.id, "--policy", "guarded")
    assert list_setup_commands(agent, agent.run_task(TextReply("Done."))) == ["npm install --no-save"]
    worktree = agent.run_slash_command("/worktree list")["worktrees"][-1]
    assert Path(worktree["path"], "node_modules/dependency0").is_dir()
    assert list_setup_commands(agent, agent.run_task(TextReply("Done."))) == []


def test_subproject_is_installed_when_a_call_first_needs_it(create_agent):
    agent = create_agent()
    for name in "api", "web", "unused":
        write_npm_project(agent.workspace / name, agent.host.env)
    commit_all(agent)
    steps = call_shell("echo '// note' >> api/app.js"), call_shell("echo 'module.exports = 1;' > web/app.js")
    task = agent.run_task(*steps, TextReply("Done."), metadata={"worktree": True})
    assert list_setup_commands(agent, task) == [f"cd {name} && npm install --no-save" for name in ("api", "web")]
    receipt = get_receipt(task)
    assert (receipt["verdict"], [file["path"] for file in receipt["files"]]) == (
        "verified",
        ["api/app.js", "web/app.js"],
    )


@pytest.mark.skipif(not shutil.which("go"), reason="go is not installed.")
def test_install_limit_applies_to_each_step(create_agent):
    agent = create_agent()
    names = [f"p{index:02}" for index in range(MAX_INSTALL_COUNT + 2)]
    for name in names:
        write_files(agent.workspace / name, {"go.mod": "module app\n", "go.sum": ""})
    commit_all(agent)
    steps = map(call_shell, [f"cd {names[-1]} && ls", "python3 a.py", "python3 b.py", "python3 c.py"])
    task = agent.run_task(*steps, TextReply("Done."), metadata={"worktree": True})
    assert list_setup_commands(agent, task) == [f"cd {name} && go mod download" for name in (names[-1], *names[:-2])]
    assert RERUN_INSTRUCTION not in str(agent.model.get_last_request().body)  # a failure would install no more
    assert f"not set up from {names[-2]}/go.sum: the limit" in str(task)


def test_deferred_install_that_a_kill_interrupts_is_rolled_back_and_run_again(create_agent, tmp_path):
    agent = create_agent()
    write_npm_project(agent.workspace / "web", agent.host.env)
    commit_all(agent)
    marker = tmp_path / "started"
    first_run = f"rm -r node_modules/*; echo >> package-lock.json; touch {marker}; exec sleep 543"
    write_files(tmp_path, {"npm": f'#!/bin/sh\n[ -e {marker} ] && exec {shutil.which("npm")} "$@"\n{first_run}\n'})
    (tmp_path / "npm").chmod(0o755)
    env = agent.host.env | {"PATH": f"{tmp_path}:{agent.host.env['PATH']}"}
    with agent.host.spawn_yakctl("run", "-a", agent.id, "--script", "echo '// note' >> web/app.js", env=env):
        wait_until(marker.exists, 60)
    (task,) = agent.host.http.get(f"/agents/{agent.id}/tasks").json()["tasks"]
    psutil.Process(agent.host.get_agent(agent.id)["pid"]).kill()
    assert get_receipt(agent.wait_for_state(task, "COMPLETED", "FAILED"))["verdict"] == "verified"
    assert agent.run_slash_command("/worktree apply")["files"] == ["web/app.js"]


def test_subproject_on_the_path_is_installed_before_the_task(create_agent, monkeypatch):
    agent = create_agent()
    write_npm_project(agent.workspace / "web", agent.host.env)
    commit_all(agent)
    programs = agent.workspace / "web/node_modules/.bin"
    programs.mkdir(exist_ok=True)
    monkeypatch.setattr(agent.host, "env", agent.host.env | {"PATH": f"{programs}:{agent.host.env['PATH']}"})
    task = agent.run_yakctl_json("run", "--script", "echo note > notes.txt")
    assert len(list_setup_commands(agent, task)) == 1


@pytest.mark.parametrize("uses_script", [False, True])
def test_check_that_computes_the_path_of_a_subproject_keeps_its_verdict(create_agent, uses_script):
    agent = create_agent("--check", "python3 -m unittest", "--max-repairs", "0")
    write_npm_project(agent.workspace / "web", agent.host.env)
    shutil.rmtree(agent.workspace / "web/node_modules")
    write_files(agent.workspace, {"test_app.py": INDIRECT_TEST, "values.py": "VALUE = 1\n", ".gitignore": "*.pyc\n"})
    commit_all(agent)
    command = "sed -i s/1/2/ values.py"
    if uses_script:
        task = agent.run_yakctl_json("run", "--script", command, expect=None)
    else:
        task = agent.run_task(call_shell(command), TextReply("Done."), metadata={"worktree": True})
    receipt = get_receipt(task)
    assert (receipt["verdict"], [check["before"] for check in receipt["checks"]]) == ("broken", ["passed"])


@pytest.mark.parametrize("next_steps", [[], [call_shell("cat values.py")]])
def test_model_is_told_to_repeat_a_command_that_failed_with_pending_installs(create_agent, next_steps):
    agent = create_agent()
    write_npm_project(agent.workspace / "web", agent.host.env)
    shutil.rmtree(agent.workspace / "web/node_modules")
    write_files(agent.workspace, {"test_app.py": INDIRECT_TEST, "values.py": "VALUE = 1\n", ".gitignore": "*.pyc\n"})
    commit_all(agent)
    run_tests = call_shell("python3 -m unittest")
    steps = [run_tests, *next_steps, run_tests] if next_steps else [run_tests]  # a further turn starts them again
    task = agent.run_task(*steps, TextReply("Done."), metadata={"worktree": True})
    entries = agent.run_yakctl_json("show", task["id"], "--transcript")
    assert [entry["exitCode"] for entry in entries if entry["command"] == "python3 -m unittest"][:2] == [1, 0]
    assert str(agent.model.get_last_request().body).count(RERUN_INSTRUCTION) == 1


INDIRECT_TEST = """
import os
import unittest
import values

class AppTest(unittest.TestCase):
    def test_value(self):
        self.assertTrue(os.path.isdir("bew"[::-1] + "/node_modules/dependency0"))
        self.assertEqual(values.VALUE, 1)
"""
