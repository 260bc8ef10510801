"""Lists the files that belong to a workspace: not ignored, not built and not a dependency."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from yak.wire.errors import ErrorCode, YakError
from yak.wire.system.git import run_git
from yak.wire.system.git_listing import EntryKind, iter_git_entries, list_gitlinks, select_ignored_paths

EXCLUDED_DIRECTORIES = frozenset(
    {".git", ".jj", ".hg", ".svn", "node_modules", "bower_components", ".venv", "venv", "site-packages", "__pycache__"}
    | {".tox", ".nox", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".gradle", ".next", ".terraform"}
)
_BUILD_DIRECTORIES = frozenset({"build", "dist", "obj", "target", "vendor"})
"""Source directories have these names too (`src/build/`), so below the top level they count if Git tracks them."""
NON_PROJECT_PATH = re.compile(
    r"(?:^|/)(?:_*fixtures?_*|test_?data|node_modules|vendor|third_party|[^/]*\{\{[^/]*)(?:/|$)"
)
"""A manifest below such a directory is test data, a template or a dependency."""
_SKILL_FILE = "SKILL.md"


def list_files(workspace: Path, pathspecs: Sequence[str] = (".",), *, read_index: bool = True) -> list[str]:
    """Return the sorted relative paths. Blocks. One may be a symlink, or tracked but deleted.

    `pathspecs` narrow the listing only in a Git repository. Without `read_index`, no file counts as tracked, which
    saves reading a large index.
    """
    return _list_matching_files(workspace, EXCLUDED_DIRECTORIES | _BUILD_DIRECTORIES, *pathspecs, read_index=read_index)


def list_submodules(workspace: Path) -> list[str]:
    """Return the sorted relative paths of the checked-out submodules, without those nested in them. Blocks."""
    has_gitmodules = any(os.path.exists(directory / ".gitmodules") for directory in (workspace, *workspace.parents))
    if not (has_gitmodules and uses_git_ignore_rules(workspace)):
        return []
    root = workspace.resolve()
    return sorted(
        name
        for name in map(os.fsdecode, list_gitlinks(workspace))
        if _is_source_directory(name.split("/")) and is_checkout(root / name) and (root / name).resolve() == root / name
    )


def list_directories(workspace: Path, files: list[str], scanned: dict[str, list[str]]) -> set[str]:
    """Return every directory in which a new file could join `files`, empty ones included. Blocks.

    `scanned` caches the subdirectories of each directory, and is updated in place.
    """
    paths = {"."}
    for directory in {name.rpartition("/")[0] for name in files}:
        while directory and directory not in paths:
            paths.add(directory)
            directory = directory.rpartition("/")[0]
    level = set(paths)
    uses_git = uses_git_ignore_rules(workspace)
    while level:
        scanned |= {directory: _list_subdirectories(workspace, directory) for directory in level - scanned.keys()}
        level = {subdirectory for directory in level for subdirectory in scanned[directory]} - paths
        if uses_git:
            level.difference_update(select_ignored_paths(workspace, level, read_index=False))
        paths |= level
    return paths


def _list_subdirectories(workspace: Path, directory: str) -> list[str]:
    try:
        with os.scandir(workspace / directory) as scan:
            entries = list(scan)
    except OSError:
        return []
    prefix = "" if directory == "." else f"{directory}/"
    if prefix and any(entry.name == ".git" for entry in entries):
        return []
    subdirectories = (prefix + entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
    return [name for name in subdirectories if _is_source_directory(name.split("/"))]


def list_skill_files(workspace: Path) -> list[Path]:
    """Return every SKILL.md, also that of a skill named `build`. Blocks."""
    paths = (
        workspace / name for name in _list_matching_files(workspace, EXCLUDED_DIRECTORIES, f":(glob)**/{_SKILL_FILE}")
    )
    return [path for path in paths if path.name == _SKILL_FILE and is_workspace_file(workspace, path)]


def is_workspace_file(workspace: Path, path: Path) -> bool:
    """Return whether `path`, with its symlinks followed, is a regular file inside `workspace`."""
    return os.path.isfile(path) and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(workspace))


def is_dependency_directory(name: str) -> bool:
    """Return whether a top-level directory with this `name` holds dependencies, caches or build output."""
    return name in EXCLUDED_DIRECTORIES or name in _BUILD_DIRECTORIES


def is_checkout(directory: Path) -> bool:
    """Return whether `directory` is the top level of a repository or of a worktree."""
    return os.path.exists(os.path.join(directory, ".git"))


def _list_matching_files(
    workspace: Path, excluded_names: frozenset[str], *pathspecs: str, read_index: bool = True
) -> list[str]:
    try:
        names = (
            _list_with_git(workspace, excluded_names, pathspecs, read_index=read_index)
            if uses_git_ignore_rules(workspace)
            else _list_by_walking(workspace, excluded_names)
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise YakError(ErrorCode.WORK_FAILED, f"The workspace's files could not be listed: {error}") from error
    is_included = {
        directory: _is_source_directory(directory.split("/"))
        for directory in {name.rpartition("/")[0] for name in names}
    }
    return sorted(name for name in names if is_included[name.rpartition("/")[0]])


def _is_source_directory(directories: list[str]) -> bool:
    return directories[0] not in _BUILD_DIRECTORIES and EXCLUDED_DIRECTORIES.isdisjoint(directories)


def uses_git_ignore_rules(workspace: Path) -> bool:
    """Return whether `workspace` is in a repository whose rules do not ignore all of it."""
    if is_checkout(workspace):
        return True
    return any(map(is_checkout, workspace.parents)) and run_git(workspace, "check-ignore", "-q", ".").returncode == 1


def _list_with_git(
    workspace: Path, excluded_names: frozenset[str], pathspecs: Sequence[str], *, read_index: bool
) -> set[str]:
    exclusions = [f"--exclude={name}/" for name in excluded_names]
    entries = iter_git_entries(workspace, *exclusions, "--", *pathspecs, read_index=read_index)
    return {os.fsdecode(path) for path, kind in entries if kind is EntryKind.FILE}


def _list_by_walking(workspace: Path, excluded_names: frozenset[str]) -> set[str]:
    paths: set[str] = set()
    for directory, directories, files in os.walk(workspace):
        subdirectory = os.path.relpath(directory, workspace)
        prefix = "" if subdirectory == "." else f"{subdirectory}/"
        if prefix and ".git" in directories + files:  # a nested repository, which Git would leave out too
            directories.clear()
            continue
        directories[:] = [name for name in directories if name not in excluded_names]
        paths.update(prefix + name for name in files)
    return paths
