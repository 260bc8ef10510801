"""Supervision of real echo actors through kills, hangs, restarts and idle shutdowns."""

import os
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import anyio
import psutil
import pytest
from msgspec import json

from tests.support.host import is_process_alive
from tests.support.router import TERMINAL_ORIGIN, open_echo_supervisor, send_echo, wait_until
from yak.supervisor.processes import idle_limiter, recovery
from yak.supervisor.processes.pending_calls import PendingCall
from yak.wire.a2a.types import ListTasksResponse, TaskState, join_text_parts
from yak.wire.errors import YakError
from yak.wire.protocol.frames import Call
from yak.wire.protocol.operations import ListTasks, SendMessage
from yak.wire.state.paths import UNMASKED_LOGS_MARKER

pytestmark = [pytest.mark.anyio, pytest.mark.event_loops("asyncio", "trio")]


async def count_stored_tasks(supervisor, agent):
    return json.decode(
        await supervisor.router.call(agent, ListTasks(), TERMINAL_ORIGIN), type=ListTasksResponse
    ).total_size


async def test_call_racing_a_kill_is_answered_once_without_affecting_other_agents(tmp_path):
    async with open_echo_supervisor(tmp_path, "one", "two") as supervisor:
        await send_echo(supervisor, "one", "a")
        await send_echo(supervisor, "two", "b")
        other_pid = supervisor.pool.get_handle("two").process.pid
        supervisor.pool.get_handle("one").process.send_signal(signal.SIGKILL)
        assert (await send_echo(supervisor, "one", "again")).status.state is TaskState.COMPLETED
        assert await count_stored_tasks(supervisor, "one") == 2
        assert [supervisor.pool.get_handle(agent).restart_count for agent in ("one", "two")] == [1, 0]
        assert supervisor.pool.get_handle("two").process.pid == other_pid


async def test_agent_over_restart_limit_fails_until_restarted(tmp_path):
    async with open_echo_supervisor(tmp_path, "one", "two") as supervisor:
        handle = supervisor.pool.get_handle("one")
        for _ in range(6):
            await send_echo(supervisor, "one", "up")
            handle.process.send_signal(signal.SIGKILL)
        await wait_until(lambda: handle.status == "failed")
        assert "5 restarts in 60 s" in handle.error
        assert "Started, as process" in handle.error
        assert [supervisor.pool.is_advertised(agent) for agent in ("one", "two")] == [False, True]
        with pytest.raises(YakError, match="yakctl restart one"):
            await send_echo(supervisor, "one", "refused")
        await supervisor.pool.restart_agent("one")
        assert await count_stored_tasks(supervisor, "one") == 6


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has a zygote that can delay a launch.")
async def test_restarted_agent_is_starting_until_its_actor_boots(tmp_path):
    async with open_echo_supervisor(tmp_path, "one", idle_timeout=0) as supervisor:
        await send_echo(supervisor, "one", "a")
        handle = supervisor.pool.get_handle("one")
        zygote = psutil.Process(handle.process.pid).parent()
        zygote.suspend()
        await supervisor.pool.restart_agent("one")
        status = handle.status
        zygote.resume()
        assert status == "starting"
        await wait_until(lambda: handle.status == "ready")


async def test_hung_actor_is_killed_and_logs_its_stack(tmp_path):
    async with open_echo_supervisor(tmp_path, "one", "two", hang_timeout=1) as supervisor:
        await send_echo(supervisor, "one", "a")
        handle = supervisor.pool.get_handle("one")
        hung_pid = handle.process.pid
        # A new actor starts threads, and faulthandler prints no stack for a process that was stopped as it started one.
        for agent_id in "two", "one", "two":
            await send_echo(supervisor, agent_id, "warm up")
        os.kill(hung_pid, signal.SIGSTOP)
        assert (await send_echo(supervisor, "two", "b")).status.state is TaskState.COMPLETED
        await wait_until(lambda: handle.restart_count == 1 and handle.status == "ready")
        assert not is_process_alive(hung_pid)
        assert "most recent call first" in Path(handle.config.state_directory, "actor.log").read_text()


async def test_calls_racing_an_idle_shutdown_are_served(tmp_path):
    async with open_echo_supervisor(tmp_path, "one", idle_timeout=0.02) as supervisor:
        handle = supervisor.pool.get_handle("one")
        pids = set()
        for index in range(40):
            assert join_text_parts((await send_echo(supervisor, "one", str(index))).artifacts[0].parts) == str(index)
            pids.add(handle.process.pid)
            await anyio.sleep(0.015 + index * 0.0005)
        await wait_until(lambda: handle.process is None)
        assert len(pids) > 1
        assert (handle.status, handle.restart_count, await count_stored_tasks(supervisor, "one")) == ("ready", 0, 40)


async def test_actor_with_zero_idle_timeout_stays_running(tmp_path):
    async with open_echo_supervisor(tmp_path, "one", idle_timeout=0) as supervisor:
        await wait_until(lambda: supervisor.pool.get_handle("one").process)
        first_pid = supervisor.pool.get_handle("one").process.pid
        await supervisor.pool.restart_agent("one")
        await wait_until(lambda: supervisor.pool.get_handle("one").process)
        assert supervisor.pool.get_handle("one").process.pid != first_pid
        assert supervisor.pool.get_handle("one").restart_count == 0


def corrupt_database(path):
    path.write_bytes(b"not a database" * 1000)


def set_newer_format(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("damage_store", "expected_error"), [(corrupt_database, "not a database"), (set_newer_format, "has format 99")]
)
async def test_unusable_store_fails_its_agent_at_once_and_is_not_modified(tmp_path, damage_store, expected_error):
    async with open_echo_supervisor(tmp_path, "one", "two") as supervisor:
        await send_echo(supervisor, "one", "a")
        await supervisor.pool.restart_agent("one")
        store = Path(supervisor.pool.get_handle("one").config.state_directory, "tasks.sqlite3")
        damage_store(store)
        before = store.read_bytes()
        with pytest.raises(YakError, match="has failed"):
            await send_echo(supervisor, "one", "b")
        assert expected_error in supervisor.pool.get_handle("one").error
        assert (supervisor.pool.get_handle("one").restart_count, store.read_bytes()) == (0, before)
        assert (await send_echo(supervisor, "two", "c")).status.state is TaskState.COMPLETED


async def test_deleted_workspace_refuses_messages_until_restored(tmp_path):
    async with open_echo_supervisor(tmp_path, "one") as supervisor:
        await send_echo(supervisor, "one", "a")
        (tmp_path / "one").rmdir()
        with pytest.raises(YakError, match="workspace of the agent one is missing"):
            await send_echo(supervisor, "one", "b")
        handle = supervisor.pool.get_handle("one")
        assert (handle.status, handle.summary.is_busy) == ("ready", False)
        await supervisor.pool.restart_agent("one")
        with pytest.raises(YakError, match="has failed"):
            await send_echo(supervisor, "one", "c")
        assert "does not exist" in handle.error
        (tmp_path / "one").mkdir()
        assert (await send_echo(supervisor, "one", "d")).status.state is TaskState.COMPLETED


async def test_stalled_stream_reader_blocks_no_other_call(tmp_path):
    text = "123456789 " * 10**6  # the redactor would scan longer words for tokens
    async with (
        open_echo_supervisor(tmp_path, "one") as supervisor,
        supervisor.router.stream("one", SendMessage.from_text(text), TERMINAL_ORIGIN),
    ):
        assert (await send_echo(supervisor, "one", "next")).status.state is TaskState.COMPLETED


async def test_least_recently_used_idle_actors_sleep_and_a_busy_one_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr(idle_limiter, "MAX_IDLE_ACTOR_COUNT", 1)
    monkeypatch.setattr(idle_limiter, "MIN_IDLE_SECONDS", 0.05)
    async with open_echo_supervisor(tmp_path, "busy", "old", "recent") as supervisor:
        handles = supervisor.pool.handles
        await send_echo(supervisor, "busy", "a")
        busy_pid = handles["busy"].pid
        # A call that the actor never receives stays open.
        handles["busy"]._pending_calls.add_call(  # noqa: SLF001
            PendingCall(Call(-1, ListTasks(), TERMINAL_ORIGIN, streamed=False, key=""))
        )
        await send_echo(supervisor, "old", "b")
        await send_echo(supervisor, "recent", "c")
        await wait_until(lambda: not handles["old"].process)
        assert handles["recent"].process
        assert await count_stored_tasks(supervisor, "old") == 1
        await wait_until(lambda: not handles["recent"].process)
        assert handles["old"].process
        assert handles["busy"].pid == busy_pid
        assert [handle.restart_count for handle in handles.values()] == [0, 0, 0]


async def test_agent_with_unmasked_logs_is_woken(tmp_path, monkeypatch):
    monkeypatch.setattr(recovery, "MASKING_RETRY_SECONDS", 0.01)
    async with open_echo_supervisor(tmp_path, "one", "two") as supervisor:
        directory = Path(supervisor.pool.get_handle("one").config.state_directory)
        directory.mkdir(parents=True)
        (directory / "session-logs.json").write_text("{}")
        (directory / UNMASKED_LOGS_MARKER).touch()
        await wait_until(lambda: not (directory / UNMASKED_LOGS_MARKER).exists())
        assert supervisor.pool.get_handle("two").process is None
