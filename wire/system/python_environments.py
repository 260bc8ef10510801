"""Finds the Python environments of a toolchain, and the projects that they belong to."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from yak.wire.system.workspace_files import is_checkout

PROJECT_ENVIRONMENT_NAMES = (".venv", "venv")
_FINDER_MAPPING = re.compile(r"(?m)^MAPPING\b.*")
"""The line of a setuptools import hook that maps each package to its directory."""


def list_environments(variables: Mapping[str, str]) -> list[Path]:
    """Return the virtual and Conda environments on the `PATH` of `variables`, in order. Conda's base is not one."""
    prefixes = (
        os.path.dirname(entry.rstrip("/")) or "/" for entry in os.get_exec_path(variables) if os.path.isabs(entry)
    )
    return [
        Path(prefix)
        for prefix in dict.fromkeys(prefixes)
        if is_virtual_environment(prefix)
        or (os.path.isdir(f"{prefix}/conda-meta") and not os.path.isdir(f"{prefix}/condabin"))
    ]


def is_virtual_environment(prefix: str | Path) -> bool:
    """Return whether `prefix` is the root of a virtual environment."""
    return os.path.isfile(f"{prefix}/pyvenv.cfg")


def find_project_root(path: Path) -> Path | None:
    """Return the innermost checkout that contains `path`, or None.

    The home directory and a tool's own checkout, such as `~/.pyenv` or Homebrew's, are not projects.
    """
    home = Path(os.path.realpath(os.path.expanduser("~")))
    for directory in path, *path.parents:
        if home.is_relative_to(directory):
            break
        if is_checkout(directory):
            is_tool = directory.name.startswith(".") or os.path.isdir(directory / "Cellar")
            return None if is_tool else directory
    return None


def find_owners(prefix: Path, terminal_project: Path | None) -> list[Path]:
    """Return directories of the projects that the environment `prefix` belongs to; empty if nothing tells.

    The evidence is, in order: its location, the project in which it is active, and its editable installs.
    """
    if root := find_project_root(prefix):
        return [root]
    if prefix.name in PROJECT_ENVIRONMENT_NAMES and prefix.parent != Path(os.path.realpath(os.path.expanduser("~"))):
        return [prefix.parent]
    return [terminal_project] if terminal_project else list_editable_directories(prefix)


def list_editable_directories(prefix: Path) -> list[Path]:
    """Return the directories outside the environment `prefix` from which its editable installs are imported."""
    directories = []
    for version in sorted(name for name in _list_names(f"{prefix}/lib") if name.startswith("python")):
        packages = f"{prefix}/lib/{version}/site-packages"
        names = sorted(name for name in _list_names(packages) if name.endswith((".pth", ".py")))
        for name in (name for name in names if name.endswith(".pth")):
            directories += [Path(line) for line in _read_text(f"{packages}/{name}").splitlines() if os.path.isabs(line)]
        for name in (name for name in names if name.startswith("__editable__") and name.endswith(".py")):
            mapping = "".join(_FINDER_MAPPING.findall(_read_text(f"{packages}/{name}")))
            directories += [Path(package).parent for package in re.findall(r": '(/[^']+)'", mapping)]
    real_directories = dict.fromkeys(Path(os.path.realpath(directory)) for directory in directories)
    return [directory for directory in real_directories if not directory.is_relative_to(prefix)]


def _list_names(directory: str) -> list[str]:
    """Return the entries of `directory`, if any. It is several times faster than a glob, which a batch repeats."""
    with suppress(OSError):
        return os.listdir(directory)
    return []


def _read_text(path: str) -> str:
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read()
    return ""
