"""Caches the list of a directory's indexable files."""

import os
import time
from collections.abc import Set
from contextlib import suppress
from functools import partial
from itertools import compress
from pathlib import Path

from yak.actors.redaction.credentials import is_credential
from yak.actors.watching.file_cache import FileValueCache
from yak.actors.watching.listing_monitor import ListingMonitor, build_literal_pathspecs
from yak.actors.watching.versioned_dict import find_differing_keys
from yak.wire.errors import YakError
from yak.wire.system.file_signatures import (
    MISSING_HASH,
    UNSTABLE_HASH,
    find_changed_files,
    hash_file_signatures,
    list_git_metadata_paths,
)
from yak.wire.system.workspace_files import list_directories, list_files, list_submodules

MAX_SIGNATURE_AGE_SECONDS = 60
_INSTRUCTION_FILE_NAMES = ("SKILL.md", "AGENTS.md", "CLAUDE.md", "GEMINI.md")


class FileListCache:
    """Lists the files of `directory` again only after a subdirectory or an ignore rule has changed."""

    def __init__(self, directory: Path) -> None:
        self.instruction_files: tuple[str, ...] = ()
        self._directory = directory
        self._paths: frozenset[str] = frozenset()
        self._instruction_paths: list[str] = []
        self._signatures: dict[str, int] = {}
        self._scanned_directories: dict[str, list[str]] = {}
        self._monitor = ListingMonitor(directory)
        self._file_signatures = FileValueCache(
            directory,
            str,
            partial(_hash_existing_files, directory),
            lambda signature: signature != UNSTABLE_HASH,
            MAX_SIGNATURE_AGE_SECONDS,
        )

    def read_signatures(self) -> dict[str, int]:
        """Return the current signature hash of each indexable file, by path. Blocks."""
        return self._file_signatures.get_values(self.list_paths())

    def list_paths(self) -> frozenset[str]:
        """Return the paths of the indexable files, some maybe deleted, and update `instruction_files`. Blocks."""
        if self._monitor.update_listing(self._paths, self._list_all, self._list_again):
            self._signatures = {}
        else:
            self._poll_directories()
        self.instruction_files = tuple(
            path for path in self._instruction_paths if os.path.lexists(self._directory / path)
        )
        return self._paths

    def _poll_directories(self) -> None:
        start_time_ns = time.time_ns()
        changed_paths = find_changed_files(self._directory, self._signatures)
        if changed_paths or not self._signatures:
            paths = list_files(self._directory)
            watched_paths = self._list_watched_paths(paths, changed_paths)
            submodule_paths, submodule_watched_paths = _list_submodule_paths(self._directory)
            watched_paths += submodule_watched_paths
            self._set_paths(paths, submodule_paths)
            self._signatures = hash_file_signatures(self._directory, watched_paths, start_time_ns)

    def _list_all(self) -> None:
        self._set_paths(list_files(self._directory), _list_submodule_paths(self._directory)[0])

    def _list_again(self, changed_paths: set[str]) -> None:
        if any(path.endswith(_INSTRUCTION_FILE_NAMES) for path in changed_paths):
            self._list_all()
            return
        # Every tracked file is listed already, so Git need not read its index.
        if pathspecs := build_literal_pathspecs(changed_paths - self._paths):
            new_paths = list_files(self._directory, pathspecs, read_index=False)
            self._paths = self._paths.union(filter(_is_indexable, new_paths))

    def _set_paths(self, paths: list[str], submodule_paths: list[str]) -> None:
        self._paths = frozenset(path for path in paths + submodule_paths if path in self._paths or _is_indexable(path))
        self._instruction_paths = [path for path in paths if path.endswith(_INSTRUCTION_FILE_NAMES)]

    def _list_watched_paths(self, file_paths: list[str], changed_paths: set[str]) -> list[str]:
        """Return the directories, ignore files and Git files on which the list of `file_paths` depends."""
        unchanged_directories = (self._scanned_directories.keys() & self._signatures) - changed_paths
        self._scanned_directories = {path: self._scanned_directories[path] for path in unchanged_directories}
        directories = list_directories(self._directory, file_paths, self._scanned_directories)
        return [*directories, *_list_ignore_rule_paths(self._directory, directories)]


def find_changed_signatures(old_signatures: dict[str, int], new_signatures: dict[str, int]) -> set[str]:
    """Return the paths that were added or removed, or whose files may have changed, between the two results."""
    paths = find_differing_keys(old_signatures, new_signatures)
    if UNSTABLE_HASH in new_signatures.values():
        paths.update(compress(new_signatures, map(UNSTABLE_HASH.__eq__, new_signatures.values())))
    return paths


def _hash_existing_files(directory: Path, paths: Set[str]) -> dict[str, int]:
    signatures = hash_file_signatures(directory, paths)
    if MISSING_HASH not in signatures.values():
        return signatures
    return {path: signature for path, signature in signatures.items() if signature != MISSING_HASH}


def _list_ignore_rule_paths(root: Path, directories: set[str]) -> list[str]:
    """Return the ignore files and Git files that decide which files in `directories` of `root` are listed."""
    ignore_files = [os.path.join(directory, ".gitignore") for directory in directories]
    return [
        *(path for path in ignore_files if os.path.lexists(root / path)),
        *(str(ancestor / ".gitignore") for ancestor in root.parents),
        *list_git_metadata_paths(root, "index", "info/exclude"),
    ]


def _list_submodule_paths(directory: Path) -> tuple[list[str], list[str]]:
    """Return the files of the submodules of `directory` at any depth, and the paths on which that list depends."""
    file_paths: list[str] = []
    watched_paths: list[str] = []
    for name in list_submodules(directory):
        root = directory / name
        with suppress(YakError):  # a submodule that Git cannot open must not fail the search of the other files
            own_paths = list_files(root)
            directories = list_directories(root, own_paths, {})
            nested_paths, nested_watched_paths = _list_submodule_paths(root)
            file_paths += (f"{name}/{path}" for path in own_paths + nested_paths)
            dependencies = [*directories, *_list_ignore_rule_paths(root, directories), *nested_watched_paths]
            watched_paths += (os.path.normpath(os.path.join(name, path)) for path in dependencies)
    return file_paths, watched_paths


def _is_indexable(name: str) -> bool:
    with suppress(UnicodeEncodeError):  # a name that is not valid UTF-8 cannot be cited
        name.encode()
        return not is_credential(name)
    return False
