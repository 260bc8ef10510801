"""Recognises a workspace that was renamed or moved, and attaches its agent's state to the new path."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import DecodeError, json, structs

from yak.supervisor.registry.config import AgentConfig
from yak.wire.errors import ErrorCode, YakError
from yak.wire.ids import generate_id
from yak.wire.state.files import create_directory, sync_directory, write_file_atomically
from yak.wire.state.paths import HostPaths
from yak.wire.state.removal_marker import has_removal_marker
from yak.wire.state.toolchain_file import read_agent_toolchain, write_agent_toolchain
from yak.wire.system.directory_identity import DirectoryIdentity, find_renamed_directory, read_directory_identity
from yak.wire.system.git_worktrees import find_common_directory, list_linked_worktrees, write_git_file
from yak.wire.system.workspace_files import EXCLUDED_DIRECTORIES

log = logging.getLogger(__name__)


class WorkspaceIdentities:
    """The identity of the directory that was last locked at each registered path, stored in `state_directory`."""

    def __init__(self, state_directory: Path) -> None:
        self._path = state_directory / "workspaces.json"
        try:
            self._identities = json.decode(self._path.read_bytes(), type=dict[str, DirectoryIdentity])
        except OSError, DecodeError, UnicodeDecodeError:
            self._identities = {}

    def record_identity(self, workspace: Path) -> None:
        """Store the identity of the directory at `workspace`. A failure is logged: it only prevents finding a move."""
        identity = read_directory_identity(workspace)
        if identity and identity != self._identities.get(str(workspace)):
            self._identities[str(workspace)] = identity
            try:
                create_directory(self._path.parent)
                write_file_atomically(self._path, json.encode(self._identities), sync=False)
            except OSError as error:
                log.warning("%s cannot be saved: %s", self._path, error.strerror)

    def list_recorded_paths(self, directory: Path) -> list[Path]:
        """Return the paths that were recorded with the identity of `directory`."""
        identity = read_directory_identity(directory)
        return [Path(path) for path, recorded_identity in self._identities.items() if recorded_identity == identity]

    def list_redirected_paths(self) -> dict[Path, Path]:
        """Return the target of each recorded path that now contains a symlink."""
        return {Path(path): Path(target) for path in self._identities if (target := os.path.realpath(path)) != path}

    def is_original(self, workspace: Path) -> bool:
        """Return whether `workspace` is the recorded directory or, with none recorded, is any directory."""
        if os.path.realpath(workspace) != str(workspace) or not os.path.isdir(workspace):
            return False
        return self._identities.get(str(workspace)) in (None, read_directory_identity(workspace))

    def find_new_path(self, workspace: Path, descriptor: int | None) -> Path | None:
        """Return where the recorded directory of `workspace`, maybe open as `descriptor`, has moved. Else None."""
        identity = self._identities.get(str(workspace))
        if identity is None or self.is_original(workspace):
            return None
        return find_renamed_directory(identity, workspace.parent, descriptor)


def recover_moved_state(paths: HostPaths, identities: WorkspaceIdentities, agents: Iterable[AgentConfig]) -> None:
    """Attach their state to the `agents` whose paths have changed through a symlink or an edit of the config file.

    That state would otherwise count as a removed agent's. Raise `YakError` as `relocate_agent_state` does.
    """
    redirected_paths = identities.list_redirected_paths()
    for agent in agents:
        if paths.get_agent_directory(agent.id, agent.workspace).exists():
            continue
        old_paths = [path for path, target in redirected_paths.items() if target == agent.workspace]
        for old_path in old_paths + identities.list_recorded_paths(agent.workspace):
            agent_directory = paths.get_agent_directory(agent.id, old_path)
            if agent_directory.exists() and not has_removal_marker(agent_directory):
                relocate_agent_state(paths, structs.replace(agent, workspace=old_path), agent.workspace)
                break


def relocate_agent_state(paths: HostPaths, agent: AgentConfig, workspace: Path) -> None:
    """Make the state of `agent`, whose actor is stopped, that of the path `workspace`. Idempotent.

    The state directory stays, because worktrees, their environments and deliveries store its absolute path.
    """
    agent_directory = paths.get_agent_directory(agent.id, agent.workspace)
    try:
        create_directory(agent_directory)
        if paths.get_agent_directory(agent.id, workspace) != agent_directory:
            _create_link(paths.get_agent_entry(agent.id, workspace), agent_directory)
        _repair_worktrees(agent_directory.resolve(), agent.workspace, workspace)
    except OSError as error:
        message = f"The state of {agent.id} cannot be attached to {workspace}: {error}."
        raise YakError(ErrorCode.MISCONFIGURED, message) from error
    if toolchain := read_agent_toolchain(agent_directory):
        variables = {
            name: _move_path_list(value, agent.workspace, workspace) for name, value in toolchain.variables.items()
        }
        directory = _move_path(toolchain.directory, agent.workspace, workspace)
        write_agent_toolchain(agent_directory, structs.replace(toolchain, variables=variables, directory=directory))


def _create_link(link: Path, agent_directory: Path) -> None:
    if os.path.lexists(link):  # the state of a removed agent with the same id and path
        link.rename(f"{link}.{generate_id()[-8:]}")
    link.symlink_to(agent_directory.name)
    sync_directory(link.parent)


def _repair_worktrees(agent_directory: Path, old_workspace: Path, workspace: Path) -> None:
    """Reconnect the worktrees in `agent_directory`. `git worktree repair` would also write to the user's."""
    common_directory = find_common_directory(workspace)
    for git_directory, tree in (list_linked_worktrees(common_directory) if common_directory else {}).items():
        if tree.is_relative_to(agent_directory) and (tree / ".git").is_file():
            write_git_file(tree, git_directory)
            for link in filter(Path.is_symlink, list(git_directory.iterdir())):
                target = _move_path(os.readlink(link), old_workspace, workspace)
                link.unlink()
                link.symlink_to(target)
            _repair_submodules(tree, old_workspace, workspace)


def _repair_submodules(tree: Path, old_workspace: Path, workspace: Path) -> None:
    """Make the submodules in `tree`, which borrow the objects of the user's, borrow them from `workspace`."""
    if not (tree / ".gitmodules").exists():
        return
    for directory, subdirectory_names, _ in tree.walk():
        subdirectory_names[:] = set(subdirectory_names) - EXCLUDED_DIRECTORIES
        if (alternates_file := directory / ".git/objects/info/alternates").is_file():
            lines = os.fsdecode(alternates_file.read_bytes()).splitlines()
            content = "".join(f"{_move_path(line, old_workspace, workspace)}\n" for line in lines)
            write_file_atomically(alternates_file, os.fsencode(content))


def _move_path_list(path_list: str, old_directory: Path, new_directory: Path) -> str:
    """Apply `_move_path` to each entry of a value such as `PATH`."""
    return os.pathsep.join(_move_path(path, old_directory, new_directory) for path in path_list.split(os.pathsep))


def _move_path(path: str, old_directory: Path, new_directory: Path) -> str:
    """Return `path` with `new_directory` in place of a leading `old_directory`."""
    if Path(path).is_relative_to(old_directory):
        return str(new_directory / Path(path).relative_to(old_directory))
    return path
