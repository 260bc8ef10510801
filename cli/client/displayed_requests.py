"""Records the questions that `yakctl` prints, so that an answer without `--request` binds to a displayed one."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from yak.cli.client.store import ClientStoreError, open_client_store
from yak.wire.a2a.types import Task
from yak.wire.models.input_requests import InboxEntry, InputRequest
from yak.wire.models.work_requests import WorkRequest
from yak.wire.state.paths import HostPaths
lazy from yak.wire.system.processes import PROCESS_TAG_VARIABLE

_UPSERT = """
INSERT INTO displays (subject_id, question_id, is_complete, terminal_id) VALUES (?, ?, ?, ?)
ON CONFLICT DO UPDATE SET
    is_complete = excluded.is_complete OR (is_complete AND question_id = excluded.question_id),
    question_id = excluded.question_id,
    created = excluded.created
"""


class Display(NamedTuple):
    """One printed question. For a request, `question_id` is its move number."""

    subject_id: str
    question_id: str
    is_complete: bool = True


def record_displayed(paths: HostPaths, items: Iterable[Task | InboxEntry | WorkRequest | Display]) -> None:
    """Record that this terminal displays the current question of each item that has one.

    Output to an agent's shell reaches no person and is not recorded. A failure to record is ignored: its only
    effect is that the answer needs `--request`.
    """
    displays = [display for item in items if (display := _get_display(item))]
    if not displays or PROCESS_TAG_VARIABLE in os.environ:
        return
    terminal_id = _get_terminal_id()
    with suppress(ClientStoreError), open_client_store(paths) as store:
        store.executemany(_UPSERT, [(*display, terminal_id) for display in displays])


def was_displayed(
    paths: HostPaths,
    subject_id: str,
    question_id: str,
    *,
    is_first_question: bool = False,
    require_complete: bool = False,
) -> bool:
    """Return whether `question_id` is the latest question of `subject_id` that this terminal displayed.

    If this terminal displayed none, others count in two cases: for a script, whose steps may run in separate
    sessions, and if `is_first_question`. Otherwise only a script in this terminal's own session counts.
    """
    query = "SELECT terminal_id, question_id, is_complete FROM displays WHERE subject_id = ?"
    with open_client_store(paths) as store:
        rows = store.execute(query, (subject_id,)).fetchall()
    displays = {terminal_id: Display(subject_id, *fields) for terminal_id, *fields in rows}
    terminal_id = _get_terminal_id()
    session_id = _get_session_id()
    if terminal_id in displays:
        candidates = [displays[terminal_id]]
    elif is_first_question or terminal_id == session_id:
        candidates = list(displays.values())
    else:
        candidates = [displays[session_id]] if session_id in displays else []
    if require_complete:
        candidates = [display for display in candidates if display.is_complete]
    return any(display.question_id == question_id for display in candidates)


def _get_display(item: Task | InboxEntry | WorkRequest | Display) -> Display | None:
    match item:
        case Task():
            input_request = InputRequest.from_status(item.status)
            return Display(item.id, input_request.request_id) if input_request else None
        case InboxEntry():
            return Display(item.id, item.request_id, is_complete=not item.is_truncated)
        case WorkRequest():
            return Display(item.id, str(item.move)) if item.turn else None
    return item


def _get_terminal_id() -> str:
    """Return the process session and, if a standard stream is a terminal, its device number."""
    devices = [os.fstat(descriptor).st_rdev for descriptor in (2, 1, 0) if os.isatty(descriptor)]
    return f"{_get_session_id()}:{devices[0]}" if devices else _get_session_id()


def _get_session_id() -> str:
    return str(os.getsid(0))
