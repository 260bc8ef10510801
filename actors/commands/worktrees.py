"""`/worktree`: list an agent's worktrees, and show, apply or discard one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec import to_builtins

from yak.actors.commands.base import CommandContext, CommandResponse
from yak.actors.commands.change_states import list_pending_task_ids, record_empty_apply
from yak.actors.tasks.scheduler import get_write_queue_name
from yak.actors.worktrees.commits import describe_committed_user_files
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.worktrees import ApplyResult, WorktreeInfo
from yak.wire.text import format_list

_USAGE = "Send /worktree list, diff [NAME], apply [NAME] or discard [NAME] [--yes]."
_MAX_LISTED_PATH_COUNT = 10
_CONCURRENT_LISTING_COUNT = 3
"""Less than the smallest default thread pool, which running tasks share."""


async def show_worktrees(context: CommandContext) -> CommandResponse:
    """Run `/worktree list [NAME]`, which is the default, or `/worktree diff [NAME]`."""
    resources = context.actor.resources
    worktrees = resources.worktrees
    subcommand, *arguments = context.argument.split() or ["list"]
    if subcommand.lower() == "diff":
        name = _resolve_name(context, arguments)
        change_set = await asyncio.to_thread(worktrees.diff_worktree, name, resources.get_journal(name))
        text = "\n".join(filter(None, [change_set.patch, *change_set.notes]))
        return CommandResponse(
            text or f"The worktree {name} has no changes.", {"name": name, **to_builtins(change_set)}
        )
    if subcommand.lower() != "list":
        raise YakError(ErrorCode.INVALID_PARAMS, _USAGE)
    names = [_resolve_name(context, arguments)] if arguments else worktrees.list_names()
    semaphore = asyncio.Semaphore(_CONCURRENT_LISTING_COUNT)

    async def read_info(name: str) -> WorktreeInfo:
        async with semaphore:
            return await asyncio.to_thread(worktrees.get_info, name, resources.get_journal(name))

    infos = await asyncio.gather(*map(read_info, names))
    text = "\n".join(f"{info.name}: {info.summary}, in {info.path}" for info in infos)
    return CommandResponse(text or "This agent has no worktree.", {"worktrees": to_builtins(infos)})


async def apply_worktree(context: CommandContext) -> CommandResponse:
    """Merge the changes of a worktree into the workspace."""
    resources = context.actor.resources
    async with _lock_worktree(context, context.argument.split()) as name:
        task_ids = list_pending_task_ids(context.actor.store, name)
        worktree_journal = resources.get_journal(name)
        workspace_journal = resources.get_journal("")
        result = await asyncio.to_thread(resources.worktrees.apply_worktree, name, worktree_journal, workspace_journal)
        if not result.checkpoint:
            record_empty_apply(context.actor.store, task_ids)
        await asyncio.to_thread(resources.delete_orphaned_journal, name)
    return CommandResponse(_format_apply_result(result), to_builtins(result))


async def discard_worktree(context: CommandContext) -> CommandResponse:
    """Delete a worktree. `--yes` confirms the loss of its changes."""
    resources = context.actor.resources
    arguments = context.argument.split()
    async with _lock_worktree(context, [argument for argument in arguments if argument != "--yes"]) as name:
        journal = resources.get_journal(name)
        await asyncio.to_thread(resources.worktrees.discard_worktree, name, journal, confirmed="--yes" in arguments)
        await asyncio.to_thread(resources.delete_orphaned_journal, name)
    return CommandResponse(f"Discarded the worktree {name}.", {"name": name, "discarded": True})


def _resolve_name(context: CommandContext, arguments: list[str]) -> str:
    if len(arguments) > 1:
        raise YakError(ErrorCode.INVALID_PARAMS, _USAGE)
    return context.actor.resources.worktrees.resolve_name("".join(arguments))


@asynccontextmanager
async def _lock_worktree(context: CommandContext, arguments: list[str]) -> AsyncIterator[str]:
    """Acquire the write queue of the worktree that `arguments` name, and yield its name.

    The command already runs in the workspace's write queue. Raise `YakError` if an active task uses the worktree.
    """
    context.require_write_access()
    actor = context.actor
    name = _resolve_name(context, arguments)
    for task in actor.task_manager.active_tasks.values():
        if task.execution.worktree == name:
            raise YakError(
                ErrorCode.CONFLICT, f"The task {task.id} still uses the worktree {name}. Let it end, or cancel it."
            )
    async with actor.scheduler.acquire_queue(get_write_queue_name(name)):
        actor.outbox.commit()  # stores a busy status, so that after a kill the next host starts this actor
        yield name


def _format_apply_result(result: ApplyResult) -> str:
    lines = [f"The workspace already had all that the worktree {result.name} changed."]
    if result.files:
        lines = [f"Applied the worktree {result.name}: {format_list(result.files, _MAX_LISTED_PATH_COUNT)}."]
        lines.append(f"`yakctl undo {result.checkpoint}` reverts that.")
    if result.commit:
        lines.append(f"The commits made there end at {result.commit[:12]}. Your branch has not moved.")
    if result.committed_user_files:
        lines.append(describe_committed_user_files(result.committed_user_files))
    if result.left:
        ignored_paths = format_list(result.left, _MAX_LISTED_PATH_COUNT)
        lines.append(f"The worktree stays as {result.kept_as}, for its ignored files: {ignored_paths}.")
    for commit in result.left_commits:
        lines.append(f"The commit {commit[:12]} is not checked out, so it was not applied, and the worktree stays.")
        lines.append(f"`git branch NAME {commit[:12]}` keeps it.")
    for commit in result.left_stashes:
        lines.append(f"The worktree's stash entry {commit[:12]} was not applied, and the worktree stays.")
        lines.append(f"`git stash apply {commit[:12]}` applies it.")
    if result.kept_as:
        lines.append(f"`yakctl worktree discard {result.kept_as}` removes it.")
    return "\n".join(lines)
