"""Buffers a running command's output, and redacts it for the model even if a read splits a secret."""

import codecs
from pathlib import Path

from yak.actors.redaction.redactor import get_redactor
from yak.actors.redaction.stream import StreamRedactor
from yak.actors.redaction.tool_output import collect_secrets
from yak.wire.text import strip_control_characters, truncate_middle

MAX_OUTPUT_LENGTH = 30_000
"""The characters of one read. Codex truncates a longer result."""
_MAX_BUFFER_LENGTH = 256_000
"""Long enough that a secret which the buffer's truncation cuts is far inside the part that the read omits."""


class CommandOutput:
    """The output of `command` in `directory` that the model has not read yet.

    An approved read is redacted too, because Codex stores each result for good.
    """

    def __init__(self, command: str, directory: Path) -> None:
        self._command = command
        self._directory = directory
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._stream_redactor = StreamRedactor()
        self._unread_text = ""

    def append_bytes(self, data: bytes) -> str:
        """Append `data`, and return it decoded."""
        text = self._decoder.decode(data)
        self._unread_text = truncate_middle(self._unread_text + text, _MAX_BUFFER_LENGTH)
        return text

    def take_unread_text(self) -> str:
        """Remove and return the unredacted text since the previous call."""
        text = self._unread_text
        self._unread_text = ""
        return text

    def redact_text(self, text: str, *, is_complete: bool) -> str:
        """Return `text` from `take_unread_text` as the model may see it. Blocks.

        Unless the output `is_complete`, a suffix that could be the start of a secret is withheld until the next call.
        """
        # Escape sequences are removed first, because `grep --color` inserts them into a secret.
        text = strip_control_characters(text)
        get_redactor().refresh(self._directory)
        collect_secrets(text, command=self._command, path="")
        text = self._stream_redactor.redact_chunk(text)
        if is_complete:
            text += self._stream_redactor.flush_buffer()
        text = get_redactor().redact(text)  # also learns the values in a diff of a credential file
        return truncate_middle(text, MAX_OUTPUT_LENGTH)
