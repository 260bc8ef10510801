"""Deletes the saved state of agents that were removed long ago."""

from datetime import datetime
from pathlib import Path

from anyio import to_thread

from yak.supervisor.processes.pool import ActorPool
from yak.wire.backends.conversation_logs import delete_logs, list_older_logs
from yak.wire.models.pruning import RemovedAgentResult
from yak.wire.state.created_sessions import read_created_sessions
from yak.wire.state.files import delete_directory, measure_size
from yak.wire.state.paths import WORKTREES_DIRECTORY
from yak.wire.state.removal_marker import is_removed_before

_DELETION_PREFIX = ".pruned-"
"""A directory is renamed first, so that an agent that is added again never finds a part of its state."""


async def prune_removed_agents(pool: ActorPool, before: datetime, *, dry_run: bool) -> list[RemovedAgentResult]:
    """Delete the directories of the agents removed before `before`, except those that have a worktree."""
    results = []
    for directory in sorted(pool.list_unregistered_directories()):
        is_renamed = directory.name.startswith(_DELETION_PREFIX)
        is_selected = is_renamed or is_removed_before(directory, before.timestamp())
        if (
            not is_selected or directory not in pool.list_unregistered_directories()
        ):  # It may have been added meanwhile.
            continue
        result = RemovedAgentResult(directory.name.removeprefix(_DELETION_PREFIX).rpartition("-")[0])
        results.append(result)
        if not is_renamed and any(directory.glob(f"{WORKTREES_DIRECTORY}/[!.]*/")):
            result.kept = f"It has a worktree in {directory / WORKTREES_DIRECTORY}."
        elif not dry_run:
            try:
                renamed_directory = directory if is_renamed else _rename_directory(directory)
                result.freed_bytes = await to_thread.run_sync(_delete_state, renamed_directory, before)
            except OSError as error:
                result.error = f"A file could not be deleted: {error}"
    return results


def _rename_directory(directory: Path) -> Path:
    """Mark `directory` for deletion, and delete the symlinks that moves of its workspace have left."""
    for entry in list(directory.parent.iterdir()):
        if entry.is_symlink() and entry.parent / entry.readlink() == directory:
            entry.unlink()
    return directory.rename(directory.with_name(_DELETION_PREFIX + directory.name))


def _delete_state(directory: Path, before: datetime) -> int:
    """Delete `directory` and the agent's conversations, and return their size in bytes."""
    sessions = read_created_sessions(directory)
    logs = list_older_logs(directory, before)
    byte_count = measure_size([directory, *(session.directory for session in sessions), *(log.path for log in logs)])
    for session in sessions:
        session.delete_history()
    delete_logs(directory, logs)
    delete_directory(directory)
    return byte_count
