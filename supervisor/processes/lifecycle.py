"""The lifecycle of an actor as one transition table, with no I/O."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from yak.wire.protocol.control import AgentState


class Phase(Enum):
    """The state of an agent's actor process."""

    DOWN = auto()
    """There is no process."""
    BOOTING = auto()
    """The process is being launched, or has not yet sent its first status."""
    RUNNING = auto()
    """The process accepts calls."""
    SLEEP_REQUESTED = auto()
    """The process was asked to exit if it is idle. New calls are buffered until it refuses or exits."""
    EXITING = auto()
    """The process has completed its shutdown and is about to exit."""
    CLEANING_UP = auto()
    """The process exited without completing a shutdown. Its descendants and temporary files are being removed."""


class Event(Enum):
    """An input of the lifecycle."""

    LAUNCH = auto()
    BOOT_COMPLETED = auto()
    REQUEST_SLEEP = auto()
    SLEEP_REJECTED = auto()
    SHUTDOWN_COMPLETED = auto()
    PROCESS_EXITED = auto()
    CLEANUP_COMPLETED = auto()
    BACK_OFF = auto()
    STOP = auto()
    FAIL = auto()
    RESET = auto()


class Transition(NamedTuple):
    """One row of the table: `event` in one of `phases` leads to `next_phase`, or keeps the phase if that is None.

    `next_status` maps the current status to the new one. A status that it does not list is kept.
    """

    event: Event
    phases: tuple[Phase, ...]
    next_phase: Phase | None
    next_status: Mapping[AgentState, AgentState] = {}


_ALL_PHASES = tuple(Phase)
_LIVE_PHASES = (Phase.BOOTING, Phase.RUNNING, Phase.SLEEP_REQUESTED)
_NOT_BOOTING = tuple(phase for phase in Phase if phase is not Phase.BOOTING)
_NOT_STOPPING: tuple[AgentState, ...] = ("starting", "ready", "restarting", "failed")
_ALL_STATUSES: tuple[AgentState, ...] = (*_NOT_STOPPING, "stopping")

TRANSITIONS = (
    Transition(Event.LAUNCH, (Phase.DOWN,), Phase.BOOTING, {"ready": "starting"}),
    Transition(Event.BOOT_COMPLETED, (Phase.BOOTING,), Phase.RUNNING, dict.fromkeys(_NOT_STOPPING, "ready")),
    Transition(Event.REQUEST_SLEEP, (Phase.RUNNING,), Phase.SLEEP_REQUESTED),
    Transition(Event.SLEEP_REJECTED, (Phase.SLEEP_REQUESTED,), Phase.RUNNING, dict.fromkeys(_NOT_STOPPING, "ready")),
    Transition(Event.SHUTDOWN_COMPLETED, _LIVE_PHASES, Phase.EXITING),
    Transition(Event.PROCESS_EXITED, (Phase.EXITING,), Phase.DOWN),
    Transition(Event.PROCESS_EXITED, _LIVE_PHASES, Phase.CLEANING_UP),
    Transition(Event.CLEANUP_COMPLETED, (Phase.CLEANING_UP,), Phase.DOWN),
    Transition(Event.BACK_OFF, (Phase.DOWN,), None, dict.fromkeys(_NOT_STOPPING, "restarting")),
    Transition(Event.STOP, _ALL_PHASES, None, dict.fromkeys(_ALL_STATUSES, "stopping")),
    Transition(Event.FAIL, _ALL_PHASES, None, dict.fromkeys(_ALL_STATUSES, "failed")),
    Transition(Event.RESET, (Phase.BOOTING,), None, dict.fromkeys(_ALL_STATUSES, "starting")),
    Transition(Event.RESET, _NOT_BOOTING, None, dict.fromkeys(_ALL_STATUSES, "ready")),
)
_TRANSITION_INDEX = {(row.event, phase): row for row in TRANSITIONS for phase in row.phases}


class LifecycleState(NamedTuple):
    """The agent's public `status` and the `phase` of its process. The default is a sleeping agent."""

    status: AgentState = "ready"
    phase: Phase = Phase.DOWN

    def apply_event(self, event: Event) -> LifecycleState:
        """Return the state after `event`. An event with no row for the current phase changes nothing."""
        transition = _TRANSITION_INDEX.get((event, self.phase))
        if transition is None:
            return self
        status = transition.next_status.get(self.status, self.status)
        return LifecycleState(status, transition.next_phase or self.phase)

    @property
    def is_in_service(self) -> bool:
        """Whether the agent is advertised and may launch another process."""
        return self.status not in ("failed", "stopping")

    @property
    def accepts_calls(self) -> bool:
        """Whether a new call is accepted. A draining actor accepts calls, so that its turns can be cancelled."""
        if self.status == "stopping":
            return self.phase is Phase.RUNNING
        return self.status != "failed"

    @property
    def accepts_frames(self) -> bool:
        """Whether the process is connected and reads frames."""
        return self.phase is Phase.RUNNING or self.phase is Phase.SLEEP_REQUESTED
