"""Replaces text that is large for the context by its start, its end and the path of a file with all of it."""

import re
from pathlib import Path

from yak.actors.backends.attachments import write_attachment
from yak.actors.backends.base import Attachment
from yak.actors.redaction.redactor import get_redactor

_MAX_EXCERPT_BYTES = 8000
_LONG_JSON_LINE = re.compile(r'^".{2000,}', re.MULTILINE)


def offload_text(text: str, max_bytes: int, directory: Path) -> str:
    """Return `text` if it has at most `max_bytes`. Otherwise save it in `directory`, and return an excerpt. Blocks."""
    if len(text.encode(errors="replace")) <= max_bytes:
        return text
    text = get_redactor().redact(text)  # first, since half of a secret would not be recognised
    # Another agent's text is one JSON string, which a search would return whole.
    file_content = _LONG_JSON_LINE.sub(lambda line: line[0].replace("\\n", "\\n\n"), text).encode(errors="replace")
    path = write_attachment(Attachment("text.txt", "text/plain", file_content), directory)
    content = text.encode(errors="replace")
    part_length = min(max_bytes, _MAX_EXCERPT_BYTES, len(content)) // 2
    head = content[:part_length].rstrip(b"\\").decode(errors="ignore")
    # A cut inside an escape sequence would end a JSON string early.
    tail = content[len(content[: len(content) - part_length].rstrip(b"\\")) :][-2 * part_length :]
    line_count = file_content.count(b"\n") + 1
    notice = (
        f"[The middle is omitted. The whole text ({len(content):,} bytes, {line_count:,} lines) is saved as `{path}`. "
        "Search it, or read a range of lines.]"
    )
    return f"{head}\n{notice}\n{tail.decode(errors='ignore')}"
