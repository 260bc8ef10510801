import signal
from types import SimpleNamespace

import anyio
import trio
import trio.testing

from yak.supervisor.processes.watchdog import HangWatchdog


def test_resume_from_suspend_is_not_a_hang():
    clock = trio.testing.MockClock(autojump_threshold=0)
    signals = []

    async def run_watchdog():
        watchdog = HangWatchdog(30, send_ping=lambda: None, is_booting=lambda: False)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watchdog.watch_process, SimpleNamespace(send_signal=signals.append))
            await anyio.sleep(1)
            clock.jump(8 * 3600)
            await anyio.sleep(20)
            assert signals == []
        assert signals[-1] is signal.SIGKILL

    trio.run(run_watchdog, clock=clock)
