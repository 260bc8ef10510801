"""Drops from Copilot's log of a conversation the events that a compaction has replaced by a summary.

The runtime only appends to that log, and loads all of it to resume the conversation. It rebuilds the history from the
latest summary, the user's earlier messages, and the events since that compaction started.
"""

from itertools import islice
from pathlib import Path

from msgspec import DecodeError, Struct, field, json

from yak.wire.state.files import write_file_atomically

MIN_TRIMMED_BYTES = 1 << 20
"""A smaller log is not read."""
_REPLACED_TYPE_PREFIXES = ("assistant.", "model.", "tool.", "hook.", "permission.", "session.usage_record")
"""Any other event stays, since it may hold state."""


class _EventData(Struct, rename="camel"):
    compaction_attempt_id: str | None = None
    success: bool | None = None


class _Event(Struct, rename="camel"):
    type: str = ""
    agent_id: str | None = None
    """Set for a sub-agent, which has a history of its own."""
    data: _EventData = field(default_factory=_EventData)


_event_decoder = json.Decoder(_Event)


def trim_event_log(path: Path) -> int:
    """Trim the log at `path`, which no runtime may have open, and return its size. Raise `OSError` on failure."""
    if path.stat().st_size >= MIN_TRIMMED_BYTES:
        with path.open("rb") as file:
            events = list(map(_decode_event, file))
            old_events = events[: _find_first_live_index(events)]
            if any(map(_is_replaced, old_events)):
                file.seek(0)
                old_lines = zip(islice(file, len(old_events)), old_events, strict=True)
                kept_lines = [line for line, event in old_lines if not _is_replaced(event)]
                write_file_atomically(path, b"".join(kept_lines) + file.read())
    return path.stat().st_size


def _find_first_live_index(events: list[_Event]) -> int:
    """Return the index of the message that began the turn in which the latest successful compaction started, or 0.

    A compaction runs in the background, and keeps what the turn adds meanwhile.
    """
    live_index = turn_index = 0
    turn_indexes_by_attempt: dict[str | None, int] = {}
    for index, event in enumerate(events):
        if event.agent_id:
            continue
        if event.type == "user.message":
            turn_index = index
        elif event.type == "session.compaction_start":
            turn_indexes_by_attempt[event.data.compaction_attempt_id] = turn_index
        elif event.type == "session.compaction_complete" and event.data.success:
            live_index = turn_indexes_by_attempt.get(event.data.compaction_attempt_id, live_index)
    return live_index


def _is_replaced(event: _Event) -> bool:
    return event.type.startswith(_REPLACED_TYPE_PREFIXES)


def _decode_event(line: bytes) -> _Event:
    try:
        return _event_decoder.decode(line)
    except DecodeError, UnicodeDecodeError, RecursionError:
        return _Event()
