"""Timeouts during a sleep of the machine, which is simulated by advancing the event loop's clock."""

import asyncio
import os

import pytest

from yak.actors.shell import system_sleep
from yak.actors.shell.runner import run_command

pytestmark = pytest.mark.anyio


@pytest.fixture
async def advance_clock(monkeypatch):
    loop = asyncio.get_running_loop()

    def add_offset(seconds):
        get_time = loop.time
        monkeypatch.setattr(loop, "time", lambda: get_time() + seconds)

    return add_offset


async def test_command_outlasts_a_sleep_that_exceeds_its_timeout(advance_clock, tmp_path):
    def handle_output(_):
        advance_clock(8 * 3600)
        asyncio.get_running_loop().call_later(0.01, (tmp_path / "awake").touch)

    command = "echo started; until test -e awake; do sleep 0.01; done"
    assert (await run_command(command, tmp_path, {"PATH": os.defpath}, 600, handle_output)).exit_code == 0


async def test_timeout_counts_a_delay_that_is_too_short_for_a_sleep(advance_clock):
    with pytest.raises(TimeoutError):
        async with system_sleep.start_awake_timeout(asyncio.timeout(2)):
            advance_clock(3)
            await asyncio.sleep(0.01)
