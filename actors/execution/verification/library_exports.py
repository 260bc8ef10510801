"""Exports a library's tree before and after a change, for its consumers' checks. Every function blocks."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from yak.actors.changes.export import measure_export, remove_private_files
from yak.actors.changes.journal import ChangeJournal
from yak.actors.checks.baselines.tree_copy import MAX_TREE_BYTES
from yak.wire.state.breaking_paths import EXPORTS_DIRECTORY
from yak.wire.state.disk_space import copy_tree


class LibraryExports(NamedTuple):
    """The two versions of a library in `directory`. Neither has ignored files or credential files."""

    directory: Path

    @property
    def before(self) -> Path:
        """The tree without the change."""
        return self.directory / "before"

    @property
    def after(self) -> Path:
        """The tree with the change."""
        return self.directory / "after"

    def write_after(self, journal: ChangeJournal, source: Path) -> None:
        """Export `source`, the directory of `journal`. Raise `OSError` if it is larger than `MAX_TREE_BYTES`."""
        if measure_export(source) > MAX_TREE_BYTES:
            raise OSError(f"the tree is larger than {MAX_TREE_BYTES >> 30} GiB")
        self.delete_exports()
        journal.export_tree(self.after)

    def derive_before(self, revert_change: Callable[[Path], None]) -> None:
        """Apply `revert_change` to a copy of `after`, so that every other edit is in both versions."""
        copy_tree(self.after, self.before)
        revert_change(self.before)
        remove_private_files(self.before)

    def move_to(self, target: LibraryExports) -> None:
        """Replace `target` with these exports."""
        target.delete_exports()
        target.directory.parent.mkdir(exist_ok=True)
        self.directory.rename(target.directory)

    def delete_exports(self) -> None:
        """Delete both versions, if they exist."""
        shutil.rmtree(self.directory, ignore_errors=True)


def get_library_exports(agent_directory: Path, task_id: str) -> LibraryExports:
    """Return the location of the exports of `task_id`. They exist there only if its change is `breaking`."""
    return LibraryExports(agent_directory / EXPORTS_DIRECTORY / task_id)
