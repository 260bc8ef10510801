"""`yakctl batch` with scripts: its tables, exit codes, signals and reconnection."""

import json
import os
import shlex
import signal
import subprocess

import pytest

from tests.support.host import BIN_DIRECTORY, HostProcess, run_git, wait_until
from tests.support.terminal import spawn_on_terminal

AGENTS = ("api", "cli", "web")


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """Provide a host without a model. `web` alone has a file `legacy`."""
    host = HostProcess(tmp_path_factory.mktemp("batch"))
    try:
        host.start()
        run_git(host.root, "config", "--file", "home/.gitconfig", "user.name", "Test")
        run_git(host.root, "config", "--file", "home/.gitconfig", "user.email", "test@example.invalid")
        for agent in AGENTS:
            files = {"version": "1\n", "legacy": ""} if agent == "web" else {"version": "1\n"}
            host.add_agent(agent, "--catalog", "shop", "--check", "test -s version", files=files)
        yield host
    finally:
        host.close()


@pytest.fixture
def blocking_script(tmp_path):
    """Provide a script that makes its change once the returned path exists."""
    release_path = tmp_path / "release"
    yield f"until [ -e {release_path} ]; do sleep 0.1; done; echo 2 > version", release_path
    release_path.touch()


def run_batch_command(host, *arguments, **options):
    return host.run_program("yakctl", "batch", *arguments, **options)


def get_states(status):
    return {entry["agent"]: entry["state"] for entry in status["agents"]}


def list_next_commands(output):
    return [shlex.split(line, comments=True)[1:] for line in output.splitlines() if line.startswith("next: ")]


def test_batch_is_run_read_retried_and_discarded(host, tmp_path):
    fixed_path = tmp_path / "fixed"
    script = f"if [ -e legacy ] && [ ! -e {fixed_path} ]; then echo 'too old' >&2; exit 9; fi; echo 2 > version"
    result = run_batch_command(host, "run", "bump", "--script", script, "--catalog", "shop", "-m", "Bump it", expect=1)
    assert [line.split()[:2] for line in result.stdout.splitlines()[1:4]] == [
        ["api", "committed"],
        ["cli", "committed"],
        ["web", "failed"],
    ]
    assert "api: committed (verified)" in result.stderr
    assert "\x1b" not in result.stdout + result.stderr
    workspace = host.root / "repos/api"
    assert run_git(workspace, "log", "-1", "--format=%s", "bump") == "Bump it\n"
    assert (workspace / "version").read_text() == "1\n"

    status_command, retry_command, diff_command, _ = list_next_commands(result.stdout)
    assert "| too old" in host.run_program(*status_command).stdout
    diff_output = host.run_program(*diff_command).stdout
    assert diff_output.startswith("## 2 repositories: api, cli\n")
    assert diff_output.count("\n+2\n") == 1
    assert host.run_yakctl_json("batch", "diff", "bump", "-a", "cli")["groups"][0]["agents"] == ["cli"]
    run_batch_command(host, "wait", "bump", expect=1)

    fixed_path.touch()
    status = json.loads(host.run_program(*retry_command, "--json").stdout)
    assert get_states(status) == dict.fromkeys(AGENTS, "committed")
    assert status["agents"][0]["commit"] == run_git(workspace, "rev-parse", "bump").strip()
    assert "nothing was retried" in host.run_program(*retry_command).stderr
    assert "3 committed" in run_batch_command(host, "list").stdout

    with spawn_on_terminal(host, "batch", "discard", "bump") as (process, terminal):
        terminal.read_until("[y/N]")
        terminal.send_keys("n\n")
        assert process.wait(60) == 4
    assert f"(was {status['agents'][0]['commit'][:8]})" in run_batch_command(host, "discard", "bump").stdout
    assert run_git(workspace, "branch", "--list", "bump") == ""
    run_batch_command(host, "status", "bump", expect=5)


def test_flags_reach_each_named_agent(host):
    script = "if [ -e legacy ]; then : > version; fi"
    arguments = ("batch", "run", "flags", "--script", script, "-a", "web", "api")
    status = host.run_yakctl_json(*arguments, expect=1)
    assert get_states(status) == {"api": "unchanged", "web": "failed"}
    assert status["agents"][1]["verdict"] == "broken"
    assert host.run_yakctl_json(*arguments, "--no-checks")["agents"][1]["verdict"] == "unverified"
    run_batch_command(host, "status", "flags", "cli", expect=5)

    completion = {"_YAKCTL_COMPLETE": "bash_complete", "COMP_WORDS": "yakctl batch diff fl", "COMP_CWORD": "3"}
    assert subprocess.check_output([BIN_DIRECTORY / "yakctl"], env=host.env | completion) == b"plain,flags\n"


@pytest.mark.parametrize(
    ("command_line", "expected_code", "expected_message"),
    [
        ("bad --script true", 2, "Give one of --agent"),
        ("bad --script true --all -a api", 2, "Give one of --agent"),
        ("bad --all", 2, "Give TEXT or --script"),
        ("bad 'Do it' --script true --all", 2, "Give one of TEXT and --script"),
        ("bad fix api -a web", 2, "Quote TEXT"),
        ("bad --script true -a api wbe", 5, "wbe"),
        ("bad --script true -a nope", 5, "nope"),
        ("bad --script true --catalog nope", 5, "nope"),
        ("'a b' --script true --all", 2, "branch"),
    ],
)
def test_invalid_run_names_the_cause_and_stores_nothing(host, command_line, expected_code, expected_message):
    arguments = shlex.split(command_line)
    assert expected_message in run_batch_command(host, "run", *arguments, expect=expected_code).stderr
    assert arguments[0] not in [batch["name"] for batch in host.run_yakctl_json("batch", "list")]


def test_signals_detach_and_cancel_stops(host, blocking_script):
    script, release_path = blocking_script
    with spawn_on_terminal(host, "batch", "run", "detach", "--script", script, "--all") as (process, terminal):
        terminal.read_until("0 of 3 ended")
        process.send_signal(signal.SIGINT)
        terminal.read_until("next: yakctl batch wait detach")
        assert process.wait(60) == 130
    with host.spawn_yakctl("batch", "wait", "detach", stderr=subprocess.PIPE) as process:
        assert b"yakctl batch wait detach" in process.stderr.readline()
        process.send_signal(signal.SIGHUP)
        assert b"Detached" in process.stderr.read()
    run_batch_command(host, "wait", "detach", "--timeout", "0.1", expect=7)

    assert get_states(host.run_yakctl_json("batch", "cancel", "detach", "web"))["web"] == "failed"
    release_path.touch()
    status = host.run_yakctl_json("batch", "wait", "detach", expect=1)
    assert get_states(status) == {"api": "committed", "cli": "committed", "web": "failed"}


def test_wait_reconnects_after_the_host_is_killed(host, blocking_script):
    script, release_path = blocking_script
    run_batch_command(host, "run", "restart", "--script", script, "-a", "api", "--detach")
    wait_until(lambda: get_states(host.run_yakctl_json("batch", "status", "restart")) == {"api": "working"})
    with host.spawn_yakctl(
        "batch", "wait", "restart", "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stderr.readline()
        os.kill(host.process.pid, signal.SIGKILL)
        assert any(b"The host is unavailable" in line for line in process.stderr)
        host.start()
        release_path.touch()
        stdout, _ = process.communicate(timeout=60)
    assert (process.returncode, get_states(json.loads(stdout))) == (0, {"api": "committed"})


def test_large_fan_out_on_a_terminal_points_to_batches(unstarted_host):
    host = unstarted_host.start()
    host.register_agents("abcde", backend="echo")
    with spawn_on_terminal(host, "run", "--all", "Change it") as (process, terminal):
        assert "`yakctl batch run`" in terminal.read_until("## e: completed")
        assert process.wait(60) == 0
