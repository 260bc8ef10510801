"""Builds the content of `session/prompt`. All text but the caller's own request is redacted."""

import base64
from pathlib import Path
from typing import Any

from yak.actors.backends.attachments import save_attachments
from yak.actors.backends.base import TurnInput
from yak.actors.redaction.redactor import get_redactor

type PromptContent = list[dict[str, Any]]

_COMMAND_GUARD = "Message:\n"
"""Precedes a leading `/`, which an agent would run as a command of its own, such as `/logout`."""
_FEEDBACK_HEADER = "This is the host that runs you, not an interruption by the user. About your tool calls:"
_FEEDBACK_FOOTER = (
    "Go on with the task, and repeat any other call that was cancelled. "
    "Only your last message is delivered, so end with the complete answer."
)


def build_turn_prompt(
    turn: TurnInput, attachment_directory: Path, *, has_history: bool, accepts_images: bool
) -> PromptContent:
    """Return the first prompt of `turn`, and save its attachments in `attachment_directory`. Blocks."""
    paragraphs, images = save_attachments(turn.attachments, attachment_directory)
    parts = ["" if has_history else turn.introduction, turn.notices, turn.prompt, *paragraphs]
    text = "\n\n".join(filter(None, parts)).strip()
    request = turn.request.strip()
    if text != request:
        get_redactor().refresh(turn.working_directory, include_history=False)
        text = request.join(map(get_redactor().redact, text.split(request) if request else [text]))
    content = build_text_prompt(_COMMAND_GUARD + text if text.startswith("/") else text)
    if accepts_images:
        content += [
            {"type": "image", "mimeType": image.media_type, "data": base64.b64encode(image.content).decode()}
            for image in images
        ]
    return content


def build_feedback_prompt(feedback: str) -> PromptContent:
    """Return the prompt that continues a turn with `feedback`, for which a permission response has no field."""
    return build_text_prompt(f"{_FEEDBACK_HEADER}\n\n{feedback}\n\n{_FEEDBACK_FOOTER}")


def build_text_prompt(text: str) -> PromptContent:
    """Return a prompt of exactly `text`."""
    return [{"type": "text", "text": text}]
