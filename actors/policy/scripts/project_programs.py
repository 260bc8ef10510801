"""Recognizes the programs that belong to a project: its scripts, modules and binaries."""

import os
import re
from pathlib import Path

from yak.actors.checks.definitions.directories import VENV_NAMES
from yak.actors.checks.definitions.manifests import parse_table, read_script
from yak.actors.policy.shell_steps import SimpleCommand

FRAMEWORK_SCRIPTS = frozenset({"manage.py", "setup.py", "artisan", "console", "rails", "rake"})
"""Scripts that the allow-list judges by subcommand."""

_GENERATED_LAUNCHERS = ("gradlew", "mvnw", "configure")
_INSTALLED_PATH = re.compile(r"(?:^|/)(?:node_modules/|vendor/bin/|[\w.-]*env[\w.-]*/bin/|\.tox/)")
_SYSTEM_PATH = re.compile(r"/(?:usr|bin|sbin|opt|nix|snap)/")
_BUILD_OUTPUT = re.compile(
    r"(?:^|/)(?:target|\.?build[\w-]*|_build|cmake-build-\w+|out|dist|zig-out|bazel-bin|tmp|T)/|\.(?:out|test|exe)$"
)
_BINARY_PATH = re.compile(r"(?:\./)?(?:bin/)?[\w-]+")
_DEPENDENCY_BIN_DIRECTORIES = ("node_modules/.bin", "vendor/bin", *(f"{name}/bin" for name in VENV_NAMES))


def is_installed_path(path: str) -> bool:
    """Return whether `path` is in the project's installed dependencies."""
    return bool(_INSTALLED_PATH.search(path))


def is_script_path(call: SimpleCommand) -> bool:
    """Return whether `call` names a file of the project, as opposed to an installed program."""
    is_path = "/" in call.path or call.path.endswith((".py", ".sh"))
    is_installed = is_installed_path(call.path) or _SYSTEM_PATH.match(call.path) or call.path.startswith("@")
    return is_path and not is_installed and call.program not in _GENERATED_LAUNCHERS


def is_project_binary(
    call: SimpleCommand, cwd: Path, root: Path, *, includes_dependencies: bool, follows_build: bool
) -> bool:
    """Return whether `call` runs build output, or an entry point that the project declares.

    With `includes_dependencies`, the programs of its installed dependencies count too. `follows_build` is true
    if an earlier step of the command may have created the program.
    """
    if is_script_path(call):
        path = call.path.removeprefix(f"{root}/")
        may_exist = follows_build or os.path.isfile(cwd / path)
        return bool(_BUILD_OUTPUT.search(path) or (may_exist and _BINARY_PATH.fullmatch(path)))
    for directory in dict.fromkeys((cwd, root)):
        entry_points = parse_table("pyproject.toml", read_script(directory / "pyproject.toml"), "project", "scripts")
        entry_points |= parse_table("package.json", read_script(directory / "package.json"), "bin")
        is_dependency = any(os.path.exists(directory / name / call.program) for name in _DEPENDENCY_BIN_DIRECTORIES)
        if call.program in entry_points or (includes_dependencies and is_dependency):
            return True
    return False


def find_module_file(module: str, cwd: Path) -> Path | None:
    """Return the file that `python -m MODULE` runs in `cwd`, or None if the project has no such package."""
    for directory in (cwd, cwd / "src"):
        path = directory / module.replace(".", "/")
        if os.path.isdir(path):
            return path / "__main__.py"
        if os.path.isfile(f"{path}.py") or os.path.isdir(directory / module.partition(".")[0]):
            return Path(f"{path}.py")
    return None
