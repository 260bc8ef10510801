"""Creates an actor's directories in the system's temporary directory, and deletes what a killed actor has left."""

import secrets
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from yak.wire.state.files import delete_directory
from yak.wire.state.paths import TEMPORARY_DIRECTORY

_NAME_PREFIX = "yak-"


class ScratchDirectory:
    """A new private directory. A symlink in the agent's directory names it for as long as it exists."""

    def __init__(self, agent_directory: Path, purpose: str) -> None:
        self.path = Path(tempfile.gettempdir(), f"{_NAME_PREFIX}{purpose}-{secrets.token_hex(5)}")
        self._link = agent_directory / TEMPORARY_DIRECTORY / self.path.name

    def create_directory(self) -> None:
        """Create `path`. Raise `OSError` on failure."""
        self._link.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._link.symlink_to(self.path)
        try:
            self.path.mkdir(0o700)
        except OSError:
            self._link.unlink()
            raise

    def delete_directory(self) -> None:
        """Delete `path` if it was created. Errors are ignored. Blocks."""
        _delete_linked_directory(self._link)


def delete_temporary_files(agent_directory: Path) -> None:
    """Delete the temporary files of an actor that has exited, with its `ScratchDirectory`s. Blocks."""
    directory = agent_directory / TEMPORARY_DIRECTORY
    for link in list(directory.glob(f"{_NAME_PREFIX}*")):
        _delete_linked_directory(link)
    shutil.rmtree(directory, ignore_errors=True)


def _delete_linked_directory(link: Path) -> None:
    with suppress(OSError):
        target = link.readlink()
        if target.name == link.name and target.is_dir(follow_symlinks=False):
            delete_directory(target)
        link.unlink()
