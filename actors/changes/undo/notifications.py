"""Remembers which files each undo restored, until every conversation has been notified."""

from pathlib import Path

from msgspec import Struct, field

from yak.actors.changes.file_listing import format_path
from yak.actors.changes.serialization import load_msgpack, save_msgpack

_MAX_NOTIFICATION_COUNT = 20
_MAX_CONVERSATION_COUNT = 100


class UndoNotification(Struct):
    """The paths that one undo restored."""

    paths: list[bytes]
    notified_conversations: list[str] = field(default_factory=list, name="told")


class UndoNotificationStore:
    """The latest notifications of one journal, in the file at `path`. The caller serialises the calls."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def is_empty(self) -> bool:
        """Return whether no undo has restored a file. It needs no lock."""
        return not self._path.exists()

    def add_notification(self, paths: list[bytes]) -> None:
        """Store that an undo restored `paths`."""
        notifications = [*self._load_notifications(), UndoNotification(paths)]
        save_msgpack(self._path, notifications[-_MAX_NOTIFICATION_COUNT:])

    def pop_paths(self, conversation: str) -> list[str]:
        """Return the sorted paths that undos have restored since the previous call for `conversation`."""
        notifications = self._load_notifications()
        unseen = [entry for entry in notifications if conversation not in entry.notified_conversations]
        for entry in unseen:
            entry.notified_conversations = [*entry.notified_conversations[-_MAX_CONVERSATION_COUNT:], conversation]
        if unseen:
            save_msgpack(self._path, notifications)
        return sorted({format_path(path) for entry in unseen for path in entry.paths})

    def _load_notifications(self) -> list[UndoNotification]:
        return load_msgpack(self._path, list[UndoNotification]) or []
