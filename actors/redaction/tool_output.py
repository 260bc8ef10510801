"""Redacts the arguments and output of tool calls, and only then truncates them, so that no secret is cut."""

import re
from pathlib import Path

from yak.actors.redaction.credentials import is_credential
from yak.actors.redaction.extraction import extract_secrets
from yak.actors.redaction.redactor import get_redactor
from yak.actors.redaction.stream import StreamRedactor
from yak.wire.text import escape_control_characters, strip_control_characters, truncate_middle

MAX_ARGUMENT_LENGTH = 2000
MAX_OUTPUT_LENGTH = 2000
_MIN_MARGIN_LENGTH = 16_000
"""More than the length of a private key."""
_WORD = re.compile(r"[\w./~-]+")
_SEARCH_HIT = re.compile(r"^([^\s:]++):(?:\d++:)?(.*)$", re.MULTILINE)
_REVISION_HIT = re.compile(r"^[^\s:]++:([^\s:]++):(?:\d++:)?(.*)$", re.MULTILINE)


class OutputTail:
    """The unredacted end of a call's output, with a margin before it in which a secret may start."""

    def __init__(self, text: str = "") -> None:
        self.text = ""
        self._dropped_count = 0
        self.append_text(text)

    def append_text(self, text: str) -> None:
        """Append `text`, and drop the start of the output if it is too long."""
        self.text += text
        excess_count = len(self.text) - 2 * _get_margin_length() - MAX_OUTPUT_LENGTH
        if excess_count > 0:
            self._dropped_count += excess_count
            self.text = self.text[excess_count:]

    def redact_end(self, *, is_complete: bool) -> tuple[str, int]:
        """Return the redacted end of the output, and the number of characters before it.

        Unless the output `is_complete`, a suffix that could be the start of a secret is withheld.
        """
        # Escape sequences are removed first, because `grep --color` inserts them into a secret.
        text = get_redactor().redact(strip_control_characters(self.text).encode(errors="replace").decode())
        if not is_complete:
            text = StreamRedactor().redact_chunk(text)
        # Output that was cut may start with the rest of a secret, which the redactor cannot recognize.
        min_start = min(len(text), _get_margin_length()) if self._dropped_count else 0
        start = max(min_start, len(text) - MAX_OUTPUT_LENGTH)
        return text[start:], self._dropped_count + start


def redact_argument(text: str) -> str:
    """Return `text` redacted and truncated, with its control characters escaped so that none of it is hidden."""
    redacted = truncate_middle(get_redactor().redact(text), MAX_ARGUMENT_LENGTH)
    return truncate_middle(escape_control_characters(redacted), MAX_ARGUMENT_LENGTH)


def redact_result(text: str, directory: Path, *, command: str = "", path: str = "") -> str:
    """Return `text`, the result of a call on `command` or `path` in `directory`, redacted for a model. Blocks."""
    get_redactor().refresh(directory)
    collect_secrets(text, command=command, path=path)
    return get_redactor().redact(text)


def collect_secrets(output: str, *, command: str, path: str) -> None:
    """Mask from now on the values of a credential file that the `output` of a call on `command` or `path` quotes.

    The redactor may not know that file: it can be an old revision, or outside the workspace.
    """
    redactor = get_redactor()
    if _is_credential_read(command) or is_credential(path):
        redactor.add_secrets(extract_secrets(output))
    if "grep" in command:
        hits = [*_SEARCH_HIT.findall(output), *_REVISION_HIT.findall(output)]
        redactor.add_secrets(extract_secrets("\n".join(line for hit_path, line in hits if is_credential(hit_path))))


def _is_credential_read(command: str) -> bool:
    """Return whether `command` is a single command that names a credential file, such as `git show HEAD:.env`."""
    is_reader = re.match(r"\s*(?:cat|head|tail|git\s.*\b(?:show|cat-file|blame))\s[^;&]*$", command)
    return bool(is_reader) and any(map(is_credential, _WORD.findall(command)))


def _get_margin_length() -> int:
    return max(_MIN_MARGIN_LENGTH, get_redactor().max_value_length)
