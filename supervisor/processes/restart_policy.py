"""Decides whether a crashed actor is restarted, and after what delay."""

import random
from collections import deque

MAX_RESTART_COUNT = 5
RESTART_PERIOD_SECONDS = 60.0
_INITIAL_DELAY_SECONDS = 0.01
"""Doubles with each crash. The longest delay must leave time to respond within half a second."""


class RestartPolicy:
    """Exponential backoff with jitter, for at most MAX_RESTART_COUNT restarts in RESTART_PERIOD_SECONDS."""

    def __init__(self) -> None:
        self._crash_times: deque[float] = deque(maxlen=MAX_RESTART_COUNT)

    def record_crash(self, now: float) -> float | None:
        """Record a crash at time `now`. Return the restart delay in seconds, or None if the limit is exceeded."""
        recent_count = sum(now - crash_time < RESTART_PERIOD_SECONDS for crash_time in self._crash_times)
        if recent_count >= MAX_RESTART_COUNT:
            return None
        self._crash_times.append(now)
        return _INITIAL_DELAY_SECONDS * 2.0**recent_count * random.uniform(0.5, 1.5)
