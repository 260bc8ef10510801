"""Deletes a conversation that no task will continue, whichever backend has it."""

import logging
from collections.abc import Callable

from yak.actors.execution.conversations.backend_changes import claim_conversation
from yak.actors.execution.conversations.unfinished_tasks import clear_unfinished_tasks
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.store import TaskStore
from yak.wire.errors import YakError
from yak.wire.models.breaking_changes import list_broken_consumers
from yak.wire.models.receipts import Receipt
from yak.wire.state.sessions import SessionStore

log = logging.getLogger(__name__)


async def delete_unused_conversation(
    conversation: str, resources: WorkspaceResources, store: TaskStore, is_in_use: Callable[[], bool] = lambda: False
) -> None:
    """Delete `conversation` without starting a runtime. Stop once `is_in_use()`, as a task may start at any await."""
    backend_manager = resources.backend_manager
    session_store = SessionStore(resources.agent_directory)
    async with backend_manager.acquire_backend(needs_slot=False, is_reentrant=True) as backend:
        if session_store.get(conversation) and not is_in_use():
            await claim_conversation(conversation, backend_manager.backend_config, store)
        if not is_in_use():
            await backend.delete_conversation(conversation)
    if not is_in_use():
        session_store.remove_owner(conversation)
        clear_unfinished_tasks(store, conversation)


async def delete_worktree_conversation(
    task: ActiveTask, resources: WorkspaceResources, receipt: Receipt | None
) -> None:
    """Delete the conversation of `task`, which is ending with `receipt`, if it was created for the task's worktree.

    It is kept if the change breaks consumers, because a task that makes the change compatible continues it.
    """
    execution = task.execution
    worktree = execution.worktree
    if not (worktree and task.id.endswith(worktree) and execution.conversation.endswith(f"@{worktree}")):
        return
    if execution.script or (receipt and list_broken_consumers(receipt) and not execution.is_batch_task):
        return
    try:
        await delete_unused_conversation(execution.conversation, resources, task.store)
    except (YakError, OSError) as error:
        log.warning("The conversation of task %s was not deleted: %s", task.id, error)
