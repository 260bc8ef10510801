"""Redacts text that arrives in chunks, which may split a secret."""

import re
import string

from yak.actors.redaction.formats import Span
from yak.actors.redaction.redactor import apply_masks, get_redactor

_MAX_PENDING_LENGTH = 8192
_WORD_CHARACTERS = string.ascii_letters + string.digits + "_.:/+=%~!*^@-"
_PLAIN_WORD = re.compile(r"\**+[A-Z]?[a-z]{0,15}+[.:!*]*+")
_OPEN_KEY_BLOCK = re.compile(r"-----BEGIN(?:[A-Z0-9 ]*-{0,4}|[A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?:[^-]|-(?!----))*+)\Z")


class StreamRedactor:
    """Buffers only the text that could be the start of a secret, so that prose streams without delay."""

    def __init__(self) -> None:
        self._pending = ""
        self._emitted_word = ""
        """The part of the current word that was already returned. It may yet turn out to be a token's prefix."""

    def redact_chunk(self, chunk: str) -> str:
        """Append `chunk`, and return the redacted text that is safe to emit now."""
        text = self._emitted_word + self._pending + chunk
        return self._emit_text(text, _find_safe_end(text))

    def flush_buffer(self) -> str:
        """Return the buffered text, redacted, at the end of the stream."""
        text = self._emitted_word + self._pending
        output = self._emit_text(text, len(text)) if self._pending else ""
        self._emitted_word = ""
        return output

    def _emit_text(self, text: str, end: int) -> str:
        start = len(self._emitted_word)
        if end <= start:
            self._pending = text[start:]
            return ""
        spans = get_redactor().find_spans(text)
        end = max(start, min([end, *(span.start for span in spans if span.start < end < span.end)]))
        self._pending = text[end:]
        self._emitted_word = text[_find_word_start(text[:end]) : end][-32:]
        shifted_spans = [
            Span(max(0, span.start - start), span.end - start, span.name) for span in spans if start < span.end <= end
        ]
        return apply_masks(text[start:end], shifted_spans)


def _find_word_start(text: str) -> int:
    return len(text.rstrip(_WORD_CHARACTERS))


def _find_safe_end(text: str) -> int:
    """Return the offset from which further chunks could make `text` part of a secret."""
    redactor = get_redactor()
    end = _find_word_start(text)
    if _PLAIN_WORD.fullmatch(text, end):
        end = len(text)
    if key_block := _OPEN_KEY_BLOCK.search(text):
        end = key_block.start()
    for start in range(max(0, len(text) - redactor.max_value_length), end):
        if redactor.is_value_prefix(text[start:]):
            end = start
            break
    return end if len(text) - end <= _MAX_PENDING_LENGTH else len(text)
