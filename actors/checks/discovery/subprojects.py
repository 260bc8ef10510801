"""Maps changed paths to the subprojects of a working directory, and those to their checks."""

import math
import os
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath

from yak.actors.changes.file_listing import list_directory
from yak.actors.checks.definitions.directories import find_venv
from yak.actors.checks.definitions.manifests import (
    GRADLE_BUILD_FILES,
    GRADLE_SETTINGS_FILES,
    parse_table,
    read_table,
    read_text,
)
from yak.actors.checks.definitions.recipes import JUSTFILES, MAKEFILES
from yak.actors.checks.definitions.scripts import expand_command, find_script_paths, get_npm_script
from yak.actors.checks.discovery.detection import MANAGERS_BY_LOCK_FILE, detect_checks
from yak.wire.manifests.python_requirements import normalize_python_name
from yak.wire.system.workspace_files import NON_PROJECT_PATH

ROOT_DIRECTORY = "."

_DEPENDENCY_MANIFESTS = ("package.json", "pyproject.toml", "requirements.txt", "Cargo.toml", "go.mod", "Gemfile")
_MANIFESTS = frozenset(
    {*_DEPENDENCY_MANIFESTS, *MAKEFILES, *JUSTFILES, *GRADLE_BUILD_FILES, *GRADLE_SETTINGS_FILES}
    | {"setup.py", "setup.cfg", "tox.ini", "pytest.ini", "manage.py", "go.work", "pom.xml", "Rakefile", "uv.lock"}
)
_DOTNET_SUFFIXES = (".sln", ".slnx", ".csproj", ".fsproj", ".vbproj")
_BUILD_CHECK = re.compile(r"\b(?:run|make|just) (?:build|compile)$")
_DISCOVERY_DIRECTORY = re.compile(r" -m unittest discover -s (.+)")
_DIRECTORY_PREFIX = re.compile(r"""cd ((?:[\w@%+=:,./-]|'[^']*'|"'")+) && (.*)""", re.DOTALL)


def join_command(directory: str, command: str) -> str:
    """Return the check that runs `command` in `directory`."""
    if directory == ROOT_DIRECTORY:
        return command
    if directory.startswith("-"):
        directory = f"./{directory}"
    return f"cd {shlex.quote(directory)} && {command}"


def split_command(check: str) -> tuple[str, str]:
    """Return the directory and the command of `check`. This is the inverse of `join_command`."""
    if match := _DIRECTORY_PREFIX.fullmatch(check):
        return posixpath.normpath(shlex.split(match[1])[0]), match[2]
    return ROOT_DIRECTORY, check


def is_build_check(check: str) -> bool:
    """Return whether `check` runs a package script or recipe called `build` or `compile`."""
    return bool(_BUILD_CHECK.search(check))


def has_missing_directory(root: Path, check: str) -> bool:
    """Return whether the detected `check` runs in, or discovers tests in, a directory that does not exist. Blocks."""
    directory, command = split_command(check)
    if match := _DISCOVERY_DIRECTORY.search(command):
        directory = posixpath.join(directory, shlex.split(match[1])[0])
    return not os.path.isdir(root / directory)


def is_node_workspace(directory: Path) -> bool:
    """Return whether `directory` is the root of an npm, pnpm, Yarn or Bun workspace. Blocks."""
    return "workspaces" in read_table(directory / "package.json") or (directory / "pnpm-workspace.yaml").exists()


def read_definition(root: Path, check: str) -> str:
    """Return the command of `check`, with the scripts and recipes that it names. Blocks."""
    directory, command = split_command(check)
    return expand_command(root / directory, command)


def find_check_scripts(root: Path, checks: Iterable[str]) -> set[str]:
    """Return the paths, relative to `root`, of the scripts that implement `checks`. Blocks."""
    return {
        posixpath.normpath(posixpath.join(split_command(check)[0], path))
        for check in checks
        for path in find_script_paths(read_definition(root, check))
    }


class ProjectTree:
    """The subprojects below `root`, cached on first use. Methods block; paths are relative to `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def directories(self) -> set[str]:
        """The directories, other than the root, that contain a project."""
        directories = set()
        test_directories = set()
        for path in map(os.fsdecode, list_directory(self.root).select_paths(_is_manifest_or_test)):
            directory, _, name = path.rpartition("/")
            if _is_python_test(name):
                test_directories.add(directory)
            elif directory and not NON_PROJECT_PATH.search(directory):
                directories.add(directory)
        # A directory with tests and a virtual environment is a project even without a manifest.
        parents = {str(parent) for directory in test_directories for parent in PurePosixPath(directory, "_").parents}
        for directory in parents - {ROOT_DIRECTORY}:
            if find_venv(self.root / directory):
                directories.add(directory)
        return directories

    def find_enclosing_subprojects(self, path: str) -> list[str]:
        """Return the subprojects that contain `path`, innermost first."""
        candidates = (str(parent) for parent in (PurePosixPath(path), *PurePosixPath(path).parents))
        return [candidate for candidate in candidates if candidate in self.directories]

    def find_affected_subprojects(self, paths: Iterable[str]) -> set[str]:
        """Return the subprojects that contain one of `paths`, and those that depend on them, directly or not."""
        providers = set()
        for path in paths:
            providers |= {path, *map(str, PurePosixPath(path).parents[:-1])}
            providers.update(self.find_enclosing_subprojects(path) or [ROOT_DIRECTORY])
        affected = self._add_dependents(providers)
        # The checks of a Cargo, Go, Maven or Gradle workspace are found in its root, not in its members.
        return {enclosing for directory in affected for enclosing in self.find_enclosing_subprojects(directory)}

    def find_checks(self, directories: Collection[str], search_path: str | None = None) -> list[str]:
        """Return the checks of `directories`, each as a command to run in the root with `search_path` as `PATH`."""
        checks = [
            join_command(directory, command)
            for directory in sorted(directories, key=lambda directory: (directory != ROOT_DIRECTORY, directory))
            for command in detect_checks(self.root / directory, self.root, search_path)
        ]
        return self.sort_checks(checks)

    def sort_checks(self, checks: list[str]) -> list[str]:
        """Return `checks` with the builds first, each before those of its dependents, which may load its output."""

        def get_build_rank(check: str) -> float:
            directory = split_command(check)[0]
            return math.inf if directory == ROOT_DIRECTORY else len(self._add_dependents({directory}))

        builds = sorted(filter(is_build_check, checks), key=get_build_rank, reverse=True)
        return builds + [check for check in checks if check not in builds]

    def _add_dependents(self, providers: set[str]) -> set[str]:
        """Return the paths `providers` and the subprojects that depend on them, directly or not."""
        paths = set(providers)
        pending = list(providers)
        while pending:
            dependents = self._dependents.get(pending.pop(), set()) - paths
            paths |= dependents
            pending += dependents
        return paths

    @cached_property
    def _dependents(self) -> dict[str, set[str]]:
        """For each project or other path, the subprojects whose manifests refer to it by name or by relative path."""
        directories_by_name = defaultdict(set)
        for directory in ROOT_DIRECTORY, *self.directories:
            for name in _read_package_names(self.root / directory):
                directories_by_name[name].add(directory)
        workspace_files = []
        # The members of a workspace share its packages. A test script in its root would run their tests.
        if is_node_workspace(self.root) and not get_npm_script(read_text(self.root / "package.json"), "test"):
            workspace_files = ["package.json", *MANAGERS_BY_LOCK_FILE]
        dependents = defaultdict(set)
        for directory in self.directories:
            providers = {
                path for name in _read_dependency_names(self.root / directory) for path in directories_by_name[name]
            }
            providers |= {
                posixpath.normpath(posixpath.join(directory, path))
                for path in read_relative_dependencies(self.root / directory)
            }
            if os.path.isfile(self.root / directory / "package.json"):
                providers.update(workspace_files)
            for provider in providers:
                dependents[provider].add(directory)
        return dependents


def read_relative_dependencies(directory: Path) -> set[str]:
    """Return the paths starting with `..` that the manifests in `directory` mention. Blocks."""
    text = "\n".join(read_text(directory / name) for name in (*_DEPENDENCY_MANIFESTS, "go.work", "tsconfig.json"))
    return set(re.findall(r"(?<![\w./])\.\.(?:/[\w.@+-]*)*(?![\w.])", text))


def _is_manifest_or_test(path: bytes) -> bool:
    name = os.fsdecode(path.rpartition(b"/")[2])
    return name in _MANIFESTS or name.endswith(_DOTNET_SUFFIXES) or _is_python_test(name)


def _is_python_test(name: str) -> bool:
    return name.startswith("test") and name.endswith(".py")


def _normalize_python_name(name: str) -> str:
    return f"python:{normalize_python_name(name)}"


def _read_package_names(directory: Path) -> list[str]:
    names = []
    if name := read_table(directory / "package.json").get("name"):
        names.append(f"node:{name}")
    if name := read_table(directory / "pyproject.toml", "project").get("name"):
        names.append(_normalize_python_name(str(name)))
    return names


def _read_dependency_names(directory: Path) -> list[str]:
    package = read_text(directory / "package.json")
    sections = ("dependencies", "devDependencies", "peerDependencies", "optionalDependencies")
    names = [f"node:{name}" for section in sections for name in parse_table(".json", package, section)]
    pyproject = read_text(directory / "pyproject.toml")
    project = parse_table(".toml", pyproject, "project")
    groups = parse_table(".toml", pyproject, "dependency-groups")
    requirements = str([project.get("dependencies"), project.get("optional-dependencies"), groups])
    return names + [_normalize_python_name(name) for name in re.findall(r"""['"](\w[\w.-]*)""", requirements)]
