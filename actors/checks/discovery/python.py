"""Finds a Python project's environment and its test, type and lint commands."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from yak.actors.checks.definitions.directories import find_venv
from yak.actors.checks.definitions.manifests import parse_table, read_table, read_text
from yak.actors.checks.discovery.python_tests import find_tests

_UV_DEPENDENCY_TABLES = {"--group": ["dependency-groups"], "--extra": ["project", "optional-dependencies"]}
_RUFF_FILES = ("pyproject.toml", "ruff.toml", ".ruff.toml")
_PYTEST_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml")
_PYTEST_FILE_NAME = re.compile(r"(?:test_.*|.*_test)\.py")
"""The files that pytest collects by default."""


class _PythonEnvironment(Struct):
    """Where a project's interpreter and tools come from. With no `venv` or `manager`, from `search_path`."""

    directory: Path
    search_path: str
    venv: str = ""
    """The virtual environment, relative to `directory`."""
    manager: str = ""
    """`uv` or `poetry`."""
    lock_text: str = ""

    def get_python(self, tool: str = "") -> str:
        """Return the command of an interpreter that can import `tool`."""
        if self.venv:
            return shlex.quote(f"{self.venv}/bin/python")
        if self.manager:
            return f"{self._get_runner(tool)} python"
        return "python3" if shutil.which("python3", path=self.search_path) else "python"

    def get_program(self, name: str) -> str:
        """Return the command of the console script `name`."""
        if self.venv and (self.directory / self.venv / "bin" / name).exists():
            return shlex.quote(f"{self.venv}/bin/{name}")
        return f"{self._get_runner(name)} {name}" if self.manager else name

    def has_pytest(self) -> bool:
        """Return whether the interpreter can import pytest."""
        if self.venv:
            return (self.directory / self.venv / "bin/pytest").exists()
        if self.manager:
            return 'name = "pytest"' in self.lock_text
        return _has_pytest(self.get_python(), self.search_path)

    def _get_runner(self, tool: str) -> str:
        """Return the package manager's run command, with the dependency group or extra that provides `tool`."""
        if self.manager == "poetry":
            return "poetry run"
        pyproject = read_text(self.directory / "pyproject.toml")
        for option, keys in _UV_DEPENDENCY_TABLES.items():
            names = list_groups_with_tool(parse_table(".toml", pyproject, *keys), tool)
            if option == "--group" and "dev" in names:
                break
            if names:
                return f"uv run --frozen {option} {shlex.quote(names[0])}"
        return "uv run --frozen"


def list_groups_with_tool(groups: Mapping[str, object], tool: str) -> list[str]:
    """Return the names of the dependency `groups` or extras that require the package `tool`."""
    return [name for name in groups if tool and re.search(rf"'{tool}(?![\w-])", str(groups[name]))]


def detect_python_checks(directory: Path, ancestors: list[Path], search_path: str) -> Iterator[str]:
    """Yield the checks of `directory`. Without an environment of its own it uses the nearest among `ancestors`."""
    pyproject = read_text(directory / "pyproject.toml")
    tools = parse_table(".toml", pyproject, "tool")
    settings = read_text(directory / "setup.cfg") + read_text(directory / "tox.ini")

    def is_configured(tool: str, *files: str) -> bool:
        section = re.search(rf"(?m)^\[(?:tool:)?{tool}\]", settings)
        return tool in tools or bool(section) or any((directory / file).is_file() for file in files)

    environment = _find_environment(directory, ancestors, search_path)
    pytest_settings = None
    if is_configured("pytest", *_PYTEST_FILES, "conftest.py"):
        pytest_settings = "".join([pyproject, settings, *(read_text(directory / name) for name in _PYTEST_FILES)])
    yield from _detect_tests(directory, environment, pytest_settings)
    if is_configured("mypy", "mypy.ini", ".mypy.ini"):
        ini = settings + read_text(directory / "mypy.ini") + read_text(directory / ".mypy.ini")
        keys = parse_table(".toml", pyproject, "tool", "mypy").keys()
        has_targets = keys & {"files", "packages", "modules"} or re.search(r"(?m)^(?:files|modules) *=", ini)
        mypy = environment.get_program("mypy")
        yield mypy if has_targets else f"{mypy} ."
    if is_configured("ruff", "ruff.toml", ".ruff.toml"):
        has_autofix = re.search(r"(?m)^fix *= *true", "\n".join(read_text(directory / name) for name in _RUFF_FILES))
        ruff = environment.get_program("ruff")
        yield f"{ruff} check --no-fix ." if has_autofix else f"{ruff} check ."


def _find_environment(directory: Path, ancestors: list[Path], search_path: str) -> _PythonEnvironment:
    for candidate in directory, *ancestors:
        if venv := find_venv(candidate):
            return _PythonEnvironment(directory, search_path, venv=os.path.relpath(venv, directory))
        is_poetry = "poetry" in read_table(candidate / "pyproject.toml", "tool")
        for manager, is_declared in ("uv", False), ("poetry", is_poetry):
            lock = candidate / f"{manager}.lock"
            if (is_declared or lock.exists()) and shutil.which(manager, path=search_path):
                return _PythonEnvironment(directory, search_path, manager=manager, lock_text=read_text(lock))
    return _PythonEnvironment(directory, search_path)


def _detect_tests(directory: Path, environment: _PythonEnvironment, pytest_settings: str | None) -> Iterator[str]:
    """Yield the commands that run the tests of `directory`.

    `pytest_settings` is the text of the files that may configure pytest, or None if none does.
    """
    candidates, subprojects = find_tests(directory)
    tests = _select_tests(candidates)
    uses_pytest = pytest_settings is not None
    settings = pytest_settings or ""
    collected_tests = [test for test in tests if "python_files" in settings or _PYTEST_FILE_NAME.fullmatch(test.name)]
    has_uncollected = len(collected_tests) < len(tests)
    is_django = "django" in read_text(directory / "manage.py").lower()
    if is_django and tests and (has_uncollected or not uses_pytest):
        yield f"{environment.get_python()} manage.py test"
        if not (uses_pytest and collected_tests):
            return
    if not (tests or uses_pytest):
        return
    has_pytest = environment.has_pytest()
    is_unittest = not uses_pytest and all("TestCase" in read_text(test) for test in tests[:50])
    if is_unittest and not (has_pytest and collected_tests):
        for arguments in _list_unittest_arguments(directory, tests):
            yield f"{environment.get_python()} -m unittest{arguments}"
        return
    if not (collected_tests or uses_pytest):
        return
    is_on_path = not (environment.venv or environment.manager) and shutil.which("pytest", path=environment.search_path)
    command = "pytest" if is_on_path and not has_pytest else f"{environment.get_python('pytest')} -m pytest"
    ignored_directories = [] if "testpaths" in settings else subprojects
    yield command + "".join(
        f" --ignore={shlex.quote(str(path.relative_to(directory)))}" for path in ignored_directories
    )


def _select_tests(candidates: list[Path]) -> list[Path]:
    """Return the test files among `candidates`.

    `test.py` and `*_tests.py` are often scripts or helpers, so they count only as a project's only unittest cases.
    """
    tests = [path for path in candidates if path.name == "tests.py" or _PYTEST_FILE_NAME.fullmatch(path.name)]
    return tests or [path for path in candidates if "TestCase" in (source := read_text(path)) and "def test" in source]


def _list_unittest_arguments(directory: Path, tests: list[Path]) -> list[str]:
    """Return the arguments of each unittest run. Discovery enters only packages, so a plain directory gets a run."""
    argument_lists = set()
    for test in tests:
        start = test.parent
        while start != directory and (start / "__init__.py").exists():
            start = start.parent
        options = "" if start == directory else f" -s {shlex.quote(str(start.relative_to(directory)))}"
        if not test.name.startswith("test"):
            options += f" -p '*_{test.name.rpartition('_')[2]}'"
        argument_lists.add(f" discover{options}" if options else "")
    return sorted(argument_lists)


def _has_pytest(python: str, path: str) -> bool:
    probe_command = [python, "-c", "import importlib.util as u; raise SystemExit(not u.find_spec('pytest'))"]
    try:
        env = os.environ | {"PATH": path}
        return not subprocess.run(probe_command, cwd="/", env=env, capture_output=True, timeout=20).returncode
    except OSError, subprocess.TimeoutExpired:
        return False
