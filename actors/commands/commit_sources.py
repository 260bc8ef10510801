"""Finds the task to commit, and its changes in the journals."""

import asyncio

from yak.actors.changes.file_listing import format_path
from yak.actors.changes.records import JournalRecord
from yak.actors.commands.changes import resolve_task_id
from yak.actors.context import ActorContext
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.tasks.execution_state import decode_execution_state
from yak.actors.worktrees.manager import APPLY_LABEL_PREFIX, STANDING_WORKTREE
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.commits import BATCH_KEY_PREFIX, CommitResult
from yak.wire.models.receipts import Receipt
from yak.wire.protocol.operations import ListTasks

_MAX_SEARCHED_TASK_COUNT = 100


async def select_task(actor: ActorContext, id_suffix: str) -> str:
    """Return the id that ends in `id_suffix`, or with none the latest task to commit. Raise `YakError` if it fails."""
    return resolve_task_id(actor.store, id_suffix.lower()) if id_suffix else await _find_latest_task(actor)


async def _find_latest_task(actor: ActorContext) -> str:
    """Return the id of the latest ended task that changed files and is not undone. Raise `YakError` if there is none.

    A task of a batch or of another agent is committed only by its id.
    """
    undone_ids = await asyncio.to_thread(_list_undone_ids, actor.resources)
    batch_task_ids = actor.store.idempotency.list_results(BATCH_KEY_PREFIX)
    for summary in actor.store.list_tasks(ListTasks(page_size=_MAX_SEARCHED_TASK_COUNT, history_length=0)).tasks:
        if summary.id in undone_ids or summary.id in actor.task_manager.active_tasks:
            continue
        origin = decode_execution_state(actor.store.get_row(summary.id).execution_json).origin
        if origin.via in ("host", "agent") or summary.id.encode() in batch_task_ids:
            continue
        receipt = Receipt.from_artifacts(actor.store.get_task(summary.id, history_length=0).artifacts)
        if receipt and receipt.files:
            return summary.id
    raise YakError(ErrorCode.NOT_FOUND, "No recent task has changes to commit. `yakctl tasks` lists the tasks.")


def find_task_source(resources: WorkspaceResources, task_id: str, receipt: Receipt) -> tuple[str, JournalRecord]:
    """Return the worktree whose journal has the task's changes, and their record. Blocks.

    Once the task's worktree is applied, they are in the workspace. Raise `YakError` if they are undone or gone.
    """
    worktree = receipt.worktree
    candidates = [(name, "") for name in (worktree, "") if name == "" or name in resources.worktrees.list_names()]
    if worktree not in ("", STANDING_WORKTREE):
        candidates.append(("", APPLY_LABEL_PREFIX + worktree))
    for name, label in candidates:
        journal = resources.get_journal(name)
        for checkpoint in journal.list_checkpoints():
            if checkpoint.id != task_id and not (label and checkpoint.kind == "task" and checkpoint.label == label):
                continue
            if checkpoint.undone:
                advice = "To redo it, undo the undo: see `yakctl checkpoint --list`."
                raise YakError(ErrorCode.CONFLICT, f"The task {task_id[-8:]} was undone. {advice}")
            record = journal.get_record(checkpoint.id)
            if label:  # an apply also brings what others changed in the worktree
                names = {name for file in receipt.files for name in (file.path, file.old_path)}
                record.transitions = {
                    path: transitions for path, transitions in record.transitions.items() if format_path(path) in names
                }
            return name, record
    cause = f"its worktree {worktree} was removed" if worktree else "its checkpoint has expired"
    raise YakError(ErrorCode.NOT_FOUND, f"The changes of the task {task_id[-8:]} are no longer stored: {cause}.")


def is_worktree_committed(resources: WorkspaceResources, worktree: str, result: CommitResult) -> bool:
    """Return whether `worktree` holds no work besides what the task did and `result` has. Blocks."""
    if not result.commit:
        return False
    journal = resources.get_journal(worktree)
    directory = resources.get_directory(worktree)
    info = resources.worktrees.get_info(worktree, journal)
    if info.problem or info.ignored_files or info.commits or info.stashes or info.changed_files != len(result.files):
        return False
    changes = journal.get_record(result.task).certain_transitions
    current = journal.open_snapshots(directory).capture_versions(changes)
    return len(changes) == len(result.files) and all(current.get(path) == changes[path][-1].after for path in changes)


def _list_undone_ids(resources: WorkspaceResources) -> set[str]:
    journals = map(resources.get_journal, ("", *resources.worktrees.list_names()))
    return {checkpoint.id for journal in journals for checkpoint in journal.list_checkpoints() if checkpoint.undone}
