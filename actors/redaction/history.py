"""Reads the secrets of the committed versions of credential files, which `git log -p` or `git show` can print."""

import logging
import os
import re
import subprocess
import time
from collections.abc import Collection
from pathlib import Path

from yak.actors.redaction.credentials import is_credential
from yak.actors.redaction.extraction import MAX_CREDENTIAL_BYTES, Secret, extract_file_secrets
from yak.wire.system.file_signatures import find_changed_files, hash_file_signatures, list_git_metadata_paths
from yak.wire.system.git import run_git
from yak.wire.system.git_blobs import read_blob_sizes, read_blobs

log = logging.getLogger(__name__)

MAX_COMMIT_COUNT = 5_000
MAX_SECRET_COUNT = 2_000
"""Every text is searched for each value, so their number bounds the cost of redaction."""
_MAX_PATH_COUNT = 200
_MAX_TOTAL_BYTES = 8 << 20
_GIT_TIMEOUT_SECONDS = 5
_REF_PATHS = ("HEAD", "logs/HEAD", "packed-refs", "reftable", "refs")
_LOG_OPTIONS = (
    *("--stdin", "--ignore-missing", "--full-history", "--format=", "-z", "--raw"),
    *("--root", "--diff-merges=first-parent", "--no-abbrev", "--no-renames", "--no-relative", "--no-color"),
)
_RAW_DIFF_ENTRY = re.compile(rb":\d{6} \d{6} (\w+) (\w+) \w+\0([^\0]+)\0")


def has_credential_history(root: Path, git_directory: Path) -> bool:
    """Return whether a commit that `HistorySecretReader` would read changes a credential file. It runs one process."""
    arguments = ("log", *_LOG_OPTIONS, "--all", "--reflog", f"--max-count={MAX_COMMIT_COUNT}")
    try:
        # With `GIT_DIR`, `run_git` does not look for configured programs, of which `--raw` runs none.
        process = run_git(root, *arguments, env={"GIT_DIR": str(git_directory)}, timeout=_GIT_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return True
    paths = {path for _, _, path in _RAW_DIFF_ENTRY.findall(process.stdout)}
    return bool(process.returncode) or any(is_credential(os.fsdecode(path)) for path in paths)


class HistorySecretReader:
    """Reads each commit of one repository once. While no ref changes, a call starts no Git process."""

    def __init__(self, root: Path) -> None:
        self.visited_tips: set[bytes] = set()
        """The commits whose history has been read. It is replaced, never mutated."""
        self._root = root
        self._ref_signatures: dict[str, int] = {}
        self._visited_blob_ids: set[str] = set()
        self._values: set[str] = set()

    def read_new_secrets(self, other_reader: HistorySecretReader | None = None) -> list[Secret]:
        """Return the secrets in the commits that are new since the last call, newest first. Blocks.

        If the root is a worktree or a clone of that of `other_reader`, the first call skips what that one has read.
        """
        start_time_ns = time.time_ns()
        try:
            if self._ref_signatures and not find_changed_files(self._root, self._ref_signatures):
                return []
            self._ref_signatures = hash_file_signatures(self._root, self._list_ref_paths(), start_time_ns)
            return self._read_new_commits(other_reader.visited_tips if other_reader else set())
        except FileNotFoundError, NotADirectoryError:  # the root was removed
            return []
        except subprocess.TimeoutExpired as error:
            log.warning("The history of %s was not searched for secrets: %s", self._root, error)
            return []

    def _list_ref_paths(self) -> list[str]:
        paths = list_git_metadata_paths(self._root, *_REF_PATHS)
        # Git replaces a ref by renaming a file, which changes the ref's directory.
        paths += [directory for path in paths if path.endswith("/refs") for directory, _, _ in os.walk(path)]
        # Every Git command changes the `.git` directory itself.
        return [path for path in paths if not (path.endswith("/.git") and os.path.isdir(path))]

    def _read_new_commits(self, other_tips: set[bytes]) -> list[Secret]:
        tips = set(run_git(self._root, "rev-list", "--all", "--reflog", "--no-walk").stdout.split())
        if not self.visited_tips and not tips.isdisjoint(other_tips):
            self.visited_tips = other_tips
        if tips <= self.visited_tips:
            return []
        revisions = [*(tips - self.visited_tips), *(b"^" + tip for tip in self.visited_tips)]
        paths_by_blob_id = self._list_credential_blobs(revisions, [])
        if not self.visited_tips:
            # With a pathspec, the commit limit counts only the commits that change these files.
            tracked_paths = os.fsdecode(run_git(self._root, "ls-files", "-z", "--full-name").stdout).split("\0")
            if paths := sorted({*paths_by_blob_id.values(), *filter(is_credential, tracked_paths)}):
                paths_by_blob_id |= self._list_credential_blobs(revisions, paths[:_MAX_PATH_COUNT])
        secrets = []
        blob_ids = self._select_small_blobs(paths_by_blob_id)
        for blob_id, content in read_blobs(self._root, blob_ids, check=False).items():
            if len(self._values) >= MAX_SECRET_COUNT:
                log.warning("Only %d secrets from the history of %s are masked.", len(self._values), self._root)
                break
            file_secrets = extract_file_secrets(paths_by_blob_id[blob_id], content)
            secrets += file_secrets
            self._values.update(secret.value for secret in file_secrets)
        self.visited_tips = tips
        self._visited_blob_ids.update(paths_by_blob_id)
        return secrets

    def _list_credential_blobs(self, revisions: list[bytes], paths: list[str]) -> dict[str, str]:
        """Return the path of each unvisited version of a credential file, by blob id. No `paths` means all files."""
        pathspecs = [f":(top,literal){path}" for path in paths]
        arguments = ["log", *_LOG_OPTIONS, f"--max-count={MAX_COMMIT_COUNT}", "--", *pathspecs]
        stdin = b"\n".join(revisions) + b"\n"
        try:
            output = run_git(self._root, *arguments, stdin=stdin, timeout=_GIT_TIMEOUT_SECONDS).stdout
        except subprocess.TimeoutExpired as error:
            log.warning("Only the newest commits of %s were searched for secrets.", self._root)
            output = error.stdout or b""
        entries = _RAW_DIFF_ENTRY.findall(output)
        credential_paths = {path for path in {entry[2] for entry in entries} if is_credential(os.fsdecode(path))}
        return {
            blob_id: os.fsdecode(path)
            for old_id, new_id, path in entries
            if path in credential_paths
            for blob_id in (new_id.decode(), old_id.decode())
            if blob_id not in self._visited_blob_ids
        }

    def _select_small_blobs(self, blob_ids: Collection[str]) -> list[str]:
        """Return those of `blob_ids` that exist and fit in the size limits, in order."""
        selected_ids = []
        remaining_bytes = _MAX_TOTAL_BYTES
        for blob_id, size in read_blob_sizes(self._root, blob_ids).items():
            if size <= min(MAX_CREDENTIAL_BYTES, remaining_bytes):
                selected_ids.append(blob_id)
                remaining_bytes -= size
        return selected_ids
