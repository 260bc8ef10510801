"""Caches a one-line summary of `git status`."""

import os
import time
from pathlib import Path

from yak.actors.changes.git.status import GitStatus, read_status
from yak.actors.search.file_list import find_changed_signatures
from yak.actors.watching.listing_monitor import MAX_PATHSPEC_COUNT, build_literal_pathspecs
from yak.wire.errors import YakError
from yak.wire.system.file_signatures import (
    find_changed_files,
    hash_file_signatures,
    list_git_metadata_paths,
)
from yak.wire.system.git import run_git
from yak.wire.system.workspace_files import list_submodules
from yak.wire.text import quote_json


class GitStatusCache:
    """Runs Git in `directory` again only after a file or a ref has changed."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._git_signatures: dict[str, int] = {}
        self._file_signatures: dict[str, int] = {}
        self._tracked_paths: set[str] = set()
        self._untracked_paths: set[str] = set()
        self._submodule_prefixes: tuple[str, ...] = ()
        self._status: GitStatus | None = None
        self._summary = ""

    def get_summary(self, file_signatures: dict[str, int]) -> str:
        """Return the branch and the number of changed files, or the empty string outside a repository. Blocks.

        `file_signatures` are the current signature hashes of the directory's files.
        """
        is_git_unchanged = self._git_signatures and not find_changed_files(self._directory, self._git_signatures)
        changed_paths = find_changed_signatures(self._file_signatures, file_signatures)
        if is_git_unchanged and not changed_paths:
            return self._summary
        pathspecs = self._build_pathspecs(changed_paths) if is_git_unchanged else None
        git_signatures = self._git_signatures
        self._git_signatures = {}  # in case of an exception
        if pathspecs is None:
            git_signatures = self._read_git_files(file_signatures)
            self._untracked_paths = set()
            changed_paths = set(file_signatures)
        self._untracked_paths -= changed_paths
        self._untracked_paths.update(
            path
            for path in changed_paths - self._tracked_paths
            if path in file_signatures and not path.startswith(self._submodule_prefixes)
        )
        try:
            self._status = read_status(self._directory, *pathspecs or ["."])
        except YakError:
            self._status = None
        self._summary = ""
        if self._status:
            self._summary = f"{_format_status(self._status)} Untracked files: {len(self._untracked_paths)}."
        self._file_signatures = file_signatures
        self._git_signatures = git_signatures
        return self._summary

    def _build_pathspecs(self, changed_paths: set[str]) -> list[str] | None:
        """Return pathspecs for every file that can now differ from HEAD, or None if the whole tree must be compared."""
        if not self._status or len(changed_paths) + len(self._status.changed) > MAX_PATHSPEC_COUNT:
            return None
        if any(path.endswith((".gitattributes", ".gitmodules")) for path in changed_paths):
            return None
        earlier_pathspecs = [f":(top,literal){os.fsdecode(path)}" for path in self._status.changed]
        return [*earlier_pathspecs, *build_literal_pathspecs(changed_paths)]

    def _read_git_files(self, file_signatures: dict[str, int]) -> dict[str, int]:
        """List the tracked files, and return the signatures of what the status needs besides `file_signatures`."""
        start_time_ns = time.time_ns()
        directory = self._directory
        watched_paths = list_git_metadata_paths(
            directory, "HEAD", "index", "packed-refs", "reftable", "refs/heads", "refs/remotes", "info/attributes"
        )
        # Git replaces a ref by renaming, which changes the ref's directory.
        watched_paths += [
            ref_directory for path in watched_paths if "/refs/" in path for ref_directory, _, _ in os.walk(path)
        ]
        # Every Git command changes the `.git` directory itself.
        watched_paths = [path for path in watched_paths if not (path.endswith("/.git") and os.path.isdir(path))]
        self._tracked_paths = set(os.fsdecode(run_git(directory, "ls-files", "-z").stdout).split("\0")[:-1])
        self._submodule_prefixes = tuple(f"{name}/" for name in list_submodules(directory))
        unindexed_paths = self._tracked_paths.difference(file_signatures)
        return hash_file_signatures(directory, [*watched_paths, *unindexed_paths], start_time_ns)


def _format_status(status: GitStatus) -> str:
    headers = status.headers
    head = headers["branch.head"]
    summary = "Git: HEAD is detached" if head == "(detached)" else f"Git: on the branch {quote_json(head)}"
    if "branch.ab" in headers:
        ahead, behind = (count[1:] for count in headers["branch.ab"].split())
        summary += f", {ahead} ahead of and {behind} behind {quote_json(headers['branch.upstream'])} as last fetched"
    return f"{summary}. Files with uncommitted changes: {len(status.changed)}."
