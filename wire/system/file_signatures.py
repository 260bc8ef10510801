"""Detects from file metadata alone that files are unchanged, so that nothing is reread and Git is not started."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from yak.wire.system.git import run_git
from yak.wire.system.git_worktrees import find_common_directory, find_git_directory

type FileSignature = tuple[int, int, int, int]
"""The ctime, mtime, size and inode of a file."""

UNSTABLE_HASH = 0
"""The signature hash of a file so new that another write could leave the same times. It always counts as changed."""
MISSING_HASH = 1
"""The signature hash of a file that does not exist."""
_SECOND_NS = 1_000_000_000
_FINE_TICK_NS = 50_000_000
_COARSE_TICK_NS = 2 * _SECOND_NS
_PER_WORKTREE_NAMES = frozenset({"HEAD", "index", "logs/HEAD", "config.worktree", "reftable"})
"""The other names that `list_git_metadata_paths` takes are in the common directory."""


def get_file_signature(stat_result: os.stat_result) -> FileSignature:
    """Return the fields of `stat_result` that change when the file is written or replaced."""
    return stat_result.st_ctime_ns, stat_result.st_mtime_ns, stat_result.st_size, stat_result.st_ino


def read_file_signature(path: str | bytes | Path) -> FileSignature | None:
    """Return the signature of the file at `path`, following symlinks, or None if it cannot be examined."""
    try:
        return get_file_signature(os.stat(path))
    except OSError:
        return None


def is_before_tick(file_time_ns: int, now_ns: int) -> bool:
    """Return whether a write at `now_ns` would get a later timestamp than `file_time_ns`.

    A time in whole seconds indicates a file system with a coarse clock.
    """
    tick_ns = _FINE_TICK_NS if file_time_ns % _SECOND_NS else _COARSE_TICK_NS
    return file_time_ns + tick_ns < now_ns


def hash_file_signatures(directory: Path, names: Iterable[str], since: int | None = None) -> dict[str, int]:
    """Return a hash of the signature of each of `names` in `directory`, without following symlinks.

    `since` is the time in nanoseconds at which the caller began to read the files; the default is now.
    """
    since = since or time.time_ns()
    hashes = {}
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in names:
            try:
                stat_result = os.lstat(name, dir_fd=descriptor)
            except OSError:
                hashes[name] = MISSING_HASH
                continue
            is_stable = is_before_tick(stat_result.st_ctime_ns, since)
            hashes[name] = hash(get_file_signature(stat_result)) if is_stable else UNSTABLE_HASH
    finally:
        os.close(descriptor)
    return hashes


def find_changed_files(directory: Path, hashes: dict[str, int]) -> set[str]:
    """Return the names in `hashes` whose files in `directory` may have changed since they were hashed."""
    current_hashes = hash_file_signatures(directory, hashes)
    return {name for name, current in current_hashes.items() if current == UNSTABLE_HASH or current != hashes[name]}


def list_git_metadata_paths(directory: Path, *names: str) -> list[str]:
    """Return the paths of `names` in the Git directory, followed by Git's configuration files.

    With `info/exclude`, add the file that `core.excludesFile` names.
    Outside a repository, return each path at which a `.git` could appear.
    """
    git_entries = [str(ancestor / ".git") for ancestor in (directory, *directory.parents)]
    if not any(map(os.path.exists, git_entries)):
        return git_entries
    paths = _locate_git_paths(directory, (*names, "config", "config.worktree"))
    if "info/exclude" in names:
        paths += os.fsdecode(run_git(directory, "config", "--path", "core.excludesFile").stdout).splitlines()
    user_directory = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
    paths += map(str, (user_directory / "ignore", user_directory / "config", Path.home() / ".gitconfig"))
    return [git_entries[0], *(os.path.realpath(directory / path) for path in paths)]


def _locate_git_paths(directory: Path, names: Iterable[str]) -> list[str]:
    """Return the result of `git rev-parse --git-path` for each of `names`. A top level needs no process."""
    git_directory = find_git_directory(directory)
    if git_directory and os.path.isfile(git_directory / "HEAD"):
        common_directory = find_common_directory(directory)
        return [f"{git_directory if name in _PER_WORKTREE_NAMES else common_directory}/{name}" for name in names]
    arguments = [word for name in names for word in ("--git-path", name)]
    return os.fsdecode(run_git(directory, "rev-parse", *arguments).stdout).splitlines()
