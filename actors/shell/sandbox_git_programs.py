"""Finds the hooks and settings through which Git would run a program outside the sandbox, to make them read-only."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from yak.actors.shell.sandbox_writes import WritableDirectories
from yak.wire.system.git_settings import GitSetting
from yak.wire.system.git_worktrees import find_git_directory, is_registered_worktree

_PROTECTED_ENTRIES = ("config", "config.worktree", "hooks", "commondir", "gitdir", "worktrees", "yakd")
"""The last two contain the Git directories of other working trees."""
_INCLUDE_KEY = re.compile(r"include\.path|includeif\..*\.path")


class GitProtection(NamedTuple):
    """Real paths to mount, each inside a directory that the sandbox can already write."""

    read_only_paths: list[Path]
    parent_directories: list[Path]
    """They stay writable. As mount points they cannot be renamed, which would move a read-only path away."""


def protect_checkout(directory: Path, settings: list[GitSetting], writable: WritableDirectories) -> GitProtection:
    """Return the protection for commands in `directory`, in which Git has `settings`. Blocks."""
    # The runtime hides a repository that contains the home directory.
    parents = [path for path in directory.parents if not Path.home().resolve().is_relative_to(path)]
    top_level = next((path for path in (directory, *parents) if os.path.lexists(path / ".git")), directory)
    git_directories = _list_git_directories(top_level, settings, writable)
    created_paths = [git_directories[-1] / "hooks"] if git_directories else []
    paths = [top_level / ".git"] if (top_level / ".git").is_file() else []
    for _, key, value in settings:
        if key == "core.hookspath" and value:
            created_paths.append(top_level / os.path.expanduser(value))
        elif git_directories and _INCLUDE_KEY.fullmatch(key):
            paths.append(git_directories[-1] / os.path.expanduser(value))
    return _protect_paths(directory, git_directories, paths, created_paths)


def protect_isolated_worktree(tree: Path, git_directories: list[Path]) -> GitProtection:
    """Return the protection for commands in `tree`, with its own and its private common Git directory. Blocks."""
    _expand_hooks_link(git_directories[-1] / "hooks")
    return _protect_paths(tree, git_directories, [tree / ".git"], [])


def _list_git_directories(top_level: Path, settings: list[GitSetting], writable: WritableDirectories) -> list[Path]:
    """Return the Git directories of `top_level`, the common one last. One that a command may have named is omitted."""
    git_directory = find_git_directory(top_level)
    if git_directory is None or (top_level / ".git").is_symlink():
        return []
    if git_directory == top_level / ".git":
        return [git_directory]
    if is_registered_worktree(git_directory, top_level):
        common_directory = git_directory.parent.parent
        is_forgeable = writable.is_replaceable(git_directory / "gitdir") and not writable.is_replaceable(
            common_directory / "HEAD"
        )
        return [] if is_forgeable else [git_directory, common_directory]
    work_trees = [(git_directory / value).resolve() for _, key, value in settings if key == "core.worktree"]
    return [git_directory] if top_level in work_trees else []


def _protect_paths(
    directory: Path, git_directories: list[Path], paths: list[Path], hook_directories: list[Path]
) -> GitProtection:
    """Protect `hook_directories`, which are created, and the existing `paths` and entries of `git_directories`."""
    roots = [Path(os.path.realpath(directory))]
    roots += [path for path in reversed(git_directories) if not path.is_relative_to(roots[0])]
    submodules = [submodule for path in git_directories for submodule in _iter_submodule_directories(path / "modules")]
    hook_directories = [*hook_directories, *(submodule / "hooks" for submodule in submodules)]
    entries = [path / name for path in (*git_directories, *submodules) for name in _PROTECTED_ENTRIES]
    read_only_paths = set()
    parent_directories: set[Path] = set()
    for path in *hook_directories, *paths, *entries:
        real_path = Path(os.path.realpath(path))
        if not (root := next((root for root in roots if root in real_path.parents), None)):
            continue
        if path in hook_directories:
            with suppress(OSError):
                real_path.mkdir(parents=True)
        if os.path.exists(real_path):
            read_only_paths.add(real_path)
            parent_directories.update(parent for parent in real_path.parents if root in parent.parents)
    return GitProtection(sorted(read_only_paths), sorted(parent_directories - read_only_paths))


def _iter_submodule_directories(modules_directory: Path) -> Iterator[Path]:
    for directory, subdirectory_names, file_names in modules_directory.walk():
        if "HEAD" in file_names:
            subdirectory_names[:] = set(subdirectory_names) & {"modules"}
            yield directory


def _expand_hooks_link(hooks: Path) -> None:
    """Replace the link to the repository's hooks, which cannot be a mount point, by a directory of links."""
    if hooks.is_symlink():
        hooks.unlink()
    hooks.mkdir(exist_ok=True)
    for hook in hooks.parents[2].glob("hooks/*"):
        with suppress(FileExistsError):
            (hooks / hook.name).symlink_to(f"../../../hooks/{hook.name}")
