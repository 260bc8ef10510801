"""Finds which Python environment a call installs packages into."""

import os
from pathlib import Path

from yak.actors.checks.definitions.directories import VENV_NAMES
from yak.actors.policy.arguments import get_operands, get_option_values, has_option
from yak.actors.policy.paths.created_files import find_temporary_entry
from yak.actors.policy.paths.path_rules import is_in_state_directory
from yak.actors.policy.shell_steps import SimpleCommand, Step

WORKTREE_INSTALL_REASON = (
    "The worktree has no virtual environment, so this editable install may point your own environment at the worktree."
)


class EnvironmentChecker:
    """Checks calls that run in `cwd`, in the workspace or worktree `root`."""

    def __init__(self, cwd: Path, root: Path) -> None:
        self._cwd = cwd
        self._root = root

    def has_environment(self, wrapper: SimpleCommand) -> bool:
        """Return whether `wrapper` runs its command in the project's virtual environment."""
        return wrapper.program in ("uv", "poetry", "pdm", "pipenv", "hatch") or self._is_own_program(wrapper.path)

    def installs_into_project(self, call: SimpleCommand, *, is_active: bool) -> bool:
        """Return whether `call` is a `pip` that changes only a virtual environment. `is_active` if one is activated."""
        if call.program == "uv" and call.arguments[:1] == ["pip"] and not has_option(call.arguments, "--system"):
            interpreters = get_option_values(call.arguments, "--python -p")
            return bool(interpreters) and all(self._is_own_program(f"{path}/bin/") for path in interpreters)
        if call.program != "pip" or has_option(
            call.arguments, "--user --break-system-packages --python --prefix --root"
        ):
            return False
        is_local = (is_active and "/" not in call.path) or self._is_own_program(call.path)
        is_install = get_operands(call.arguments)[:1] in (["install"], ["uninstall"])
        return is_install and (is_local or has_option(call.arguments, "--target"))

    def may_expose_worktree(self, call: SimpleCommand, earlier_steps: list[Step]) -> bool:
        """Return whether `call` installs a worktree as editable, although it has no environment to install into."""
        if not _is_editable_install(call) or not is_in_state_directory(self._root):
            return False
        if "/" in call.path and self._is_own_program(call.path):
            return False
        directories = (directory / name for directory in (self._cwd, self._root) for name in VENV_NAMES)
        has_environment = any(os.path.exists(directory / "pyvenv.cfg") for directory in directories)
        return not has_environment and not any(map(_creates_environment, earlier_steps))

    def _is_own_program(self, word: str) -> bool:
        """Return whether `word` is in a `bin` directory of the workspace or of the temporary directory."""
        if "/bin/" not in word:
            return False
        directory = self._cwd / os.path.dirname(word)
        real_directory = Path(os.path.realpath(directory))
        if any(path.is_relative_to(self._root) for path in (Path(os.path.normpath(directory)), real_directory)):
            return True
        entry = find_temporary_entry(real_directory)
        return entry is not None and not self._root.is_relative_to(entry)


def _is_editable_install(call: SimpleCommand) -> bool:
    operands = get_operands(call.arguments)
    if call.program in ("pip", "uv") and "install" in operands[:2]:
        return has_option(call.arguments, "-e --editable")
    if call.program == "uv":
        return "--active" in call.arguments
    if call.program in ("poetry", "pdm", "flit"):
        return operands[:1] in (["install"], ["sync"]) and not has_option(call.arguments, "--no-root --no-self")
    return call.program in ("python", "setup.py", "maturin") and "develop" in operands[:2]


def _creates_environment(step: Step) -> bool:
    if not isinstance(step, SimpleCommand):
        return False
    if step.program == "uv":
        return get_operands(step.arguments)[:1] in (["venv"], ["sync"], ["run"]) and "--active" not in step.arguments
    return step.program in ("venv", "virtualenv", "tox")
