"""Stores the toolchain of the terminal that registered an agent, in the agent's directory."""

from pathlib import Path

from msgspec import DecodeError, json

from yak.wire.errors import ErrorCode, YakError
from yak.wire.state.files import write_file_atomically
from yak.wire.system.toolchain import Toolchain

_FILE_NAME = "toolchain.json"


def read_agent_toolchain(agent_directory: Path) -> Toolchain | None:
    """Return the stored toolchain, or None if there is none or its file is damaged."""
    try:
        return json.decode((agent_directory / _FILE_NAME).read_bytes(), type=Toolchain)
    except OSError, DecodeError, UnicodeDecodeError:
        return None


def write_agent_toolchain(agent_directory: Path, toolchain: Toolchain | None) -> None:
    """Store `toolchain`, or delete the stored one if it is None. Raise `YakError` if that fails."""
    path = agent_directory / _FILE_NAME
    try:
        if toolchain is None:
            path.unlink(missing_ok=True)
        else:
            agent_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_file_atomically(path, json.encode(toolchain))
    except OSError as error:
        raise YakError(
            ErrorCode.MISCONFIGURED, f"The toolchain cannot be saved to {path}: {error.strerror}."
        ) from error
