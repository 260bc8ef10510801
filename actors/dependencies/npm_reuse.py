"""Copies the user's `node_modules` into a worktree if it is what `npm ci` would install, which takes far longer."""

import os
import shutil
from pathlib import Path
from typing import Any

from yak.actors.checks.baselines.environment_hash import is_cache
from yak.actors.checks.definitions.manifests import read_table
from yak.actors.dependencies.installs import NPM_OPTIONS
from yak.wire.state.disk_space import require_free_space

_INSTALLED_LOCK = "node_modules/.package-lock.json"
"""npm's record of the installed packages, which it writes last."""
_IDENTITY_KEYS = ("version", "integrity", "link")


class _ModifiedPackageError(OSError):
    """An installed file is not as npm left it, or is a link that leads out of the project."""


def reuse_node_modules(source: Path, target: Path, lock_file: str) -> str | None:
    """Copy the packages of the project `source` to the project `target`, and return the command that completes them.

    Return None, with nothing copied, unless they match the `lock_file` of `target` and are unmodified. Blocks.
    """
    locked = read_locked_packages(target / lock_file)
    installed = read_locked_packages(source / _INSTALLED_LOCK)
    if not installed or not _matches_lock(installed, locked):
        return None
    directories = {name.partition("node_modules/")[0] + "node_modules" for name in installed if "node_modules/" in name}
    if not all(_is_vacant(target, directory) for directory in directories):
        return None
    try:
        installed_ns = (source / _INSTALLED_LOCK).stat().st_ctime_ns
        for directory in directories:
            _copy_packages(str(source), str(target), directory, installed_ns)
        os.utime(target / _INSTALLED_LOCK)  # npm trusts it only if no package is newer
    except OSError:
        for directory in directories:
            shutil.rmtree(target / directory, ignore_errors=True)
        return None
    # This runs the project's own lifecycle scripts. A dependency's may generate code from the project's files.
    command = f"npm install --no-save {NPM_OPTIONS}"
    has_scripts = any(package.get("hasInstallScript") for package in installed.values())
    return f"npm rebuild && {command}" if has_scripts else command


def read_locked_packages(lock_file: Path) -> dict[str, dict[str, Any]]:
    """Return the dependencies in npm's `lock_file`, by path. Blocks."""
    packages = read_table(lock_file, "packages")
    return {name: package for name, package in packages.items() if name and isinstance(package, dict)}


def _matches_lock(installed: dict[str, dict[str, Any]], locked: dict[str, dict[str, Any]]) -> bool:
    if any(name not in installed and not package.get("optional") for name, package in locked.items()):
        return False
    for name, package in installed.items():
        # A package without a checksum, such as one from Git, is identified by its source.
        keys = _IDENTITY_KEYS if "integrity" in package else (*_IDENTITY_KEYS, "resolved")
        if name not in locked or any(package.get(key) != locked[name].get(key) for key in keys):
            return False
    return True


def _is_vacant(project: Path, directory: str) -> bool:
    """Return whether `directory` does not exist and would be inside `project`."""
    path = project / directory
    return not os.path.lexists(path) and path.resolve().is_relative_to(project.resolve())


def _copy_packages(source: str, target: str, directory: str, installed_ns: int) -> None:
    os.mkdir(f"{target}/{directory}")
    for entry in list(os.scandir(f"{source}/{directory}")):
        path = f"{directory}/{entry.name}"
        if entry.name.startswith((".", "__")) and is_cache(os.fsencode(entry.path)):
            continue
        if entry.is_symlink():
            link_target = os.readlink(entry.path)
            if os.path.normpath(os.path.join(directory, link_target)).startswith(("/", "..")):
                raise _ModifiedPackageError(path)
            os.symlink(link_target, f"{target}/{path}")
        elif entry.is_dir():
            _copy_packages(source, target, path, installed_ns)
        else:
            require_free_space(target, entry.stat().st_size)
            shutil.copyfile(entry.path, f"{target}/{path}")  # not a hard link, through which a task could edit it
        stat_result = entry.stat(follow_symlinks=False)
        if stat_result.st_ctime_ns > installed_ns:
            raise _ModifiedPackageError(path)
        if entry.is_file(follow_symlinks=False) and stat_result.st_mode & 0o111:
            os.chmod(f"{target}/{path}", stat_result.st_mode)
