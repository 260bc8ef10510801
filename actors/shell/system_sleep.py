"""Keeps a timeout from counting the time in which the machine sleeps, or the process is stopped.

The event loop's clock runs during a sleep on macOS, and everywhere while a container is paused.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

TICK_SECONDS = 1.0
MIN_SLEEP_SECONDS = 5.0
"""A tick that is this late indicates a sleep, and not a busy machine."""


@asynccontextmanager
async def start_awake_timeout(timeout: asyncio.Timeout) -> AsyncIterator[None]:
    """Run the block inside `timeout`, and postpone that by the length of each sleep."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def schedule_tick() -> asyncio.TimerHandle:
        return loop.call_later(TICK_SECONDS, handle_tick, loop.time() + TICK_SECONDS)

    def handle_tick(due_time: float) -> None:
        # Overdue timers run in the order of their due times, so this precedes the expiry.
        nonlocal timer
        delay_seconds = loop.time() - due_time
        expiry_time = timeout.when()
        if delay_seconds >= MIN_SLEEP_SECONDS and expiry_time is not None and not timeout.expired():
            timeout.reschedule(expiry_time + delay_seconds)
        timer = schedule_tick()

    timer = schedule_tick()
    try:
        async with timeout:
            yield
    finally:
        timer.cancel()
