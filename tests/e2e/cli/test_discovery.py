"""How `yakctl` finds or starts the host, and selects the agent for a directory."""

from tests.support.host import create_repository, run_git


def test_automatically_started_host_keeps_the_previous_auth_mode(unstarted_host):
    host = unstarted_host.start("--auth", "token")
    host.add_agent("echo", "--backend", "echo")
    host.run_program("yakd", "stop")
    host.run_yakctl_json("run", "hello", "-a", "echo")
    assert host.http.get("/catalog").status_code == 401

    host.run_program("yakd", "stop")
    (host.state_directory / "options.json").write_text("{")
    assert "damaged" in host.run_program("yakctl", "run", "hello", "-a", "echo", expect=2).stderr
    assert host.start().http.get("/catalog").status_code == 200


def test_run_registers_a_nested_repository_or_worktree_but_not_a_submodule(module_host):
    outer_workspace = module_host.add_agent("outer", "--backend", "echo")
    create_repository(outer_workspace / "nested")
    run_git(outer_workspace, "worktree", "add", "-q", "--detach", "tree")
    library = create_repository(module_host.root / "library")
    run_git(outer_workspace, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "module")
    for name in ("nested", "tree", "module"):
        module_host.run_program("yakctl", "run", "/help", cwd=outer_workspace / name)
    registered_paths = {agent.workspace_path for agent in module_host.list_agents()}
    assert registered_paths == {str(outer_workspace / name) for name in ("", "nested", "tree")}


def test_empty_path_and_unknown_users_home_are_rejected(module_host):
    assert "empty" in module_host.run_program("yakctl", "add", "", expect=2).stderr
    assert "~nosuchuser" in module_host.run_yakctl_json("add", "~nosuchuser/x", expect=None)["error"]["message"]
    module_host.run_yakctl_json("list", "--config", "~nosuchuser/x", expect=6)


def test_doctor_reports_an_invalid_config(unstarted_host):
    unstarted_host.state_directory.mkdir()
    (unstarted_host.state_directory / "config.json").write_text("{")
    checks = {check["name"]: check["ok"] for check in unstarted_host.run_yakctl_json("doctor", expect=1)["checks"]}
    assert (checks["config"], checks["port"]) == (False, True)
