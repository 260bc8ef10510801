"""Divides the context between a request's fixed part, its history and the reply, and fits a history to its share."""

from functools import cached_property
from itertools import takewhile
from typing import Any

from msgspec import Struct

from yak.actors.backends.context_window.checkpoints import MAX_COMPACTED_RESULT_LENGTH, shorten_results
from yak.actors.backends.context_window.messages import (
    Message,
    estimate_tokens,
    find_prompt_index,
    is_prompt,
    list_cut_indexes,
)

MIN_FREE_TOKEN_COUNT = 600
"""What a short message and its reply need."""
_MAX_REPLY_TOKEN_COUNT = 32_000
_MAX_SUMMARY_TOKEN_COUNT = 2000
_OUTPUT_LIMIT_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_SHORTENED_RESULT_LENGTHS = (2000, 400)


class RequestBody:
    """A request's JSON body, split into its history and the system prompt and tools that every request repeats."""

    def __init__(self, body: dict[str, Any]) -> None:
        self._body = body
        self._key = "messages" if "messages" in body else "input"
        messages: list[Message] = body[self._key]
        self._system_messages = list(takewhile(lambda item: item.get("role") in ("system", "developer"), messages))
        self.history = messages[len(self._system_messages) :]

    @cached_property
    def fixed_token_count(self) -> int:
        """The estimate for everything but the history."""
        return estimate_tokens(self._body | {self._key: self._system_messages})

    def build_json(self, history: list[Message], max_reply_token_count: int | None = None) -> dict[str, Any]:
        """Return the body with `history`. Lower its output limit, if it has one, since some providers count it."""
        body = self._body | {self._key: self._system_messages + history}
        for key in _OUTPUT_LIMIT_KEYS:
            if max_reply_token_count and isinstance(body.get(key), int):
                body[key] = min(body[key], max_reply_token_count)
        return body


class Budget(Struct, frozen=True):
    """The shares of `free_token_count`, which is the context without the system prompt and tools."""

    free_token_count: int

    @property
    def history_token_count(self) -> int:
        """A larger history is compacted. The remainder is for the reply."""
        return self.free_token_count - min(self.free_token_count // 3, _MAX_REPLY_TOKEN_COUNT)

    @property
    def summary_token_count(self) -> int:
        """The most that a summary may take."""
        return min(self.free_token_count // 8, _MAX_SUMMARY_TOKEN_COUNT)

    @property
    def text_token_count(self) -> int:
        """A larger message or tool result is replaced by an excerpt."""
        return self.free_token_count // 3

    def estimate_reply_limit(self, history: list[Message]) -> int:
        """Return the most tokens that the reply to `history` may take, with its reasoning."""
        return (self.free_token_count - estimate_tokens(history)) * 3 // 4


def select_cut(history: list[Message], budget: Budget) -> tuple[int, int]:
    """Return the `message_count` and `first_kept_index` of a checkpoint after which `history` has room to grow.

    The latest turn stays whole if it can, and otherwise its latest step does.
    """
    room = budget.history_token_count * 3 // 4 - budget.summary_token_count
    prompt_index = find_prompt_index(history)
    step_indexes = [index for index in list_cut_indexes(history) if index > prompt_index]
    if not step_indexes or (prompt_index and estimate_tokens(history[prompt_index:]) <= room):
        return prompt_index, prompt_index
    message_count = step_indexes[-1]
    # The calls before the latest step get a fixed share, so that a large result does not displace them.
    room = budget.history_token_count // 4
    first_kept_index = message_count
    for index in reversed(step_indexes[:-1]):
        room -= estimate_tokens(shorten_results(history[index:first_kept_index], MAX_COMPACTED_RESULT_LENGTH))
        if room < 0:
            break
        first_kept_index = index
    return message_count, first_kept_index


def trim_history(history: list[Message], max_token_count: int, pinned_count: int) -> tuple[list[Message], int]:
    """Fit `history` to `max_token_count`, and return it with the number of dropped messages.

    Tool results are shortened first. Then the oldest messages after the first `pinned_count` are dropped.
    """
    for max_length in _SHORTENED_RESULT_LENGTHS:
        if estimate_tokens(history) <= max_token_count:
            return history, 0
        history = shorten_results(history, max_length)
    token_counts = [estimate_tokens(message) for message in history]
    if sum(token_counts) <= max_token_count:
        return history, 0
    prompt_index = find_prompt_index(history)
    for index in list_cut_indexes(history):
        if index <= pinned_count or (index < prompt_index and not is_prompt(history[index])):
            continue
        kept_indexes = [*range(pinned_count), *([prompt_index] if pinned_count <= prompt_index < index else [])]
        if sum(token_counts[kept] for kept in kept_indexes) + sum(token_counts[index:]) <= max_token_count:
            return [history[kept] for kept in kept_indexes] + history[index:], index - len(kept_indexes)
    return [], len(history)
