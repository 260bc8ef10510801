"""Builds the request for a summary of the history, and parses the provider's reply."""

import re
from contextlib import suppress
from typing import Any

from msgspec import DecodeError, Struct, json

from yak.actors.backends.context_window.messages import Message, get_text

_SUMMARY_PROMPT = (
    "The context is almost full. Write a summary of the conversation so far, which replaces it. Use at most "
    "{word_count} words, and call no tool. Keep what the user asked for and told you to remember, the decisions, the "
    "files that were changed, the commands that ran and what they showed, the paths of saved files, and what remains "
    "to be done. Say which statements came from a tool or another agent."
)
_EVENT_DATA = re.compile(rb"^data: ?(.*)$", re.MULTILINE)
_REASONING = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)


class SummaryReply(Struct):
    """The text and the token usage of a summary call."""

    text: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    error: str = ""
    """The provider's error that ended the stream, after which `text` is incomplete."""


def build_summary_prompt(max_token_count: int) -> Message:
    """Return the message that asks for a summary of at most `max_token_count` tokens."""
    return {"role": "user", "content": _SUMMARY_PROMPT.format(word_count=max_token_count // 2)}


def disable_tools(body: dict[str, Any]) -> dict[str, Any]:
    """Return `body` with tool calls forbidden. The definitions stay, so that the provider's prefix cache hits."""
    if not body.get("tools"):
        return body
    is_messages_api = "input_schema" in body["tools"][0]
    return body | {"tool_choice": {"type": "none"} if is_messages_api else "none"}


def parse_summary_reply(content: bytes) -> SummaryReply:
    """Parse a response body, streamed or not, in any of the three formats. Malformed events are skipped."""
    reply = SummaryReply()
    for event_data in _EVENT_DATA.findall(content) or [content]:
        with suppress(DecodeError, AttributeError, TypeError):
            event = json.decode(event_data)
            if error := (event.get("response") or event).get("error") or (event.get("type") == "error" and event):
                reply.error = str(error.get("message") or error) if isinstance(error, dict) else str(error)
            reply.text += _get_event_text(event)
            usage = (event.get("response") or event.get("message") or event).get("usage") or {}
            reply.input_tokens = usage.get("prompt_tokens") or usage.get("input_tokens") or reply.input_tokens
            reply.output_tokens = usage.get("completion_tokens") or usage.get("output_tokens") or reply.output_tokens
    reply.text = _REASONING.sub("", reply.text).strip()
    return reply


def _get_event_text(event: dict[str, Any]) -> str:
    if choices := event.get("choices"):
        return get_text(choices[0].get("delta") or choices[0].get("message"))
    if event.get("type") in ("content_block_delta", "response.output_text.delta"):
        return get_text(event.get("delta"))
    blocks = event.get("output") or event.get("content") or []
    return get_text([block for block in blocks if block.get("type") in ("message", "text")])
