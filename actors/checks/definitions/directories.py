"""Walks a project's directories and finds its virtual environment and its installed Node packages."""

from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from yak.wire.system.workspace_files import EXCLUDED_DIRECTORIES

VENV_NAMES = (".venv", "venv")

_DEPENDENCY_DIRECTORIES = EXCLUDED_DIRECTORIES | {"vendor"}


def walk_project(
    directory: Path, excluded_names: Collection[str], max_count: int
) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Walk at most `max_count` directories as `Path.walk` does, with sorted names.

    Skip hidden directories, dependencies, caches and `excluded_names`.
    """
    for parent, children, files in islice(directory.walk(), max_count):
        children[:] = sorted(
            name
            for name in children
            if not (name.startswith((".", "__py")) or name in _DEPENDENCY_DIRECTORIES or name in excluded_names)
        )
        yield parent, children, sorted(files)


def find_venv(directory: Path) -> Path | None:
    """Return the virtual environment directly in `directory`, or None."""
    return next((directory / name for name in VENV_NAMES if (directory / name / "bin/python").exists()), None)


def resolve_package(directory: Path, name: str) -> Path | None:
    """Return the real directory of the package `name`, as Node.js finds it from `directory`."""
    candidates = (parent / "node_modules" / name for parent in (directory, *directory.parents))
    return next((candidate.resolve() for candidate in candidates if candidate.is_dir()), None)
