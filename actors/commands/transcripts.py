"""`/transcript`, and the query that it shares with the `GetTranscript` operation."""

from msgspec import to_builtins

from yak.actors.commands.base import CommandContext, CommandResponse
from yak.actors.commands.changes import resolve_task_id
from yak.actors.tasks.store import TaskStore
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.transcripts import TranscriptEntry, format_transcript
from yak.wire.protocol.operations import CallerOrigin, ListTasks


def get_transcript(store: TaskStore, task_id: str, origin: CallerOrigin) -> list[TranscriptEntry]:
    """Return the transcript of `task_id`. Raise `YakError` if it is unknown, or if `origin` is not a person."""
    if not origin.is_person:
        raise YakError(ErrorCode.FORBIDDEN, "Only a person can read a transcript, with `yakctl show --transcript`.")
    return store.transcripts.list_entries(task_id, store.get_row(task_id).decode_status().state)


async def show_transcript(context: CommandContext) -> CommandResponse:
    """Return the transcript of the task whose id ends in the argument or, with none, of the latest task."""
    store = context.actor.store
    if context.argument:
        task_id = resolve_task_id(store, context.argument.lower())
    elif tasks := store.list_tasks(ListTasks(page_size=1, history_length=0)).tasks:
        task_id = tasks[0].id
    else:
        raise YakError(ErrorCode.TASK_NOT_FOUND, "This agent has no tasks yet.")
    entries = get_transcript(store, task_id, context.origin)
    return CommandResponse(format_transcript(entries), {"task": task_id, "transcript": to_builtins(entries)})
