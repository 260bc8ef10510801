"""Adds, populates and removes a detached Git worktree."""

import os
import shlex
import shutil
import stat
import threading
from pathlib import Path

from yak.actors.changes.git.checkout_space import require_checkout_space
from yak.actors.changes.git.repository import get_git_directories, query_git
from yak.actors.worktrees.isolation import remove_unused_directories
from yak.wire.errors import ErrorCode, YakError
from yak.wire.state.disk_space import copy_file
from yak.wire.system.git import run_git
from yak.wire.system.git_listing import iter_git_entries
from yak.wire.system.git_worktrees import write_git_file
from yak.wire.system.workspace_files import is_checkout

_REGISTRATION_LOCK = threading.Lock()
"""`git worktree` can fail when it reads an entry that another has half written."""


def resolve_start_commit(workspace: Path, base_ref: str) -> str:
    """Return the commit that `base_ref` names, or with none that of HEAD.

    Raise `YakError` if there is none, or if `workspace` is not the top level of a repository.
    """
    cause = "is not the top of a Git repository"
    hint = "Run `git init` and commit there"
    if is_checkout(workspace):
        revision = f"{base_ref or 'HEAD'}^{{commit}}"
        completed_process = run_git(workspace, "rev-parse", "--verify", "--quiet", "--end-of-options", revision)
        if (commit := completed_process.stdout.decode().strip()).isalnum():  # `^REF` is printed with its `^`
            return commit
        query_git(workspace, "rev-parse", "--git-dir")  # raises the cause if Git refuses the repository
        if base_ref:
            raise YakError(ErrorCode.NOT_FOUND, f"The base {base_ref!r} is not a branch, tag or commit of {workspace}.")
        cause = "has no commit"
        hint = "Commit once"
    raise YakError(ErrorCode.MISCONFIGURED, f"{workspace} {cause}, so it can't have a worktree. {hint}, or use none.")


def add_worktree(workspace: Path, directory: Path, commit: str, *, is_clean: bool) -> None:
    """Create a worktree at `directory` whose HEAD is `commit`.

    With `is_clean` it is a checkout of `commit`. Otherwise the index and the current files of `workspace` are copied,
    so no filter runs and no line ending changes.
    """
    _register_empty_worktree(workspace, directory, commit)
    populate_tree(workspace, directory, is_clean=is_clean)


def register_existing_tree(workspace: Path, tree: Path, commit: str) -> None:
    """Make `tree` a worktree of `workspace` whose HEAD and index are `commit`, and leave its files unchanged."""
    empty_tree = tree.with_name("registration")  # Git registers only an empty directory
    shutil.rmtree(empty_tree, ignore_errors=True)
    _register_empty_worktree(workspace, empty_tree, commit)
    query_git(empty_tree, "read-tree", "HEAD")
    git_directory = get_git_directories(empty_tree).per_worktree
    register_tree_path(git_directory, tree)
    write_git_file(tree, git_directory)
    shutil.rmtree(empty_tree)


def register_tree_path(git_directory: Path, tree: Path) -> None:
    """Record `tree` as the working tree of `git_directory`, which `git worktree prune` then keeps."""
    with _REGISTRATION_LOCK:
        (git_directory / "gitdir").write_bytes(os.fsencode(tree.resolve() / ".git") + b"\n")


def populate_tree(workspace: Path, directory: Path, *, is_clean: bool) -> None:
    """Write the index and the files of the empty working tree `directory`, as `add_worktree` describes."""
    workspace_git_directory = get_git_directories(workspace).per_worktree
    worktree_git_directory = get_git_directories(directory).per_worktree
    # git-crypt looks for its keys in each worktree's own Git directory.
    if (workspace_git_directory / "git-crypt").exists():
        (worktree_git_directory / "git-crypt").symlink_to(workspace_git_directory / "git-crypt")
    if is_clean:
        require_checkout_space(directory, "HEAD", directory)
        _check_out_head(directory, worktree_git_directory / "git-crypt" / "keys")
        return
    for index in *workspace_git_directory.glob("index"), *workspace_git_directory.glob("sharedindex.*"):
        shutil.copy2(index, worktree_git_directory)
    _copy_files(workspace, directory)


def unregister_worktree(workspace: Path, tree: Path) -> None:
    """Unregister the worktree that was at `tree`. `git worktree prune` would unregister the user's too."""
    with _REGISTRATION_LOCK:
        run_git(workspace, "worktree", "remove", "--force", "--force", str(tree))  # it may never have been registered
        if is_checkout(workspace):
            remove_unused_directories(workspace)


def _register_empty_worktree(workspace: Path, directory: Path, commit: str) -> None:
    directory.mkdir(parents=True)
    with _REGISTRATION_LOCK:  # the second `--force` replaces a registration whose directory is gone
        options = ("--detach", "--no-checkout", "--force", "--force")
        # A relative path would upgrade the repository's format, and break when it or the state directory moves.
        settings = ("-c", "core.logAllRefUpdates=true", "-c", "worktree.useRelativePaths=false")
        query_git(workspace, *settings, "worktree", "add", *options, str(directory), commit)


def _check_out_head(directory: Path, key_directory: Path) -> None:
    """Write the index and the files of HEAD, through Git LFS, git-crypt and the user's global filters.

    The git-crypt commands are derived from the keys in `key_directory`: a repository's own commands never run.
    """
    options = ["-c", "lfs.skipDownloadErrors=true"]
    for key_file in key_directory.glob("*"):
        suffix = "" if key_file.name == "default" else f"-{key_file.name}"
        command = shlex.join(["git-crypt", "smudge", f"--key-name={key_file.name}"]) if suffix else "git-crypt smudge"
        options += ["-c", f"filter.git-crypt{suffix}.smudge={command}"]
        options += ["-c", f"filter.git-crypt{suffix}.required=true"]
    env = {"GIT_NO_LAZY_FETCH": "0"}  # a partial clone may lack the blobs of another commit
    arguments = (*options, "read-tree", "--reset", "-u", "HEAD")
    completed_process = run_git(directory, *arguments, env=env, timeout=600, user_programs=True)
    if completed_process.returncode:
        stderr = completed_process.stderr.decode(errors="replace").strip()
        raise YakError(ErrorCode.WORK_FAILED, f"The base could not be checked out: {stderr}")


def _copy_files(source: Path, target: Path) -> None:
    resolved_source = source.resolve()
    for name in dict.fromkeys(os.fsdecode(path) for path, _ in iter_git_entries(source)):
        source_path = resolved_source / name
        target_path = target / name
        try:
            mode = source_path.lstat().st_mode
            if source_path.parent.resolve() != source_path.parent:
                continue  # a symlink has replaced a tracked directory
            target_path.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISDIR(mode):
                target_path.mkdir(exist_ok=True)
            elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                copy_file(source_path, target_path)
        except FileNotFoundError, NotADirectoryError:
            continue  # tracked, and deleted
