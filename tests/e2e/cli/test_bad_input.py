"""Mistaken input gets an error that names the cause, and acts on nothing else."""

import os
import sys

import pytest

from tests.support.host import create_repository, run_git


@pytest.fixture(scope="module")
def host(module_host):
    for name in ("app", "web"):
        module_host.add_agent(name, "--backend", "echo")
    return module_host


def test_chat_does_not_send_a_malformed_mention_to_the_current_agent(host):
    lines = "@web: fix it\n@web, fix it\n @web: hi\n@types/node is old\n"
    result = host.run_program("yakctl", "chat", "-a", "app", input=lines, expect=5)
    assert result.stderr.count("No agent is named") == 2
    assert result.stdout.split() == ["@web:", "hi", "@types/node", "is", "old"]


def test_agent_id_is_not_the_instruction_of_a_retry(host):
    assert "give -a" in host.run_program("yakctl", "batch", "retry", "change", "web", expect=2).stderr


def test_number_that_cannot_be_encoded_is_refused(host):
    error = host.run_yakctl_json("batch", "publish", "change", "--limit", 10**30, expect=2)["error"]
    assert "too large" in error["message"]


@pytest.mark.skipif(sys.platform != "linux", reason="Other file systems require UTF-8 names.")
def test_path_that_is_not_utf8_is_refused_and_does_not_stop_a_scan(host):
    invalid_directory = create_repository(host.root / "src" / os.fsdecode(b"caf\xe9"), {"a.txt": ""})
    create_repository(host.root / "src/valid")
    failure, agent = host.run_yakctl_json("add", "--scan", host.root / "src", "--backend", "echo", expect=2)
    assert "not UTF-8" in failure["error"]["message"]
    assert agent["id"] == "valid"
    assert host.run_yakctl_json("tasks", cwd=invalid_directory, expect=5)["error"]["reason"] == "NOT_FOUND"


def test_edited_notes_are_printed_as_json_and_a_failed_editor_is_an_error(host, monkeypatch):
    monkeypatch.setitem(host.env, "VISUAL", "false")
    assert "Editing failed" in host.run_yakctl_json("notes", "--edit", "-a", "app", expect=1)["error"]["message"]
    monkeypatch.setitem(host.env, "VISUAL", """sh -c 'echo Use tabs. > "$0"'""")
    assert "Use tabs." in host.run_yakctl_json("notes", "--edit", "-a", "app")["notes"]


def test_printed_apply_command_selects_the_same_host(host):
    run_git(host.root / "repos/web", "commit", "--allow-empty", "-m", "Start")
    port = host.url.rpartition(":")[2]
    result = host.run_program("yakctl", "run", "-a", "web", "--script", "echo new > new.txt", "--port", port)
    assert f"-a web --port {port}\n" in result.stderr
