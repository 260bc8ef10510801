"""Stores the summary that replaces the start of a conversation's history in its model requests."""

from pathlib import Path

from msgspec import DecodeError, Struct, json

from yak.actors.backends.context_window.messages import (
    Message,
    find_prompt_index,
    hash_history,
    is_tool_result,
    map_text,
)
from yak.wire.state.files import create_directory, write_file_atomically
from yak.wire.text import truncate_middle

_SUMMARY_HEADER = "Earlier messages were removed to fit the context. Your own summary of them:"
_ACKNOWLEDGEMENT = "I will continue from there, and repeat no call that has already run."
MAX_COMPACTED_RESULT_LENGTH = 160


class Checkpoint(Struct, frozen=True):
    """A summary of the first `message_count` messages of a history, whose `hash_history` is `digest`."""

    message_count: int = 0
    digest: str = ""
    summary: str = ""
    first_kept_index: int = 0
    """The calls from this index on stay, with shortened results, so that the model does not repeat them."""

    def matches_history(self, history: list[Message]) -> bool:
        """Return whether `history` continues the summarised messages."""
        return self.message_count < len(history) and hash_history(history[: self.message_count]) == self.digest

    def apply_summary(self, history: list[Message]) -> list[Message]:
        """Return `history` with the summary in place of its start. A turn that continues keeps its prompt."""
        if not self.message_count:
            return history
        messages: list[Message] = [
            {"role": "user", "content": f"{_SUMMARY_HEADER}\n<summary>\n{self.summary}\n</summary>"},
            {"role": "assistant", "content": _ACKNOWLEDGEMENT},  # some chat templates require alternating roles
        ]
        prompt_index = find_prompt_index(history[: self.first_kept_index + 1])
        if prompt_index < self.first_kept_index:
            messages.append(history[prompt_index])
        messages += shorten_results(history[self.first_kept_index : self.message_count], MAX_COMPACTED_RESULT_LENGTH)
        return messages + history[self.message_count :]


def shorten_results(messages: list[Message], max_length: int) -> list[Message]:
    """Return `messages` with each tool result cut to `max_length` characters."""
    return [
        map_text(message, lambda text: truncate_middle(text, max_length)) if is_tool_result(message) else message
        for message in messages
    ]


def read_checkpoint(path: Path) -> Checkpoint:
    """Return the checkpoint in `path`. Without a readable one, return an empty one: the history is compacted again."""
    try:
        return json.decode(path.read_bytes(), type=Checkpoint)
    except FileNotFoundError, DecodeError:
        return Checkpoint()


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Store `checkpoint` in `path`. Blocks."""
    create_directory(path.parent)
    write_file_atomically(path, json.encode(checkpoint))
