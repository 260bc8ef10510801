"""Starting, restarting and stopping the host with `yakd`."""

import json
import signal
import socket
import subprocess

import pytest

from tests.support.host import BIN_DIRECTORY, create_repository, get_result_text, is_process_alive
from yak.wire.version import VERSION

pytestmark = pytest.mark.usefixtures("disable_fork_server")


def get_status(host, *flags):
    return json.loads(host.run_program("yakd", "status", "--json", *flags).stdout)


def test_background_host_starts_once_restarts_with_the_same_pid_and_stops(unstarted_host):
    host = unstarted_host
    host.env["YAK_HOME"] = "state"  # relative to the caller's working directory, while the host's is /
    flags = ["--max-awake", "3", "--idle-timeout", "0", "--model", "small", "--provider-url", "http://127.0.0.1:1/v1"]
    host.start(*flags)
    first_status = get_status(host)
    assert (first_status["pid"], first_status["url"], first_status["version"]) == (host.process.pid, host.url, VERSION)
    assert first_status["options"]["maxAwake"] == 3
    assert first_status["options"]["idleTimeout"] == 0
    assert first_status["model"]["model"] == "small"
    assert host.process.cwd() == "/"
    assert (host.state_directory / "host.log").stat().st_mode & 0o077 == 0

    assert "already" in host.run_program("yakd", "start", "--background", expect=4).stderr

    second_status = json.loads(host.run_program("yakd", "restart", "--json").stdout)
    assert (second_status["pid"], second_status["options"]) == (first_status["pid"], first_status["options"])
    assert second_status["started"] > first_status["started"]

    (host.state_directory / "config.json").write_text('{"agents": [}')
    assert "line 1" in host.run_program("yakd", "restart", expect=2).stderr
    assert get_status(host)["started"] == second_status["started"]

    host.run_program("yakd", "stop")
    assert not is_process_alive(first_status["pid"])
    host.run_program("yakd", "status", expect=6)


def test_path_argument_serves_in_the_foreground_until_ctrl_c(unstarted_host):
    create_repository(unstarted_host.root / "shop")
    command = [BIN_DIRECTORY / "yakd", "shop"]
    with subprocess.Popen(
        command, env=unstarted_host.env, cwd=unstarted_host.root, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert unstarted_host.url in process.stdout.readline()
            assert unstarted_host.http.get("/.well-known/agent-card.json").json()["name"] == "shop"
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait() == 0


def test_config_option_selects_a_separate_host(unstarted_host):
    config_flags = ["--config", "team.json"]
    workspace = create_repository(unstarted_host.root / "shop")
    try:
        result = unstarted_host.run_program("yakctl", "add", workspace, "--backend", "echo", *config_flags)
        assert "Started the host" in result.stderr
        assert (unstarted_host.root / "team.json.state/yakd/host.log").exists()
        assert get_result_text(unstarted_host.run_yakctl_json("run", "hello", "-a", "shop", *config_flags)) == "hello"
        unstarted_host.run_program("yakctl", "list", expect=6)
    finally:
        unstarted_host.run_program("yakctl", "stop", *config_flags)


def test_background_start_reports_a_port_in_use(unstarted_host):
    with socket.create_server(("127.0.0.1", unstarted_host.port)):
        result = unstarted_host.run_program("yakd", "serve", "--background", "--json", expect=None)
    assert result.returncode not in (0, 1)
    assert str(unstarted_host.port) in json.loads(result.stdout)["error"]["message"]


def test_background_start_reports_a_crash_with_its_traceback(unstarted_host):
    (unstarted_host.root / "hypercorn.py").write_text("raise RuntimeError('a broken install')")
    unstarted_host.env["PYTHONPATH"] = str(unstarted_host.root)
    stderr = unstarted_host.run_program("yakd", "start", "--background", expect=1).stderr
    assert "crashed" in stderr
    assert "a broken install" in stderr


def test_killed_host_is_unavailable(host):
    host.process.kill()
    output = host.run_program("yakd", "status", "--json", expect=6).stdout
    assert json.loads(output)["error"]["reason"] == "UNAVAILABLE"


def test_reading_commands_start_a_stopped_host(host):
    workspace = host.add_agent("app")
    host.stop()
    host.run_program("yakctl", "inbox", "--here", cwd=workspace)
    host.run_program("yakd", "status", expect=6)
    for arguments in (["list"], ["tasks"], ["inbox"], ["request", "list"]):
        assert "Started the host" in host.run_program("yakctl", *arguments, cwd=workspace).stderr
        host.stop()


def test_version_option_prints_the_version(unstarted_host):
    assert unstarted_host.run_program("yakd", "--version").stdout == f"yakd {VERSION}\n"


@pytest.mark.parametrize("command", [["yakd", ".", "--background"], ["yakctl", "run", "hello"]])
def test_state_directory_inside_the_workspace_is_rejected_before_it_is_created(unstarted_host, command):
    workspace = create_repository(unstarted_host.root / "shop")
    unstarted_host.env["YAK_HOME"] = str(workspace / "state")
    assert "is inside" in unstarted_host.run_program(*command, cwd=workspace, expect=4).stderr
    assert not (workspace / "state").exists()
