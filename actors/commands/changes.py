"""`/diff`, `/undo`, `/checkpoint` and `/checkpoints`."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from pathlib import Path

from msgspec import to_builtins

from yak.actors.changes.diffs.patches import ChangeSet, select_patch_notes
from yak.actors.changes.diffs.working_tree_diff import diff_working_tree
from yak.actors.commands.base import CommandContext, CommandResponse
from yak.actors.context import ActorContext
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.tasks.scheduler import get_write_queue_name
from yak.actors.tasks.store import TaskStore
from yak.actors.worktrees.manager import APPLY_LABEL_PREFIX, STANDING_WORKTREE
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.checkpoints import Checkpoint, UndoResult
from yak.wire.models.commits import CommitResult, list_task_commits
from yak.wire.models.receipts import Receipt, get_patch
from yak.wire.system.git_branches import BRANCH_PREFIX, is_ancestor

_MAX_LABEL_LENGTH = 200
_MIN_TASK_SUFFIX_LENGTH = 8
"""A shorter name could be the label of a checkpoint, or the suffix of several ids."""


async def show_diff(context: CommandContext) -> CommandResponse:
    """Return the patch of the task whose id ends in the argument or, with none, the uncommitted changes."""
    resources = context.actor.resources
    if context.argument:
        change_set = await _get_task_changes(context.actor, context.argument.lower())
    else:
        directory = resources.get_directory(_get_default_worktree(resources))
        change_set = await asyncio.to_thread(diff_working_tree, directory)
    text = "\n".join(filter(None, [*change_set.notes, change_set.patch]))
    return CommandResponse(text or "No changes.", to_builtins(change_set))


async def create_checkpoint(context: CommandContext) -> CommandResponse:
    """Create a checkpoint, with the argument as its label."""
    label = " ".join(context.argument.split())
    if len(label) > _MAX_LABEL_LENGTH:
        raise YakError(ErrorCode.INVALID_PARAMS, f"A label has at most {_MAX_LABEL_LENGTH} characters. Shorten it.")
    resources = context.actor.resources
    worktree = _get_default_worktree(resources)
    async with lock_directory(context.actor, worktree):
        checkpoint = await asyncio.to_thread(resources.get_journal(worktree).create_checkpoint, label)
    text = f"Created the checkpoint {label or checkpoint.id[-8:]}. Undoing it reverts what tasks change from now on."
    return CommandResponse(text, to_builtins(checkpoint))


async def list_checkpoints(context: CommandContext) -> CommandResponse:
    """Return the checkpoints, newest first."""
    resources = context.actor.resources
    journal = resources.get_journal(_get_default_worktree(resources))
    checkpoints = list(reversed(await asyncio.to_thread(journal.list_checkpoints)))
    lines = []
    for checkpoint in checkpoints:
        kind = f"{checkpoint.kind} (undone)" if checkpoint.undone else checkpoint.kind
        lines.append(f"{checkpoint.id[-8:]}  {checkpoint.created}  {kind}  {checkpoint.label}")
    text = "\n".join(lines) or "There are no checkpoints yet."
    return CommandResponse(text, {"checkpoints": to_builtins(checkpoints)})


async def undo_changes(context: CommandContext) -> CommandResponse:
    """Revert the task or checkpoint that the argument names, or the latest. `--force` also reverts uncertain paths."""
    context.require_write_access()
    actor = context.actor
    arguments = context.argument.split()
    name = _resolve_applied_task(actor.store, " ".join(argument for argument in arguments if argument != "--force"))
    worktree = await asyncio.to_thread(_find_checkpoint_worktree, actor.resources, name)
    journal = actor.resources.get_journal(worktree)
    async with lock_directory(actor, worktree):
        actor.outbox.commit()  # stores a busy status, so that after a kill the next host starts this actor to roll back
        result = await asyncio.to_thread(journal.undo, name, force="--force" in arguments)
    checkpoints = await asyncio.to_thread(journal.list_checkpoints)
    label = next((checkpoint.label for checkpoint in checkpoints if checkpoint.id == result.checkpoint), "")
    reverted_ids = (await asyncio.to_thread(journal.get_record, result.checkpoint)).reverted_ids
    reverted = [checkpoint for checkpoint in checkpoints if checkpoint.id in reverted_ids]
    commits = _list_reverted_commits(actor.store, reverted)
    commits = await asyncio.to_thread(_filter_remaining_commits, actor.resources.workspace, commits)
    lines = [_format_undo_result(result, label)]
    lines += [
        f"The commit {commit.commit[:12]} remains on {commit.branch}: undo changes only the working tree."
        for commit in commits
    ]
    remaining = [{"commit": commit.commit, "branch": commit.branch} for commit in commits]
    return CommandResponse("\n".join(lines), to_builtins(result) | ({"commits": remaining} if remaining else {}))


def _resolve_applied_task(store: TaskStore, name: str) -> str:
    """Return the apply's checkpoint if `name` is a task whose worktree was applied, and otherwise `name`.

    Raise `YakError` if that checkpoint also has the changes of other tasks.
    """
    if len(name) < _MIN_TASK_SUFFIX_LENGTH:
        return name
    for task_id, state in store.change_states.list_tracked_states().items():
        if task_id.endswith(name) and state.applied_task_count:
            if state.applied_task_count > 1:
                message = f"The task {task_id[-8:]} is one of {state.applied_task_count} that were applied together."
                raise YakError(ErrorCode.CONFLICT, f"{message} To revert them all, undo {state.checkpoint[-8:]}.")
            return state.checkpoint
    return name


def _list_reverted_commits(store: TaskStore, reverted: list[Checkpoint]) -> list[CommitResult]:
    """Return the recorded commits of the tasks whose changes the `reverted` checkpoints held."""
    commits = []
    for checkpoint in reverted:
        task_ids = store.find_task_ids(checkpoint.id)
        if not task_ids and checkpoint.kind == "task" and checkpoint.label.startswith(APPLY_LABEL_PREFIX):
            task_ids = store.find_task_ids(checkpoint.label.removeprefix(APPLY_LABEL_PREFIX))
        for task_id in task_ids:
            commits += list_task_commits(store.get_task(task_id, history_length=0).artifacts)
    return commits


def _filter_remaining_commits(workspace: Path, commits: list[CommitResult]) -> list[CommitResult]:
    return [commit for commit in commits if is_ancestor(workspace, commit.commit, BRANCH_PREFIX + commit.branch)]


def _format_undo_result(result: UndoResult, label: str) -> str:
    short_id = result.task[-8:]
    deleted_paths = set(result.deleted)
    lines = [f"Undoing {short_id}: {label}"]
    lines += [f"{'Deleted ' if path in deleted_paths else 'Restored'} {path}" for path in result.restored]
    lines += [f"Refused  {path}" for path in result.refused]
    lines += [f"Skipped  {path}" for path in result.uncertain]
    if result.refused:
        lines.append("A refused file is left as it is: someone else changed it too, or its old bytes were not kept.")
    if result.uncertain:
        lines.append(
            "A skipped change happened during a command or check, and may be yours. "
            f"To revert it too, undo {short_id} with --force."
        )
    lines.append(f"To redo, undo {result.checkpoint[-8:]}." if result.restored else "Nothing was changed.")
    return "\n".join(lines)


def lock_directory(actor: ActorContext, worktree: str) -> AbstractAsyncContextManager[None]:
    """Exclude other writers from `worktree`. A mutating command already runs in the workspace's write queue."""
    return actor.scheduler.acquire_queue(get_write_queue_name(worktree)) if worktree else nullcontext()


def _get_default_worktree(resources: WorkspaceResources) -> str:
    """Return the standing worktree if the agent's tasks use one that exists, and otherwise the workspace's name."""
    if not resources.workspace.is_dir():
        raise YakError(ErrorCode.NOT_FOUND, f"{resources.workspace} is missing. Put it back.")
    if resources.settings.worktree and resources.get_directory(STANDING_WORKTREE).is_dir():
        return STANDING_WORKTREE
    return ""


def _find_checkpoint_worktree(resources: WorkspaceResources, name: str) -> str:
    """Return the worktree whose journal has the task or checkpoint `name`, or else the default one. Blocks."""
    default_worktree = _get_default_worktree(resources)
    if not name:
        return default_worktree
    for worktree in (default_worktree, "", *resources.worktrees.list_names()):
        with suppress(YakError):
            resources.get_journal(worktree).resolve_checkpoint(name)
            return worktree
    return default_worktree


def resolve_task_id(store: TaskStore, id_suffix: str) -> str:
    """Return the task id that ends in `id_suffix`. Raise `YakError` unless there is exactly one."""
    task_ids = store.find_task_ids(id_suffix)
    if not task_ids:
        raise YakError(ErrorCode.TASK_NOT_FOUND, f"No task ends in {id_suffix[:80]}. `yakctl tasks` lists them.")
    if len(task_ids) > 1:
        raise YakError(ErrorCode.INVALID_PARAMS, f"Several tasks end in {id_suffix}. Give more of the id.")
    return task_ids[0]


async def _get_task_changes(actor: ActorContext, id_suffix: str) -> ChangeSet:
    """Return a task's changes from its journal or, once its snapshots are pruned, from its artifacts."""
    task = actor.store.get_task(resolve_task_id(actor.store, id_suffix), history_length=0)
    receipt = Receipt.from_artifacts(task.artifacts)
    if active_task := actor.task_manager.active_tasks.get(task.id):
        get_change_set = actor.resources.get_journal(active_task.execution.worktree).preview_change_set
    else:
        get_change_set = actor.resources.get_journal(receipt.worktree if receipt else "").get_change_set
    if change_set := await asyncio.to_thread(get_change_set, task.id):
        return change_set
    if not receipt:
        return ChangeSet([], "", [])
    return ChangeSet(receipt.files, get_patch(task), select_patch_notes(receipt.reasons))
