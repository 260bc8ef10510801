"""Stores the backend's session id of each conversation, in one small file for each."""

import hashlib
from pathlib import Path

import msgspec
from msgspec import Struct

from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import AgentSettings, BackendName
from yak.wire.state.files import create_directory, write_file_atomically

MAIN_CONVERSATION = "main"
"""The conversation that people's work goes to."""
_VERSION = 1


class SessionRecord(Struct, frozen=True):
    """The backend session of one conversation."""

    id: str
    answered: bool = False
    """False until a turn has been answered. Until then the runtime may not have stored the session."""
    cost_usd: float = 0
    """The running cost that an ACP agent last reported, which is not the next task's."""
    instructions_digest: str = ""
    """Identifies the latest instructions in the history, for an agent that stores them there."""


class SessionOwner(Struct, frozen=True, omit_defaults=True):
    """The backend that can resume a session. The default is that of sessions that were stored without an owner."""

    backend: BackendName = "copilot"
    agent_command: str | None = None

    @staticmethod
    def from_settings(settings: AgentSettings) -> SessionOwner:
        """Return the owner of the sessions that are started with `settings`."""
        return SessionOwner(settings.backend, settings.agent_command)


class _VersionHeader(Struct):
    version: int


class _SessionFile(_VersionHeader):
    session: SessionRecord


class SessionStore:
    """The session records in one agent's directory."""

    def __init__(self, agent_directory: Path) -> None:
        self._directory = agent_directory / "conversations"

    def get(self, conversation: str) -> SessionRecord | None:
        """Return the record of `conversation`, or None. Raise `YakError` for a damaged file or a later format."""
        return self._read_record(self._get_path(conversation))

    def list_session_ids(self) -> set[str]:
        """Return the session id of every conversation. Raise `YakError` as `get` does."""
        return {record.id for record in map(self._read_record, self._directory.glob("*.json")) if record}

    def put(self, conversation: str, session: SessionRecord) -> None:
        """Store the record of `conversation` durably."""
        create_directory(self._directory)
        write_file_atomically(self._get_path(conversation), msgspec.json.encode(_SessionFile(_VERSION, session)))

    def remove(self, conversation: str) -> None:
        """Delete the record of `conversation`, if there is one."""
        self._get_path(conversation).unlink(missing_ok=True)

    def get_owner(self, conversation: str) -> SessionOwner:
        """Return the owner of the session of `conversation`. Raise `YakError` for a damaged file."""
        path = self._get_path(conversation).with_suffix(".owner")
        try:
            return msgspec.json.decode(path.read_bytes(), type=SessionOwner)
        except FileNotFoundError:
            return SessionOwner()
        except msgspec.DecodeError as error:
            message = f"{path} is damaged ({error}). Delete it to start a new conversation."
            raise YakError(ErrorCode.MISCONFIGURED, message) from error

    def put_owner(self, conversation: str, owner: SessionOwner) -> None:
        """Store the owner of the next session of `conversation` durably."""
        create_directory(self._directory)
        write_file_atomically(self._get_path(conversation).with_suffix(".owner"), msgspec.json.encode(owner))

    def remove_owner(self, conversation: str) -> None:
        """Delete the owner of `conversation`, which must have no session."""
        self._get_path(conversation).with_suffix(".owner").unlink(missing_ok=True)

    def _read_record(self, path: Path) -> SessionRecord | None:
        try:
            content = path.read_bytes()
            if msgspec.json.decode(content, type=_VersionHeader).version > _VERSION:
                raise YakError(ErrorCode.MISCONFIGURED, f"{path} was written by a newer yakd. Upgrade yakd.")
            return msgspec.json.decode(content, type=_SessionFile).session
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            message = f"{path} is damaged ({error}). Move it away to start a new conversation."
            raise YakError(ErrorCode.MISCONFIGURED, message) from error

    def _get_path(self, conversation: str) -> Path:
        """Return a hashed file name, because the name of a conversation contains a caller's text."""
        return self._directory / f"{hashlib.sha256(conversation.encode()).hexdigest()}.json"
