"""Reads `git status` without running filters, and corrects the result for the files that have one."""

from pathlib import Path

from msgspec import Struct

from yak.actors.changes.git.filters import Comparison, compare_filtered_files
from yak.actors.changes.git.repository import get_top_level
from yak.wire.system.git import run_git_checked

_OPTIONS = ("--porcelain=v2", "-z", "--branch", "--ahead-behind", "--no-renames", "--ignore-submodules=all")
_REGULAR_FILE_MODES = (b"100644", b"100755")


class GitStatus(Struct):
    """The state of a working tree. Paths are relative to its top level."""

    headers: dict[str, str] = {}
    """Such as `branch.head`; see git-status(1)."""
    changed: dict[bytes, str] = {}
    """Each tracked path that differs from HEAD or the index, with its two-letter code."""
    unknown: set[bytes] = set()
    """Those of `changed` that may be unchanged, because only a filter's program can tell."""
    unmerged: set[bytes] = set()
    untracked: set[bytes] = set()


def read_status(directory: Path, *pathspecs: str, with_untracked: bool = False) -> GitStatus:
    """Return the status of `pathspecs`, or of the whole tree, without submodules. Raise `YakError` if Git fails."""
    untracked_option = "-unormal" if with_untracked else "-uno"
    status = GitStatus()
    modified_blob_ids = {}
    for entry in run_git_checked(directory, "status", *_OPTIONS, untracked_option, "--", *pathspecs).split(b"\0"):
        kind, _, fields = entry.partition(b" ")
        if kind == b"#":
            name, _, value = fields.decode(errors="replace").partition(" ")
            status.headers[name] = value
        elif kind == b"?":
            status.untracked.add(fields)
        elif kind == b"u":
            code, *_, path = fields.split(b" ", 9)
            status.changed[path] = code.decode()
            status.unmerged.add(path)
        elif kind == b"1":
            code, _, _, index_mode, file_mode, _, blob_id, path = fields.split(b" ", 7)
            status.changed[path] = code.decode()
            if code == b".M" and index_mode == file_mode and file_mode in _REGULAR_FILE_MODES:
                modified_blob_ids[path] = blob_id.decode()
    if modified_blob_ids:
        _correct_filtered_files(status, get_top_level(directory), modified_blob_ids)
    return status


def _correct_filtered_files(status: GitStatus, root: Path, blob_ids: dict[bytes, str]) -> None:
    """Update `status` for the files that differ from their `blob_ids` only because their filter did not run."""
    for path, comparison in compare_filtered_files(root, blob_ids).items():
        if comparison is Comparison.EQUAL:
            del status.changed[path]
        elif comparison is Comparison.UNKNOWN:
            status.unknown.add(path)
