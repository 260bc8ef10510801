"""Builds the redacted patch between two commits. It is for reading: a mask keeps it from applying."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

from yak.actors.changes.diffs.patches import MAX_PATCH_BYTES, split_file_diffs
from yak.actors.redaction.credentials import is_credential
from yak.actors.redaction.extraction import decode_text
from yak.actors.redaction.redactor import Redactor, format_mask
from yak.wire.system.git import run_git_checked
from yak.wire.system.git_blobs import read_blobs

_DIFF_ARGUMENTS = ("diff-tree", "-r", "--find-renames", "--raw", "-z", "--patch", "--full-index", "--end-of-options")
_HUNK_HEADER = re.compile(r"(?<=\n)(@@ [^@\n]* @@)[^\n]*")
_BLOB_IDS = re.compile(r"\nindex ([0-9a-f]+)\.\.([0-9a-f]+)")
_SUBMODULE_MODE = re.compile(r" 160000\n")
_MIN_MASKED_LINE_LENGTH = 8
_FILES_PER_READ = 16
"""Bounds both the Git processes and the blobs in memory."""


def diff_commits(directory: Path, base: str, commit: str, redactors: Sequence[Redactor]) -> str:
    """Return the patch from `base` to `commit`, up to the file that passes MAX_PATCH_BYTES. Blocks.

    The content of credential files is left out. Raise `YakError` if a commit does not exist.
    """
    masked_sections = []
    length = 0
    for section, versions in _read_sections(directory, base, commit):
        for redactor in redactors:
            section = _mask_file_secrets(redactor, section, versions)
        length += len(section)
        for redactor in redactors:
            section = redactor.redact(section)
        masked_sections.append(section)
        if length > MAX_PATCH_BYTES:
            break
    return "".join(masked_sections)


def _read_sections(directory: Path, base: str, commit: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each file's section of the patch, and the text of the file's versions that its hunks quote."""
    file_diffs = split_file_diffs(run_git_checked(directory, *_DIFF_ARGUMENTS, base, commit, "--"))
    for group in batched(file_diffs, _FILES_PER_READ, strict=False):
        sections = [_parse_section(paths, content) for paths, content in group]
        blobs = read_blobs(directory, {blob_id for _, blob_ids in sections for blob_id in blob_ids})
        for section, blob_ids in sections:
            yield section, [decode_text(blobs[blob_id]) for blob_id in blob_ids]


def _parse_section(paths: list[bytes], content: bytes) -> tuple[str, list[str]]:
    """Return the section without a credential file's content, and the ids of the blobs that its hunks quote."""
    # Git truncates the function name of a hunk header, and a part of a secret cannot be recognised.
    section = _HUNK_HEADER.sub(r"\1", content.decode(errors="replace"))
    header, separator, _ = section.partition("\n--- ")
    if separator and any(is_credential(os.fsdecode(path)) for path in paths):
        return f"{header}\nThe content of this credential file is left out.\n", []
    if separator and not _SUBMODULE_MODE.search(f"{header}\n") and (match := _BLOB_IDS.search(header)):
        return section, [blob_id for blob_id in match.groups() if blob_id.strip("0")]
    return section, []


def _mask_file_secrets(redactor: Redactor, section: str, versions: list[str]) -> str:
    """Mask the secrets of the file's `versions`, since a hunk may show too little of one to recognise it."""
    for text in versions:
        for span in redactor.find_spans(text):
            for line in map(str.strip, text[span.start : span.end].splitlines()):
                if len(line) >= _MIN_MASKED_LINE_LENGTH:
                    section = section.replace(line, format_mask(span.name))
    return section
