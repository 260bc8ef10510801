"""Tells whether `uv run` would leave a project's installed packages as they are. Functions block."""

import re
from pathlib import Path
from typing import Any

from yak.actors.checks.definitions.manifests import read_table
from yak.actors.checks.runs.options import UV_RUN_PATTERN
from yak.wire.manifests.python_requirements import normalize_python_name

_UV_RUN = re.compile(rf"\b{UV_RUN_PATTERN}(?!-)")
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
"""uv installs the project again after a change of one of these."""


def remove_inert_uv_runs(definition: str, directory: Path) -> str:
    """Return `definition` without each `uv run` that has nothing to replace in the environment of `directory`."""
    return _UV_RUN.sub("", definition) if _UV_RUN.search(definition) and _is_synchronized(directory) else definition


def _is_synchronized(directory: Path) -> bool:
    """Return whether the environment matches the lock file, or does not exist, so that a copy can create its own."""
    packages = _read_locked_packages(directory)
    if not packages:
        return False
    if not (directory / ".venv").exists():
        return True
    locked_versions = {(package.get("name"), package.get("version")) for package in packages}
    locked_names = {name for name, version in locked_versions if version}
    install_times: dict[object, int] = {}
    for metadata_directory in directory.glob(".venv/lib/python*/site-packages/*.dist-info"):
        name, _, version = metadata_directory.stem.rpartition("-")
        name = normalize_python_name(name)
        install_times[name] = metadata_directory.stat().st_ctime_ns
        if name in locked_names and (name, version) not in locked_versions:
            return False
    project_names = [package.get("name") for package in packages if package.get("source") == {"editable": "."}]
    build_files = [directory / name for name in _BUILD_FILES if (directory / name).exists()]
    if any(file.stat().st_ctime_ns > install_times.get(name, 0) for name in project_names for file in build_files):
        return False
    return _list_required_names(packages) <= install_times.keys()


def _read_locked_packages(directory: Path) -> list[dict[str, Any]]:
    packages = read_table(directory / "uv.lock").get("package")
    return [package for package in packages if isinstance(package, dict)] if isinstance(packages, list) else []


def _list_required_names(packages: list[dict[str, Any]]) -> set[str]:
    """Return the root project's direct and `dev` dependencies that have no environment marker."""
    requirements = []
    for package in packages:
        if package.get("source") in ({"editable": "."}, {"virtual": "."}):
            requirements += package.get("dependencies", []) + package.get("dev-dependencies", {}).get("dev", [])
    return {requirement["name"] for requirement in requirements if "marker" not in requirement}
