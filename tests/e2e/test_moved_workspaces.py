"""A renamed or moved repository keeps its agent, and a copy does not take it."""

import shutil

import pytest

from tests.support.agent import AgentClient
from tests.support.artifacts import get_receipt
from tests.support.delegation import create_catalog
from tests.support.host import create_repository, get_result_text, get_task_state, run_git, wait_until
from tests.support.ledger_client import LedgerClient
from tests.support.model_server import TextReply, call_shell, echo_tool_result


def list_workspaces(host):
    return {agent.id: agent.workspace_path for agent in host.list_agents()}


@pytest.mark.parametrize("is_host_running", [True, False])
def test_move_keeps_undo_worktrees_conversation_and_waiting_task(copilot_host, model, is_host_running):
    host = copilot_host
    agent = AgentClient(host, model)
    agent.run_task(call_shell("echo one > direct.txt"), TextReply("Remember the zebra."))
    agent.run_yakctl_json("run", "--worktree", agent.add_script(call_shell("echo two > apart.txt"), TextReply("Done.")))
    waiting_task = agent.run_task(call_shell("pwd; git push nowhere"), echo_tool_result)
    if not is_host_running:
        host.stop()
    (host.root / "elsewhere").mkdir()
    agent.workspace = agent.workspace.rename(host.root / "elsewhere" / "renamed")
    if not is_host_running:
        host.start()

    if is_host_running:
        assert "has moved. Run `yakctl move" in host.run_program("yakctl", "list").stdout
    assert agent.run_yakctl_json("undo")["deleted"] == ["direct.txt"]
    assert list_workspaces(host) == {agent.id: str(agent.workspace)}
    host.stop()
    host.start()
    assert str(agent.workspace) in get_result_text(agent.send("approve", taskId=waiting_task["id"]))
    assert "Remember the zebra." in model.get_last_request().text
    assert agent.run_yakctl_json("worktree", "apply")["files"] == ["apart.txt"]
    assert run_git(agent.workspace, "status", "--short") == "?? apart.txt\n"
    assert len(run_git(agent.workspace, "worktree", "list").splitlines()) == 1


def test_move_during_a_command_records_no_deletion(create_agent):
    agent = create_agent("--policy", "open")
    prompt = agent.add_script(call_shell("echo one > made.txt; sleep 20"), TextReply("Done."))
    task = agent.send(prompt, wait=False)
    wait_until((agent.workspace / "made.txt").exists)
    agent.workspace = agent.workspace.rename(f"{agent.workspace}-renamed")
    agent.host.run_yakctl_json("add", agent.workspace)
    task = agent.wait_for_state(task, "FAILED")
    assert [file["path"] for file in get_receipt(task)["files"]] == ["made.txt"]
    assert "README.md" not in get_receipt(task).get("uncertain", [])
    assert agent.run_yakctl_json("undo")["deleted"] == ["made.txt"]


def test_awake_agent_is_failed_while_a_symlink_replaces_its_workspace(create_agent):
    app, library = create_catalog(create_agent, (), ())
    library.run_slash_command("/help")
    new_path = library.workspace.rename(f"{library.workspace}-moved")
    library.workspace.symlink_to(new_path)
    info = library.host.get_agent(library.id)
    assert (info["status"], "has moved" in str(info["error"]), bool(info["pid"])) == ("failed", True, True)
    ledger = LedgerClient(app.host)
    request = ledger.wait_for_request(ledger.create_request(app.id, library.id))
    assert "has moved" in request["history"][-1]["text"]

    library.workspace.unlink()
    new_path.rename(library.workspace)
    assert library.host.get_agent(library.id)["status"] == "ready"


def test_copy_and_clone_get_their_own_agents(host):
    workspace = host.add_agent("app", "--backend", "echo")
    task = host.send("app", "hello")
    copy = shutil.copytree(workspace, workspace.with_name("copy"))
    assert "is still at" in host.run_program("yakctl", "move", "app", copy, expect=None).stderr
    renamed = workspace.rename(workspace.with_name("renamed"))
    run_git(host.root, "clone", "-q", renamed, workspace)
    assert host.run_yakctl_json("add", copy)["id"] == "copy"
    assert "has moved" in host.run_program("yakctl", "run", "hello", cwd=workspace, expect=None).stderr
    host.stop()
    host.start()
    assert f"yakctl move app {renamed}`. To use the new directory at the old path" in host.get_agent("app")["error"]

    assert f"Moved app from {workspace} to {renamed}" in host.run_program("yakctl", "add", renamed).stdout
    assert get_task_state(host.get_task("app", task["id"])) == "COMPLETED"
    assert host.run_yakctl_json("add", workspace, "--id", "clone")["id"] == "clone"


def test_move_command_follows_a_move_between_file_systems_and_back(host):
    workspace = host.add_agent("app", "--backend", "echo")
    task = host.send("app", "hello")
    target = shutil.copytree(workspace, host.root / "disk" / "app")
    shutil.rmtree(workspace)
    assert "yakctl move app PATH" in host.run_program("yakctl", "add", target, expect=None).stderr
    assert host.run_yakctl_json("move", "app", target)["workspacePath"] == str(target)
    assert host.get_task("app", task["id"])["id"] == task["id"]
    target.rename(workspace)
    host.run_yakctl_json("add", "--scan", workspace.parent)
    assert list_workspaces(host) == {"app": str(workspace)}
    assert host.get_task("app", task["id"])["id"] == task["id"]


def test_scan_registers_the_worktrees_of_bare_repositories(host):
    origin = create_repository(host.root / "origin")
    root = host.root / "code"
    for name in ("api/.bare", "web/.git", "lib.git", "mirror.git"):
        run_git(host.root, "clone", "-q", "--bare", origin, root / name)
    (root / "api/.git").write_text("gitdir: ./.bare\n")
    run_git(root / "api", "worktree", "add", "main")
    run_git(root / "api", "worktree", "add", "fix")
    run_git(root / "web", "worktree", "add", "main")
    run_git(root / "lib.git", "worktree", "add", "../lib", "main")
    run_git(root / "lib.git", "worktree", "add", "deleted")
    shutil.rmtree(root / "lib.git/deleted")
    expected_names = {"api-main": "api/main", "api-fix": "api/fix", "web-main": "web/main", "lib": "lib"}
    for _ in range(2):
        result = host.run_program("yakctl", "add", "--scan", root)
        assert "mirror.git: it is a bare repository with no worktree" in result.stderr
        assert list_workspaces(host) == {agent_id: str(root / name) for agent_id, name in expected_names.items()}
    assert "is a bare repository" in host.run_program("yakctl", "add", root / "api", expect=None).stderr


def test_start_follows_a_move_that_left_a_symlink_or_edited_the_config(host):
    workspaces = {agent: host.add_agent(agent, "--backend", "echo") for agent in ("linked", "edited")}
    tasks = {agent: host.send(agent, "hello") for agent in workspaces}
    host.stop()
    new_paths = {agent: path.with_name(f"{agent}-new") for agent, path in workspaces.items()}
    shutil.copytree(workspaces["linked"], new_paths["linked"])  # as to another file system
    shutil.rmtree(workspaces["linked"])
    workspaces["linked"].symlink_to(new_paths["linked"])
    workspaces["edited"].rename(new_paths["edited"])
    config_path = host.state_directory / "config.json"
    config_path.write_text(config_path.read_text().replace(str(workspaces["edited"]), str(new_paths["edited"])))
    host.start()
    assert list_workspaces(host) == {agent: str(path) for agent, path in new_paths.items()}
    for agent, task in tasks.items():
        assert host.http.get(f"/agents/{agent}/tasks/{task['id']}").json().get("id") == task["id"]
    assert list(host.state_directory.glob("agents/*/removed")) == []
