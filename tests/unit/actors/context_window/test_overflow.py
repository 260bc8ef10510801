import json

import httpx
import pytest

from yak.actors.backends.context_window.overflow import Overflow, parse_overflow
from yak.actors.backends.context_window.responses import detect_overflow


@pytest.mark.parametrize(
    ("text", "size", "token_count"),
    [
        ("maximum context length is 32768 tokens. However, your messages resulted in 40000 tokens", 32768, 40000),
        ("maximum context length is 8192 tokens. You requested 9500 tokens (9000 in the messages, 500", 8192, 9000),
        ("maximum context length is 8,192 tokens. However, your request has 9,000 input tokens", 8192, 9000),
        ("The prompt (length 9000) is longer than the maximum model length of 8192", 8192, None),
        ("request (9000 tokens) exceeds the available context size (8192 tokens)", 8192, 9000),
        ('{"type":"exceed_context_size_error","n_prompt_tokens":9000,"n_ctx":8192}', 8192, 9000),
        ("the model is loaded with context length of only 4096 tokens", 4096, None),
        ("prompt is too long: 210000 tokens \\u003e 200000 maximum", 200000, 210000),
        ("input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000", 200000, None),
        ("The input token count (40000) exceeds the maximum number of tokens allowed (32768)", 32768, 40000),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32768, 40000),
        ("token count of 70000 exceeds the limit of 64000, model_max_prompt_tokens_exceeded", 64000, 70000),
        ("Context size has been exceeded.", None, None),
        ('{"code":"context_length_exceeded"}', None, None),
    ],
)
def test_overflow_is_parsed(text, size, token_count):
    assert parse_overflow(text) == Overflow(size, token_count)


@pytest.mark.parametrize("text", ["Rate limit of 30000 tokens exceeded", "context deadline exceeded", "Invalid key"])
def test_other_error_is_no_overflow(text):
    assert parse_overflow(text) is None


@pytest.mark.anyio
@pytest.mark.parametrize(("key", "expected"), [("error", Overflow(8192)), ("choices", None)])
async def test_first_stream_event_is_inspected_and_kept(key, expected):
    event = {key: {"message": 'The "error": "maximum context length is 8192 tokens"'}}
    content = f"data: {json.dumps(event)}\n\n".encode()
    response, overflow = await detect_overflow(httpx.Response(200, content=content))
    assert overflow == expected
    assert await response.aread() == content
