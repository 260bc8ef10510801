"""Finds which paths may have joined or left a listing that follows Git's ignore rules."""

import os
import time
from collections.abc import Callable, Container, Iterable
from pathlib import Path

from yak.actors.watching.change_log import TreeUpdate, read_tree_update
from yak.wire.system.file_signatures import find_changed_files, hash_file_signatures, list_git_metadata_paths
from yak.wire.system.git import run_git
from yak.wire.system.workspace_files import uses_git_ignore_rules

MAX_PATHSPEC_COUNT = 100
"""Git compares each file with each pathspec, so a whole listing is faster than more of them."""
_RULE_FILE_NAMES = (".gitignore", ".gitmodules")


def build_literal_pathspecs(paths: Iterable[str]) -> list[str]:
    """Return the pathspecs that match exactly `paths`."""
    return [f":(literal){path}" for path in paths]


class ListingMonitor:
    """Keeps one listing of `directory` current, with as little of it listed again as possible. Not thread-safe."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._cursor = 0
        self._can_list_paths = False
        self._rule_signatures: dict[str, int] = {}
        """The index, configuration and ignore files that the watcher does not cover."""

    def update_listing(
        self, listed_paths: Container[str], list_all: Callable[[], None], list_paths: Callable[[set[str]], None]
    ) -> bool:
        """Call `list_all`, or `list_paths` with the files that may have joined or left `listed_paths`, or neither.

        Return false, and call nothing, if the directory is not watched. Blocks.
        """
        update = read_tree_update(self._directory, self._cursor)
        self._cursor = 0  # in case of an exception
        if not update.cursor:
            return False
        paths = self._find_uncertain_paths(update, listed_paths)
        if paths is None:
            self._read_rule_signatures(update)
            list_all()
        elif paths:
            list_paths(paths)
        self._cursor = update.cursor
        return True

    def _find_uncertain_paths(self, update: TreeUpdate, listed_paths: Container[str]) -> set[str] | None:
        """Return the files to ask Git about, or None if everything must be listed again."""
        changes = update.changes
        if (
            changes is None
            or changes.directories
            or any(path.endswith(_RULE_FILE_NAMES) for path in changes.files)
            or find_changed_files(self._directory, self._rule_signatures)
        ):
            return None
        # An editor that saves by renaming a temporary file leaves the listing as it was.
        paths = {path for path in changes.entries if (path in listed_paths) != os.path.lexists(self._directory / path)}
        nested_prefixes = tuple(path.removesuffix(".git") for path in update.nested_git_paths)
        if paths and not self._can_list_paths:
            return None
        if len(paths) > MAX_PATHSPEC_COUNT or any(path.startswith(nested_prefixes) for path in paths):
            return None
        return paths

    def _read_rule_signatures(self, update: TreeUpdate) -> None:
        start_time_ns = time.time_ns()
        directory = self._directory.resolve()
        paths = [str(ancestor / name) for ancestor in directory.parents for name in (".gitignore", ".git")]
        for git_path in (".git", *update.nested_git_paths):
            if (repository := (directory / git_path).parent).is_dir():
                paths += list_git_metadata_paths(repository, "index", "info/exclude", "HEAD")
                paths += _list_config_files(repository)
        # Every Git command changes a `.git` directory, but its entries decide whether a nested one is a repository.
        paths = [path for path in paths if not os.path.isdir(path)] + list(update.nested_git_paths)
        self._rule_signatures = hash_file_signatures(directory, paths, start_time_ns)
        self._can_list_paths = uses_git_ignore_rules(directory) and not _may_omit_ignore_files(directory)


def _may_omit_ignore_files(directory: Path) -> bool:
    """Return whether a sparse checkout may keep ignore files only in the index, where a partial listing misses them."""

    def is_enabled(key: str) -> bool:
        return run_git(directory, "config", "--bool", key).stdout.strip() == b"true"

    return is_enabled("core.sparseCheckout") and not is_enabled("core.sparseCheckoutCone")


def _list_config_files(repository: Path) -> set[str]:
    """Return the files that Git reads its settings from, included ones too."""
    fields = os.fsdecode(run_git(repository, "config", "--list", "--show-origin", "-z").stdout).split("\0")
    paths = set()
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        file = repository / origin.removeprefix("file:")
        paths.add(file)
        key, _, value = setting.partition("\n")
        if key.startswith("include") and key.endswith(".path"):  # an empty or missing file is no setting's origin
            paths.add(file.parent / os.path.expanduser(value))
    return set(map(os.path.realpath, paths))
