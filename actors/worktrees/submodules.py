"""Initializes a worktree's submodules from the user's copies, without a network."""

import os
import shutil
from pathlib import Path

from yak.actors.changes.git.repository import get_git_directories, query_git
from yak.actors.worktrees.git_worktree import populate_tree
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.receipts import REASON_OUTPUT_SEPARATOR
from yak.wire.state.files import delete_directory
from yak.wire.system.git import run_git
from yak.wire.system.git_listing import run_ls_files
from yak.wire.system.workspace_files import is_checkout

_SUBMODULE_MODE = "160000"


def initialize_submodules(workspace: Path, tree: Path, *, is_clean: bool) -> list[str]:
    """Clone each submodule of `tree` that is checked out in `workspace`, recursively, and return warnings. Blocks.

    With `is_clean` a submodule is at its recorded commit. Otherwise it has the user's HEAD, index and files.
    """
    if not (tree / ".gitmodules").exists():
        return []
    warnings = []
    for name, commit in _list_submodules(tree).items():
        source = workspace / name
        target = tree / name
        if target.resolve() != tree.resolve() / name or not target.is_dir() or any(target.iterdir()):
            continue
        if not is_checkout(source):
            warnings.append(f"The submodule {name} is empty: run `git submodule update --init` in your own checkout.")
            continue
        try:
            _clone_submodule(source, target, commit if is_clean else "")
            warnings += initialize_submodules(source, target, is_clean=is_clean)
        except YakError as error:
            delete_directory(target)
            target.mkdir()
            warnings.append(f"The submodule {name} is empty.{REASON_OUTPUT_SEPARATOR}{error.message}")
    return warnings


def _list_submodules(tree: Path) -> dict[str, str]:
    """Return the commit that the index records for each submodule, by path."""
    entries = run_ls_files(tree, "--stage")
    fields = (os.fsdecode(entry).replace("\t", " ", 1).split(" ", 3) for entry in entries)
    return {path: commit for mode, commit, _, path in fields if mode == _SUBMODULE_MODE}


def _clone_submodule(source: Path, target: Path, commit: str) -> None:
    """Make `target` a repository that borrows the objects of `source`: at `commit`, or with none a copy of it."""
    if commit and run_git(source, "cat-file", "-e", commit).returncode:
        raise YakError(ErrorCode.NOT_FOUND, f"Its commit {commit[:12]} is not local: run `git fetch` in {source}.")
    directories = get_git_directories(source)
    object_format = query_git(source, "rev-parse", "--show-object-format")
    query_git(target, "init", "--quiet", "--template=", f"--object-format={object_format}")
    git_directory = target / ".git"
    (git_directory / "objects/info/alternates").write_bytes(os.fsencode(directories.common / "objects") + b"\n")
    for name in "shallow", "info/exclude":
        if (directories.common / name).is_file():
            (git_directory / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(directories.common / name, git_directory / name)
    # Builds derive versions from tags. No remote is configured, so no push can reach the user's copy.
    tags = run_git(source, "for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags").stdout
    run_git(target, "update-ref", "--stdin", stdin=tags)
    query_git(target, "update-ref", "--no-deref", "HEAD", commit or query_git(source, "rev-parse", "HEAD"))
    populate_tree(source, target, is_clean=bool(commit))
