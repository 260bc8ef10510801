"""The records of the Copilot sessions that an agent has created, which are the only ones that yakd may delete."""

import uuid
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, json

from yak.wire.state.files import delete_directory

CREATED_SESSIONS_DIRECTORY = "created-sessions"


class CreatedSession(Struct, frozen=True):
    """One session of `conversation`. A new field needs a default."""

    id: uuid.UUID
    conversation: str
    parent_directory: str
    """The runtime's `session-state` directory when the session was created."""

    @property
    def directory(self) -> Path:
        """The directory in which the runtime stores the session."""
        return Path(self.parent_directory, str(self.id))

    def delete_history(self) -> None:
        """Delete the runtime's files of the session, which no runtime may have open. Blocks."""
        with suppress(FileNotFoundError):
            delete_directory(self.directory)
        Path(self.parent_directory, ".session-operation-locks", f"{self.id}.lock").unlink(missing_ok=True)


def read_created_sessions(agent_directory: Path, name_prefix: str = "") -> list[CreatedSession]:
    """Return the sessions whose records' names start with `name_prefix`. A damaged record is ignored. Blocks."""
    sessions = []
    for path in (agent_directory / CREATED_SESSIONS_DIRECTORY).glob(f"{name_prefix}*.json"):
        with suppress(FileNotFoundError, DecodeError):
            sessions.append(json.decode(path.read_bytes(), type=CreatedSession))
    return sessions
