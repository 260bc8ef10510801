"""The marker file by which the supervisor tells an agent's next actor to cancel every open task in its store.

The supervisor never opens a task store, and a removed agent's actor may be unable to run until it is added again.
"""

from pathlib import Path

from yak.wire.state.files import sync_directory, write_file_atomically
from yak.wire.state.paths import ACTOR_LOG_FILE

_MARKER_FILE = "removed"


def has_removal_marker(agent_directory: Path) -> bool:
    """Return whether the open tasks in `agent_directory` predate a removal of its agent."""
    return (agent_directory / _MARKER_FILE).exists()


def is_removed_before(agent_directory: Path, timestamp: float) -> bool:
    """Return whether `agent_directory` has a marker from before `timestamp`, and no actor has run there since then.

    An agent that is added again keeps its old marker for as long as its tasks are not persistent.
    """
    paths = [path for name in (_MARKER_FILE, ACTOR_LOG_FILE) if (path := agent_directory / name).exists()]
    return has_removal_marker(agent_directory) and all(path.stat().st_mtime < timestamp for path in paths)


def write_removal_marker(agent_directory: Path) -> None:
    """Write the marker durably. An agent without a directory has no tasks, and gets none."""
    if agent_directory.is_dir() and not has_removal_marker(agent_directory):
        write_file_atomically(agent_directory / _MARKER_FILE, b"")


def delete_removal_marker(agent_directory: Path) -> None:
    """Delete the marker durably, so that a power failure cannot make it apply to later tasks."""
    (agent_directory / _MARKER_FILE).unlink()
    sync_directory(agent_directory)
