"""Derives from a journal's checkpoints how much of each task is undone."""

from collections.abc import Sequence

from msgspec import Struct

from yak.actors.changes.file_listing import format_path
from yak.actors.changes.records import JournalRecord
from yak.wire.models.change_states import UndoState


class TaskUndoState(Struct, frozen=True):
    """The state of one checkpoint of the kind `task`. `ChangeState` documents the fields other than `label`."""

    label: str
    undo: UndoState = "none"
    redo_checkpoints: list[str] = []
    refused: list[str] = []
    skipped: list[str] = []


def find_undone_ids(history: Sequence[JournalRecord]) -> set[str]:
    """Return the ids that undos in `history`, oldest first, reverted. An undo counts unless it was undone itself."""
    undone_ids: set[str] = set()
    for record in reversed(history):
        if record.id not in undone_ids:
            undone_ids.update(record.reverted_ids)
    return undone_ids


def build_undo_states(history: Sequence[JournalRecord]) -> dict[str, TaskUndoState]:
    """Return the state of each task in `history` by id, oldest first."""
    undone_ids = find_undone_ids(history)
    effective_undos = [record for record in history if record.kind == "undo" and record.id not in undone_ids]
    return {task.id: _build_undo_state(task, history, effective_undos) for task in history if task.kind == "task"}


def _build_undo_state(
    task: JournalRecord, history: Sequence[JournalRecord], effective_undos: Sequence[JournalRecord]
) -> TaskUndoState:
    undos = [undo for undo in effective_undos if task.id in undo.reverted_ids]
    if not undos:
        redone_ids = [record.id for record in history if task.id in record.reverted_ids][-1:]
        redos = [redo for redo in effective_undos if set(redone_ids) & set(redo.reverted_ids)]
        refused = _list_refused_paths(task, redos[-1]) if redos else []
        return TaskUndoState(task.label, "partial" if refused else "none", redone_ids if refused else [], refused)
    refused = _list_refused_paths(task, undos[-1])
    skipped = [format_path(path) for path in task.uncertain_paths] if all(undo.skipped_target for undo in undos) else []
    redo_checkpoints = [undo.id for undo in reversed(undos) if undo.transitions.keys() & task.transitions.keys()]
    undo_state: UndoState = "full"
    if refused or skipped:
        undo_state = "partial" if redo_checkpoints else "none"
    return TaskUndoState(task.label, undo_state, redo_checkpoints, refused, skipped)


def _list_refused_paths(task: JournalRecord, undo: JournalRecord) -> list[str]:
    return [format_path(path) for path in undo.refused_paths if path in task.transitions]
