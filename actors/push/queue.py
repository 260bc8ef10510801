"""The persistent queue of push notifications, with retries."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from msgspec import json

from yak.actors.push.config_store import PushConfigStore, StoredConfig
from yak.actors.push.webhook import DeliveryError, post_notification
from yak.actors.tasks.outbox import Outbox
from yak.actors.tasks.store import TaskStore
from yak.wire.a2a.types import TERMINAL_STATES, StreamResponse, Task, TaskStatus, TaskStatusUpdateEvent

log = logging.getLogger(__name__)

MAX_QUEUED_PER_CONFIG = 32
"""The oldest notifications are dropped first, so the final state is never dropped."""
MAX_ATTEMPT_COUNT = 16
MAX_OUTDATED_ATTEMPT_COUNT = 3
"""The limit for a notification that has a newer one queued behind it."""
MAX_RETRY_DELAY_SECONDS = 600.0
MAX_ARTIFACT_BYTES = 1024 * 1024
_MAX_CONNECTIONS = 128
_MAX_CONNECTIONS_PER_RECEIVER = 8


class _Sender(NamedTuple):
    task: asyncio.Task[None]
    enqueued: asyncio.Event


class NotificationQueue:
    """The table `push_queue`. Each config with queued notifications has one sender, which delivers them in order."""

    def __init__(
        self, task_store: TaskStore, config_store: PushConfigStore, outbox: Outbox, task_group: asyncio.TaskGroup
    ) -> None:
        self.undelivered_count = 0
        self._task_store = task_store
        self._database = task_store.database
        self._config_store = config_store
        self._outbox = outbox
        self._task_group = task_group
        self._senders: dict[int, _Sender] = {}
        """By the row id of the config."""
        self._connection_limit = asyncio.Semaphore(_MAX_CONNECTIONS)
        self._receiver_limits: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._is_closed = False

    def restore(self) -> None:
        """Start delivering the notifications that an earlier actor stored."""
        query = "SELECT config, count(*) FROM push_queue GROUP BY config"
        for config_row_id, count in self._database.execute(query).fetchall():
            self.undelivered_count += count
            self._start_sender(config_row_id)

    def enqueue(self, config_row_id: int, status_json: bytes) -> None:
        """Queue a status for a config, and drop its oldest ones beyond `MAX_QUEUED_PER_CONFIG`."""
        self._database.execute("INSERT INTO push_queue (config, status) VALUES (?, ?)", (config_row_id, status_json))
        self.undelivered_count += 1
        excess = (
            f"SELECT seq FROM push_queue WHERE config = ? ORDER BY seq DESC LIMIT -1 OFFSET {MAX_QUEUED_PER_CONFIG}"
        )
        self._delete_rows(f"seq IN ({excess})", config_row_id)
        self._start_sender(config_row_id)

    def discard(self, config_row_id: int) -> None:
        """Delete the notifications of a config, and cancel its sender."""
        self._delete_rows("config = ?", config_row_id)
        if sender := self._senders.pop(config_row_id, None):
            sender.task.cancel()

    def close(self) -> None:
        """Cancel every sender. The next actor delivers the remaining notifications."""
        self._is_closed = True
        for sender in self._senders.values():
            sender.task.cancel()

    def _delete_rows(self, condition: str, value: int) -> None:
        self.undelivered_count -= self._database.execute(f"DELETE FROM push_queue WHERE {condition}", (value,)).rowcount
        self._outbox.request_flush()

    def _start_sender(self, config_row_id: int) -> None:
        if config_row_id in self._senders:
            self._senders[config_row_id].enqueued.set()
        elif not self._is_closed:
            enqueued = asyncio.Event()
            task = self._task_group.create_task(self._send_pending(config_row_id, enqueued))
            self._senders[config_row_id] = _Sender(task, enqueued)

    async def _send_pending(self, config_row_id: int, enqueued: asyncio.Event) -> None:
        stored = self._config_store.get(config_row_id)
        query = "SELECT seq, status, failures, due FROM push_queue WHERE config = ? ORDER BY seq LIMIT 2"
        while not self._is_closed and (rows := self._database.execute(query, (config_row_id,)).fetchall()):
            row_id, status_json, failure_count, next_attempt_time = rows[0]
            max_attempt_count = MAX_OUTDATED_ATTEMPT_COUNT if len(rows) > 1 else MAX_ATTEMPT_COUNT
            if failure_count >= max_attempt_count:
                log.warning(
                    "Dropped a notification of task %s after %d attempts.", stored.config.task_id, failure_count
                )
                self._delete_rows("seq = ?", row_id)
                continue
            enqueued.clear()
            # The upper bound matters if the clock has gone back.
            delay_seconds = min(next_attempt_time - time.time(), _get_retry_delay(failure_count))
            if delay_seconds > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(delay_seconds):
                        await enqueued.wait()
                    continue
            if await self._try_delivery(stored, json.decode(status_json, type=TaskStatus)):
                self._delete_rows("seq = ?", row_id)
            else:
                self._schedule_retry(row_id, failure_count + 1)
        self._senders.pop(config_row_id, None)

    def _schedule_retry(self, row_id: int, failure_count: int) -> None:
        values = (failure_count, time.time() + _get_retry_delay(failure_count), row_id)
        self._database.execute("UPDATE push_queue SET failures = ?, due = ? WHERE seq = ?", values)
        self._outbox.request_flush()

    async def _try_delivery(self, stored: StoredConfig, status: TaskStatus) -> bool:
        """Send `status` once, and return whether the receiver accepted it."""
        task_id = stored.config.task_id
        receiver = urlsplit(stored.config.url).netloc
        receiver_limit = self._receiver_limits.setdefault(receiver, asyncio.Semaphore(_MAX_CONNECTIONS_PER_RECEIVER))
        async with receiver_limit, self._connection_limit:
            self._outbox.commit()
            event = self._build_event(task_id, status, v0_3=stored.v0_3)
            try:
                await post_notification(stored.config, event, v0_3=stored.v0_3)
            except DeliveryError as error:
                log.warning("A notification of task %s to %s failed: %s", task_id, receiver, error)
                return False
        return True

    def _build_event(self, task_id: str, status: TaskStatus, *, v0_3: bool) -> StreamResponse:
        if status.state in TERMINAL_STATES:
            task = self._task_store.get_task(task_id, history_length=0)
            if len(json.encode(task.artifacts)) > MAX_ARTIFACT_BYTES:
                task.artifacts = []  # a receiver that refused the size would never get the final state
            return StreamResponse(task=task)
        override = self._task_store.status_overrides.get(task_id)
        if override and override.timestamp == status.timestamp:
            status = override
        context_id = self._task_store.get_row(task_id).context_id
        if v0_3:
            return StreamResponse(task=Task(task_id, context_id, status))
        return StreamResponse(status_update=TaskStatusUpdateEvent(task_id, context_id, status))


def _get_retry_delay(failure_count: int) -> float:
    return min(2.0 ** (failure_count - 1), MAX_RETRY_DELAY_SECONDS)
