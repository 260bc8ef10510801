"""Keeps secrets out of a patch by omitting files and context lines. A mask would keep the patch from applying."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from pathlib import Path

from yak.actors.changes.file_listing import FileListing, list_directory
from yak.actors.changes.records import Changes
from yak.actors.changes.snapshots import FileVersion, SnapshotStore, is_stored
from yak.actors.redaction.credentials import is_credential
from yak.actors.redaction.extraction import MAX_CREDENTIAL_BYTES, decode_text, extract_file_secrets
from yak.actors.redaction.heuristics import MIN_SECRET_LENGTH
from yak.actors.redaction.redactor import get_redactor

_HUNK_HEADER = re.compile(r"(?<=\n)@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@[^\n]*\n")
_HUNK_LINE = re.compile(r"[^\n]*\n(?:\\[^\n]*\n)?")
"""A line of a hunk, with the "No newline at end of file" line that may follow it."""


def list_credential_paths(changes: Changes) -> set[bytes]:
    """Return the paths in `changes` that are credential files."""
    return set(filter(_is_credential_path, changes))


class PatchSecretFilter:
    """Removes secrets from the patch of `paths`, which are keys of `changes`. The constructor blocks."""

    def __init__(
        self, snapshots: SnapshotStore, changes: Changes, paths: set[bytes], listing: FileListing | None
    ) -> None:
        self.omitted_paths: set[bytes] = set()
        """The files whose changed lines have a secret or a credential file's content. `filter_section` adds to it."""
        self.zero_context_paths: set[bytes] = set()
        """The files with a hunk so close to a secret that `git apply` needs `--unidiff-zero` for it."""
        self._unchanged_secrets: dict[bytes, set[str]] = {}
        if paths:
            credential_contents = _load_credentials(snapshots, changes, listing)
            self._scan_versions(snapshots, {path: changes[path] for path in paths}, credential_contents)

    def filter_section(self, paths: list[bytes], section: str) -> str:
        """Return `section`, the diff of one file, without the context lines that have a secret.

        `paths` has the file's path, or both paths of a rename. If a changed line has a secret, add `paths` to
        `omitted_paths` and return the empty string.
        """
        secrets = {secret for path in paths for secret in self._unchanged_secrets.get(path, ())}
        if not secrets:
            return section
        output, *fields = _HUNK_HEADER.split(section)
        hunks = [_HUNK_LINE.findall(body) for body in fields[2::3]]
        changed_lines = (line for lines in hunks for line in lines if not line.startswith(" "))
        if any(_contains_any(line, secrets) for line in changed_lines) or self.omitted_paths.intersection(paths):
            self.omitted_paths.update(paths)
            return ""
        for old_start, new_start, lines in zip(fields[::3], fields[1::3], hunks, strict=True):
            text, lacks_context = _split_hunk(int(old_start), int(new_start), lines, secrets)
            output += text
            if lacks_context:
                self.zero_context_paths.update(paths)
        return output

    def _scan_versions(self, snapshots: SnapshotStore, changes: Changes, credential_contents: set[bytes]) -> None:
        transitions = [(path, transition) for path in changes for transition in changes[path]]
        versions = list({side for _, change in transitions for side in (change.before, change.after) if side})
        copy_counts: dict[FileVersion | None, list[int]] = {None: [0] * len(credential_contents)}
        secrets: dict[FileVersion | None, set[str]] = {None: set()}
        binary_versions = set()
        for version, content in zip(versions, snapshots.read_contents(versions), strict=True):
            text = decode_text(content)
            copy_counts[version] = [content.count(credential) for credential in credential_contents]
            secrets[version] = {text[span.start : span.end] for span in get_redactor().find_spans(text)}
            if b"\0" in content or "\ufffd" in text:
                binary_versions.add(version)

        for path, transition in transitions:
            before = transition.before
            after = transition.after
            if copy_counts[before] != copy_counts[after] or secrets[before] != secrets[after]:
                self.omitted_paths.add(path)
            elif secrets[after] and not binary_versions.isdisjoint((before, after)):
                self.omitted_paths.add(path)  # a binary patch may contain the whole file
            elif secrets[after]:
                self._unchanged_secrets.setdefault(path, set()).update(secrets[after])


def _split_hunk(old_start: int, new_start: int, lines: list[str], secrets: set[str]) -> tuple[str, bool]:
    """Return the hunks that remain of `lines` without those that have a secret, and whether one lacks context.

    `git apply` requires a hunk with no trailing context to match at the end of the file. The new headers have no
    function name, in which Git may have truncated a secret.
    """
    output = ""
    lacks_context = False
    remaining_count = len(lines)
    for has_secret, group in groupby(lines, lambda line: _contains_any(line, secrets)):
        run = list(group)
        remaining_count -= len(run)
        old_count = sum(not line.startswith("+") for line in run)
        new_count = sum(not line.startswith("-") for line in run)
        if not has_secret and any(not line.startswith(" ") for line in run):
            output += f"@@ -{_format_range(old_start, old_count)} +{_format_range(new_start, new_count)} @@\n"
            output += "".join(run)
            if 0 in (old_count, new_count) or (remaining_count and not run[-1].startswith(" ")):
                lacks_context = True
        old_start += old_count
        new_start += new_count
    return output, lacks_context


def _format_range(start: int, line_count: int) -> str:
    """Return a range of a hunk header. An empty range names the line before it."""
    return f"{start},{line_count}" if line_count else f"{start - 1},0"


def _contains_any(line: str, secrets: Iterable[str]) -> bool:
    return any(secret in line for secret in secrets)


@lru_cache(1 << 17)
def _is_credential_path(path: bytes) -> bool:
    return is_credential(os.fsdecode(path))


def _load_credentials(snapshots: SnapshotStore, changes: Changes, listing: FileListing | None) -> set[bytes]:
    """Add the secrets of every version of a credential file to the redactor, and return those versions' contents."""
    redactor = get_redactor()
    redactor.refresh(Path(os.fsdecode(snapshots.root)))
    contents = set()
    for path, content in _read_credential_files(snapshots, changes, listing):
        redactor.add_secrets(extract_file_secrets(os.fsdecode(path), content))
        if len(content.strip()) >= MIN_SECRET_LENGTH:
            contents.add(content.strip())
    return contents


def _read_credential_files(
    snapshots: SnapshotStore, changes: Changes, listing: FileListing | None
) -> Iterator[tuple[bytes, bytes]]:
    """Yield the path and content of each recorded version of a credential file, and of each one on disk."""
    recorded_versions = [
        (path, version)
        for path in list_credential_paths(changes)
        for transition in changes[path]
        for version in (transition.before, transition.after)
        if version and is_stored(version) and version.size <= MAX_CREDENTIAL_BYTES
    ]
    contents = snapshots.read_contents([version for _, version in recorded_versions])
    yield from zip((path for path, _ in recorded_versions), contents, strict=True)

    root = snapshots.root
    listing = listing or list_directory(Path(os.fsdecode(root)), with_ignored=True)
    paths = listing.select_paths(_is_credential_path) | listing.ignored
    for directory in listing.ignored:
        with suppress(OSError):
            paths.update(os.path.join(directory, name) for name in os.listdir(root + directory))
    for path in sorted(filter(_is_credential_path, paths)):
        with suppress(OSError):
            if os.path.isfile(root + path):
                with open(root + path, "rb") as file:
                    yield path, file.read(MAX_CREDENTIAL_BYTES)
