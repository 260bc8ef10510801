"""Describes a provider that cannot serve requests for now, and computes when to retry. No I/O."""

from collections.abc import Awaitable, Callable
from typing import Literal

from msgspec import Struct

type OutageKind = Literal["unreachable", "unavailable", "rate_limit", "quota"]

BACKOFF_SECONDS: dict[OutageKind, tuple[float, float]] = {
    "unreachable": (1, 10),
    "unavailable": (1, 30),
    "rate_limit": (2, 60),
    "quota": (10, 60),
}
"""The first and the longest delay. It doubles with each attempt."""
MAX_RETRY_AFTER_SECONDS = 3600


class ProviderOutage(Struct, frozen=True, kw_only=True):
    """Why a model request failed in a way that a later one may not."""

    kind: OutageKind
    reason: str
    """One or more sentences for the user. They never quote a credential."""
    retry_after_seconds: float | None = None
    probe: Callable[[], Awaitable[ProviderOutage | None]]
    """Asks the provider again without a runtime, and returns None if the outage has ended."""

    def compute_delay(self, retry_count: int) -> float:
        """Return the seconds to wait after `retry_count` failed retries. The provider's own delay has precedence."""
        first_seconds, max_seconds = BACKOFF_SECONDS[self.kind]
        if self.retry_after_seconds:
            return min(max(self.retry_after_seconds, 1), MAX_RETRY_AFTER_SECONDS)
        return min(first_seconds * (1 << min(retry_count, 16)), max_seconds)
