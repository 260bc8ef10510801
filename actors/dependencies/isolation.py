"""Keeps an install from changing the user's environment, the repository's hooks or a lock file."""

import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from yak.actors.changes.file_listing import list_directory
from yak.actors.changes.git.repository import get_git_directories
from yak.actors.changes.serialization import load_msgpack, save_msgpack
from yak.wire.system.python_environments import is_virtual_environment

DEACTIVATION_PRELUDE = "unset VIRTUAL_ENV CONDA_PREFIX CONDA_DEFAULT_ENV PYTHONPATH; "
"""Poetry installs into an active environment."""
_OUTPUT_NAMES = (b".venv", b"node_modules", b"target")
_RECORD_FILE = "running-install"
"""It is beside the worktree, so that the next actor can undo what a killed install has changed."""


class _InstallRecord(Struct):
    contents: dict[str, bytes]
    """The install's input files, by path in the worktree."""
    deadline: float
    """When the install times out, in seconds since the epoch."""


def remove_external_links(tree: Path) -> None:
    """Delete each environment, `node_modules` or Cargo `target` of the worktree that is a link out of it. Blocks."""
    for name in list_directory(tree).paths:
        if os.path.basename(name) in _OUTPUT_NAMES:
            path = tree / os.fsdecode(name)
            is_output = path.name != "target" or path.with_name("Cargo.toml").exists()
            if is_output and path.is_symlink() and not path.resolve().is_relative_to(tree.resolve()):
                path.unlink()


def remove_environment(project: Path) -> None:
    """Delete the `.venv` of `project`. Blocks."""
    if is_virtual_environment(project / ".venv"):
        shutil.rmtree(project / ".venv", ignore_errors=True)


def begin_install(tree: Path, input_files: list[str], timeout_seconds: float) -> None:
    """Store the `input_files` of the worktree at `tree`, and hide the user's Git hooks, which it shares. Blocks."""
    contents = read_files(tree / name for name in input_files)
    contents_by_name = {str(path.relative_to(tree)): content for path, content in contents.items()}
    save_msgpack(tree.with_name(_RECORD_FILE), _InstallRecord(contents_by_name, time.time() + timeout_seconds))
    if link := _find_hooks_link(tree):
        if link.is_symlink():
            link.unlink()
        shutil.rmtree(link, ignore_errors=True)  # a sandbox makes it a directory of links
        link.mkdir(exist_ok=True)


def end_install(tree: Path, *, was_killed: bool = False) -> list[Path]:
    """Undo `begin_install`, if it is in effect, and return the input files that had to be restored. Blocks.

    With `was_killed`, a file that has changed after the install's deadline is someone's edit, and stays.
    """
    if not (record := load_msgpack(tree.with_name(_RECORD_FILE), _InstallRecord)):
        return []
    if (link := _find_hooks_link(tree)) and not link.is_symlink():
        shutil.rmtree(link, ignore_errors=True)
        link.symlink_to("../../hooks")
    contents = {tree / name: content for name, content in record.contents.items()}
    if was_killed:
        contents = {path: contents[path] for path in contents if _get_change_time(path) <= record.deadline}
    restored_paths = restore_files(contents)
    tree.with_name(_RECORD_FILE).unlink()
    return restored_paths


def _find_hooks_link(tree: Path) -> Path | None:
    directories = get_git_directories(tree)
    if directories.is_isolated and os.path.isdir(directories.common.parent.parent / "hooks"):
        return directories.common / "hooks"
    return None


def _get_change_time(path: Path) -> float:
    """Return when `path` was last written, or else deleted, as its nearest existing ancestor shows."""
    return next(filter(Path.exists, (path, *path.parents))).stat().st_mtime


def read_files(paths: Iterable[Path]) -> dict[Path, bytes]:
    """Return the content of each of `paths` that is a file."""
    return {path: path.read_bytes() for path in paths if path.is_file()}


def restore_files(contents: dict[Path, bytes]) -> list[Path]:
    """Write back each of `contents` that has changed, and return those paths."""
    current_contents = read_files(contents)
    changed_paths = [path for path, content in contents.items() if current_contents.get(path) != content]
    for path in changed_paths:
        path.write_bytes(contents[path])
    return changed_paths
