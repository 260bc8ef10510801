"""Reads what a task was asked to do from its history."""

from yak.wire.a2a.types import Role, Task, join_text_parts


def get_request_text(task: Task) -> str:
    """Return the text of the first user message of `task`; empty if it was fetched without its history."""
    return next((join_text_parts(message.parts) for message in task.history if message.role is Role.USER), "")


def is_verification(task: Task) -> bool:
    """Return whether the request of `task` is `/verify`."""
    return [word.lower() for word in get_request_text(task).split(maxsplit=1)[:1]] == ["/verify"]
