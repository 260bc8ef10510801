"""The Copilot runtime's directory in the user's home, which the user's own Copilot CLI shares."""

import os
from contextlib import suppress
from pathlib import Path


def get_copilot_home() -> Path:
    """Return the directory that holds the runtime's sessions and logs."""
    return Path(os.environ.get("COPILOT_HOME") or Path.home() / ".copilot").absolute()


def get_sessions_root() -> Path:
    """Return the parent of all sessions' directories."""
    return get_copilot_home() / "session-state"


def get_session_directory(session_id: str) -> Path:
    """Return the directory in which the runtime stores the session `session_id`."""
    return get_sessions_root() / session_id


def delete_runtime_log(pid: int, start_time: float) -> None:
    """Delete the log of the runtime with `pid` that started after `start_time`. No runtime deletes one. Blocks."""
    for path in get_copilot_home().glob(f"logs/process-*-{pid}.log"):
        with suppress(OSError, ValueError):
            if int(path.name.split("-")[1]) >= int(start_time * 1000):
                path.unlink()
