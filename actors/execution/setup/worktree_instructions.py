"""Gives a worktree the instructions, skills and custom agents that are ignored or linked in the workspace."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from yak.actors.backends.instructions.files import IMPORT_PATTERN, read_instruction_signatures
from yak.actors.backends.instructions.paths import is_unsafe_path
from yak.actors.checks.definitions.manifests import read_script
from yak.actors.worktrees.local_files import copy_local_file, get_relative_target, list_absent_ignored_files
from yak.wire.system.git import run_git
from yak.wire.system.git_listing import run_ls_files

MAX_FILE_COUNT = 2000

_NESTED_PATTERNS = tuple(f":(glob)**/{name}" for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md", "CLAUDE.local.md"))


def copy_instruction_files(workspace: Path, tree: Path) -> None:
    """Make each instruction file that `workspace` would load resolve inside `tree` too. Blocks.

    Only ignored files are copied, so a clean checkout gets none of the user's unfinished work.
    """
    workspace = workspace.resolve()
    links: set[str] = set()
    files = []
    for name in _list_instruction_files(workspace):
        links.update(_iter_links(workspace, name))
        files.append(os.path.relpath(os.path.realpath(workspace / name), workspace))
    new_links = list_absent_ignored_files(tree, links)
    for name in list_absent_ignored_files(tree, files):
        with suppress(OSError):
            copy_local_file(workspace, tree, name)
    for name in sorted(links):
        link = tree / name
        if name not in new_links:
            is_same_link = link.is_symlink() and link.readlink() == (workspace / name).readlink()
            if not is_same_link or link.parent.resolve() != tree.resolve() / os.path.dirname(name):
                continue
            if link.exists() and not is_unsafe_path(tree, name):
                continue
            link.unlink()
            run_git(tree, "update-index", "--assume-unchanged", "--", name)  # so that no commit has the new target
        with suppress(OSError):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(get_relative_target(workspace, name))


def _list_instruction_files(workspace: Path) -> list[str]:
    """Return the instruction files, the files that they import and those of each skill, without the unsafe ones."""
    nested_names = map(os.fsdecode, run_ls_files(workspace, "--cached", "--others", "--directory", *_NESTED_PATTERNS))
    pending = [os.path.relpath(path, workspace) for path in read_instruction_signatures(workspace, (), nested_names)]
    names: dict[str, None] = {}
    while pending and len(names) < MAX_FILE_COUNT:
        name = pending.pop()
        path = workspace / name
        if name in names or name.startswith(("../", "/", ".git/")):
            continue
        if not os.path.isfile(path) or is_unsafe_path(workspace, name):
            continue
        names[name] = None
        related_paths = []
        if name.lower().endswith(".md"):
            parents = {path.parent, path.resolve().parent}
            related_paths += [parent / word for word in IMPORT_PATTERN.findall(read_script(path)) for parent in parents]
        if name.endswith("/SKILL.md"):
            related_paths += [parent / file for parent, _, files in path.parent.walk() for file in files]
        pending += [os.path.relpath(related_path, workspace) for related_path in related_paths]
    return list(names)


def _iter_links(workspace: Path, name: str) -> Iterator[str]:
    """Yield the links through which `name` resolves, each by its path without links."""
    for prefix in Path(name), *Path(name).parents[:-1]:
        link = (workspace / prefix).parent.resolve() / prefix.name
        if link.is_symlink() and link.is_relative_to(workspace) and link.resolve().is_relative_to(workspace):
            yield str(link.relative_to(workspace))
