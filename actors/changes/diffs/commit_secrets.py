"""Finds the files to which a commit adds a known secret."""

import re
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

from yak.actors.changes.diffs.patches import split_file_diffs
from yak.actors.changes.file_listing import format_path
from yak.actors.redaction.redactor import Redactor
from yak.wire.errors import ErrorCode, YakError
from yak.wire.system.git import run_git_checked

COMMITS_PER_DIFF = 100
"""Bounds the memory that a long history takes."""
_DIFF_OPTIONS = ("-r", "--root", "--always", "--find-renames", "--raw", "-z", "--patch", "--text", "--unified=0")
_COMMIT_DIFF = re.compile(rb"[0-9a-f]{40,64}\0(:.*?\0\0.*?\n(?=[0-9a-f]{40,64}\0|\Z))?", re.DOTALL)
"""A commit's id, and its diff if it has one. No line of a patch starts with an id."""


def list_secret_paths(directory: Path, commits: Sequence[str], redactors: Sequence[Redactor]) -> list[str]:
    """Return the files whose added lines in one of `commits` have a value of `redactors` that the removed lines lack.

    `commits` are full ids. Token formats do not count, since test data often has them. Blocks, and raises `YakError`
    if Git fails.
    """
    redactors = [redactor for redactor in redactors if redactor.max_value_length]
    if not redactors:
        return []

    def find_values(lines: list[str], prefix: str) -> set[str]:
        text = "\n".join(line[1:] for line in lines if line.startswith(prefix))
        return {value for redactor in redactors for value in redactor.find_known_values(text)}

    secret_paths = set()
    for commit_group in batched(commits, COMMITS_PER_DIFF, strict=False):
        for paths, section in _iter_file_diffs(directory, commit_group):
            lines = section.decode(errors="replace").partition("\n@@")[2].split("\n")
            if find_values(lines, "+") - find_values(lines, "-"):
                secret_paths.add(format_path(paths[-1]))
    return sorted(secret_paths)


def _iter_file_diffs(directory: Path, commits: Sequence[str]) -> Iterator[tuple[list[bytes], bytes]]:
    """Yield the items of `split_file_diffs` for each of `commits`, from one run of `git diff-tree`."""
    request = "".join(f"{commit}\n" for commit in commits).encode()
    output = run_git_checked(directory, "diff-tree", "--stdin", *_DIFF_OPTIONS, stdin=request)
    offset = 0
    for commit in commits:
        match = _COMMIT_DIFF.match(output, offset)
        if not (match and output.startswith(commit.encode(), offset)):  # Git skips a missing commit and succeeds
            raise YakError(ErrorCode.WORK_FAILED, f"Git could not read the commit {commit} in {directory}.")
        yield from split_file_diffs(match[1] or b"")
        offset = match.end()
