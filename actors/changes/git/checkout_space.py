"""Refuses a checkout that would fill the disk."""

from pathlib import Path

from yak.wire.state.disk_space import has_free_space, require_free_space
from yak.wire.system.git import run_git

_UNMEASURED_BYTES = 16 << 30
"""With this much free space, a checkout is not worth the Git process that measures it."""
_BLOCK_BYTES = 4096


def require_checkout_space(repository: Path, commit: str, target: Path) -> None:
    """Raise `OSError` if the files of `commit` would leave too little space in the directory `target`. Blocks.

    An LFS file counts as its pointer, and a blob that a partial clone lacks as empty.
    """
    if has_free_space(target, _UNMEASURED_BYTES):
        return
    sizes = run_git(repository, "ls-tree", "-r", "--format=%(objectsize)", commit).stdout.split()
    require_free_space(target, sum(int(size) + _BLOCK_BYTES for size in sizes if size.isdigit()))
