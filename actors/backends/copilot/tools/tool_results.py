"""Redacts a tool's result before the runtime stores it in the conversation's history."""

import re
from pathlib import Path

from yak.actors.redaction.tool_output import redact_result

_PREVIEW = re.compile(r"\AOutput too large.*?Preview \(first 500 chars\):\n.{500}", re.DOTALL)


def redact_tool_result(text: str, arguments: object, directory: Path) -> str:
    """Return `text`, the result of a call with `arguments` in `directory`, redacted. Blocks."""
    fields = arguments if isinstance(arguments, dict) else {}
    # The ellipsis lets the redactor find a value that the runtime's preview has cut.
    text_with_ellipsis = _PREVIEW.sub(r"\g<0>…", text)
    redacted = redact_result(
        text_with_ellipsis, directory, command=str(fields.get("command", "")), path=str(fields.get("path", ""))
    )
    return text if redacted == text_with_ellipsis else redacted
