"""Imports the sessions that a RepoYak host saved, without modifying RepoYak's files."""

import hashlib
import re
from pathlib import Path

from yak.supervisor.registry.config import AgentConfig
from yak.wire.errors import ErrorCode, YakError
from yak.wire.state.files import write_file_atomically
from yak.wire.state.paths import HostPaths
from yak.wire.state.sessions import MAIN_CONVERSATION, SessionRecord, SessionStore

_IMPORT_MARKER_FILE = "from-repoyak"
"""Written after an import, so that a conversation that the user has since ended is not imported again."""


def import_conversation(config_path: Path, agent: AgentConfig, paths: HostPaths) -> bool:
    """Make `agent` resume the session that the RepoYak host at `config_path` saved for it.

    Return False if there is nothing to import. Raise CONFLICT if the agent already has another conversation.
    """
    agent_directory = paths.get_agent_directory(agent.id, agent.workspace)
    if (agent_directory / _IMPORT_MARKER_FILE).exists() or not (session_id := _read_session_id(config_path, agent)):
        return False
    session_store = SessionStore(agent_directory)
    if (existing_session := session_store.get(MAIN_CONVERSATION)) and existing_session.id != session_id:
        raise YakError(ErrorCode.CONFLICT, f"{agent.id} already has a conversation here, which was kept.")
    agent_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    session_store.put(MAIN_CONVERSATION, SessionRecord(session_id, answered=True))
    write_file_atomically(agent_directory / _IMPORT_MARKER_FILE, b"")
    return True


def _read_session_id(config_path: Path, agent: AgentConfig) -> str | None:
    workspace_hash = hashlib.sha256(bytes(agent.workspace)).hexdigest()[:24].upper()
    # RepoYak's state is beside a config file named with `--config`, or in the directory of its default config file.
    for state_directory in (Path(f"{config_path}.state"), config_path.parent):
        path = state_directory / "sessions" / agent.id / workspace_hash / "active-session.txt"
        try:
            session_id = path.read_text("utf-8-sig", errors="replace").strip()
        except FileNotFoundError, NotADirectoryError:
            continue
        except OSError as error:
            raise YakError(ErrorCode.MISCONFIGURED, f"{path} cannot be read: {error.strerror}.") from error
        if not re.fullmatch(r"\w[\w.-]{0,199}", session_id, re.ASCII):
            raise YakError(ErrorCode.MISCONFIGURED, f"{path} holds no session id. Correct or delete it.")
        return session_id
    return None
