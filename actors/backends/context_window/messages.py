"""Reads and rewrites the messages of a request, in the chat completions, Responses and Messages formats."""

import hashlib
from collections.abc import Callable
from typing import Any

type Message = dict[str, Any]

_OPAQUE_KEYS = frozenset({"data", "url", "image_url", "encrypted_content", "signature"})
_MAX_OPAQUE_TOKEN_COUNT = 1000
_TEXT_KEYS = ("content", "text", "output")
_NOTIFICATION_TAGS = ("<system_notification>", "<skill-context")
"""The runtime sends these with the user role."""
_DIGITS = b"0123456789"


def estimate_tokens(node: Any) -> int:
    """Return an estimate of the tokens of the JSON value `node`: four bytes for each, but one digit."""
    if isinstance(node, str):
        content = node.encode(errors="replace")
        digit_count = len(content) - len(content.translate(None, _DIGITS))
        return (len(content) + 3 * digit_count) // 4 + 1
    if isinstance(node, list):
        return sum(map(estimate_tokens, node))
    if not isinstance(node, dict):
        return 1
    token_count = 0
    for key, value in node.items():
        if key in _OPAQUE_KEYS and isinstance(value, str):  # an image does not cost what its Base64 text would
            token_count += min(len(value) // 4, _MAX_OPAQUE_TOKEN_COUNT)
        else:
            token_count += estimate_tokens(value) + 2
    return token_count


def get_text(node: Any) -> str:
    """Return the text of a message or of its content, without tool calls."""
    if isinstance(node, list):
        return "".join(map(get_text, node))
    if isinstance(node, dict):
        return "".join(get_text(node.get(key)) for key in _TEXT_KEYS)
    return node if isinstance(node, str) else ""


def map_text(node: Any, transform: Callable[[str], str]) -> Any:
    """Return a copy of a message or of its content, with `transform` applied to each text."""
    if isinstance(node, list):
        return [map_text(item, transform) for item in node]
    if isinstance(node, dict):
        return node | {key: map_text(node[key], transform) for key in _TEXT_KEYS if key in node}
    return transform(node) if isinstance(node, str) else node


def is_tool_result(message: Message) -> bool:
    """Return whether `message` holds the results of tool calls."""
    if message.get("role") == "tool" or str(message.get("type")).endswith("_output"):
        return True
    content = message.get("content")
    return isinstance(content, list) and any(block.get("type") == "tool_result" for block in content)


def is_model_output(message: Message) -> bool:
    """Return whether the model wrote `message`."""
    return message.get("role", "assistant") == "assistant" and not is_tool_result(message)


def is_prompt(message: Message) -> bool:
    """Return whether `message` starts a turn."""
    if message.get("role") != "user" or is_tool_result(message):
        return False
    return not any(tag in get_text(message)[:200] for tag in _NOTIFICATION_TAGS)


def find_prompt_index(history: list[Message]) -> int:
    """Return the index of the latest prompt in `history`, or 0."""
    return next((index for index in reversed(range(len(history))) if is_prompt(history[index])), 0)


def list_cut_indexes(history: list[Message]) -> list[int]:
    """Return the indexes after 0 at which `history` can be split without separating a call from its result."""
    return [
        index
        for index in range(1, len(history))
        if is_prompt(history[index]) or (is_model_output(history[index]) and not is_model_output(history[index - 1]))
    ]


def hash_history(history: list[Message]) -> str:
    """Return a digest of `history` that cache markers and later redaction leave unchanged.

    It covers each message's role and the start of each prompt, which is the runtime's timestamp.
    """
    digest = hashlib.sha256()
    for message in history:
        prompt_start = get_text(message)[:64] if is_prompt(message) else ""
        digest.update(ascii((message.get("role"), message.get("tool_call_id"), prompt_start)).encode())
    return digest.hexdigest()
