"""Tells the model which earlier requests in its conversation must not be carried out now."""

from msgspec import json

from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.store import TaskStore
from yak.wire.a2a.types import TERMINAL_STATES, TaskState

MAX_TASK_COUNT = 100
_INSTRUCTION = "Do not start, resume or repeat unfinished earlier work, unless the message below asks you to."


def build_unfinished_notice(task: ActiveTask) -> str:
    """Return a notice of the cancelled, failed and waiting tasks that the model has seen; empty if there are none.

    Also record that the model sees `task`. A task is in each notice until a later one has completed.
    The notice quotes no request, because a model tends to act on an instruction that it reads again.
    """
    key = _get_key(task.execution.conversation)
    seen_ids = json.decode(task.store.idempotency.get_result(key) or b"[]", type=list[str])
    states: dict[str, TaskState] = {}
    for task_id in seen_ids:
        if not (row := task.store.find_row(task_id)):
            continue  # It was pruned.
        state = row.decode_status().state
        if state is TaskState.COMPLETED:
            states = {earlier_id: earlier for earlier_id, earlier in states.items() if earlier not in TERMINAL_STATES}
        elif task_id != task.id:
            states[task_id] = state
    task.store.idempotency.save_result(key, json.encode([*states, task.id][-MAX_TASK_COUNT:]))
    if not states:
        return ""
    sentences = []
    for task_id, state in states.items():
        subject = "The previous request" if task_id == seen_ids[-1] else "An earlier request"
        sentences.append(f"{subject} {_describe_state(state)}.")
    return " ".join([*dict.fromkeys(sentences), _INSTRUCTION])


def clear_unfinished_tasks(store: TaskStore, conversation: str) -> None:
    """Forget the tasks of `conversation`, whose history has been deleted."""
    store.idempotency.delete_result(_get_key(conversation))


def _get_key(conversation: str) -> str:
    return f"unfinished:{conversation}"


def _describe_state(state: TaskState) -> str:
    if state is TaskState.CANCELED:
        return "was cancelled, and is withdrawn"
    return "failed, and is withdrawn" if state in TERMINAL_STATES else "is paused, and will be continued separately"
