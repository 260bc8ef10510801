"""Reads bare repositories and the registrations of linked worktrees from Git's files, without starting Git."""

import os
import re
from contextlib import suppress
from pathlib import Path

_BARE_SETTING = re.compile(rb"^\s*bare\s*=\s*(?:true|yes|on|1)\s*$", re.IGNORECASE | re.MULTILINE)
_GIT_FILE_PREFIX = "gitdir: "


def find_git_directory(checkout: Path) -> Path | None:
    """Return the directory that the entry `.git` of `checkout` is or names, or None if there is no such entry."""
    entry = checkout / ".git"
    return entry if os.path.isdir(entry) else _read_path_file(entry)


def find_common_directory(checkout: Path) -> Path | None:
    """Return the Git directory that `checkout` shares with the repository's other working trees, or None."""
    git_directory = find_git_directory(checkout)
    return git_directory and (_read_path_file(git_directory / "commondir") or git_directory)


def find_bare_repository(directory: Path) -> Path | None:
    """Return the bare repository that `directory` is, or that its `.git` is or names. Otherwise return None."""
    git_directory = find_git_directory(directory) or directory
    if os.path.isfile(git_directory / "HEAD") and os.path.isdir(git_directory / "objects"):
        for name in ("config", "config.worktree"):
            with suppress(OSError):
                if _BARE_SETTING.search((git_directory / name).read_bytes()):
                    return git_directory
    return None


def list_linked_worktrees(common_directory: Path) -> dict[Path, Path]:
    """Return the registered top level, which may not exist, of each linked worktree, keyed by its Git directory."""
    git_files = {path.parent: _read_path_file(path) for path in common_directory.glob("worktrees/*/gitdir")}
    return {git_directory: git_file.parent for git_directory, git_file in git_files.items() if git_file}


def is_registered_worktree(git_directory: Path, checkout: Path) -> bool:
    """Return whether `git_directory` is a repository's registration of the linked worktree `checkout`."""
    return git_directory.parent.name == "worktrees" and _read_path_file(git_directory / "gitdir") == checkout / ".git"


def has_lost_registration(checkout: Path) -> bool:
    """Return whether the Git directory of the linked worktree `checkout` is gone, or now belongs to another one."""
    git_directory = _read_path_file(checkout / ".git")
    if git_directory is None:
        return False
    git_file = _read_path_file(git_directory / "gitdir")
    if git_file and git_file.exists():
        return not git_file.samefile(checkout / ".git")
    return not git_directory.exists()


def find_outdated_registration(checkout: Path) -> Path | None:
    """Return the Git directory of `checkout` if that names a missing path which ends like its own, as after a move."""
    git_directory = _read_path_file(checkout / ".git")
    git_file = git_directory and _read_path_file(git_directory / "gitdir")
    if git_file and not git_file.exists() and git_file.parent.parts[-2:] == checkout.parts[-2:]:
        return git_directory
    return None


def write_git_file(checkout: Path, git_directory: Path) -> None:
    """Make the file `.git` of `checkout` name `git_directory`."""
    (checkout / ".git").write_bytes(os.fsencode(f"{_GIT_FILE_PREFIX}{git_directory}\n"))


def _read_path_file(file: Path) -> Path | None:
    """Return the resolved path that `file` contains, or None if `file` cannot be read."""
    try:
        text = os.fsdecode(file.read_bytes()).rstrip("\r\n").removeprefix(_GIT_FILE_PREFIX)
        return Path(os.path.realpath(file.parent / text))
    except OSError, ValueError:
        return None
