"""Private copies of a consumer and a library, side by side, for each version of the library."""

import os
import threading
import time
from pathlib import Path

from yak.actors.changes.file_listing import list_directory
from yak.actors.checks.baselines.tree_copy import TreeCopy
from yak.actors.consumers.library_copy import merge_export, remove_path
from yak.wire.state.disk_space import copy_tree


class TrialTrees:
    """Copies below `scratch_directory`. Methods block, and raise `OSError` if a copy cannot be made.

    The consumer is read once, so a later edit cannot differ between versions. The active version always has the same
    paths, so the outputs of two versions are comparable.
    """

    def __init__(self, consumer_path: Path, library_path: Path, scratch_directory: Path) -> None:
        self._scratch_directory = scratch_directory.resolve()
        self.active_directory = self._scratch_directory / "active"
        # In one directory, so that `../library` leads from one copy to the other.
        self.consumer = TreeCopy(consumer_path, self.active_directory)
        self.library = TreeCopy(library_path, self.active_directory, is_library=True)
        consumer_path, library_path = self.consumer.original, self.library.original
        if library_path.is_relative_to(consumer_path) or consumer_path.is_relative_to(library_path):
            self.library = TreeCopy(library_path, self.active_directory / "nested", is_library=True)
        self._active_version = ""
        self._lock = threading.Lock()

    def populate_copies(self) -> None:
        """Copy the consumer as it is now, and the ignored files of the library."""
        with self._lock:
            for copy in self.consumer, self.library:
                copy.directory.mkdir(parents=True)
            self.consumer.populate(time.time_ns())
            self.consumer.relocate_files()
            self.library.populate(time.time_ns())
            self.active_directory.rename(self._scratch_directory / "template")

    def cancel_copying(self) -> None:
        """Return once no other thread writes to the scratch directory, so that it can be removed."""
        self.consumer.cancel_populate()
        self.library.cancel_populate()
        with self._lock:
            return

    def activate_version(self, version: str, export: Path, worktree: Path | None = None) -> None:
        """Make the trees of `version` the active ones.

        The first time, the library gets the files of `export`, and the ignored files of the `worktree` that has it.
        """
        with self._lock:
            if self._active_version:
                self.active_directory.rename(self._scratch_directory / self._active_version)
            self._active_version = version
            if (self._scratch_directory / version).exists():
                (self._scratch_directory / version).rename(self.active_directory)
            else:
                copy_tree(self._scratch_directory / "template", self.active_directory)
                if worktree:
                    self._merge_ignored_files(worktree)
                merge_export(export, self.library.directory)

    def _merge_ignored_files(self, worktree: Path) -> None:
        """Replace the library's ignored files and directories with those that `worktree` has."""
        copy = TreeCopy(worktree, self.active_directory, is_library=True)
        copy.directory = self.library.directory
        for path in sorted(map(os.fsdecode, list_directory(worktree, with_ignored=True).ignored)):
            target = copy.directory / path
            if target.parent.resolve() == target.parent:  # otherwise it is below a link to the workspace
                remove_path(target)
                copy.copy_ignored(copy.original / path, time.time_ns())
