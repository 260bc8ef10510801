"""Wakes the async tasks that wait for a change of the host's state."""

import anyio


class ChangeNotifier:
    """A reusable broadcast event. A notification allocates nothing while no task waits."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def notify_waiters(self) -> None:
        """Wake every task that waits for the next change."""
        if event := self._event:
            self._event = None
            event.set()

    def get_next_event(self) -> anyio.Event:
        """Return an event that the next change sets, so that the caller can await other things and miss no change."""
        if self._event is None:
            self._event = anyio.Event()
        return self._event

    async def wait_for_change(self) -> None:
        """Return after the next change."""
        await self.get_next_event().wait()
