"""Finds the importable modules of a Python project from its files. Functions block."""

import re
from collections.abc import Iterator
from pathlib import Path

from yak.actors.checks.definitions.manifests import read_text

_SOURCE_DIRECTORY_SETTING = re.compile(
    r"""(?m)(?:\b(?:where|from|python-source|module-root|package-dir|sources)|["']{2})\s*[=:]\s*\[?\s*["']([\w./-]+)["']"""
    r"|^[ \t]*+(?:package_dir\s*+=\s*+)?=\s*+([\w./-]++)\s*$"
)
_NON_LIBRARY_NAME = re.compile(
    r"tests?|testing|test_.*|.*_tests?|conftest|docs?|examples?|samples?|scripts?|tools|bin|bench(?:marks?)?|build|dist"
    r"|setup|noxfile|fabfile|tasks|manage|versioneer|venv|env|node_modules|__.*"
)
_NATIVE_BUILD = re.compile(r"\b(?:maturin|scikit[-_]build|mesonpy|setuptools[-_]rust|ext[-_]modules|cffi_modules)\b")
_NATIVE_SUFFIXES = (".so", ".pyd", ".pyx", ".c", ".cpp")
_MAX_NAMESPACE_DEPTH = 3


def find_modules(project: Path, distribution: str = "") -> dict[str, Path]:
    """Return the file or directory of each outermost module of `project`, by its dotted name.

    A namespace package is shared with other distributions, so its members are listed in its place.
    """
    configured = [(project / (quoted or bare)).resolve() for quoted, bare in _find_source_settings(project)]
    modules: dict[str, Path] = {}
    for directory in *configured, project / "src":
        if directory.is_dir() and directory.resolve() != project.resolve() and not _is_package(directory):
            modules |= _list_modules(directory)
    if modules:
        return modules
    # In a flat layout, a directory without `__init__.py` is a namespace only if the distribution is named after it.
    return {
        name: path
        for name, path in _list_modules(project)
        if "." not in name or distribution.replace("-", "_").startswith(name.partition(".")[0])
        if not _NON_LIBRARY_NAME.fullmatch(name) or name == distribution.replace("-", "_")
    }


def has_native_code(project: Path, modules: dict[str, Path]) -> bool:
    """Return whether `project` builds a compiled extension."""
    if _NATIVE_BUILD.search(read_text(project / "pyproject.toml") + read_text(project / "setup.py")):
        return True
    return any(file.suffix in _NATIVE_SUFFIXES for path in modules.values() for file in path.rglob("*"))


def _find_source_settings(project: Path) -> list[tuple[str, str]]:
    text = "\n".join(read_text(project / name) for name in ("pyproject.toml", "setup.cfg", "setup.py"))
    return [match for match in _SOURCE_DIRECTORY_SETTING.findall(text) if not "".join(match).startswith(("..", "/"))]


def _is_package(directory: Path) -> bool:
    return (directory / "__init__.py").is_file()


def _list_modules(directory: Path, prefix: str = "") -> Iterator[tuple[str, Path]]:
    for path in sorted(directory.iterdir()):
        name = path.name.removesuffix(".py")
        if not name.isidentifier() or name.startswith("__"):
            continue
        if _is_package(path) or path.suffix == ".py":
            yield prefix + name, path
        elif path.is_dir() and prefix.count(".") < _MAX_NAMESPACE_DEPTH and not _NON_LIBRARY_NAME.fullmatch(name):
            yield from _list_modules(path, f"{prefix}{name}.")
