"""Sends the runtime's requests to the model, redacted.

The runtime's hooks cannot change a failed tool's result, a background command's output or the instructions.
"""

import asyncio
import gzip
import uuid
from collections.abc import Callable
from compression import zstd
from functools import cached_property, partial
from typing import Any

import httpx
from copilot import CopilotRequestContext, CopilotRequestHandler, CopilotWebSocketHandler
from msgspec import json

from yak.actors.backends.context_window.request_fitter import RequestFitter
from yak.actors.backends.copilot.provider.image_filter import ImageFilter
from yak.actors.backends.copilot.provider.message_format import normalize_messages
from yak.actors.backends.copilot.provider.surrogate_pairs import repair_surrogates
from yak.actors.backends.copilot.provider.transport import ProviderTransport
from yak.actors.backends.copilot.provider_retries import send_with_retries
from yak.actors.backends.copilot.tools.file_guard import EDIT_TOOLS, RUNTIME_MASK
from yak.actors.backends.copilot.tools.tool_view import ToolView
from yak.actors.backends.copilot.turn_state import TurnState
from yak.actors.redaction.formats import compile_token_pattern
from yak.actors.redaction.redactor import get_redactor
from yak.wire.providers.provider import Provider

compile_token_pattern()  # at import, so that actors forked from the zygote share the cost

_TEXT_KEYS = frozenset({"content", "text", "output", "input", "system", "instructions", "description"})
"""The keys of model-visible text in the chat completions, Responses and Messages APIs."""
_CALL_ID_KEYS = ("tool_call_id", "tool_use_id", "call_id")
_ARGUMENT_KEYS = ("arguments", "input")
_SIGNED_TYPES = ("reasoning", "thinking", "redacted_thinking")
"""Blocks that a provider accepts only unchanged."""
_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.decompress, "zstd": zstd.decompress}
_MAX_CACHED_CHARACTERS = 4 << 20


class Disclosures:
    """What a person has let one conversation's model see unmasked. It is kept only in memory."""

    def __init__(self) -> None:
        self.results: dict[str, str] = {}
        """The original result of each approved read, by the reference that `add_result` returned for it."""
        self.requests: list[str] = []
        """The callers' own messages that contain a secret."""
        self.saw_runtime_mask = False

    def add_result(self, text: str) -> str:
        """Store `text`, and return the reference with which the masked result must end, on a line of its own.

        A tool call id cannot identify the result: some providers reuse ids, which the runtime then changes.
        """
        reference = f"A person approved this read ({uuid.uuid4().hex[:12]})."
        self.results[reference] = text
        return reference


class ModelRequestHandler(CopilotRequestHandler):
    """Forwards one runtime's model requests. Call `close` when the runtime has ended."""

    def __init__(self, provider: Provider | None) -> None:
        self._provider = provider
        self.disclosures: dict[str, Disclosures] = {}
        """By session id."""
        self.tool_views: dict[str, ToolView] = {}
        """By session id."""
        self.request_fitters: dict[str, RequestFitter] = {}
        """By session id."""
        self.turns: dict[str, TurnState] = {}
        """The running turns, by session id."""
        self._image_filter = ImageFilter()
        self._cache: dict[tuple[int, str], str] = {}
        self._cached_characters = 0

    async def send_request(self, request: httpx.Request, ctx: CopilotRequestContext) -> httpx.Response:
        """Send `request` redacted and fitted to the context. A body that cannot be parsed is not sent."""
        send = partial(self._send_to_provider, ctx.session_id or "")
        if request.content:
            disclosures = self.disclosures.get(ctx.session_id or "") or Disclosures()
            tool_view = self.tool_views.get(ctx.session_id or "")
            request = await asyncio.to_thread(self._redact_request, request, disclosures, tool_view)
            if fitter := self.request_fitters.get(ctx.session_id or ""):
                sub_agent_id = ctx.agent_id if ctx.agent_id != ctx.session_id else None
                return await fitter.send_request(request, send, sub_agent_id or "")
        return await send(request)

    async def _send_to_provider(self, session_id: str, request: httpx.Request) -> httpx.Response:
        send = partial(self._client.send, stream=True)
        if request.content and (turn := self.turns.get(session_id)):
            send_in_turn = partial(send_with_retries, turn=turn, send=send, provider=self._provider)
            response = await self._image_filter.send_request(request, send_in_turn, turn.listener.report_progress)
        else:
            response = await send(request)
        return repair_surrogates(response)

    async def open_websocket(self, ctx: CopilotRequestContext) -> CopilotWebSocketHandler:
        """Refuse, since only HTTP requests are redacted. The runtime is started with WebSockets disabled."""
        raise ConnectionError("Model requests over a WebSocket are disabled.")

    async def close(self) -> None:
        """Close the connections to the provider."""
        if "_client" in vars(self):
            await self._client.aclose()

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(transport=ProviderTransport(self._provider), timeout=None)

    def _redact_request(
        self, request: httpx.Request, disclosures: Disclosures, tool_view: ToolView | None
    ) -> httpx.Request:
        get_redactor().refresh(include_history=False)  # only a tool prints history, and its hook reads that
        headers = request.headers.copy()
        del headers["content-length"]
        content = request.content
        if decompress := _DECOMPRESSORS.get(headers.pop("content-encoding", "")):
            content = decompress(content)
        is_compact = tool_view is not None and tool_view.profile == "compact"
        body = normalize_messages(json.decode(content), is_compact=is_compact)
        body = self._redact_node(tool_view.filter_tools(body) if tool_view else body, disclosures, is_text=False)
        return httpx.Request(request.method, request.url, headers=headers, content=json.encode(body))

    def _redact_node(self, node: Any, disclosures: Disclosures, *, is_text: bool) -> Any:
        if isinstance(node, str):
            return self._redact_text(node, disclosures.requests) if is_text else node
        if isinstance(node, list):
            return [self._redact_node(item, disclosures, is_text=is_text) for item in node]
        if not isinstance(node, dict) or node.get("type") in _SIGNED_TYPES:
            return node
        if isinstance(node.get("name"), str) and (arguments_key := next(filter(node.get, _ARGUMENT_KEYS), None)):
            # A tool call is the model's own text, except that the history has an edit with its masks restored.
            if node["name"] not in EDIT_TOOLS:
                return node
            return node | {arguments_key: self._redact_arguments(node[arguments_key])}
        result_key = "output" if "output" in node else "content"
        if result_key in node and not node.keys().isdisjoint(_CALL_ID_KEYS):
            result = str(node[result_key])
            if disclosures.results and (reference := result.rpartition("\n")[2]) in disclosures.results:
                return node | {result_key: disclosures.results[reference]}
            if "******" in result and RUNTIME_MASK.search(result):
                disclosures.saw_runtime_mask = True
        return {key: self._redact_node(value, disclosures, is_text=key in _TEXT_KEYS) for key, value in node.items()}

    def _redact_arguments(self, arguments: Any) -> Any:
        if isinstance(arguments, dict):
            return {name: self._redact_arguments(value) for name, value in arguments.items()}
        return self._redact_text(arguments, []) if isinstance(arguments, str) else arguments

    def _redact_text(self, text: str, disclosed_texts: list[str]) -> str:
        """Return `text` redacted, except for `disclosed_texts`. Results are cached, since requests repeat history."""
        for disclosed in disclosed_texts:
            if disclosed in text:
                return disclosed.join(self._redact_text(part, disclosed_texts) for part in text.split(disclosed))
        redactor = get_redactor()
        key = (redactor.version, text)
        if (redacted := self._cache.get(key)) is None:
            if self._cached_characters > _MAX_CACHED_CHARACTERS:
                self._cache = {}
                self._cached_characters = 0
            redacted = redactor.redact(text)
            self._cache[key] = redacted
            self._cached_characters += len(text)
        return redacted
