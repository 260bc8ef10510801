"""The paths of one host's config file, state and sockets, by which `yakctl` finds the host."""

import hashlib
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
lazy from platformdirs import user_state_path

from yak.wire.errors import ErrorCode, YakError

DEFAULT_PORT = 5080
CREDENTIALS_FILE_VARIABLE = "YAK_CREDENTIALS_FILE"
"""The host sets it for its own processes. Commands do not inherit it."""
_MAX_SOCKET_DIRECTORY_BYTES = 90  # a socket's path holds 103 bytes on macOS


class HostPaths(Struct, frozen=True):
    """The config file, state directory and lock file of one host."""

    config: Path
    state_directory: Path
    lock: Path

    @staticmethod
    def locate(config: Path | None, port: int | None, env: Mapping[str, str] = os.environ) -> HostPaths:
        """Return the paths for the `config` file if given, else for `YAK_HOME` in `env`, else for the `port`."""
        if config:
            config = Path(os.path.expanduser(config)).resolve()
            return HostPaths(config, Path(f"{config}.state", "yakd"), Path(f"{config}.lock"))
        if home := env.get("YAK_HOME"):
            state = Path(os.path.expanduser(home)).resolve()
        else:
            state = user_state_path("yakd").resolve() / f"port-{port or get_environment_port(env)}"
        return HostPaths(state / "config.json", state, state / "config.json.lock")

    @property
    def log_file(self) -> Path:
        """The host's log."""
        return self.state_directory / "host.log"

    @property
    def token_file(self) -> Path:
        """The file with the HTTP bearer token."""
        return self.state_directory / "token"

    @property
    def credentials_file(self) -> Path:
        """The file with the providers' keys that a person typed."""
        return self.state_directory / "credentials.json"

    @property
    def credentials_environment(self) -> dict[str, str]:
        """The variable that gives a process the keys of `credentials_file`."""
        return {CREDENTIALS_FILE_VARIABLE: str(self.credentials_file)}

    @property
    def options_file(self) -> Path:
        """The file with the options that the host was last started with."""
        return self.state_directory / "options.json"

    @property
    def socket_directory(self) -> Path:
        """The directory of the ipc sockets. It is under /tmp if the state directory's path is too long for a socket."""
        directory = self.state_directory / "run"
        if len(bytes(directory)) <= _MAX_SOCKET_DIRECTORY_BYTES:
            return directory
        return Path(f"/tmp/yakd-{os.getuid()}-{_hash_path(self.state_directory)}")

    def get_socket_address(self, name: str) -> str:
        """Return the ZeroMQ address of the socket `name`. Raise `YakError` if its directory is not private."""
        stat_result = self.socket_directory.lstat()
        if not stat.S_ISDIR(stat_result.st_mode) or stat_result.st_uid != os.getuid() or stat_result.st_mode & 0o077:
            raise YakError(
                ErrorCode.FORBIDDEN, f"{self.socket_directory} must be a directory of yours with mode 0700. Remove it."
            )
        return f"ipc://{self.socket_directory / name}"

    def delete_socket_directory(self) -> None:
        """Delete the sockets, and their directory if it is then empty. In `YAK_HOME`, it may hold the user's files."""
        with suppress(OSError):
            if self.socket_directory.is_symlink():
                return
            for path in list(self.socket_directory.iterdir()):
                if stat.S_ISSOCK(path.lstat().st_mode):
                    path.unlink()
            self.socket_directory.rmdir()

    def get_agent_directory(self, agent: str, workspace: Path) -> Path:
        """Return the agent's state directory. It depends on `workspace`, so that a reused id starts with no state."""
        entry = self.get_agent_entry(agent, workspace)
        return entry.parent / entry.readlink() if entry.is_symlink() else entry

    def get_agent_entry(self, agent: str, workspace: Path) -> Path:
        """Return the path of the agent's state directory or, if `workspace` has moved, of a symlink to it."""
        return self.state_directory / "agents" / f"{agent}-{_hash_path(workspace)}"


LIBRARIES_DIRECTORY = "libraries"
"""Beside a worktree: the copies of the changed libraries that its task uses."""
DELIVERIES_DIRECTORY = "deliveries"
"""In a consumer's directory: the delivered trees that its acceptance commands read."""
TEMPORARY_DIRECTORY = "tmp"
"""The private directory, in an actor's state, of its runtime's temporary files. It is removed when the actor ends."""
TASK_STORE_FILE = "tasks.sqlite3"
"""In the agent's directory: its tasks."""
JOURNALS_DIRECTORY = "journals"
"""In the agent's directory: the change journals of its workspace and its worktrees."""
WORKTREES_DIRECTORY = "worktrees"
"""In the agent's directory: its worktrees."""
NOTES_FILE = "notes.md"
"""In the agent's directory: its notes on the project."""
UNMASKED_LOGS_MARKER = "unmasked-logs"
"""Exists in an agent's directory while a runtime may have logged secrets that no actor has masked yet."""
ACTOR_LOG_FILE = "actor.log"
"""In the agent's directory: its actor's log."""


def get_journal_directory(agent_directory: Path, worktree: str) -> Path:
    """Return the directory of the journal of `worktree`, which is empty for the workspace."""
    return agent_directory / JOURNALS_DIRECTORY / (worktree or "workspace")


def get_environment_port(env: Mapping[str, str]) -> int:
    """Return the port that `env` sets, or DEFAULT_PORT. Raise `YakError` if the value is not a port."""
    for name in ("YAK_PORT", "REPOSITORY_AGENT_PORT"):
        if text := env.get(name, "").strip():
            if not text.isdecimal() or not 0 < int(text) < 65536:
                raise YakError(ErrorCode.MISCONFIGURED, f"{name} is {text!r}; it must be a port from 1 to 65535.")
            return int(text)
    return DEFAULT_PORT


def _hash_path(path: Path) -> str:
    return hashlib.sha256(bytes(path)).hexdigest()[:12]
