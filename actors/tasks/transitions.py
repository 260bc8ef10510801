"""The task state machine, as a table."""

from yak.wire.a2a.types import PAUSED_STATES, TERMINAL_STATES, TaskState

_UNSUCCESSFUL_STATES = frozenset({TaskState.CANCELED, TaskState.FAILED})

TRANSITIONS: dict[TaskState, frozenset[TaskState]] = {
    TaskState.SUBMITTED: _UNSUCCESSFUL_STATES | {TaskState.SUBMITTED, TaskState.WORKING},
    TaskState.WORKING: _UNSUCCESSFUL_STATES | PAUSED_STATES | {TaskState.WORKING, TaskState.COMPLETED},
    **dict.fromkeys(PAUSED_STATES, _UNSUCCESSFUL_STATES | {TaskState.WORKING}),
    **dict.fromkeys(TERMINAL_STATES, frozenset()),
}


class InvalidTransitionError(Exception):
    """A programming error: callers must check a task's state before they change it."""


def validate_transition(old_state: TaskState, new_state: TaskState) -> None:
    """Raise `InvalidTransitionError` unless `TRANSITIONS` allows `old_state` to become `new_state`."""
    if new_state not in TRANSITIONS[old_state]:
        raise InvalidTransitionError(f"A {old_state.label} task cannot become {new_state.label}.")
