"""Reads a provider's reply in the chat completions, Responses or Anthropic format, and writes calls as YAML."""

import json
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct

MODEL_CALL_SUFFIXES = ("/chat/completions", "/responses", "/messages")


class ModelCall(Struct):
    """One HTTP exchange with the provider. Times are those of `time.monotonic`."""

    method: str
    path: str
    request_body: bytes
    start_time: float
    status: int | None = None
    response_body: bytes = b""
    first_token_time: float | None = None
    end_time: float | None = None
    """When the response was complete; None if it was aborted."""

    @property
    def is_generation(self) -> bool:
        """Whether this call asks the model for a reply, unlike a probe such as `GET /props`."""
        return self.method == "POST" and self.path.endswith(MODEL_CALL_SUFFIXES)


class Reply(Struct):
    """What a response contains. A token count is None if the provider reported none."""

    text: str = ""
    reasoning: str = ""
    tool_calls: str = ""
    input_tokens: int | None = None
    """Includes `cached_tokens`."""
    cached_tokens: int = 0
    output_tokens: int | None = None

    @property
    def has_output(self) -> bool:
        """Whether the model has generated anything."""
        return bool(self.text or self.reasoning or self.tool_calls)


def parse_reply(response_body: bytes) -> Reply:
    """Return the reply in `response_body`, which is JSON or an event stream, and may be incomplete."""
    reply = Reply()
    event_lines = [line[5:] for line in response_body.splitlines() if line.startswith(b"data:")]
    for event in map(parse_json_object, event_lines or [response_body]):
        for choice in event.get("choices") or []:
            _add_chat_delta(reply, choice.get("delta") or choice.get("message") or {})
        _add_typed_event(reply, event)
        for container in (event, event.get("message"), event.get("response")):
            if isinstance(container, dict) and container.get("usage"):
                _add_usage(reply, container["usage"])
    return reply


def parse_json_object(data: bytes) -> dict[str, Any]:
    """Return the JSON object in `data`, or an empty one if `data` is anything else."""
    try:
        value = json.loads(data)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _add_chat_delta(reply: Reply, delta: dict[str, Any]) -> None:
    reply.text += delta.get("content") or ""
    reply.reasoning += delta.get("reasoning_content") or delta.get("reasoning") or ""
    for tool_call in delta.get("tool_calls") or []:
        function = tool_call.get("function") or {}
        if function.get("name"):
            reply.tool_calls += f"\n{function['name']} "
        reply.tool_calls += function.get("arguments") or ""


def _add_typed_event(reply: Reply, event: dict[str, Any]) -> None:
    """Add an event of the Anthropic or the Responses API."""
    match event:
        case {"content_block": {"type": "tool_use", "name": name}}:
            reply.tool_calls += f"\n{name} "
        case {"type": "response.output_item.added", "item": {"name": name}}:
            reply.tool_calls += f"\n{name} "
        case {"delta": {"partial_json": text}} | {"type": "response.function_call_arguments.delta", "delta": text}:
            reply.tool_calls += text
        case {"delta": {"text": text}} | {"type": "response.output_text.delta", "delta": text}:
            reply.text += text
        case {"delta": {"thinking": text}} | {"type": "response.reasoning_summary_text.delta", "delta": text}:
            reply.reasoning += text


def _add_usage(reply: Reply, usage: dict[str, Any]) -> None:
    input_tokens = usage.get("prompt_tokens", usage.get("input_tokens"))
    if input_tokens is not None:
        # Anthropic leaves cache reads and writes out of `input_tokens`. OpenAI includes them.
        cache_read_tokens = usage.get("cache_read_input_tokens") or 0
        details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
        reply.input_tokens = input_tokens + cache_read_tokens + (usage.get("cache_creation_input_tokens") or 0)
        reply.cached_tokens = cache_read_tokens or details.get("cached_tokens") or 0
    reply.output_tokens = usage.get("completion_tokens", usage.get("output_tokens", reply.output_tokens))


class _BlockStyleDumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML falls back to one quoted line if a block has a tab or a trailing space.
        if "\n" in text:
            text = "\n".join(line.rstrip() for line in text.expandtabs(4).split("\n"))
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


_BlockStyleDumper.add_representer(str, _BlockStyleDumper.represent_text)


def write_call(call: ModelCall, path_stem: Path) -> None:
    """Write the exact bodies of `call`, and a YAML file for reading. Headers are left out: they hold the key."""
    path_stem.with_suffix(".request").write_bytes(call.request_body)
    path_stem.with_suffix(".response").write_bytes(call.response_body)
    request = parse_json_object(call.request_body)
    tool_names = [tool.get("function", tool).get("name") for tool in request.pop("tools", None) or []]
    reply = parse_reply(call.response_body)
    document = {
        "call": f"{call.method} {call.path}",
        "status": call.status,
        "seconds": call.end_time and round(call.end_time - call.start_time, 2),
        "request_bytes": len(call.request_body),
        "tools": tool_names,
        "request": request,
        "reply": {name: getattr(reply, name) for name in Reply.__struct_fields__}
        if reply.has_output
        else call.response_body.decode(errors="replace"),
    }
    text = yaml.dump(document, Dumper=_BlockStyleDumper, sort_keys=False, allow_unicode=True, width=160)
    path_stem.with_suffix(".yaml").write_text(text)
