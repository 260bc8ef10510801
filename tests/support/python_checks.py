"""Lets the Python checks of different agents share one compilation of the standard library and of pytest."""

import shlex
import sys
import sysconfig
import venv
from pathlib import Path

_CACHE_NAMES = ("bytecode", "library-check-bytecode")


def link_bytecode_caches(agent_directory, shared_directory):
    """Make the bytecode caches in the state directory `agent_directory` links to one in `shared_directory`."""
    agent_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in _CACHE_NAMES:
        if not (agent_directory / name).exists():
            (agent_directory / name).symlink_to(shared_directory)


def create_venv(directory, *editable_directories):
    """Create a virtual environment in `directory`, with editable installs of `editable_directories`."""
    venv.create(directory / ".venv", symlinks=True)
    [site_packages] = directory.glob(".venv/lib/python*/site-packages")
    (site_packages / "editable.pth").write_text("\n".join(map(str, editable_directories)))


def create_bare_interpreter(directory):
    """Return a new subdirectory of `directory`, whose `python` and `python3` run an interpreter without packages.

    They are scripts, because the host removes another project's virtual environment from `PATH`.
    """
    create_venv(directory)
    bin_directory = directory / "bin"
    bin_directory.mkdir()
    for name in "python", "python3":
        (bin_directory / name).write_text(f'#!/bin/sh\nexec {shlex.quote(f"{directory}/.venv/bin/python")} "$@"\n')
        (bin_directory / name).chmod(0o755)
    return bin_directory


def create_pytest_venv(directory):
    """Create a virtual environment in `directory` that has the test run's own pytest, without its plugins, and Ruff.

    The packages keep their paths, by which bytecode is cached. A link to `sys.prefix` would give them new ones.
    """
    create_venv(directory)
    [site_packages] = directory.glob(".venv/lib/python*/site-packages")
    (site_packages / "tools.pth").write_text(f"import sys; sys.path.append({sysconfig.get_path('purelib')!r})\n")
    (site_packages / "plugins.pth").write_text("import os; os.environ['PYTEST_DISABLE_PLUGIN_AUTOLOAD'] = '1'\n")
    for program in "pytest", "ruff":
        (directory / ".venv/bin" / program).symlink_to(Path(sys.executable).with_name(program))
