"""Starts a new conversation when an agent's backend has changed, because no backend can resume another's."""

from pathlib import Path

from msgspec.structs import replace

from yak.actors.backends.registry import create_backend
from yak.actors.execution.conversations.unfinished_tasks import clear_unfinished_tasks
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.store import TaskStore
from yak.wire.settings import ActorConfig
from yak.wire.state.sessions import SessionOwner, SessionStore


async def claim_conversation(conversation: str, config: ActorConfig, store: TaskStore) -> SessionOwner | None:
    """Make `conversation` belong to the backend of `config`. If that deleted a history, return its previous owner."""
    session_store = SessionStore(Path(config.state_directory))
    owner = SessionOwner.from_settings(config.settings)
    previous_owner = session_store.get_owner(conversation)
    if previous_owner == owner:
        return None
    has_history = session_store.get(conversation) is not None
    if has_history:
        settings = replace(config.settings, backend=previous_owner.backend, agent_command=previous_owner.agent_command)
        previous_backend = create_backend(replace(config, settings=settings))
        try:
            await previous_backend.delete_conversation(conversation)
        finally:
            await previous_backend.close()
        clear_unfinished_tasks(store, conversation)
    session_store.put_owner(conversation, owner)
    return previous_owner if has_history else None


async def adopt_task(task: ActiveTask, config: ActorConfig) -> None:
    """Prepare `task` for a turn on the backend of `config`, and report it if the conversation starts anew."""
    execution = task.execution
    owner = SessionOwner.from_settings(config.settings)
    if previous_owner := await claim_conversation(execution.conversation, config, task.store):
        change = f"backend changed from {previous_owner.backend} to {owner.backend}"
        if previous_owner.backend == owner.backend:
            change = "agent command changed"
        task.report_progress(f"The {change}, so this task starts a new conversation")
    has_other_history = execution.turn.session_owner not in (None, owner)
    if has_other_history and all(message.entry_index for message in execution.turn.pending_messages):
        execution.turn.repeat_first_message(execution.origin)
    execution.turn.session_owner = owner
