"""Copies into a worktree the ignored files that it needs, such as those that `.worktreeinclude` names."""

import os
from collections.abc import Iterable
from pathlib import Path

from yak.wire.state.disk_space import copy_file
from yak.wire.system.git_listing import run_ls_files, select_ignored_paths
from yak.wire.system.python_environments import is_virtual_environment

INCLUDE_FILE = ".worktreeinclude"
MAX_INCLUDED_BYTES = 1 << 30
MAX_INCLUDED_FILE_COUNT = 100_000


def copy_included_files(workspace: Path, tree: Path) -> list[str]:
    """Copy the ignored files that match the workspace's `.worktreeinclude` to `tree`. Return warnings. Blocks."""
    if not (workspace / INCLUDE_FILE).is_file():
        return []
    entries = run_ls_files(workspace, "--others", "--ignored", f"--exclude-from={INCLUDE_FILE}")
    if len(entries) > MAX_INCLUDED_FILE_COUNT:
        return [f"{INCLUDE_FILE} was not applied: it matches more than {MAX_INCLUDED_FILE_COUNT:,} files."]
    names = [os.fsdecode(entry) for entry in entries if not entry.endswith(b"/")]
    # The scripts and editable installs of a virtual environment name the user's tree.
    parents = {str(parent) for name in names for parent in Path(name).parents[:-1]}
    environments = tuple(f"{parent}/" for parent in parents if is_virtual_environment(workspace / parent))
    names = list_absent_ignored_files(tree, (name for name in names if not name.startswith(environments)))
    total_bytes = sum(os.path.getsize(workspace / name) for name in names if os.path.isfile(workspace / name))
    if total_bytes > MAX_INCLUDED_BYTES:
        return [f"{INCLUDE_FILE} was not applied: its files have more than {MAX_INCLUDED_BYTES >> 30} GiB."]
    warnings = []
    for name in names:
        try:
            copy_local_file(workspace, tree, name)
        except OSError as error:
            warnings.append(f"{name}, which {INCLUDE_FILE} matches, was not copied: {error.strerror}.")
    return warnings


def list_absent_ignored_files(tree: Path, names: Iterable[str]) -> list[str]:
    """Return those of `names` that `tree` lacks and would ignore, so that no patch or commit can include a copy."""
    root = tree.resolve()
    absent_names = [
        name
        for name in dict.fromkeys(names)
        if not os.path.lexists(root / name) and (root / name).parent.resolve() == (root / name).parent
    ]
    return select_ignored_paths(tree, absent_names, read_index=False)


def copy_local_file(workspace: Path, tree: Path, name: str) -> None:
    """Copy the file or link `name`. No copy of a link lets a write in `tree` reach `workspace` or another file."""
    source = workspace / name
    target = tree / name
    target.parent.mkdir(parents=True, exist_ok=True)
    real_source = Path(os.path.realpath(source))
    is_internal = real_source.is_relative_to(workspace.resolve())
    if source.is_symlink() and is_internal and (source.is_dir() or source.parent.name == ".bin"):
        target.symlink_to(get_relative_target(workspace, name))  # a script finds its modules from its real path
    elif source.is_file():
        copy_file(source, target, follow_symlinks=True)
    elif source.is_dir() and not (source.name == "node_modules" or is_virtual_environment(source)):
        target.symlink_to(real_source)


def get_relative_target(workspace: Path, name: str) -> str:
    """Return the path to which the link `name` finally resolves, relative to its directory."""
    path = workspace / name
    return os.path.relpath(os.path.realpath(path), os.path.realpath(path.parent))
