"""Lets the supervisor tell, without starting an actor, that a breaking change was reverted outside yakd."""

import filecmp
import os
from pathlib import Path

from msgspec import DecodeError, json

from yak.wire.state.files import write_file_atomically

_FILE_NAME = "breaking-paths.json"
EXPORTS_DIRECTORY = "library-exports"


def save_breaking_paths(agent_directory: Path, paths_by_task_id: dict[str, list[str]]) -> None:
    """Store the paths of each breaking change that is in the workspace."""
    write_file_atomically(agent_directory / _FILE_NAME, json.encode(paths_by_task_id), sync=False)


def is_change_reverted(agent_directory: Path, workspace: Path, task_id: str) -> bool:
    """Return whether each path that `task_id` changed in `workspace` is as in the export from before it. Blocks."""
    export = agent_directory / EXPORTS_DIRECTORY / task_id / "before"
    try:
        paths = json.decode((agent_directory / _FILE_NAME).read_bytes(), type=dict[str, list[str]]).get(task_id)
        if not (paths and export.is_dir() and workspace.is_dir()):
            return False
        return all(_is_same_file(export / path, workspace / path) for path in paths)
    except OSError, DecodeError:
        return False


def _is_same_file(first: Path, second: Path) -> bool:
    if not (os.path.lexists(first) or os.path.lexists(second)):
        return True
    return filecmp.cmp(first, second, shallow=False)
