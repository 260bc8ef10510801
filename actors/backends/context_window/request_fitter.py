"""Sends a conversation's model requests within the context size, and repeats one that overflows it."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import httpx
from msgspec import json

from yak.actors.backends.attachments import MAX_INLINE_BYTES
from yak.actors.backends.context_window.budget import MIN_FREE_TOKEN_COUNT, Budget, RequestBody
from yak.actors.backends.context_window.compactor import HistoryCompactor
from yak.actors.backends.context_window.large_text import offload_text
from yak.actors.backends.context_window.messages import estimate_tokens
from yak.actors.backends.context_window.overflow import Overflow, parse_overflow
from yak.actors.backends.context_window.responses import detect_overflow
from yak.actors.backends.context_window.size_store import read_size_record
from yak.actors.backends.context_window.size_tracker import ContextSizeTracker
from yak.actors.backends.context_window.summaries import parse_summary_reply
from yak.wire.errors import ErrorCode, YakError

type RequestSender = Callable[[httpx.Request], Awaitable[httpx.Response]]
type _BodySender = Callable[[dict[str, Any]], Awaitable[httpx.Response]]

_MAX_ATTEMPT_COUNT = 10
_MAX_SHORT_MESSAGE_LENGTH = 1000
_MAX_TOKEN_RATIO = 4.0


class ContextTooSmallError(YakError):
    """The system prompt, the tools and the latest message exceed the context, whatever the history."""


class FitterListener(Protocol):
    """What a `RequestFitter` tells the running turn."""

    def report_progress(self, line: str) -> None:
        """Show a status `line`."""

    def record_usage(self, input_tokens: int, output_tokens: int) -> None:
        """Record the token usage of a summary call. May raise `YakError`."""


class _OverflowError(Exception):
    def __init__(self, overflow: Overflow, estimated_token_count: int, response: httpx.Response) -> None:
        self.overflow = overflow
        self.estimated_token_count = estimated_token_count
        self.response = response

    def is_server_busy(self, size: int | None) -> bool:
        """Return whether the request is too small to overflow `size`: llama.cpp's slots share one context."""
        is_small = size is not None and self.estimated_token_count < size // 2
        return is_small and self.response.is_server_error and not self.overflow.context_size


class _SummaryRefusedError(Exception):
    """The provider refused a summary call for a reason that would refuse any call, such as a rate limit."""

    def __init__(self, response: httpx.Response) -> None:
        self.response = response


class RequestFitter:
    """Fits the requests of one conversation and its sub-agents. The runtime never sees an overflow.

    The runtime's own compaction cannot do this: it keeps every prompt whole, and drops history silently.
    """

    def __init__(self, tracker: ContextSizeTracker, file_directory: Path) -> None:
        self._listener: FitterListener | None = None
        self._fail_turn: Callable[[Exception], None] | None = None
        self._compactor = HistoryCompactor(file_directory, file_directory / ".checkpoint.json", self.report_progress)
        self._tracker = tracker
        self._file_directory = file_directory
        self._sub_agent_compactors: dict[str, HistoryCompactor] = {}
        self._usage_ratio = 1.0
        self._overflow_ratio = 1.0
        self._last_body: dict[str, Any] | None = None
        self._unapplied_usage: tuple[int, dict[str, Any]] | None = None
        """A reported token count and its request's body, which is measured only when a known size needs the ratio."""

    @property
    def _token_ratio(self) -> float:
        """The provider's token count for each estimated token, from its usage reports and its overflow errors."""
        if self._unapplied_usage:
            token_count, body = self._unapplied_usage
            self._unapplied_usage = None
            # In quarters, since each change may alter the excerpts and so miss the provider's prefix cache.
            self._usage_ratio = round(4 * token_count / estimate_tokens(body)) / 4
        return min(max(self._usage_ratio, self._overflow_ratio), _MAX_TOKEN_RATIO)

    async def offload_message(self, text: str) -> str:
        """Return a caller's `text`, or an excerpt with the path of a file if it is large for the context."""
        if len(text) <= _MAX_SHORT_MESSAGE_LENGTH:
            return text
        return await asyncio.to_thread(offload_text, text, self.get_inline_limit(), self._file_directory)

    async def prepare_prompt(self, text: str) -> str:
        """Return `offload_message(text)`, and keep its start in any excerpt of the prompt that contains it."""
        text = await self.offload_message(text)
        self._compactor.prompt_start = text.strip()[:100]
        return text

    def get_inline_limit(self) -> int:
        """Return the most bytes of one message that a prompt includes: about an eighth of the context."""
        size = self._tracker.get_size()
        return min(MAX_INLINE_BYTES, size // 2) if size else MAX_INLINE_BYTES

    def start_turn(self, listener: FitterListener, fail_turn: Callable[[Exception], None]) -> None:
        """Report to `listener`, and pass a `YakError` to `fail_turn`, until `end_turn`."""
        self._listener = listener
        self._fail_turn = fail_turn

    def end_turn(self) -> None:
        """Stop reporting, and forget the turn's sub-agents."""
        self._listener = None
        self._fail_turn = None
        self._sub_agent_compactors.clear()

    def record_input_tokens(self, token_count: int) -> None:
        """Correct later estimates by the provider's `token_count` for the main agent's latest request."""
        if self._last_body:
            self._unapplied_usage = (token_count, self._last_body)

    async def send_request(self, request: httpx.Request, send: RequestSender, sub_agent_id: str = "") -> httpx.Response:
        """Send `request`, whose content is uncompressed JSON, through `send`, with its history fitted."""
        content = json.decode(request.content)
        if not isinstance(content, dict) or not isinstance(content.get("messages") or content.get("input"), list):
            return await send(request)
        compactor = self._compactor
        if sub_agent_id:
            compactor = HistoryCompactor(self._file_directory, None, self.report_progress)
            compactor = self._sub_agent_compactors.setdefault(sub_agent_id, compactor)
        if not self._tracker.get_size():
            await self._tracker.refresh_size()  # Ollama lists the size once a request has loaded the model
        try:
            return await self._send_fitted(RequestBody(content), compactor, partial(_send_body, request, send))
        except _SummaryRefusedError as error:
            return error.response
        except YakError as error:
            if self._fail_turn:
                self._fail_turn(error)
            return httpx.Response(400, json={"error": {"message": error.message}})

    async def _send_fitted(self, body: RequestBody, compactor: HistoryCompactor, send: _BodySender) -> httpx.Response:
        has_overflowed = False
        for _ in range(_MAX_ATTEMPT_COUNT):
            size = self._tracker.get_size()
            try:
                if fitted_body := await self._fit_body(body, size, compactor, send):
                    if compactor is self._compactor:
                        self._last_body = fitted_body
                    response = await send(fitted_body)
                    if response.is_success:
                        await compactor.confirm_checkpoint()
                    return response
                if has_overflowed or size != read_size_record(self._tracker.config).overflow_size:
                    break
                # Only a request shows whether a server that lists no size was restarted with a larger one.
                self._tracker.clear_overflow()
            except _OverflowError as error:
                if error.is_server_busy(size):
                    return error.response
                has_overflowed = True
                self._learn_from_overflow(error, size)
        raise self._create_size_error(body)

    async def _fit_body(
        self, body: RequestBody, size: int | None, compactor: HistoryCompactor, send: _BodySender
    ) -> dict[str, Any] | None:
        """Return `body` fitted to `size`, or None if it cannot fit."""
        if not size:
            return body.build_json(body.history)
        budget = Budget(int(size / self._token_ratio) - body.fixed_token_count)
        if budget.free_token_count < MIN_FREE_TOKEN_COUNT:
            return None
        history = await compactor.fit_history(body, budget, partial(self._request_summary, send))
        return body.build_json(history, budget.estimate_reply_limit(history)) if history else None

    async def _request_summary(self, send: _BodySender, body: dict[str, Any]) -> str:
        response = await send(body)
        if response.status_code in (400, 422):
            return ""
        if not response.is_success:
            raise _SummaryRefusedError(response)
        try:
            reply = parse_summary_reply(await response.aread())
        finally:
            await response.aclose()
        if self._listener:
            self._listener.record_usage(reply.input_tokens, reply.output_tokens)
        if reply.error and not parse_overflow(reply.error):
            raise _SummaryRefusedError(httpx.Response(500, json={"error": {"message": reply.error}}))
        return "" if reply.error else reply.text

    def _learn_from_overflow(self, error: _OverflowError, assumed_size: int | None) -> None:
        """Lower the size or raise the token ratio, so that the next attempt is smaller."""
        stated_size = error.overflow.context_size
        estimate = error.estimated_token_count
        ratio = max(self._token_ratio, (error.overflow.token_count or 0) / estimate)
        if stated_size and (not assumed_size or stated_size < assumed_size):
            self._tracker.record_overflow(stated_size)
        elif stated_size:
            ratio = max(ratio, self._token_ratio * 1.15)
        else:
            self._tracker.record_overflow(int(min(estimate * ratio, assumed_size or estimate * ratio) * 0.8))
        self._overflow_ratio = ratio

    def _create_size_error(self, body: RequestBody) -> ContextTooSmallError:
        fixed_token_count = int(body.fixed_token_count * self._token_ratio)
        self._usage_ratio = self._overflow_ratio = 1.0  # they may describe only this message
        agent = self._tracker.config.agent
        message = (
            f"The request does not fit the model's context of {self._tracker.get_size() or 0:,} tokens, even without "
            f"its history: the instructions and tools take about {fixed_token_count:,}. Start the server with a larger "
            f"context, and correct `yakctl set {agent} --context-size TOKENS` if that is set. To send less, use "
            "`--prompt-profile compact`, or shorten the repository's instruction files."
        )
        return ContextTooSmallError(ErrorCode.MISCONFIGURED, message)

    def report_progress(self, line: str) -> None:
        """Show `line` in the running turn, if there is one."""
        if self._listener:
            self._listener.report_progress(line)


async def _send_body(request: httpx.Request, send: RequestSender, body: dict[str, Any]) -> httpx.Response:
    """Send `request` with `body`. Raise `_OverflowError` if the provider reports an overflow."""
    headers = request.headers.copy()
    del headers["content-length"]
    response = await send(httpx.Request(request.method, request.url, headers=headers, content=json.encode(body)))
    response, overflow = await detect_overflow(response)
    if overflow:
        await response.aclose()
        raise _OverflowError(overflow, estimate_tokens(body), response)
    return response
