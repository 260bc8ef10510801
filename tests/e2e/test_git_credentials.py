"""Git reaches the SSH agent of the user's terminal, and other commands do not."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.host import get_result_text, run_git, wait_until, write_files
from tests.support.model_server import TextReply, call_shell, echo_tool_result
from tests.support.toolchains import run_in_terminal

pytestmark = pytest.mark.skipif(not shutil.which("ssh-agent"), reason="OpenSSH is not installed")


@pytest.fixture(scope="module")
def key_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ssh")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / "user"], check=True)
    (directory / "user.pub").rename(directory / "signing.pub")  # so that only an agent finds the private key
    return directory


@contextmanager
def start_ssh_agent(key_directory, name):
    """Yield the variables of a terminal with a new SSH agent. Kill the agent, which leaves its socket behind."""
    socket_path = key_directory / name
    env = {"SSH_AUTH_SOCK": str(socket_path)}
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket_path], stdout=subprocess.DEVNULL) as process:
        try:
            command = [shutil.which("ssh-add"), "-q", key_directory / "user"]
            wait_until(lambda: subprocess.run(command, env=env, capture_output=True).returncode == 0)
            yield env
        finally:
            process.kill()


@pytest.fixture
def agent(create_agent, tmp_path):
    """Return an agent whose `origin` accepts a connection only if the SSH agent has a key."""
    agent = create_agent()
    ssh_script = tmp_path / "ssh"
    ssh_script.write_text(
        '#!/bin/bash\nssh-add -l >&2 || { echo "Permission denied (publickey)." >&2; exit 255; }\neval "${!#}"\n'
    )
    ssh_script.chmod(0o755)
    run_git(tmp_path, "init", "-q", "--bare", "origin.git")
    run_git(agent.workspace, "remote", "add", "origin", f"127.0.0.1:{tmp_path}/origin.git")
    run_git(agent.workspace, "config", "core.sshCommand", str(ssh_script))
    return agent


def run_command(agent, env, command, expect=0):
    prompt = agent.add_script(call_shell(command), echo_tool_result)
    return run_in_terminal(agent.host, env, "run", prompt, cwd=agent.workspace, expect=expect)


def test_approved_push_uses_the_agent_of_the_approving_terminal(agent, key_directory, tmp_path):
    with start_ssh_agent(key_directory, "sender") as env:
        task = run_command(agent, env, "git push origin main", expect=3)
    with start_ssh_agent(key_directory, "approver") as env:
        run_in_terminal(agent.host, env, "reply", task["id"], "approve", cwd=agent.workspace)
    assert run_git(tmp_path / "origin.git", "rev-parse", "main") == run_git(agent.workspace, "rev-parse", "main")


def test_allowed_push_in_a_script_gets_the_agent_and_other_calls_do_not(agent, key_directory, tmp_path):
    write_files(agent.workspace, {"share.sh": 'git push origin "main:$1"'})
    later_calls = [call_shell("nohup sh share.sh second"), call_shell('echo "socket=$SSH_AUTH_SOCK."')]
    prompt = agent.add_script(call_shell("sh share.sh first"), later_calls, lambda request: TextReply(*request.results))
    with start_ssh_agent(key_directory, "script") as env:
        arguments = ("run", "--accept", "sh share.sh third", prompt)
        task = run_in_terminal(agent.host, env, *arguments, cwd=agent.workspace, expect=3)
        task = run_in_terminal(agent.host, env, "reply", task["id"], "always", cwd=agent.workspace)
    assert run_git(tmp_path / "origin.git", "branch").split() == ["first", "second", "third"]
    assert "socket=." in get_result_text(task)


def test_only_git_gets_the_agent_and_a_dead_one_is_skipped(agent, key_directory):
    agent.run_yakctl_json("set", agent.id, "--policy", "open")
    write_files(agent.workspace, {"test.sh": 'echo "script=$SSH_AUTH_SOCK."; git fetch; echo "nested=$?"'})
    with start_ssh_agent(key_directory, "dead") as dead_env:
        pass
    assert "Permission denied (publickey" in get_result_text(run_command(agent, dead_env, "git fetch -v"))
    with start_ssh_agent(key_directory, "registered") as env:
        run_in_terminal(agent.host, env, "toolchain", "--refresh", cwd=agent.workspace)
        output = get_result_text(run_command(agent, dead_env, "timeout 60 git -C . fetch && bash test.sh"))
    assert "script=." in output
    assert "nested=128" in output


def test_commit_is_signed_with_a_key_that_only_the_agent_has(agent, key_directory):
    agent.run_yakctl_json("set", agent.id, "--policy", "open")
    settings = {"user.name": "Test", "user.email": "test@example.invalid", "gpg.format": "ssh"}
    settings |= {"commit.gpgsign": "true", "user.signingkey": str(key_directory / "signing.pub")}
    for name, value in settings.items():
        run_git(agent.workspace, "config", name, value)
    with start_ssh_agent(key_directory, "signer") as env:
        run_command(agent, env, "git commit --allow-empty -m Signed")
    assert "BEGIN SSH SIGNATURE" in run_git(agent.workspace, "cat-file", "commit", "HEAD")
