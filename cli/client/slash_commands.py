"""Sends a slash command whose response is a message, not a task."""

from typing import Any

from yak.cli.client.connection import ControlClient
from yak.wire.a2a.types import StreamResponse, join_text_parts
from yak.wire.protocol.control import CallAgent
from yak.wire.protocol.operations import SendMessage


def send_slash_command(client: ControlClient, agent: str, command_line: str) -> tuple[str, dict[str, Any]]:
    """Send `command_line` to `agent`, and return the text and the data part of the response."""
    message = client.call(CallAgent(agent, SendMessage.from_text(command_line)), StreamResponse).message
    assert message
    return join_text_parts(message.parts), message.parts[-1].data
