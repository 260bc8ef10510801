"""Derives each task's stored `ChangeState` from the checkpoints in the journals."""

from collections import Counter
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from yak.actors.changes.undo.states import TaskUndoState
from yak.actors.tasks.store import TaskStore
from yak.actors.worktrees.manager import APPLY_LABEL_PREFIX
from yak.wire.models.change_states import ChangeState
from yak.wire.models.commits import list_task_commits
from yak.wire.models.receipts import Receipt

type Journals = Mapping[str, Mapping[str, TaskUndoState]]
"""The task checkpoints of the workspace and of each existing worktree, by worktree name and then by id."""


def store_journal_states(
    store: TaskStore, task_ids: Collection[str], journals: Journals, active_ids: Collection[str]
) -> None:
    """Update the states of `task_ids`, and add those that tasks in `journals` lack, unless they are in `active_ids`."""
    change_states = store.change_states
    checkpoint_ids = {checkpoint_id for checkpoints in journals.values() for checkpoint_id in checkpoints}
    unknown_ids = checkpoint_ids - {*task_ids, *active_ids}
    added_ids = [task_id for task_id in unknown_ids if _add_missing_state(store, task_id)]
    states = {
        task_id: _derive_state(task_id, state, journals)
        for task_id in (*task_ids, *added_ids)
        if (state := change_states.get_state(task_id))
    }
    task_counts = Counter(state.checkpoint for state in states.values())
    for task_id, state in states.items():
        is_apply = state.checkpoint not in ("", task_id)
        applied_task_count = task_counts[state.checkpoint] if is_apply else 0
        change_states.update_state(task_id, replace(state, applied_task_count=applied_task_count))


def _add_missing_state(store: TaskStore, task_id: str) -> bool:
    """Give a state to a task that ended before states were stored, and return whether it got one."""
    if store.change_states.get_state(task_id) or not store.find_row(task_id):
        return False
    artifacts = store.get_task(task_id, history_length=0).artifacts
    if receipt := Receipt.from_artifacts(artifacts):
        store.change_states.add_state(task_id, receipt)
    for commit in list_task_commits(artifacts):
        store.change_states.record_commit(commit)
    return True


def _derive_state(task_id: str, state: ChangeState, journals: Journals) -> ChangeState:
    if state.worktree_state == "pending":
        state = _follow_worktree(task_id, state, journals)
    worktree = state.worktree if state.worktree_state == "pending" else ""
    checkpoint = journals[worktree].get(state.checkpoint)
    if checkpoint is None:
        return clear_checkpoint(state)
    return replace(
        state,
        undo=checkpoint.undo,
        redo_checkpoints=checkpoint.redo_checkpoints,
        refused=checkpoint.refused,
        skipped=checkpoint.skipped,
    )


def _follow_worktree(task_id: str, state: ChangeState, journals: Journals) -> ChangeState:
    """Return the pending `state` after the apply or the removal of its worktree, if there has been one."""
    if task_id in journals[""]:  # A commit on the current branch has written the changes.
        return replace(state, worktree_state="applied", checkpoint=task_id)
    for checkpoint_id, checkpoint in journals[""].items():
        # Ids are ordered by time, and a worktree's name can be reused.
        if checkpoint.label == APPLY_LABEL_PREFIX + state.worktree and checkpoint_id > task_id:
            return replace(state, worktree_state="applied", checkpoint="" if state.undo == "full" else checkpoint_id)
    if state.worktree in journals:
        return state
    return replace(state, worktree_state="committed" if state.commit else "discarded", checkpoint="")


def clear_checkpoint(state: ChangeState) -> ChangeState:
    """Return `state` with nothing left to undo or redo."""
    return replace(state, checkpoint="", redo_checkpoints=[])
