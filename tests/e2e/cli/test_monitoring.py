"""`yakctl top` and `logs`."""

import json
import os
import pty
import signal
import subprocess

import pytest

from tests.support.host import wait_until
from tests.support.model_server import call_shell


@pytest.fixture(scope="module")
def monitored_host(module_host):
    """Provide a host with two echo agents: `awake` has an actor process, and `asleep` has none."""
    for name in ("awake", "asleep"):
        module_host.add_agent(name, "--backend", "echo")
    module_host.send("awake", "hello")
    return module_host


def find_actor_log(host, agent_id):
    (path,) = host.state_directory.glob(f"agents/{agent_id}-*/actor.log")
    return path


def append_bytes(path, content):
    with path.open("ab") as file:
        file.write(content)


def test_top_measures_running_actors_and_starts_none(monitored_host):
    usage = monitored_host.run_yakctl_json("top")
    agents = {agent["id"]: agent for agent in usage["agents"]}
    assert agents["awake"]["processes"] == 1
    assert agents["awake"]["memoryBytes"] > 1e6
    assert (agents["asleep"]["pid"], agents["asleep"]["memoryBytes"]) == (None, 0)
    assert usage["host"]["memoryBytes"] > 1e7
    rows = [line.split() for line in monitored_host.run_program("yakctl", "top").stdout.splitlines()]
    assert ["asleep", "asleep", "0", "0", "-", "-", "0", "-"] in rows
    assert any(row[:2] == ["awake", "idle"] and row[-1] == str(agents["awake"]["pid"]) for row in rows)


def test_top_and_metrics_attribute_the_runtime_and_commands_to_their_agent(copilot_host, model):
    host = copilot_host
    workspace = host.add_agent("app")
    host.send("app", model.add_script("spin", call_shell("touch started; while :; do :; done")), wait=False)
    host.send("app", "next", wait=False)
    wait_until((workspace / "started").exists, timeout=60)
    usage = host.run_yakctl_json("top")
    (agent,) = usage["agents"]
    assert (agent["running"], agent["queued"], usage["runtimes"]) == (1, 1, 1)
    assert agent["processes"] >= 3
    assert agent["cpuPercent"] > 0
    expected_metrics = {
        'yakd_tasks_running{agent="app"} 1.0',
        'yakd_tasks_queued{agent="app"} 1.0',
        "yakd_runtimes 1.0",
    }
    assert expected_metrics <= set(host.http.get("/metrics").text.splitlines())


def test_top_redraws_on_a_terminal_and_restores_it(monitored_host):
    controller_fd, device_fd = pty.openpty()
    env = monitored_host.env | {"TERM": "xterm"}
    with (
        open(controller_fd, "rb", 0) as reader,
        open(device_fd, "wb"),
        monitored_host.spawn_yakctl("top", env=env, stdout=device_fd) as process,
    ):
        output = b""
        while output.count(b"RESTARTS") < 2:
            output += reader.read(4096)
        process.send_signal(signal.SIGINT)
        while b"\x1b[?1049l" not in output:
            output += reader.read(4096)
        assert process.wait() == 130


def test_logs_selects_the_agent_of_the_current_directory_or_else_the_host(monitored_host):
    workspace = monitored_host.root / "repos/awake"
    assert "Started, as process" in monitored_host.run_program("yakctl", "logs", cwd=workspace).stdout
    assert "Serving 0 agents" in monitored_host.run_program("yakctl", "logs").stdout
    assert "Serving 0 agents" in monitored_host.run_program("yakctl", "logs", "--host", cwd=workspace).stdout
    assert monitored_host.run_yakctl_json("logs", "-a", "asleep") == []
    monitored_host.run_program("yakctl", "logs", "-a", "nobody", expect=5)
    monitored_host.run_program("yakctl", "logs", "-a", "awake", "--host", expect=2)


def test_logs_strips_control_sequences_and_follows_as_json_lines(monitored_host):
    path = find_actor_log(monitored_host, "awake")
    append_bytes(path, b"\x1b]0;title\x07\x1b[31mred \xff\n")
    assert monitored_host.run_program("yakctl", "logs", "-a", "awake", "-n", "1").stdout == "red \ufffd\n"
    with monitored_host.spawn_yakctl(
        "logs", "-a", "awake", "-f", "-n", "1", "--json", stdout=subprocess.PIPE
    ) as process:
        assert b"\x1b" not in process.stdout.readline()
        append_bytes(path, b"next\n")
        assert json.loads(process.stdout.readline()) == {"agent": "awake", "line": "next"}


def test_failed_agent_shows_its_error_and_log_also_after_the_host_stops(host):
    workspace = host.add_agent("crashing", "--backend", "echo")
    for _ in range(6):
        host.send("crashing", "hello")
        pid = host.get_agent("crashing")["pid"]
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: host.get_agent("crashing")["status"] == "failed")
    list_output = host.run_program("yakctl", "list").stdout
    assert "its process was killed" in list_output
    assert f"Started, as process {pid}." in list_output
    host.run_program("yakd", "stop")
    assert f"process {pid}." in host.run_program("yakctl", "logs", "-a", "crashing").stdout
    assert f"process {pid}." in host.run_program("yakctl", "logs", cwd=workspace).stdout
    assert "crashing has failed" in host.run_program("yakctl", "logs").stdout
    host.run_program("yakctl", "logs", "-a", "crash", expect=5)
