"""Detects model replies that are not an answer, and describes each to the model and to the user. No I/O."""

import json
import re
from collections.abc import Iterator
from enum import Enum

_CALL_TAG = re.compile(
    r"^ *(?:<(?:tool|function)[_-]?calls?>|<function=\w|\[TOOL_CALLS\])|<tool_call>[^`]*</tool_call>\s*\Z", re.MULTILINE
)
_FINAL_ELEMENT = re.compile(r"^ *<([\w-]+)>(?=\s*[\[{])(.*)</\1>\Z", re.MULTILINE | re.DOTALL)
_CODE_FENCE = re.compile(r"```.*?```", re.DOTALL)
_FINAL_JSON_START = re.compile(r"^[ \t]*(?:```\w*[ \t]*)?(?=[\[{])", re.MULTILINE)
_INTENT = re.compile(r"\b(?:(?:I|we)(?:'ll| will| need to| must| should|(?:'m| am) going to)|let(?: me|'s))\b", re.I)
_CALL_LEAD_IN = re.compile(r"\b(?:call|tool)\b", re.IGNORECASE)
_TOOL_CALL_TOPIC = re.compile(r"\b(?:tool|function)[ _-]?calls?\b", re.IGNORECASE)
_NAME_KEYS = ("name", "tool", "tool_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "input", "args")
_MAX_CALL_LENGTH = 200_000
_MAX_JSON_START_COUNT = 20
_MAX_TAG_COUNT = 200


class ReplyDefect(Enum):
    """Why a reply is not an answer. `cause` completes "The model ...", `hint` is for it, and `remedy` for the user."""

    FILTERED = (
        "had its reply stopped by the provider's content filter or by a refusal",
        "Your last reply was cut off by the provider, and was not delivered. Answer again, briefly and completely. "
        "If you cannot help with the request, say so.",
        "Rephrase the request, or check the provider's filter settings.",
    )
    ONLY_REASONING = (
        "replied with only reasoning",
        "Your last reply held only reasoning, which nobody sees. Call a tool now, or write your answer.",
        "Lower --reasoning-effort, or choose another --model.",
    )
    EMPTY = (
        "sent an empty reply",
        "Your last reply was empty. Call a tool now, or write your answer.",
        "Try again, or choose another --model.",
    )
    CALL_AS_TEXT = (
        "wrote a tool call as plain text instead of making it",
        "You wrote a tool call as plain text, so it did not run. Make a real call with no code fence, or answer if you "
        "know enough.",
        "Turn on tool calling in the server (--jinja for llama.cpp), or choose another --model.",
    )
    REPEATED_CALL = (
        "kept repeating a tool call that fails",
        "You were stopped because you repeated a tool call that fails each time. Do not make it again. Read its error "
        "and try something different, or answer with what prevents the work.",
        "`yakctl show TASK --transcript` has the call and its error.",
    )
    DUPLICATE_CALL_ID = (
        "made parallel tool calls with the same id",
        "Your last tool calls did not run, because they had the same id. Make them again, only one in each reply.",
        "Update the provider's server, or choose another --model.",
    )

    def __init__(self, cause: str, hint: str, remedy: str) -> None:
        self.cause = cause
        self.hint = hint
        self.remedy = remedy


def is_about_tool_calls(request: str) -> bool:
    """Return whether the caller's `request` mentions tool calls, so that the answer may be one as text."""
    return bool(_TOOL_CALL_TOPIC.search(request))


def has_call_tag(text: str) -> bool:
    """Return whether `text` has a chat template's tool call tag outside code, which the server failed to parse."""
    text = text[-_MAX_CALL_LENGTH:].strip()
    if text.startswith("```") and text.endswith("```") and text.count("```") == 2:
        text = text[:-3].partition("\n")[2]
    return bool(_CALL_TAG.search(_CODE_FENCE.sub("", text)))


def list_json_call_names(text: str) -> list[str]:
    """Return the tool names of the JSON calls that `text` ends with.

    Prose before them must announce an action or a call. Otherwise, and if prose follows them, the JSON is a quotation.
    """
    text = text[-_MAX_CALL_LENGTH:].strip().removesuffix("```").rstrip()
    if text.endswith(">") and text.count("<") <= _MAX_TAG_COUNT:
        text = _FINAL_ELEMENT.sub(r"\2", text).strip()  # a tag that the model invented
    if not text.endswith(("}", "]")):
        return []
    for _, start in zip(range(_MAX_JSON_START_COUNT), _FINAL_JSON_START.finditer(text), strict=False):
        prose = re.sub(r"```\w*\s*\Z", "", text[: start.start()]).strip()
        is_announced = not prose or _INTENT.search(prose) or _CALL_LEAD_IN.search(prose.rpartition("\n")[2])
        if is_announced and (values := _decode_values(text[start.end() :])):
            return [name for value in values for name in _iter_call_names(value)]
    return []


def _decode_values(text: str) -> list[object]:
    """Return the consecutive JSON values that `text` consists of; empty if it has anything else."""
    decoder = json.JSONDecoder(strict=False)
    values = []
    while text:
        try:
            value, end_index = decoder.raw_decode(text)
        except ValueError, RecursionError:
            return []
        values.append(value)
        text = text[end_index:].lstrip()
    return values


def _iter_call_names(value: object) -> Iterator[str]:
    if isinstance(value, dict) and "tool_calls" in value:
        value = value["tool_calls"]
    for item in value if isinstance(value, list) else [value]:
        call = item.get("function", item) if isinstance(item, dict) else None
        if isinstance(call, dict) and "description" not in call and any(key in call for key in _ARGUMENT_KEYS):
            yield from (call[key] for key in _NAME_KEYS if isinstance(call.get(key), str))
