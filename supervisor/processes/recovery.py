"""Retries what a temporary condition has left undone, for agents that no call wakes."""

from collections.abc import Mapping

import anyio

from yak.supervisor.processes.actor_handle import ActorHandle

DISK_POLL_SECONDS = 5.0
MASKING_RETRY_SECONDS = 1800.0


async def monitor_disk_space(handles: Mapping[str, ActorHandle]) -> None:
    """Restart each agent that a full disk has failed once there is space, so that its queued tasks run."""
    while True:
        await anyio.sleep(DISK_POLL_SECONDS)
        for handle in handles.values():
            handle.reset_if_disk_has_space()


async def retry_log_masking(handles: Mapping[str, ActorHandle]) -> None:
    """Wake each agent whose last actor could not mask a runtime's log, until cancelled."""
    while True:
        await anyio.sleep(MASKING_RETRY_SECONDS)
        for handle in handles.values():
            handle.wake_if_logs_unmasked()
