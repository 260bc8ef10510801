"""Moves the hint for a failed file tool call into that call's result, in a chat completions request.

The runtime sends a hook's hint as a user message after the results, which some local models' templates reject.
The hints of parallel calls arrive in any order, and a hook has no call id, so each hint has its arguments' checksum.
"""

import os
import re
import zlib
from typing import Any

from msgspec import DecodeError, json

_GUIDANCE = re.compile(
    r'Tool "(\w+)" failed\. Additional guidance from postToolUseFailure hooks:\nFor the file ([^\n]*):\n(.*)', re.DOTALL
)
_FAILURE_PREFIXES = ("Path ", "Parent directory ", "No match", "Failed to execute", "Invalid input")


def format_guidance(arguments: dict[str, Any], hint: str) -> str:
    """Return the hook's context for `hint`, which is about the failed call with `arguments`."""
    return f"For the file {_format_call_label(arguments)}:\n{hint}"


def merge_guidance(original_messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return `original_messages` with each hint from `format_guidance` appended to the result that it is about."""
    messages: list[dict[str, Any]] = []
    functions: dict[str, dict[str, Any]] = {}
    result_indexes: list[int] = []
    for message in original_messages:
        content = message.get("content")
        if message.get("role") == "assistant":
            functions = {call["id"]: call.get("function", {}) for call in message.get("tool_calls") or ()}
            result_indexes = []
        elif message.get("role") == "tool" and isinstance(content, str):
            result_indexes.append(len(messages))
        elif result_indexes and isinstance(content, str) and (guidance := _GUIDANCE.match(content)):
            tool_name, call_label, hint = guidance.groups()
            index = _find_result(messages, result_indexes, functions, tool_name, call_label)
            result_indexes.remove(index)
            messages[index] = messages[index] | {"content": f"{messages[index]['content']}\n{hint}"}
            continue
        messages.append(message)
    return messages


def _format_call_label(arguments: dict[str, Any]) -> str:
    checksum = zlib.crc32(json.encode(arguments, order="sorted"))
    return f"{os.path.basename(arguments['path'])} (call {checksum:08x})"


def _find_result(
    messages: list[dict[str, Any]],
    indexes: list[int],
    functions: dict[str, dict[str, Any]],
    tool_name: str,
    call_label: str,
) -> int:
    """Return the first of `indexes` whose result best matches a failed call of `tool_name` with `call_label`."""

    def rank_result(index: int) -> tuple[bool, bool, bool]:
        function = functions.get(messages[index].get("tool_call_id", ""), {})
        try:
            is_same_call = _format_call_label(json.decode(function["arguments"])) == call_label
        except DecodeError, KeyError, TypeError:  # invalid arguments, or a tool with no `path`
            is_same_call = False
        return function.get("name") == tool_name, is_same_call, messages[index]["content"].startswith(_FAILURE_PREFIXES)

    return max(indexes, key=rank_result)
