"""Writes the files of a commit to a directory that another agent may read."""

from pathlib import Path
from tempfile import TemporaryDirectory

from yak.actors.changes.export import remove_private_files
from yak.actors.changes.git.checkout_space import require_checkout_space
from yak.wire.system.git import run_git_checked


def export_commit(workspace: Path, commit: str, target: Path) -> None:
    """Write the files of `commit` to `target`, except credential files and symlinks that lead out of it. Blocks."""
    target.mkdir(exist_ok=True)
    require_checkout_space(workspace, commit, target)
    with TemporaryDirectory(dir=target.parent) as index_directory:
        env = {"GIT_INDEX_FILE": f"{index_directory}/index"}
        run_git_checked(workspace, "-c", "core.splitIndex=false", "read-tree", commit, env=env)
        run_git_checked(workspace, "checkout-index", "--all", "--force", f"--prefix={target}/", env=env)
    remove_private_files(target)
