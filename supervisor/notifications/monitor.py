"""The host's one source of events. It uses only the supervisor's state, so it starts no actor."""

import logging
import math
from collections.abc import Callable
from pathlib import Path

import anyio
from msgspec import DecodeError, json

from yak.supervisor.change_notifier import ChangeNotifier
from yak.supervisor.notifications.formatting import EventFormatter
from yak.supervisor.notifications.throttle import EventThrottle
from yak.supervisor.processes.pool import ActorPool
from yak.wire.errors import YakError
from yak.wire.models.batches import ACTIVE_STATES, BatchStatus
from yak.wire.models.events import HostEvent
from yak.wire.models.input_requests import InboxEntry
from yak.wire.protocol.frames import TaskEnded
from yak.wire.state.files import write_file_atomically

log = logging.getLogger(__name__)

_DEBOUNCE_SECONDS = 0.5
_RETRY_SECONDS = 5


class EventMonitor:
    """Passes each event to `event_listeners` at most once, across restarts too.

    A *condition* is an inbox entry or a failed agent. It is read from the current state, so one that has ended before
    it is sent is never sent. `notified_file` holds the keys of the conditions that have been sent.
    """

    def __init__(
        self,
        *,
        pool: ActorPool,
        list_inbox_entries: Callable[[], list[InboxEntry]],
        change_notifier: ChangeNotifier,
        formatter: EventFormatter,
        notified_file: Path,
    ) -> None:
        self.event_listeners: list[Callable[[HostEvent], None]] = []
        self._pool = pool
        self._list_inbox_entries = list_inbox_entries
        self._change_notifier = change_notifier
        self._formatter = formatter
        self._notified_file = notified_file
        self._throttle = EventThrottle()
        self._conditions: dict[str, HostEvent] = {}
        self._sent_times = dict.fromkeys(_read_keys(notified_file), -math.inf)
        """When each current condition was sent, by key."""
        self._pending_ends: dict[str, HostEvent] = {}

    def handle_task_end(self, agent: str, task: TaskEnded) -> None:
        """Queue the event of a long task of `agent`."""
        self._queue_end(self._formatter.format_task_end(agent, task))

    def handle_batch_end(self, status: BatchStatus) -> None:
        """Queue the event of a batch, unless it still has an active entry."""
        if ACTIVE_STATES.isdisjoint(status.count_states()):
            self._queue_end(self._formatter.format_batch_end(status))

    async def watch_state(self) -> None:
        """Publish events shortly after each change, until cancelled."""
        while True:
            state_changed = self._change_notifier.get_next_event()
            await self._pool.refresh_reverted_changes()
            self._publish_due_events()
            has_delayed_events = self._pending_ends or self._conditions.keys() - self._sent_times.keys()
            with anyio.move_on_after(_RETRY_SECONDS if has_delayed_events else None):
                await state_changed.wait()
            await anyio.sleep(_DEBOUNCE_SECONDS)

    def flush_events(self) -> None:
        """Publish the pending events in spite of the rate limit, because the host is about to exit."""
        self._throttle = EventThrottle()
        self._publish_due_events()

    def _publish_due_events(self) -> None:
        """Publish what the throttle allows now. If a store cannot be read, log that, and keep the events pending."""
        try:
            self._conditions = self._read_conditions()
        except YakError as error:
            log.debug("Events were not read. %s", error.message)
            return
        earlier_keys = set(self._sent_times)
        self._sent_times = {key: time for key, time in self._sent_times.items() if key in self._conditions}
        pending_events = {key: event for key, event in self._conditions.items() if key not in self._sent_times}
        pending_events |= self._pending_ends
        unanswered_events = [(self._conditions[key], time) for key, time in self._sent_times.items()]
        now = anyio.current_time()
        groups = self._throttle.select_groups(pending_events, unanswered_events, now)
        for key in (key for group in groups for key in group):
            if not self._pending_ends.pop(key, None):
                self._sent_times[key] = now
        if self._sent_times.keys() != earlier_keys:
            self._save_keys()
        for group in groups:
            event = self._formatter.merge_events([pending_events[key] for key in group])
            for listener in self.event_listeners:
                listener(event)

    def _queue_end(self, event: HostEvent) -> None:
        self._pending_ends[event.id] = event
        self._change_notifier.notify_waiters()

    def _read_conditions(self) -> dict[str, HostEvent]:
        conditions = {}
        for entry in self._list_inbox_entries():
            key = f"waiting/{entry.id}/{entry.request_id}"
            conditions[key] = self._conditions.get(key) or self._formatter.format_inbox_entry(entry)
        for agent, handle in self._pool.handles.items():
            if handle.error is not None:  # Unlike the status `failed`, it lasts while the host stops.
                key = f"agent-failed/{agent}"
                conditions[key] = self._conditions.get(key) or self._formatter.format_agent_failure(agent)
        return conditions

    def _save_keys(self) -> None:
        try:
            write_file_atomically(self._notified_file, json.encode(list(self._sent_times)), sync=False)
        except OSError as error:
            log.warning("%s was not saved, so a restart may repeat events: %s", self._notified_file, error)


def _read_keys(path: Path) -> list[str]:
    try:
        return json.decode(path.read_bytes(), type=list[str])
    except OSError, DecodeError, UnicodeDecodeError:
        return []
