"""Reads the secrets of a directory's files and Git settings, and rereads only what has changed."""

import logging
import os
import subprocess
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from yak.actors.redaction.credentials import is_credential
from yak.actors.redaction.extraction import MAX_CREDENTIAL_BYTES, Secret, extract_file_secrets, extract_git_secrets
from yak.actors.redaction.history import HistorySecretReader
from yak.actors.redaction.settings_files import MAX_SETTINGS_BYTES, extract_ignored_secrets, is_settings_file
from yak.actors.watching.change_log import TreeUpdate, read_tree_update
from yak.actors.watching.watcher import TreeChanges
from yak.wire.system.file_signatures import find_changed_files, hash_file_signatures, list_git_metadata_paths
from yak.wire.system.git import run_git
from yak.wire.system.workspace_files import EXCLUDED_DIRECTORIES

log = logging.getLogger(__name__)

MAX_DIRECTORY_COUNT = 50_000
_IGNORE_FILE = ".gitignore"
"""A change to it can make a settings file ignored."""
_GENERATED_DIRECTORY_ENTRIES = frozenset({"pyvenv.cfg", "CACHEDIR.TAG", "conda-meta"})
"""A directory with one of these entries is a virtual environment or a cache."""


class SecretSource:
    """One working directory. With nothing changed, a scan costs one `lstat` for each subdirectory and starts no Git."""

    def __init__(self, root: Path) -> None:
        self.history = HistorySecretReader(root)
        self._root = root
        self._directory_signatures: dict[str, int] = {}
        self._credential_signatures: dict[str, int] = {}
        self._settings_signatures: dict[str, int] = {}
        """Those of the settings files and the ignore files, of which a large tree has thousands."""
        self._config_signatures: dict[str, int] = {}
        self._nested_config_paths: set[str] = set()
        self._cursor = 0

    def read_changed_secrets(self) -> list[Secret]:
        """Return the secrets of every file that is new or has changed since the last call. Blocks."""
        start_time_ns = time.time_ns()
        try:
            update = read_tree_update(self._root, self._cursor)
            paths = self._find_new_files(update, start_time_ns) | self._find_changed_files(update.changes)
            if any(os.path.basename(path) == _IGNORE_FILE for path in paths):
                paths |= self._settings_signatures.keys()
            credential_paths = set(filter(_is_credential_or_link_target, paths))
            settings_paths = paths - credential_paths
            secrets = self._read_credential_files(credential_paths) + self._read_settings_files(settings_paths)
            self._credential_signatures |= hash_file_signatures(self._root, credential_paths, start_time_ns)
            self._settings_signatures |= hash_file_signatures(self._root, settings_paths, start_time_ns)
            self._cursor = update.cursor
            if not self._config_signatures or find_changed_files(self._root, self._config_signatures):
                secrets += self._read_git_settings(start_time_ns)
        except FileNotFoundError, NotADirectoryError:  # the root was removed
            return []
        return secrets

    def has_secret_files(self) -> bool:
        """Return whether the directory has a file with secrets, or a nested repository, whose settings may have one.

        It rarely starts a Git process, and needs a new instance.
        """
        paths = self._find_new_files(TreeUpdate(), time.time_ns())
        return bool(self._nested_config_paths or any(map(is_credential, paths)) or self._read_settings_files(paths))

    def _find_new_files(self, update: TreeUpdate, start_time_ns: int) -> set[str]:
        """Scan the new and changed directories, ignored ones too, breadth first."""
        signatures = self._directory_signatures
        queue = deque(self._find_changed_directories(update.changes) if signatures else ["."])
        scanned_directories: set[str] = set()
        paths: set[str] = set()
        while queue:
            if len(signatures) + len(scanned_directories) >= MAX_DIRECTORY_COUNT and queue[0] not in signatures:
                log.warning("Credential files are searched for in only %d directories.", MAX_DIRECTORY_COUNT)
                queue = deque(directory for directory in queue if directory in signatures)
                continue
            directory = queue.popleft()
            scanned_directories.add(directory)
            subdirectories, file_paths = self._scan_directory(directory)
            queue.extend(path for path in subdirectories if path not in signatures)
            paths.update(file_paths)
        signatures |= hash_file_signatures(self._root, scanned_directories, start_time_ns)
        return {
            path for path in paths if not (path in self._credential_signatures or path in self._settings_signatures)
        }

    def _find_changed_files(self, changes: TreeChanges | None) -> set[str]:
        """Return the known files that may have changed. Credential files, which are few, are always examined."""
        paths = find_changed_files(self._root, self._credential_signatures)
        if changes is None or changes.directories:
            return paths | find_changed_files(self._root, self._settings_signatures)
        return paths.union(filter(self._settings_signatures.__contains__, changes.files))

    def _find_changed_directories(self, changes: TreeChanges | None) -> set[str]:
        """Return the scanned directories whose entries may have changed."""
        if changes is None or changes.directories:
            return find_changed_files(self._root, self._directory_signatures)
        parents = {os.path.dirname(path) or "." for path in changes.entries}
        return {directory for directory in parents if directory in self._directory_signatures}

    def _scan_directory(self, directory: str) -> tuple[list[str], list[str]]:
        """Return the subdirectories of `directory` and its files to monitor, and record a nested repository."""
        subdirectories = []
        file_paths = []
        for path, entry in self._list_directory(directory):
            if entry.name == ".git":
                if directory != "." and f"{path}/config" not in self._nested_config_paths:
                    self._nested_config_paths.add(f"{path}/config")
                    self._config_signatures.clear()
            elif entry.is_dir(follow_symlinks=False):
                if entry.name not in EXCLUDED_DIRECTORIES:
                    subdirectories.append(path)
            elif is_credential(path):
                file_paths.append(path)
                if entry.is_symlink():  # its own signature does not change with its target
                    self._credential_signatures.setdefault(os.path.realpath(entry.path), 0)
            elif entry.name == _IGNORE_FILE or is_settings_file(path):
                file_paths.append(path)
        return subdirectories, file_paths

    def _list_directory(self, directory: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        try:
            entries = list(os.scandir(self._root / directory))
        except OSError:
            return
        prefix = "" if directory == "." else f"{directory}/"
        if not prefix or _GENERATED_DIRECTORY_ENTRIES.isdisjoint(entry.name for entry in entries):
            yield from ((prefix + entry.name, entry) for entry in entries)

    def _read_credential_files(self, paths: set[str]) -> list[Secret]:
        return [
            secret
            for path in sorted(paths)
            for secret in extract_file_secrets(path, self._read_file(path, MAX_CREDENTIAL_BYTES))
        ]

    def _read_settings_files(self, paths: set[str]) -> list[Secret]:
        contents = {path: self._read_file(path, MAX_SETTINGS_BYTES) for path in sorted(filter(is_settings_file, paths))}
        return extract_ignored_secrets(self._root, contents)

    def _read_file(self, path: str, max_bytes: int) -> bytes:
        """Return the first `max_bytes` of the file `path`, or nothing if it is not a readable regular file."""
        with suppress(OSError):
            if os.path.isfile(self._root / path):
                with open(self._root / path, "rb") as file:
                    return file.read(max_bytes)
        return b""

    def _read_git_settings(self, start_time_ns: int) -> list[Secret]:
        secrets = []
        try:
            paths = {*list_git_metadata_paths(self._root), *self._nested_config_paths}
            for options in [(), *(("--file", path) for path in self._nested_config_paths)]:
                output = run_git(self._root, "config", *options, "--list", "--show-origin", "-z").stdout
                fields = output.decode(errors="replace").split("\0")[:-1]
                for origin, setting in zip(fields[::2], fields[1::2], strict=True):
                    key, _, value = setting.partition("\n")
                    secrets += extract_git_secrets(key, value)
                    paths.add(origin.removeprefix("file:"))
        except subprocess.TimeoutExpired:
            log.warning("Git timed out listing the settings of %s.", self._root)
            return secrets
        # Every Git command changes the signature of the `.git` directory itself.
        file_paths = [path for path in paths if not os.path.isdir(self._root / path)]
        self._config_signatures = hash_file_signatures(self._root, file_paths, start_time_ns)
        return secrets


def _is_credential_or_link_target(path: str) -> bool:
    """Return whether a monitored `path` is a credential file. Only the target of a link to one is absolute."""
    return os.path.isabs(path) or is_credential(path)
