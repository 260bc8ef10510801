"""Stores the push notification configs of tasks."""

from typing import NamedTuple

from msgspec import json

from yak.actors.tasks.database import TaskDatabase
from yak.wire.a2a.types import TaskPushNotificationConfig


class StoredConfig(NamedTuple):
    """A row of the table `push_configs`."""

    row_id: int
    config: TaskPushNotificationConfig
    v0_3: bool
    """Whether the webhook gets A2A 0.3 payloads."""


class PushConfigStore:
    """The table `push_configs`."""

    def __init__(self, database: TaskDatabase) -> None:
        self._database = database

    def insert(self, config: TaskPushNotificationConfig, *, v0_3: bool) -> int:
        """Add `config`, and return its row id."""
        values = (config.task_id, json.encode(config), v0_3)
        return self._database.execute("INSERT INTO push_configs VALUES (NULL, ?, ?, ?)", values).lastrowid or 0

    def delete(self, row_id: int) -> None:
        """Delete the config with `row_id`."""
        self._database.execute("DELETE FROM push_configs WHERE seq = ?", (row_id,))

    def get(self, row_id: int) -> StoredConfig:
        """Return the config with `row_id`, which must exist."""
        (stored,) = self._select_configs("seq = ?", row_id)
        return stored

    def get_task_configs(self, task_id: str) -> dict[str, StoredConfig]:
        """Return the configs of `task_id` by config id, oldest first."""
        return {stored.config.id: stored for stored in self._select_configs("task = ?", task_id)}

    def _select_configs(self, condition: str, value: int | str) -> list[StoredConfig]:
        query = f"SELECT seq, config, v0_3 FROM push_configs WHERE {condition} ORDER BY seq"
        return [
            StoredConfig(row_id, json.decode(config_json, type=TaskPushNotificationConfig), v0_3=bool(v0_3))
            for row_id, config_json, v0_3 in self._database.execute(query, (value,))
        ]
