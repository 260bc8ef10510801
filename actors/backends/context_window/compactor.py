"""Fits one conversation's history to a budget: saves large texts as files, and replaces old messages by a summary."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from yak.actors.backends.context_window.budget import Budget, RequestBody, select_cut, trim_history
from yak.actors.backends.context_window.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from yak.actors.backends.context_window.large_text import offload_text
from yak.actors.backends.context_window.messages import (
    Message,
    estimate_tokens,
    hash_history,
    is_model_output,
    map_text,
)
from yak.actors.backends.context_window.summaries import build_summary_prompt, disable_tools
from yak.actors.redaction.redactor import get_redactor
from yak.wire.text import truncate_middle

type SummaryRequester = Callable[[dict[str, Any]], Awaitable[str]]
"""Sends a request body, and returns the reply's text, which is empty if the model wrote no summary."""

COMPACTING_LINE = "Compacting the conversation to fit the model's context"
_DROPPED_NOTICE = "Some messages were dropped without a summary. Say so if you are asked about them."
_SUMMARY_MESSAGE_COUNT = 2
_MAX_SHORT_TEXT_LENGTH = 600


class HistoryCompactor:
    """Rewrites the history in requests only. The runtime keeps its own, so a lost checkpoint loses nothing.

    Large texts are saved in `file_directory`. Without a `checkpoint_path`, the summary is kept only in memory.
    """

    def __init__(self, file_directory: Path, checkpoint_path: Path | None, report: Callable[[str], None]) -> None:
        self.prompt_start = ""
        """The start of the caller's text in the latest prompt, which an excerpt must keep."""
        self._file_directory = file_directory
        self._checkpoint_path = checkpoint_path
        self._checkpoint = read_checkpoint(checkpoint_path) if checkpoint_path else Checkpoint()
        self._unconfirmed: tuple[Checkpoint, str] | None = None
        """The latest request's checkpoint and its progress line, if it omits messages that no summary covers."""
        self._report = report
        self._excerpts: dict[tuple[str, int], str] = {}

    async def fit_history(self, body: RequestBody, budget: Budget, request_summary: SummaryRequester) -> list[Message]:
        """Return the history of `body` within `budget`, or an empty list if not even its latest message fits."""
        self._unconfirmed = None
        history = body.history
        checkpoint = self._checkpoint if self._checkpoint.matches_history(history) else Checkpoint()
        messages = await asyncio.to_thread(
            self._offload_texts, checkpoint.apply_summary(history), budget.text_token_count
        )
        if estimate_tokens(messages) <= budget.history_token_count:
            return messages
        message_count, first_kept_index = await asyncio.to_thread(select_cut, history, budget)
        if message_count > max(checkpoint.message_count, 1):
            old_messages = messages[: len(messages) - len(history) + message_count]
            summary, line = await self._summarize_messages(body, old_messages, checkpoint, budget, request_summary)
            checkpoint = Checkpoint(message_count, hash_history(history[:message_count]), summary, first_kept_index)
            if line:
                self._unconfirmed = (checkpoint, line)
            else:
                await self._save_checkpoint(checkpoint)
        return await asyncio.to_thread(self._shrink_messages, checkpoint.apply_summary(history), budget)

    async def confirm_checkpoint(self) -> None:
        """Drop for good what the latest `fit_history` has omitted, once the provider has accepted that request.

        Until then, the summary call may have failed for a cause that fails every call, such as an empty balance.
        """
        if self._unconfirmed:
            checkpoint, line = self._unconfirmed
            self._unconfirmed = None
            self._report(line)
            await self._save_checkpoint(checkpoint)

    async def _save_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        if self._checkpoint_path:
            await asyncio.to_thread(write_checkpoint, self._checkpoint_path, checkpoint)

    async def _summarize_messages(
        self,
        body: RequestBody,
        messages: list[Message],
        checkpoint: Checkpoint,
        budget: Budget,
        request_summary: SummaryRequester,
    ) -> tuple[str, str]:
        """Return a summary of `messages`, and a progress line if it omits some.

        `messages` start with the summary of `checkpoint`, if it has one.
        """
        self._report(COMPACTING_LINE)
        prompt = build_summary_prompt(budget.summary_token_count)
        room = budget.free_token_count - budget.summary_token_count - estimate_tokens(prompt)
        pinned_count = _SUMMARY_MESSAGE_COUNT if checkpoint.message_count else 0
        kept_messages, dropped_count = await asyncio.to_thread(trim_history, messages, room, pinned_count)
        summary = ""
        if kept_messages:
            kept_messages = [*kept_messages, prompt]
            # The limit includes the model's reasoning, which may take more than the summary.
            reply_limit = max(budget.estimate_reply_limit(kept_messages), budget.summary_token_count)
            summary = await request_summary(disable_tools(body.build_json(kept_messages, reply_limit)))
        if summary and not dropped_count:
            return _limit_summary(summary, budget), ""
        line = format_dropped_line(dropped_count)
        if not summary:
            line = f"Dropped the oldest {len(messages) - pinned_count} messages: the model wrote no summary"
            summary = checkpoint.summary.removesuffix(_DROPPED_NOTICE)
        return f"{_limit_summary(summary, budget)}\n{_DROPPED_NOTICE}".strip(), line

    def _shrink_messages(self, messages: list[Message], budget: Budget) -> list[Message]:
        """Return `messages` with ever shorter excerpts until they fit. Blocks."""
        for divisor in (1, 2, 4, 8, 16):
            shortened = self._offload_texts(messages, budget.text_token_count // divisor)
            if estimate_tokens(shortened) <= budget.history_token_count:
                return shortened
        trimmed, dropped_count = trim_history(shortened, budget.free_token_count * 7 // 8, 0)
        if trimmed and dropped_count:
            self._report(format_dropped_line(dropped_count))
        return trimmed

    def _offload_texts(self, messages: list[Message], max_token_count: int) -> list[Message]:
        offload = partial(self._offload_text, max_token_count=max_token_count)
        return [message if is_model_output(message) else map_text(message, offload) for message in messages]

    def _offload_text(self, text: str, max_token_count: int) -> str:
        token_count = estimate_tokens(text)
        if token_count <= max_token_count or len(text) <= _MAX_SHORT_TEXT_LENGTH:
            return text
        key = (text, max_token_count)
        if key not in self._excerpts:
            if len(self._excerpts) >= 64:
                self._excerpts.clear()
            notices, separator, remainder = text.partition(self.prompt_start or "\0")
            parts = list(filter(None, [notices, separator + remainder]))
            max_bytes = len(text.encode(errors="replace")) * max_token_count // token_count // len(parts)
            self._excerpts[key] = "".join(offload_text(part, max_bytes, self._file_directory) for part in parts)
        return self._excerpts[key]


def format_dropped_line(message_count: int) -> str:
    """Return the progress line for `message_count` messages that no summary covers."""
    return f"Dropped the oldest {message_count} messages: they exceed the model's context"


def _limit_summary(summary: str, budget: Budget) -> str:
    """Return `summary` redacted, since it is stored, and cut to its share of `budget`."""
    summary = get_redactor().redact(summary.strip())
    return truncate_middle(summary, len(summary) * budget.summary_token_count // estimate_tokens(summary))
