"""`yakctl install` and `uninstall`."""

import json
import os
import pty
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.host import BIN_DIRECTORY, HostProcess, read_tree, write_files


@pytest.fixture
def unstarted_host(tmp_path):
    """Provide a host that is not started, under a path that needs shell quoting."""
    host = HostProcess(tmp_path / "it's a directory")
    yield host
    host.close()


@pytest.fixture
def home(unstarted_host):
    return Path(unstarted_host.env["HOME"])


def test_install_claude_adds_a_skill_and_a_working_hook_and_uninstall_removes_both(unstarted_host, home):
    report = unstarted_host.run_yakctl_json("install", "claude", "--yes")
    front_matter = yaml.safe_load((home / ".claude/skills/yakd/SKILL.md").read_text().split("---")[1])
    assert front_matter["name"] == "yakd"
    assert 0 < len(front_matter["description"]) <= 1024
    assert json.loads(shlex.split(report["mcp"]["text"])[-1])["env"]["YAK_HOME"] == str(unstarted_host.state_directory)
    (group,) = json.loads((home / ".claude/settings.json").read_text())["hooks"]["SessionStart"]
    minimal_env = {"HOME": str(home), "PATH": os.defpath}
    hook_result = subprocess.run(
        group["hooks"][0]["command"], shell=True, env=minimal_env, cwd=home, capture_output=True
    )
    assert (hook_result.returncode, hook_result.stdout, hook_result.stderr) == (0, b"", b"")
    assert unstarted_host.run_yakctl_json("install", "claude")["changes"] == []
    unstarted_host.run_yakctl_json("uninstall", "claude", "--yes")
    assert read_tree(home) == {}


def test_install_without_a_terminal_prints_the_plan_without_settings_and_writes_nothing(unstarted_host, home):
    write_files(home, {".claude/settings.json": '{"env": {"KEY": "private-value"}}'})
    original_files = read_tree(home)
    result = unstarted_host.run_program("yakctl", "install", "claude", "--json", input="y\n", expect=3)
    assert "Approvals belong to the person" in result.stderr
    assert "inbox --here" in result.stderr
    assert "private-value" not in result.stdout + result.stderr
    assert not json.loads(result.stdout)["applied"]
    assert read_tree(home) == original_files


@pytest.mark.parametrize(("answer", "exit_code"), [(b"y\n", 0), (b"\n", 3)])
def test_install_on_a_terminal_asks_for_confirmation(unstarted_host, home, answer, exit_code):
    controller_fd, device_fd = pty.openpty()
    os.write(controller_fd, answer)
    result = subprocess.run(
        [BIN_DIRECTORY / "yakctl", "install", "cursor"], env=unstarted_host.env, stdin=device_fd, stderr=device_fd
    )
    os.close(controller_fd)
    os.close(device_fd)
    assert result.returncode == exit_code
    assert (home / ".cursor/skills/yakd/SKILL.md").exists() == (exit_code == 0)


def test_install_plugin_does_not_overwrite_foreign_files(unstarted_host, home):
    directory = unstarted_host.root / "plugin"
    write_files(directory, {"mcp.json": "{}"})
    error = unstarted_host.run_yakctl_json("install", "plugin", directory, "--yes", expect=4)["error"]
    assert "did not write it" in error["message"]
    (directory / "mcp.json").rename(directory / "mine.json")
    unstarted_host.run_yakctl_json("install", "plugin", "plugin", "--yes")
    assert json.loads((directory / "mcp.json").read_text())["mcpServers"]["yakd"]["command"] == "yakctl"
    assert json.loads((directory / "plugin.json").read_text())["name"] == "yakd"
    unstarted_host.run_yakctl_json("uninstall", "plugin", directory, "--yes")
    assert read_tree(directory) == {directory / "mine.json": b"{}"}
