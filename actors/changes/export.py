"""Copies a working directory for a recipient that must not see its credentials."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from yak.actors.changes.file_listing import list_directory
from yak.actors.changes.snapshots import SnapshotStore
from yak.actors.redaction.credentials import is_credential
from yak.wire.state.disk_space import require_free_space


def export_files(snapshots: SnapshotStore, directory: Path, target: Path) -> None:
    """Copy the files of `directory` to `target`, except credential files and symlinks that lead out of the copy."""
    target.mkdir(parents=True, exist_ok=True)
    files = [
        (os.fsdecode(path), stat_result)
        for path, stat_result in snapshots.stat_paths(list_directory(directory).paths)
        if stat_result
    ]
    require_free_space(target, sum(stat_result.st_size for _, stat_result in files))
    for name, _ in files:
        if not is_credential(name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError, PermissionError):
                shutil.copy2(directory / name, target / name, follow_symlinks=False)
    remove_private_files(target)


def remove_private_files(copy: Path) -> None:
    """Delete the credential files in `copy`, and the symlinks that lead out of it."""
    for parent, _, names in copy.walk():
        for file in (parent / name for name in names):
            is_external = file.is_symlink() and not Path(os.path.realpath(file)).is_relative_to(copy.resolve())
            if is_external or is_credential(str(file.relative_to(copy))):
                file.unlink()


def measure_export(directory: Path) -> int:
    """Return an upper bound of the number of bytes that `export_files` copies from `directory`."""
    byte_count = 0
    for path in list_directory(directory).paths:
        with suppress(OSError):
            byte_count += (directory / os.fsdecode(path)).lstat().st_size
    return byte_count
