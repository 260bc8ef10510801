"""Recognises a provider's error for a request that exceeds the context size."""

import re

from msgspec import Struct

_OVERFLOW = re.compile(
    r"context[_ ]length[_ ]exceeded|exceed_context_size|max_prompt_tokens_exceeded"
    r"|maximum (?:context|prompt|model) length|(?:prompt|input) is too long|prompt too long|too large for model with"
    r"|(?:exceeds?|exceeded|greater than|longer than|overflows) [^.]{0,40}context (?:size|length|window|limit)"
    r"|context (?:size|length|window) (?:has been |was |is )?exceeded|context length of only"
    r"|input token count.{0,20} exceeds|exceeded model token limit|reduce the length of the messages",
    re.IGNORECASE,
)
_SIZE_PATTERNS = (
    r"(?:tokens|\+ \d+) > (\d+)",  # Anthropic
    r"n_ctx\W{1,4}(\d+)",  # llama.cpp, LM Studio
    r"(?:context|prompt|model) (?:size|length|window|limit)(?: is| of)?(?: only)?:? \(?(\d+)",  # OpenAI, vLLM, xAI
    r"(?:tokens allowed|limit of|token limit:) \(?(\d+)",  # Gemini, Copilot, Moonshot
    r"model with (\d+) maximum",  # Mistral
)
_TOKEN_COUNT_PATTERNS = (
    r"n_prompt_tokens\W{1,4}(\d+)",
    r"(\d+) (?:in the messages|input tokens|of text input|tokens >)",
    r"(?:resulted in|token count(?: of)?|prompt contains|request) \(?(\d+)",
)
_MIN_CONTEXT_SIZE = 256
_MAX_ERROR_LENGTH = 20_000


class Overflow(Struct, frozen=True):
    """The numbers that an overflow error states, in tokens."""

    context_size: int | None = None
    token_count: int | None = None


def parse_overflow(error_text: str) -> Overflow | None:
    """Return the overflow that `error_text` reports, or None for any other error."""
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", error_text[:_MAX_ERROR_LENGTH]).replace("\\u003e", ">")
    if not _OVERFLOW.search(text):
        return None
    return Overflow(_find_number(_SIZE_PATTERNS, text), _find_number(_TOKEN_COUNT_PATTERNS, text))


def _find_number(patterns: tuple[str, ...], text: str) -> int | None:
    for pattern in patterns:
        match = re.search(pattern, text, re.IGNORECASE)
        if match and len(match[1]) < 10 and int(match[1]) >= _MIN_CONTEXT_SIZE:
            return int(match[1])
    return None
