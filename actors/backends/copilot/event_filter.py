"""Drops the session events that the runtime delivers more than once.

When thousands of events are queued, the runtime sends some of them again with the same id, even after the turn's end.
"""

from collections.abc import Callable
from uuid import UUID

from copilot import session_events as events

type EventHandler = Callable[[events.SessionEvent], None]


class DuplicateEventFilter:
    """Remembers the event ids of one session's current and previous turn."""

    def __init__(self) -> None:
        self._event_ids: set[UUID] = set()

    def wrap_handler(self, handler: EventHandler) -> EventHandler:
        """Return a handler for a new turn, which passes each event to `handler` once."""
        previous_ids = self._event_ids
        current_ids = self._event_ids = set()

        def handle_event(event: events.SessionEvent) -> None:
            if event.id not in current_ids and event.id not in previous_ids:
                current_ids.add(event.id)
                handler(event)

        return handle_event
