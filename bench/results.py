"""What a benchmark reports."""

from msgspec import Struct


class Threshold(Struct, frozen=True):
    """A bound on a measurement's ratio, or on its value if there is no peer."""

    bound: float
    at_least: bool


def at_least(bound: float) -> Threshold:
    """Return a lower bound."""
    return Threshold(bound, at_least=True)


def at_most(bound: float) -> Threshold:
    """Return an upper bound."""
    return Threshold(bound, at_least=False)


class Measurement(Struct, frozen=True):
    """One figure of yakd, with that of a peer and a target if there are any."""

    measure: str
    value: float
    peer_value: float | None = None
    target: Threshold | None = None
    via: str = ""
    """The interface. Rows that have one make up a table of their own, in milliseconds."""
    headline: str = ""
    """Its label in the chart, if it is there."""

    @property
    def ratio(self) -> float | None:
        """The value divided by the peer's; None without a peer."""
        return self.value / self.peer_value if self.peer_value else None

    @property
    def is_missed(self) -> bool:
        """Whether there is a target that the value does not meet."""
        if self.target is None:
            return False
        bound = self.target.bound * (1 if self.peer_value is None else self.peer_value)
        return self.value < bound if self.target.at_least else self.value > bound
