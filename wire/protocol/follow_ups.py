"""Marks a message as a follow-up, so that a question asked while it is in transit cannot take it as the answer."""

import uuid

from msgspec import json

from yak.wire.a2a.types import Message, Part, Role, SendMessageRequest
from yak.wire.protocol.operations import SendMessage

_METADATA_KEY = "followUp"


def create_follow_up(text: str, task_id: str) -> SendMessage:
    """Return a message for a queued or running task. The actor refuses it if the task is paused."""
    message = Message(str(uuid.uuid4()), Role.USER, [Part(text=text)], task_id=task_id, metadata={_METADATA_KEY: True})
    return SendMessage(json.encode(SendMessageRequest(message)))


def is_follow_up(message: Message) -> bool:
    """Return whether the sender marked `message` as a follow-up."""
    return (message.metadata or {}).get(_METADATA_KEY) is True
