"""The transition table of an actor's lifecycle."""

from itertools import product
from typing import get_args

import pytest

from yak.supervisor.processes.lifecycle import TRANSITIONS, Event, LifecycleState, Phase
from yak.wire.protocol.control import AgentState

ALL_STATES = [LifecycleState(status, phase) for status, phase in product(get_args(AgentState), Phase)]
BOOT = [Event.LAUNCH, Event.BOOT_COMPLETED]
CRASH = [Event.PROCESS_EXITED, Event.CLEANUP_COMPLETED]


@pytest.mark.parametrize(
    ("events", "status", "phase"),
    [
        ([Event.LAUNCH], "starting", Phase.BOOTING),
        (BOOT, "ready", Phase.RUNNING),
        ([*BOOT, Event.REQUEST_SLEEP, Event.SLEEP_REJECTED], "ready", Phase.RUNNING),
        ([*BOOT, Event.REQUEST_SLEEP, Event.SHUTDOWN_COMPLETED, Event.PROCESS_EXITED], "ready", Phase.DOWN),
        ([*BOOT, Event.PROCESS_EXITED], "ready", Phase.CLEANING_UP),
        ([*BOOT, *CRASH, Event.BACK_OFF, Event.LAUNCH], "restarting", Phase.BOOTING),
        ([*BOOT, *CRASH, Event.BACK_OFF, *BOOT], "ready", Phase.RUNNING),
        ([Event.LAUNCH, Event.STOP, Event.BOOT_COMPLETED], "stopping", Phase.RUNNING),
        ([Event.LAUNCH, Event.RESET], "starting", Phase.BOOTING),
        ([Event.FAIL, Event.RESET], "ready", Phase.DOWN),
        ([Event.LAUNCH, Event.REQUEST_SLEEP], "starting", Phase.BOOTING),
    ],
)
def test_event_sequence_reaches_expected_state(events, status, phase):
    state = LifecycleState()
    for event in events:
        state = state.apply_event(event)
    assert state == LifecycleState(status, phase)


def test_table_covers_every_event_with_at_most_one_row_per_phase():
    keys = [(row.event, phase) for row in TRANSITIONS for phase in row.phases]
    assert len(keys) == len(set(keys))
    assert {event for event, _ in keys} == set(Event)


def test_stopping_status_ends_only_by_reset_or_failure():
    for phase, event in product(Phase, set(Event) - {Event.RESET, Event.FAIL}):
        assert LifecycleState("stopping", phase).apply_event(event).status == "stopping"


def test_process_is_down_only_after_a_completed_shutdown_or_cleanup():
    phases = {
        state.phase for state, event in product(ALL_STATES, Event) if state.apply_event(event).phase is Phase.DOWN
    }
    assert phases == {Phase.DOWN, Phase.EXITING, Phase.CLEANING_UP}


def test_agent_out_of_service_accepts_calls_only_while_draining():
    states = [state for state in ALL_STATES if state.accepts_calls and not state.is_in_service]
    assert states == [LifecycleState("stopping", Phase.RUNNING)]
