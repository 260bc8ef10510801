"""The state machine of a batch's entries, and the choice of the entries to start. It has no I/O."""

from collections.abc import Collection, Mapping, Sequence

from yak.supervisor.batches.records import Entry
from yak.wire.models.batches import EntryState

_BRANCH_STATES: frozenset[EntryState] = frozenset({"committed", "published", "merged", "closed"})

TRANSITIONS: Mapping[EntryState, frozenset[EntryState]] = {
    "queued": frozenset({"working", "failed"}),
    "working": _BRANCH_STATES | {"queued", "waiting", "unchanged", "failed"},
    "waiting": frozenset({"queued", "working", "failed"}),
    "unchanged": frozenset({"queued", "merged", "closed"}),
    "failed": frozenset({"queued", "working", "merged", "closed"}),
    "committed": _BRANCH_STATES | {"queued"},
    "published": _BRANCH_STATES | {"queued"},
    "merged": frozenset({"queued"}),
    "closed": _BRANCH_STATES | {"queued"},
}
"""The states that can follow each state."""


def is_valid_transition(state: EntryState, next_state: EntryState) -> bool:
    """Return whether an entry in `state` may be stored with `next_state`."""
    return next_state == state or next_state in TRANSITIONS[state]


def select_next_entries(entries: Sequence[Entry], job_count: int, running_agents: Collection[str]) -> list[Entry]:
    """Return the queued `entries` to start now. Of `running_agents`, those that wait for a person hold no job slot.

    An entry starts once its providers have ended, in any state.
    """
    used_slot_count = sum(entry.state != "waiting" for entry in entries if entry.agent in running_agents)
    if used_slot_count >= job_count:
        return []
    active_agents = {entry.agent for entry in entries if entry.is_active}
    queued_entries = [
        entry
        for entry in entries
        if entry.state == "queued"
        and entry.agent not in running_agents
        and (entry.attempt.plan or active_agents.isdisjoint(entry.providers))
    ]
    return queued_entries[: job_count - used_slot_count]
