"""Lists the tracked and untracked files of one repository, and selects the ignored ones."""

import os
from collections.abc import Collection, Iterator, Mapping
from enum import Enum, auto
from pathlib import Path

from yak.wire.system.git import run_git, run_git_checked

_SUBMODULE_MODE = b"160000"


class EntryKind(Enum):
    """What a listed path is."""

    FILE = auto()
    """A file or a symlink. A tracked one may have been deleted."""
    SPARSE_FILE = auto()
    """A tracked file that a sparse checkout omits."""
    REPOSITORY = auto()
    """A submodule or a nested repository. Its files are not listed."""


def iter_git_entries(directory: Path, *arguments: str, read_index: bool = True) -> Iterator[tuple[bytes, EntryKind]]:
    """Yield each path in `directory` that is tracked or not ignored, with its kind. An unmerged path repeats.

    Jujutsu's `.jj` directories are omitted, as Git omits `.git`. `arguments` are further options and pathspecs for
    `ls-files`. Without `read_index`, no file counts as tracked. Blocks. Raise `YakError` if Git fails.
    """
    env = {} if read_index else {"GIT_INDEX_FILE": ""}  # Git treats a missing index as an empty one
    for entry in run_ls_files(directory, "-t", "--stage", "--others", "--exclude-standard", *arguments, env=env):
        path = entry[2:] if entry.startswith(b"?") else entry.partition(b"\t")[2]
        if path.startswith(b".jj/") or b"/.jj/" in path:
            continue
        if path.endswith(b"/") or entry.startswith(_SUBMODULE_MODE, 2):
            yield path.rstrip(b"/"), EntryKind.REPOSITORY
        elif entry.startswith(b"S"):
            yield path, EntryKind.SPARSE_FILE
        else:
            yield path, EntryKind.FILE


def list_gitlinks(directory: Path) -> set[bytes]:
    """Return the paths of the submodules that the index records in `directory`. Raise `YakError` if Git fails."""
    entries = run_ls_files(directory, "--stage")
    return {entry.partition(b"\t")[2] for entry in entries if entry.startswith(_SUBMODULE_MODE)}


def select_ignored_paths(directory: Path, paths: Collection[str], *, read_index: bool = True) -> list[str]:
    """Return those of the relative `paths` that Git ignores in `directory`; none outside a repository. Blocks.

    Without `read_index`, no file counts as tracked.
    """
    if not paths:
        return []
    options = () if read_index else ("--no-index",)
    request = os.fsencode("".join(f"./{path}\0" for path in paths))  # a leading `:` would be pathspec magic
    output = run_git(directory, "check-ignore", "-z", "--stdin", *options, stdin=request).stdout
    return [path.removeprefix("./") for path in os.fsdecode(output).split("\0")[:-1]]


def run_ls_files(directory: Path, *arguments: str, env: Mapping[str, str] = {}) -> list[bytes]:
    """Return the entries that `git ls-files ARGUMENTS` prints. Raise `YakError` if Git fails."""
    return run_git_checked(directory, "ls-files", "-z", *arguments, env=env).split(b"\0")[:-1]
