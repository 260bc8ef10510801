"""Performs the operations on push configs, and queues a notification for each new task status."""

from msgspec import json, structs

from yak.actors.push.config_store import PushConfigStore
from yak.actors.push.queue import NotificationQueue
from yak.actors.push.validation import validate_config
from yak.actors.tasks.store import TaskStore
from yak.wire.a2a.types import (
    PAUSED_STATES,
    TERMINAL_STATES,
    AuthenticationInfo,
    TaskPushNotificationConfig,
    TaskStatus,
)
from yak.wire.errors import ErrorCode, YakError
from yak.wire.ids import generate_id
from yak.wire.protocol import operations

MAX_CONFIGS_PER_TASK = 8
MAX_UNDELIVERED_COUNT = 16384


class PushService:
    """The push notifications of one actor."""

    def __init__(self, task_store: TaskStore, config_store: PushConfigStore, queue: NotificationQueue) -> None:
        self._task_store = task_store
        self._config_store = config_store
        self._queue = queue
        self._configured_task_ids: set[str] = set()
        """The active tasks that have had a config, so that a status change of any other needs no query."""

    def restore(self, active_task_ids: list[str]) -> None:
        """Resume the notifications that an earlier actor stored."""
        self._configured_task_ids = set(filter(self._config_store.get_task_configs, active_task_ids))
        self._queue.restore()

    def notify_status(self, task_id: str, status: TaskStatus) -> None:
        """Queue `status` for each config of `task_id`. Call it in the transaction that stores `status`."""
        if task_id in self._configured_task_ids:
            for stored in self._config_store.get_task_configs(task_id).values():
                self._queue.enqueue(stored.row_id, json.encode(status))
            if status.state in TERMINAL_STATES:
                self._configured_task_ids.remove(task_id)

    def perform_operation(self, operation: operations.PushOperation) -> object:
        """Return the result of `operation`. Raise `YakError` if it is invalid, or its task or config is unknown."""
        if isinstance(operation, operations.CreatePushConfig):
            task_id = self._task_store.get_row(operation.config.task_id).task_id
            config = self.prepare_config(task_id, operation.config)
            self.add_config(config, v0_3=operation.v0_3)
            return _remove_credentials(config)
        configs = self._config_store.get_task_configs(self._task_store.get_row(operation.task_id).task_id)
        if isinstance(operation, operations.ListPushConfigs):
            return {"configs": [_remove_credentials(stored.config) for stored in configs.values()], "nextPageToken": ""}
        stored = configs.get(operation.id)
        if isinstance(operation, operations.DeletePushConfig):
            if stored:
                self._delete_config(stored.row_id)
            return {}
        if not stored:
            raise YakError(ErrorCode.TASK_NOT_FOUND, f"That task has no push config {operation.id[:100]!r}. List them.")
        return _remove_credentials(stored.config)

    def prepare_config(self, task_id: str, config: TaskPushNotificationConfig) -> TaskPushNotificationConfig:
        """Return `config` with its ids, for `add_config`. Raise `YakError` if it is invalid or exceeds a limit.

        Nothing is written, and the task need not exist yet.
        """
        validate_config(config)
        configs = self._config_store.get_task_configs(task_id)
        # Some clients send the same config, with no id, in every message.
        same_url_ids = (stored.config.id for stored in configs.values() if stored.config.url == config.url)
        unused_id = generate_id() if task_id in configs else task_id
        config_id = config.id or next(same_url_ids, unused_id)
        if config_id not in configs and len(configs) >= MAX_CONFIGS_PER_TASK:
            raise YakError(
                ErrorCode.INVALID_PARAMS, f"A task may have {MAX_CONFIGS_PER_TASK} push configs. Delete one first."
            )
        if self._queue.undelivered_count >= MAX_UNDELIVERED_COUNT:
            raise YakError(
                ErrorCode.BUSY, f"This agent has {MAX_UNDELIVERED_COUNT} undelivered notifications. Try again later."
            )
        return structs.replace(config, id=config_id, task_id=task_id, tenant="")

    def add_config(self, config: TaskPushNotificationConfig, *, v0_3: bool) -> None:
        """Store `config`, replacing one with the same id.

        The status of a paused or ended task is queued immediately, because no change may follow.
        """
        if existing := self._config_store.get_task_configs(config.task_id).get(config.id):
            if existing.config == config:
                return
            self._delete_config(existing.row_id)
        config_row_id = self._config_store.insert(config, v0_3=v0_3)
        task_row = self._task_store.get_row(config.task_id)
        state = task_row.decode_status().state
        if state not in TERMINAL_STATES:
            self._configured_task_ids.add(config.task_id)
        if state in TERMINAL_STATES or state in PAUSED_STATES:
            self._queue.enqueue(config_row_id, task_row.status_json)

    def _delete_config(self, config_row_id: int) -> None:
        self._queue.discard(config_row_id)
        self._config_store.delete(config_row_id)


def _remove_credentials(config: TaskPushNotificationConfig) -> TaskPushNotificationConfig:
    """Return `config` without its credentials, because every caller can read a task's configs."""
    if not config.authentication:
        return config
    return structs.replace(config, authentication=AuthenticationInfo(config.authentication.scheme))
