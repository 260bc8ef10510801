"""Splits a file into the passages that the index stores."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from yak.actors.redaction.redactor import get_redactor

MAX_FILE_BYTES = 1 << 20
MAX_PASSAGE_LINES = 40
MAX_PASSAGE_LENGTH = 2400
_GENERATED_FILE = re.compile(r"(?:\.min\.(?:js|css)|\.(?:js|css)\.map|\.lock|-lock\.(?:json|yaml))$", re.IGNORECASE)


def read_passages(directory: Path, name: str) -> list[tuple[int, str]]:
    """Return the first line number and the text of each passage of the file `name`, with known secrets masked.

    A huge or generated file has one empty passage, so that a search finds it by name. `directory` must be resolved. No
    symlink is followed: its target is indexed under its own name, or must not be indexed.
    """
    path = os.path.join(directory, name)
    if os.path.realpath(path) != path or not os.path.isfile(path):
        return []
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError:
        return []
    if b"\0" in content:
        return []
    if len(content) > MAX_FILE_BYTES or _GENERATED_FILE.search(name):
        return [(1, "")]
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    return list(_split_passages(get_redactor().redact_known_values(text))) or [(1, "")]


def _split_passages(text: str) -> Iterator[tuple[int, str]]:
    offset = 0
    line_number = 1
    while offset < len(text):
        passage = text[offset : offset + MAX_PASSAGE_LENGTH]
        *complete_lines, remainder = passage.split("\n", MAX_PASSAGE_LINES)
        if len(complete_lines) == MAX_PASSAGE_LINES or offset + MAX_PASSAGE_LENGTH < len(text):
            if complete_lines:
                passage = passage[: len(passage) - len(remainder)]
            elif " " in passage:
                passage = passage[: passage.rfind(" ") + 1]
        yield line_number, passage.removesuffix("\n")
        offset += len(passage)
        line_number += len(complete_lines)
