"""Brings the change states of a sleeping agent up to date with its journals, which it only reads."""

from pathlib import Path

from yak.actors.changes.history import load_checkpoint_records
from yak.actors.changes.serialization import JournalFiles
from yak.actors.changes.undo.states import build_undo_states
from yak.actors.tasks.change_state_updates import store_journal_states
from yak.actors.tasks.store import TaskStore
from yak.actors.worktrees.manager import WorktreeManager
from yak.wire.state.paths import WORKTREES_DIRECTORY, get_journal_directory


def backfill_change_states(store: TaskStore, agent_directory: Path, workspace: Path) -> None:
    """Store the states that the next actor would, if `store` has none because an earlier release wrote it."""
    if store.change_states.list_tasks_after(0, 1)[0]:
        return
    names = [*WorktreeManager(agent_directory / WORKTREES_DIRECTORY, workspace).list_names(), ""]
    journals = {
        name: build_undo_states(load_checkpoint_records(JournalFiles(get_journal_directory(agent_directory, name))))
        for name in names
    }
    store_journal_states(store, [], journals, [row.task_id for row in store.list_active_rows()])
    store.database.commit()
