"""Locates the Git directories of a working tree."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from yak.wire.system.git import run_git_checked

PRIVATE_NAMESPACE = "yakd"
"""Names the parent of the worktrees' private common directories, and the refs that protect their stash entries."""


class GitDirectories(NamedTuple):
    """The Git directory of one working tree, and the directory that it shares with the repository's others."""

    per_worktree: Path
    common: Path

    @property
    def is_isolated(self) -> bool:
        """Whether `common` is the private directory of one of the host's worktrees."""
        return self.common == self.per_worktree.parent.parent / PRIVATE_NAMESPACE / self.per_worktree.name


def query_git(directory: Path, *arguments: str) -> str:
    """Return Git's output without its final newline. Raise `YakError` if Git fails."""
    return os.fsdecode(run_git_checked(directory, *arguments)).removesuffix("\n")


def get_git_directories(directory: Path) -> GitDirectories:
    """Return the absolute Git directories of the working tree that holds `directory`."""
    with suppress(OSError):
        return _read_git_directories(directory)
    per_worktree = query_git(directory, "rev-parse", "--absolute-git-dir")
    common = query_git(directory, "rev-parse", "--git-common-dir")
    return GitDirectories(Path(per_worktree).resolve(), (directory / common).resolve())


def _read_git_directories(top_level: Path) -> GitDirectories:
    """Follow `.git` and `commondir` without a Git process. Raise `OSError` unless `top_level` has a Git directory."""
    per_worktree = top_level / ".git"
    if per_worktree.is_file():
        per_worktree = top_level / _read_path(per_worktree).removeprefix("gitdir: ")
    (per_worktree / "HEAD").lstat()
    common = per_worktree
    if (per_worktree / "commondir").exists():
        common = per_worktree / _read_path(per_worktree / "commondir")
    return GitDirectories(per_worktree.resolve(), common.resolve(strict=True))


def _read_path(file: Path) -> str:
    return os.fsdecode(file.read_bytes().partition(b"\0")[0].rstrip(b"\r\n"))


def get_top_level(directory: Path) -> Path:
    """Return the top level of the working tree that holds `directory`."""
    return Path(query_git(directory, "rev-parse", "--show-toplevel"))
