"""A new user's first commands: adding repositories, importing from repoyak, and common mistakes."""

import hashlib
import json
import shutil

import pytest

from tests.support.host import create_repository, read_tree
from yak.wire.state.paths import HostPaths
from yak.wire.state.sessions import MAIN_CONVERSATION, SessionRecord, SessionStore


def test_scan_adds_each_repository_once_and_continues_after_an_id_conflict(unstarted_host):
    root = unstarted_host.root / "src"
    for name in ("app", "app/inner", "team/app", "team/café", "team/node_modules/dep"):
        (root / name / ".git").mkdir(parents=True)
    (root / "team/loop").symlink_to(root)
    (root / "team/same").symlink_to(root / "app")
    results = unstarted_host.run_yakctl_json("add", "--scan", root, expect=4)
    assert [result.get("id") or result["error"]["reason"] for result in results] == ["app", "CONFLICT", "cafe"]
    shutil.rmtree(root / "team/app")
    assert "[2/2] Kept cafe" in unstarted_host.run_program("yakctl", "add", "--scan", root).stdout
    assert [agent.id for agent in unstarted_host.list_agents()] == ["app", "cafe"]


def write_repoyak_config(directory, workspace, session_id):
    """Write repoyak's config and session file for the agent `app` into `directory`, and return the config's path."""
    workspace_hash = hashlib.sha256(bytes(workspace)).hexdigest()[:24].upper()
    session_file = directory / "host.json.state/sessions/app" / workspace_hash / "active-session.txt"
    session_file.parent.mkdir(parents=True)
    session_file.write_text(f"\ufeff{session_id}\r\n")
    agents = [{"Id": "app", "WorkspacePath": str(workspace), "Persona": None, "SessionMode": "daily"}]
    catalogs = {"default": [], "support": ["app"], "empty": []}
    config = directory / "host.json"
    config.write_text(
        json.dumps({"HostId": "ab" * 16, "Agents": agents, "Catalogs": catalogs, "DefaultSessionMode": "single"})
    )
    return config


def open_session_store(host, workspace):
    return SessionStore(HostPaths.locate(None, None, host.env).get_agent_directory("app", workspace))


def test_import_is_repeatable_and_keeps_an_existing_conversation(unstarted_host):
    workspace = create_repository(unstarted_host.root / "app")
    config = write_repoyak_config(unstarted_host.root / "old", workspace, "repoyak-session")
    original_files = read_tree(config.parent)
    session_store = open_session_store(unstarted_host, workspace)
    session_store.put(MAIN_CONVERSATION, SessionRecord("yakd-session"))
    report = unstarted_host.run_yakctl_json("import-repoyak", config, expect=4)
    assert report["hostId"] == "ab" * 16
    assert report["agents"] == ["app"]
    assert session_store.get(MAIN_CONVERSATION).id == "yakd-session"
    session_store.remove(MAIN_CONVERSATION)
    assert unstarted_host.run_yakctl_json("import-repoyak", config)["conversations"] == ["app"]
    session_store.remove(MAIN_CONVERSATION)
    assert unstarted_host.run_yakctl_json("import-repoyak", config)["conversations"] == []
    imported_config = json.loads((unstarted_host.state_directory / "config.json").read_text())
    assert imported_config["catalogs"] == {"default": [], "support": ["app"], "empty": []}
    assert original_files == read_tree(config.parent)


@pytest.mark.parametrize("method", ["import", "config"])
def test_repoyak_conversation_is_resumed(copilot_host, model, method):
    workspace = copilot_host.add_agent("app")
    copilot_host.send("app", "The word is marmalade")
    copilot_host.run_program("yakd", "stop")
    session_id = open_session_store(copilot_host, workspace).get(MAIN_CONVERSATION).id
    config = write_repoyak_config(copilot_host.root / "old", workspace, session_id)
    shutil.rmtree(copilot_host.state_directory)
    flags = ["--config", config] if method == "config" else []
    if method == "import":
        copilot_host.run_yakctl_json("import-repoyak", config)
    try:
        copilot_host.run_yakctl_json("run", "Which word?", "-a", "app", *flags)
    finally:
        copilot_host.run_program("yakd", "stop", *flags)
    assert "marmalade" in str(model.get_last_request("Which word?").messages)


@pytest.mark.parametrize("other_paths", [[], ["../lib"]])
def test_add_creates_no_state_directory_inside_a_workspace(unstarted_host, other_paths):
    create_repository(unstarted_host.root / "lib")
    app = create_repository(unstarted_host.root / "app")
    unstarted_host.env["YAK_HOME"] = str(app / ".yak")
    assert "YAK_HOME" in unstarted_host.run_program("yakctl", "add", *other_paths, ".", cwd=app, expect=4).stderr
    assert not (app / ".yak").exists()


def test_nonexistent_path_starts_no_host(unstarted_host):
    assert "does not exist" in unstarted_host.run_program("yakctl", "add", "typo", expect=5).stderr
    assert "does not exist" in unstarted_host.run_program("yakd", "start", "~no-such-user/app", expect=5).stderr
    stderr = unstarted_host.run_program("yakctl", "list", "--config", "~no-such-user/config", expect=6).stderr
    assert "No host" in stderr
    assert not unstarted_host.state_directory.exists()


def test_run_registers_a_directory_whose_name_yields_no_id(module_host):
    workspace = create_repository(module_host.root / "日本語")
    assert "as the agent repository" in module_host.run_program("yakctl", "run", "/help", cwd=workspace).stderr


def test_empty_agent_option_does_not_select_the_current_directory(module_host):
    workspace = module_host.add_agent("bystander", "--backend", "echo")
    assert "empty" in module_host.run_program("yakctl", "run", "-a", "", "work", cwd=workspace, expect=2).stderr
    assert module_host.run_yakctl_json("tasks", cwd=workspace) == []


def test_background_start_warns_if_its_path_is_not_registered(unstarted_host):
    for name, is_served in (("app", True), ("lib", False)):
        result = unstarted_host.run_program(
            "yakd", "start", create_repository(unstarted_host.root / name), "--background"
        )
        assert ("is not registered" not in result.stderr) == is_served
        unstarted_host.run_program("yakd", "stop")


def test_token_strips_a_bom_as_the_host_does(unstarted_host):
    unstarted_host.state_directory.mkdir()
    (unstarted_host.state_directory / "token").write_bytes(b"\xef\xbb\xbf0123456789abcdef\r\n")
    assert unstarted_host.run_program("yakctl", "token").stdout == "0123456789abcdef\n"
