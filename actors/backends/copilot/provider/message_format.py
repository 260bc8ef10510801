"""Gives the messages of a chat completions request one form, so that a resumed session keeps the cached prefix.

The runtime serialises a stored message differently from a new one: in key order, private fields and white space.
"""

import re
from contextlib import suppress
from itertools import pairwise
from typing import Any

from msgspec import DecodeError, json

from yak.actors.backends.bad_replies import ReplyDefect
from yak.actors.backends.copilot.tools.failure_guidance import merge_guidance

_TIMESTAMP = re.compile(r"\A<current_datetime>[^<]*</current_datetime>\s*")
_MALFORMED_CALL_PLACEHOLDER = "(A reply that could not be used.)"
"""Replaces a tool call that was written as text, since a small model copies its format despite the hint."""


def normalize_messages(body: Any, *, is_compact: bool) -> Any:
    """Return the request `body` with its messages in canonical form, and each failure's hint in its tool result.

    With `is_compact`, prompts lose the runtime's timestamp element, which a small model imitates.
    """
    if not isinstance(body, dict) or not isinstance(body.get("messages"), list):
        return body
    messages = list(map(_normalize_message, merge_guidance(body["messages"])))
    for reply, next_message in pairwise(messages):
        is_answered_reply = (reply.get("role"), next_message.get("role")) == ("assistant", "user")
        if is_answered_reply and ReplyDefect.CALL_AS_TEXT.hint in str(next_message.get("content")):
            reply["content"] = _MALFORMED_CALL_PLACEHOLDER
    if is_compact:
        for message in messages:
            if message.get("role") == "user" and isinstance(message.get("content"), str):
                message["content"] = _TIMESTAMP.sub("", message["content"])
    return body | {"messages": messages}


def _normalize_message(message: dict[str, Any]) -> dict[str, Any]:
    normalized = {
        key: value
        for key, value in sorted(message.items())
        if not key.startswith("__copilot") and (key != "refusal" or value is not None)
    }
    if calls := message.get("tool_calls"):
        normalized["tool_calls"] = list(map(_normalize_call, calls))
    return normalized


def _normalize_call(call: dict[str, Any]) -> dict[str, Any]:
    normalized = dict(sorted(call.items()))
    if function := call.get("function"):
        normalized["function"] = dict(sorted(function.items()))
        # The runtime replaces invalid JSON but not an empty string, which a server that parses the history refuses.
        with suppress(DecodeError, KeyError, TypeError):
            normalized["function"]["arguments"] = json.format(function["arguments"] or "{}", indent=-1)
    return normalized
