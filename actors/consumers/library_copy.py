"""Writes one version of a library into a private copy. Functions block."""

import os
import shutil
from pathlib import Path

from yak.wire.state.disk_space import require_free_space


def remove_path(path: Path) -> None:
    """Delete the file, link or directory at `path`, if there is one."""
    if path.is_dir(follow_symlinks=False):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def merge_export(export: Path, destination: Path) -> None:
    """Copy the files of `export` over those of `destination`, with new modification times and through no link."""
    for source in export.iterdir():
        target = destination / source.name
        if source.name == ".git":
            continue
        if source.is_dir(follow_symlinks=False):
            if not target.is_dir(follow_symlinks=False):
                remove_path(target)
                target.mkdir()
            merge_export(source, target)
            continue
        remove_path(target)
        if source.is_symlink():
            target.symlink_to(os.readlink(source))
        else:
            require_free_space(destination, source.stat().st_size)
            shutil.copy(source, target)
