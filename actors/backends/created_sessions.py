"""Records the Copilot sessions that this agent has created, which are the only ones that it may delete."""

import glob
import hashlib
import uuid
from contextlib import suppress
from pathlib import Path

from msgspec import json

from yak.actors.backends.attachments import get_attachment_directory
from yak.actors.backends.copilot_home import get_sessions_root
from yak.wire.settings import ActorConfig
from yak.wire.state.created_sessions import CREATED_SESSIONS_DIRECTORY, CreatedSession, read_created_sessions
from yak.wire.state.files import delete_directory, write_file_atomically


class CreatedSessionStore:
    """One file for each session, written before the session exists and deleted after it. Methods block."""

    def __init__(self, config: ActorConfig) -> None:
        self._config = config
        self._directory = Path(config.state_directory, CREATED_SESSIONS_DIRECTORY)

    def add_session(self, conversation: str, session_id: uuid.UUID) -> None:
        """Record that `session_id` is this agent's own session for `conversation`."""
        session = CreatedSession(session_id, conversation, str(get_sessions_root()))
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_file_atomically(self._get_path(session), json.encode(session), sync=False)

    def list_sessions(self, conversation: str | None = None) -> list[CreatedSession]:
        """Return the sessions of `conversation`, or of all conversations. A damaged record is ignored."""
        prefix = "" if conversation is None else _hash_name(conversation)
        return read_created_sessions(Path(self._config.state_directory), prefix)

    def has_session(self, session_id: str) -> bool:
        """Return whether this agent has created the session `session_id`."""
        return any(self._directory.glob(f"*-{glob.escape(session_id)}.json"))

    def delete_session(self, session: CreatedSession) -> None:
        """Delete the history, the attachments and the record of `session`, which no runtime may have open."""
        session.delete_history()
        with suppress(FileNotFoundError):
            delete_directory(get_attachment_directory(self._config, str(session.id)))
        self._get_path(session).unlink(missing_ok=True)

    def _get_path(self, session: CreatedSession) -> Path:
        return self._directory / f"{_hash_name(session.conversation)}-{session.id}.json"


def _hash_name(conversation: str) -> str:
    return hashlib.sha256(conversation.encode()).hexdigest()[:32]
