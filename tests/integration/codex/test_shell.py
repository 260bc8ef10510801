"""The shell that replaces Codex's, with real processes and no model."""

import asyncio
import os
from contextlib import asynccontextmanager

import pytest

from tests.support.backend import RecordingListener
from tests.support.host import create_repository, is_process_alive
from yak.actors.backends.base import Permission, TurnInput
from yak.actors.backends.codex.command_output import MAX_OUTPUT_LENGTH
from yak.actors.backends.codex.shell import HostShell
from yak.actors.policy.actions import ShellAction
from yak.actors.redaction.redactor import Redactor, install_redactor
from yak.actors.shell.command_environment import CommandEnvironment

pytestmark = pytest.mark.anyio

PASSWORD = "hunter2-Zq81xLw0"


class ShellListener(RecordingListener):
    def __init__(self):
        super().__init__()
        self.permission = Permission()
        self.finished_actions = asyncio.Queue()
        self.statuses = []
        self.outputs = asyncio.Queue()

    async def authorize_tool_call(self, *actions, requires_approval=False):
        return self.permission

    async def flush_changes(self, *finished_actions):
        for action in finished_actions:
            self.finished_actions.put_nowait(action)

    def update_tool_call(self, call_id, update):
        if update.status:
            self.statuses.append(update.status)
        elif update.output:
            self.outputs.put_nowait(update.output)


class ShellFixture:
    def __init__(self, root):
        self.workspace = create_repository(root / "repo", {".env": f"DB_PASSWORD={PASSWORD}\n"})
        self.listener = ShellListener()
        self.host_shell = HostShell({"PATH": os.defpath}, root)
        install_redactor(Redactor(self.workspace))

    @asynccontextmanager
    async def open_turn(self, **turn_fields):
        errors = []
        turn = TurnInput("main", self.workspace, "", **turn_fields)
        async with self.host_shell.bind_turn(turn, self.listener, errors.append):
            yield
        assert errors == []

    async def execute(self, command, **arguments):
        return await self.host_shell.execute_command({"cmd": command, **arguments})

    async def wait(self, **arguments):
        return await self.host_shell.wait_for_command({"session_id": 1, **arguments})


@pytest.fixture
async def shell(tmp_path):
    fixture = ShellFixture(tmp_path)
    yield fixture
    await fixture.host_shell.close()


async def test_command_gets_the_toolchain_and_its_result_has_the_notice(shell):
    async def load_environment():
        return CommandEnvironment({"VIRTUAL_ENV": "/project/.venv"}, ["VIRTUAL_ENV"], {})

    shell.listener.permission = Permission(notice="app.py changed.")
    async with shell.open_turn(load_environment=load_environment):
        result = await shell.execute("echo $VIRTUAL_ENV; cat; exit 3")
    assert result == "Process exited with code 3\nOutput:\n/project/.venv\n\n\napp.py changed."
    assert shell.listener.statuses == ["waiting", "running", "failed"]
    assert shell.listener.finished_actions.qsize() == 1


async def test_secret_that_a_read_splits_is_masked(shell):
    command = "head -c 20 .env; until [ -e go ]; do sleep 0.02; done; tail -c +21 .env"
    async with shell.open_turn():
        first_result = await shell.execute(command, yield_time_ms=0)
        await shell.listener.outputs.get()
        first_result += await shell.wait(yield_time_ms=0)
        assert shell.listener.finished_actions.empty()
        (shell.workspace / "go").touch()
        assert await shell.listener.finished_actions.get() == ShellAction(command)
        last_result = await shell.wait()
    assert "running with session ID 1" in first_result
    assert PASSWORD[:6] not in first_result
    assert PASSWORD[-6:] not in last_result
    assert "[yakd-redacted:DB_PASSWORD" in last_result


async def test_approved_read_is_masked(shell):
    shell.listener.permission = Permission(is_approved_read=True)
    async with shell.open_turn():
        assert "=[yakd-redacted:" in await shell.execute("cat .env")


async def test_long_output_keeps_both_ends(shell):
    async with shell.open_turn():
        result = await shell.execute("seq 300000")
    assert len(result) < MAX_OUTPUT_LENGTH + 100
    assert "Output:\n1\n2\n" in result
    assert result.endswith("\n300000\n")


@pytest.mark.parametrize("is_detached", [False, True])
async def test_only_a_detached_command_outlives_its_turn(shell, is_detached):
    async with shell.open_turn():
        await shell.execute("echo $$; sleep 500", yield_time_ms=0, detach=is_detached)
        pid = int(await shell.listener.outputs.get())
    assert is_process_alive(pid) == is_detached
    async with shell.open_turn():
        assert ("was stopped" if is_detached else "no running command") in await shell.wait(kill=True)
    assert not is_process_alive(pid)


async def test_unknown_argument_is_refused_by_name(shell):
    async with shell.open_turn():
        assert "`workdir`" in await shell.execute("touch created", workdir="sub")
    assert not (shell.workspace / "created").exists()
