"""Gives a worktree its own refs, and so its own stash, while it shares the repository's objects.

Git has one `refs/stash` for each common directory. The worktree's `commondir` file therefore names a private one,
`.git/yakd/ID`, which links to everything in the repository's except the refs. The worktree stays registered, so the
user's `git gc` keeps its commits.
"""

import os
import shutil
from pathlib import Path

from yak.actors.changes.git.repository import PRIVATE_NAMESPACE, GitDirectories, get_git_directories
from yak.wire.errors import YakError
from yak.wire.system.git import run_git, run_git_checked
from yak.wire.system.git_refs import list_refs

_SHARED_ENTRIES = ("objects", "worktrees", "hooks", "info", "rr-cache", "annex", "svn")
_CONFIG = """\
[lfs]
	storage = ../../lfs
[include]
	path = ../../config
[core]
	logAllRefUpdates = true
[extensions]
	preciousObjects = true
[gc]
	auto = 0
[maintenance]
	auto = false
"""
"""`preciousObjects` forbids pruning, which would delete the objects that only the user's refs reach."""


def create_common_directory(workspace: Path, directories: GitDirectories) -> Path:
    """Create and return a private common directory, without refs, for the linked worktree with `directories`."""
    private_directory = directories.common / PRIVATE_NAMESPACE / directories.per_worktree.name
    shutil.rmtree(private_directory, ignore_errors=True)
    private_directory.mkdir(parents=True)
    if b"extensions" in (directories.common / "config").read_bytes().lower():
        _initialize_with_extensions(workspace, directories, private_directory)
    else:
        for name in ("refs/heads", "refs/tags"):
            (private_directory / name).mkdir(parents=True)
        (private_directory / "HEAD").write_text(f"ref: refs/heads/{PRIVATE_NAMESPACE}-none\n")
        (private_directory / "config").write_text(f"{_CONFIG}[core]\n\trepositoryFormatVersion = 0\n")
    for name in (*_SHARED_ENTRIES, "shallow"):
        if name == "shallow" or (directories.common / name).exists():  # Git creates `shallow` through its link
            (private_directory / name).symlink_to(f"../../{name}")
    return private_directory


def _initialize_with_extensions(workspace: Path, directories: GitDirectories, private_directory: Path) -> None:
    """Make `private_directory` a Git directory with the repository's object format and ref storage, and no objects."""
    # Git reads the repository's format without following `include.path`.
    pattern = r"^(core\.repositoryformatversion|extensions\..*)$"
    output = run_git(workspace, "config", "-z", "--file", str(directories.common / "config"), "--get-regexp", pattern)
    entries = (entry.partition("\n") for entry in os.fsdecode(output.stdout).split("\0")[:-1])
    settings = {key: value or "true" for key, _, value in entries}
    ref_format = settings.get("extensions.refstorage", "files").partition(":")[0]
    if "extensions.refstorage" in settings:
        settings["extensions.refstorage"] = ref_format  # without the path of the user's refs
    env = {
        "GIT_DIR": str(private_directory),
        "GIT_DEFAULT_HASH": settings.get("extensions.objectformat", "sha1"),
        "GIT_DEFAULT_REF_FORMAT": ref_format,
    }
    run_git_checked(private_directory, "init", "--bare", "--template=", env=env)
    shutil.rmtree(private_directory / "objects")
    (private_directory / "config").write_text(_CONFIG)
    for key, value in ({"core.repositoryformatversion": "0"} | settings).items():
        run_git_checked(workspace, "config", "--file", str(private_directory / "config"), key, value)


def activate_common_directory(directories: GitDirectories, private_directory: Path) -> None:
    """Switch the worktree to the common directory `private_directory`, atomically."""
    temporary_path = directories.per_worktree / "commondir.new"
    temporary_path.write_bytes(os.fsencode(os.path.relpath(private_directory, directories.per_worktree)) + b"\n")
    temporary_path.replace(directories.per_worktree / "commondir")


def list_git_paths(directory: Path, workspace: Path) -> tuple[list[Path], list[Path]]:
    """Return the paths that Git must read, and those that it must write, in an isolated worktree of `workspace`.

    The latter start with its own and its private common Git directory.
    """
    try:
        directories = get_git_directories(directory)
        repository = directories.common.parent.parent
        # A command in `directory` can make its `.git` file name any other directory.
        if not (directories.is_isolated and repository == get_git_directories(workspace).common):
            return [], []
    except YakError:
        return [], []
    shared = [path for name in ("objects", "lfs", "rr-cache") if (path := repository / name).exists()]
    return [repository], [directories.per_worktree, directories.common, *shared]


def remove_unused_directories(workspace: Path) -> None:
    """Delete the private common directories, and the protecting refs, of worktrees that are no longer registered."""
    common = get_git_directories(workspace).common
    for private_directory in (common / PRIVATE_NAMESPACE).glob("*/"):
        if not (common / "worktrees" / private_directory.name).exists():
            prefix = f"refs/{PRIVATE_NAMESPACE}/{private_directory.name}/"
            if deletions := b"".join(b"delete %b\n" % name for name in list_refs(workspace, prefix)):
                run_git_checked(workspace, "update-ref", "--stdin", stdin=deletions)
            shutil.rmtree(private_directory, ignore_errors=True)
