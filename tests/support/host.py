"""Runs a real host in a temporary home directory, and calls it through the CLI, HTTP and its control socket."""

import json
import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.support.forking import is_forkable_environment
from tests.support.python_checks import link_bytecode_caches
from yak.cli.app.options import get_explicit_settings
from yak.cli.client.connection import ControlClient, HostUnavailableError
from yak.cli.commands import agents
from yak.wire.backends.programs import PROGRAMS
from yak.wire.protocol import control
from yak.wire.state.paths import HostPaths

BIN_DIRECTORY = Path(sys.executable).parent


def find_free_port():
    """Return a loopback TCP port that is not in use, and that a socket with `SO_REUSEADDR` can bind.

    The port is left in TIME_WAIT, so for a minute the kernel assigns it to no other socket.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def build_isolated_environment(home):
    """Create `home` and return an environment with an offline runtime and no login, provider or Git settings."""
    home.mkdir(parents=True, exist_ok=True)
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "GIT_CONFIG_NOSYSTEM": "1",
        "COPILOT_OFFLINE": "true",
        "COPILOT_GITHUB_TELEMETRY_DISABLED": "true",
        "COPILOT_SKIP_CLI_DOWNLOAD": "1",
        "YAK_LOCAL_MODEL_URLS": "",
    }


def run_git(directory, *arguments):
    """Run Git in `directory` with a test identity and return its stdout. Raise `CalledProcessError` if it fails."""
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    command = ["git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *identity, *arguments]
    return subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout


def write_files(directory, files):
    """Write `files`, a mapping of relative paths to text or bytes, creating parent directories as needed."""
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def read_tree(directory):
    """Return the content of every file under `directory`, keyed by absolute path. Subdirectories map to None."""
    return {path: path.read_bytes() if path.is_file() else None for path in directory.rglob("*")}


def create_repository(directory, files=None):
    """Create a Git repository with one commit of `files` (by default a README), and return `directory`."""
    directory.mkdir(parents=True)
    write_files(directory, files or {"README.md": f"# {directory.name}\n\nA repository for a test.\n"})
    run_git(directory, "init", "-q", "-b", "main")
    run_git(directory, "add", "-A")
    run_git(directory, "commit", "-qm", "Start")
    return directory


def wait_until(condition, timeout=60):
    """Poll `condition` and return its first true result. Raise `AssertionError` after `timeout` seconds.

    Use it only for state changes that offer no event to wait on.
    """
    start_time = time.monotonic()
    while not (value := condition()):
        elapsed_seconds = time.monotonic() - start_time
        assert elapsed_seconds < timeout, f"the condition is still false after {timeout} s"
        time.sleep(min(0.02 + elapsed_seconds / 10, 0.25))  # a poll takes CPU time from what it waits for
    return value


def is_process_alive(pid):
    """Return whether process `pid` exists and is not a zombie."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def build_message(text, **fields):
    """Return an A2A user message with one text part. `fields` add or replace JSON keys."""
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}], **fields}


def get_task_state(task):
    """Return the state of `task` without its `TASK_STATE_` prefix."""
    return task["status"]["state"].removeprefix("TASK_STATE_")


def get_status_text(task):
    """Return the first text part of the status message of `task`."""
    return task["status"]["message"]["parts"][0]["text"]


def get_result_text(task):
    """Return the text of the `Result` artifact of `task`, or an empty string if it has none."""
    results = [artifact for artifact in task.get("artifacts", []) if artifact["name"] == "Result"]
    return "".join(part["text"] for artifact in results for part in artifact["parts"])


class HostProcess:
    """A host on a free port, with its files under `root`. `env` adds variables to its isolated environment."""

    # `conftest.py` sets these for the tests. The benchmarks leave them unset, and so measure every start-up cost.
    fork_server = None
    bytecode_directory = None

    def __init__(self, root, **env):
        self.root = root
        self.port = find_free_port()
        self.state_directory = root / "state"
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = (
            build_isolated_environment(root / "home")
            | {"YAK_HOME": str(self.state_directory), "YAK_PORT": str(self.port)}
            # The developer's own Claude Code and Codex must not be found on PATH.
            | {program.path_variable: str(root / "not-installed") for program in PROGRAMS.values()}
            | env
        )
        # `verify=False` skips the slow loading of CA certificates, which plain HTTP does not need.
        self.http = httpx.Client(
            base_url=self.url, headers={"A2A-Version": "1.0"}, timeout=100, trust_env=False, verify=False
        )
        self.process = None

    def run_program(self, program, *arguments, expect=0, cwd=None, **options):
        """Run `yakd` or `yakctl` and return its `CompletedProcess`.

        Assert that the exit code is `expect`, unless that is None. `options` are passed to `subprocess.run`.
        Without any, the process is forked by `fork_server`, if that is set.
        """
        command = [BIN_DIRECTORY / program, *map(str, arguments)]
        cwd = cwd or self.root
        if self._can_fork() and not options:
            result = self.fork_server.run_command(command, self.env, cwd)
        else:
            options.setdefault("input", "")
            result = subprocess.run(command, env=self.env, cwd=cwd, capture_output=True, text=True, **options)
        if expect is not None:
            assert result.returncode == expect, f"exit code {result.returncode}\n{result.stdout}\n{result.stderr}"
        return result

    @contextmanager
    def spawn_yakctl(self, *arguments, **options):
        """Start `yakctl` and yield its `Popen`, created with `options`. Kill it when the block exits."""
        options.setdefault("env", self.env)
        with subprocess.Popen([BIN_DIRECTORY / "yakctl", *arguments], **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def run_yakctl_json(self, *arguments, **options):
        """Run `yakctl ARGUMENTS --json` and return the parsed output."""
        return json.loads(self.run_program("yakctl", *arguments, "--json", **options).stdout)

    def start(self, *arguments):
        """Start the host in the background with the `yakd start` flags in `arguments`, and return `self`."""
        if self._can_fork():
            self.state_directory.mkdir(0o700, exist_ok=True)
            pid = self.fork_server.start_host([BIN_DIRECTORY / "yakd", "start", *map(str, arguments)], self.env)
        else:
            pid = json.loads(self.run_program("yakd", "start", "--background", "--json", *arguments).stdout)["pid"]
        self.process = psutil.Process(pid)
        return self

    def _can_fork(self):
        return self.fork_server and is_forkable_environment(self.env)

    def add_agent(self, name, *flags, files=None):
        """Create the repository `repos/NAME`, register it, and return its path.

        `flags` are those of `yakctl add`. They are parsed in this process, to save the start-up time of `yakctl`.
        """
        workspace = create_repository(self.root / "repos" / name, files)
        with agents.add_agents.make_context("add", [str(workspace), *map(str, flags)]) as context:
            parameters = context.params
            settings = get_explicit_settings(parameters)
            self.call_control(control.AddAgent(str(workspace), parameters["id"], parameters["catalog"], settings))
        if self.bytecode_directory and any(path.endswith(".py") for path in files or {}):
            agent_directory = HostPaths.locate(None, None, self.env).get_agent_directory(name, workspace)
            link_bytecode_caches(agent_directory, self.bytecode_directory)
        return workspace

    def call_control(self, command, result_type=object):
        """Send `command` to the control socket, as `yakctl` does, and return the result as `result_type`."""
        with ControlClient(HostPaths.locate(None, None, self.env)) as client:
            return client.call(command, result_type)

    def register_agents(self, names, **settings):
        """Create and register one repository for each of `names`, all with the same `settings`."""
        for name in names:
            workspace = create_repository(self.root / "repos" / name)
            self.call_control(control.AddAgent(str(workspace), settings=settings))

    def list_agents(self):
        """Return an `AgentInfo` for every registered agent."""
        return self.call_control(control.ListAgents(), list[control.AgentInfo])

    def owns_process(self, process):
        """Return whether `process` is the host or has its `HOME`.

        That identifies orphans too, and does not depend on the process tags that are under test.
        """
        with suppress(psutil.Error):
            is_host = process == self.process and is_process_alive(process.pid)
            return is_host or process.environ().get("HOME") == self.env["HOME"]
        return False

    def list_processes(self):
        """Return the host's process and all its descendants, including orphans."""
        return [process for process in psutil.process_iter() if self.owns_process(process)]

    def get_agent(self, agent_id):
        """Return the `AgentInfo` of `agent_id` in its JSON form."""
        return next(agent for agent in self.call_control(control.ListAgents()) if agent["id"] == agent_id)

    def send(self, agent_id, text, *, wait=True, **fields):
        """Send `text` over HTTP+JSON, assert status 200, and return the resulting task or message.

        If `wait` is false, return without waiting for the task to end or pause. `fields` are added to the message.
        """
        body = {"message": build_message(text, **fields), "configuration": {"returnImmediately": not wait}}
        response = self.http.post(f"/agents/{agent_id}/message:send", json=body)
        assert response.status_code == 200, response.text
        return response.json().get("task") or response.json()["message"]

    def stream(self, agent_id, text, **fields):
        """Send `text` to the streaming endpoint and yield each parsed event."""
        body = {"message": build_message(text, **fields)}
        with self.http.stream("POST", f"/agents/{agent_id}/message:stream", json=body) as response:
            yield from (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))

    def get_task(self, agent_id, task_id):
        """Fetch a task over HTTP+JSON. Raise `HTTPStatusError` if the request fails."""
        return self.http.get(f"/agents/{agent_id}/tasks/{task_id}").raise_for_status().json()

    def wait_for_state(self, agent_id, task_id, *states, timeout=100):
        """Poll the task for up to `timeout` seconds until it is in one of `states`, and return it."""

        def get_task_if_in_state():
            task = self.get_task(agent_id, task_id)
            return task if get_task_state(task) in states else None

        return wait_until(get_task_if_in_state, timeout)

    def stop(self):
        """Stop the host and wait for its process to exit. Raise `HostUnavailableError` if it is not running."""
        pid = self.call_control(control.GetStatus())["pid"]
        with suppress(HostUnavailableError):  # the host may exit before its response is read
            self.call_control(control.StopHost())
        wait_until(lambda: not is_process_alive(pid), 30)

    def close(self):
        """Close the HTTP client and stop the host if it is running. Kill the host if it does not stop."""
        self.http.close()
        try:
            with suppress(HostUnavailableError):
                self.stop()
        finally:
            if self.process:
                with suppress(psutil.NoSuchProcess):
                    self.process.kill()
