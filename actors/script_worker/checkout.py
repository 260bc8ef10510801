"""A checkout with its own index, HEAD, refs and settings, which shares the objects of the user's repository.

It is not a registered worktree, and is written without Git, because Git processes dominate the time of a small script.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from yak.actors.changes.file_listing import EXCLUDED_PATTERNS
from yak.actors.changes.git.checkout_space import require_checkout_space
from yak.actors.redaction.credentials import is_credential
from yak.wire.errors import YakError
from yak.wire.state.script_checkouts import CheckoutPaths
from yak.wire.system.git import run_git_checked

_SHARED_ENTRIES = ("objects", "hooks", "shallow")
_COPIED_ENTRIES = ("refs/heads", "refs/tags", "refs/remotes", "packed-refs", "info/attributes", "info/exclude")
"""Loose refs come before `packed-refs`, so that a concurrent `git pack-refs` hides none."""
_CONFIG = """\
[include]
	path = ../config
[core]
	repositoryFormatVersion = 0
[lfs]
	storage = ../lfs
[extensions]
	preciousObjects = true
[gc]
	auto = 0
[maintenance]
	auto = false
"""
"""`preciousObjects` forbids pruning, which would delete the objects that only the user's index and reflogs reach."""
_SUBMODULE_MODE = b"160000"


class StagedChange(NamedTuple):
    """One changed file. A blob id is empty where the file does not exist."""

    path: bytes
    old_path: bytes
    """The same as `path` unless the file was renamed."""
    old_blob: str
    new_blob: str

    @property
    def is_new_credential(self) -> bool:
        """Whether it is a credential file that the base does not have, which is never committed."""
        return (not self.old_blob or self.old_path != self.path) and is_credential(os.fsdecode(self.path))


def create_checkout(paths: CheckoutPaths, commit: str) -> None:
    """Check out `commit` at `paths`, with a copy of the repository's refs. Blocks."""
    git_directory = paths.git_directory
    paths.tree.parent.mkdir(0o700, parents=True, exist_ok=True)
    require_checkout_space(git_directory.parent.parent, commit, paths.tree.parent)
    paths.tree.mkdir()
    for directory in (git_directory, git_directory / "refs", git_directory / "info"):
        directory.mkdir()
    (git_directory / "config").write_text(_CONFIG)
    (git_directory / "HEAD").write_text(f"{commit}\n")
    for name in _SHARED_ENTRIES:
        (git_directory / name).symlink_to(f"../{name}")
    for name in _COPIED_ENTRIES:
        _copy_entry(f"{git_directory.parent}/{name}", f"{git_directory}/{name}")
    (paths.tree / ".git").write_bytes(b"gitdir: %b\n" % bytes(git_directory))
    run_checkout_git(paths, "-c", "lfs.skipDownloadErrors=true", "read-tree", "--reset", "-u", commit)


def stage_changes(paths: CheckoutPaths, commit: str) -> list[StagedChange]:
    """Stage every difference from `commit` but ignored files and caches, and return it. HEAD is then `commit`.

    A nested repository is neither staged nor returned. A new credential file is only returned. Blocks.
    """
    _restore_file(paths.git_directory / "HEAD", f"{commit}\n")  # the script may have committed, or switched branch
    _restore_file(paths.git_directory / "config", _CONFIG)  # the script's `git config` must not change the commit
    with (paths.git_directory / "info/exclude").open("a") as exclude_file:
        exclude_file.write("\n".join(("", *EXCLUDED_PATTERNS, "")))
    _add_all_files(paths)
    output = run_checkout_git(paths, "diff-index", "--cached", "--find-renames", "--raw", "-z", commit)
    fields = iter(output.split(b"\0")[:-1])
    changes = []
    for header in fields:
        _, new_mode, *blobs, status = header.split()
        old_path = next(fields)
        path = next(fields) if status.startswith(b"R") else old_path
        old_blob, new_blob = (blob.decode() if blob.strip(b"0") else "" for blob in blobs)
        change = StagedChange(path, old_path, old_blob, new_blob)
        is_nested_repository = new_mode == _SUBMODULE_MODE and not old_blob
        if is_nested_repository or change.is_new_credential:
            run_checkout_git(paths, "update-index", "--force-remove", "--", os.fsdecode(path))
        if not is_nested_repository:
            changes.append(change)
    return sorted(changes)


def read_head(paths: CheckoutPaths) -> str:
    """Return the commit of the checkout's detached HEAD."""
    return (paths.git_directory / "HEAD").read_text().strip()


def run_checkout_git(paths: CheckoutPaths, *arguments: str) -> bytes:
    """Run Git in the checkout with no hooks, and return its stdout. Filters run, since all are the user's own."""
    return run_git_checked(paths.tree, *arguments, env={"GIT_DIR": str(paths.git_directory)})


def _add_all_files(paths: CheckoutPaths) -> None:
    """Run `git add --all`. A nested repository with no commit makes it fail, so a second attempt excludes those."""
    try:
        run_checkout_git(paths, "add", "--all")
    except YakError:
        untracked_paths = run_checkout_git(paths, "ls-files", "--others", "--exclude-standard", "-z").split(b"\0")
        exclusions = [f":(exclude,literal){os.fsdecode(path)}" for path in untracked_paths if path.endswith(b"/")]
        run_checkout_git(paths, "add", "--all", "--", ".", *exclusions)


def _restore_file(path: Path, text: str) -> None:
    """Write `text` to `path` unless it is there already, since ext4 flushes a file that is truncated and rewritten."""
    with suppress(FileNotFoundError):
        if path.read_bytes() == text.encode():
            return
    path.write_text(text)


def _copy_entry(source: str, target: str) -> None:
    """Copy the file or directory `source` if it exists, without Git's lock files."""
    with suppress(FileNotFoundError):
        if os.path.isdir(source):
            for index, name in enumerate(os.listdir(source)):
                if index == 0:
                    os.mkdir(target)
                _copy_entry(f"{source}/{name}", f"{target}/{name}")
        elif not source.endswith(".lock"):
            shutil.copyfile(source, target)
