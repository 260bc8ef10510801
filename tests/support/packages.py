"""Installs third-party packages, each in its own directory of a cache outside the checkout."""

import fcntl
import re
import subprocess
import sys
from contextlib import contextmanager

from platformdirs import user_cache_path


def run_command(*command, **options):
    """Run `command`, assert that it exits with 0, and return its stdout."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextmanager
def _lock_cache_directory(name):
    """Yield the cache directory for `name`, holding a lock that excludes other test processes."""
    directory = user_cache_path("yakd-tests") / re.sub(r"[^\w.]+", "-", name).strip("-")
    directory.mkdir(parents=True, exist_ok=True)
    with open(directory / "lock", "w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield directory


def install_python_package(requirement):
    """Install `requirement` in its own virtual environment and return that environment's `bin` directory."""
    with _lock_cache_directory(f"{requirement}-{sys.implementation.cache_tag}") as directory:
        bin_directory = directory / "venv/bin"
        if not (bin_directory / "python").exists():
            run_command("uv", "venv", "--no-project", "--clear", "--python", sys.executable, directory / "venv")
        run_command("uv", "pip", "install", "--compile-bytecode", "--python", bin_directory / "python", requirement)
    return bin_directory


def install_node_package(requirement):
    """Install `requirement` with npm and return the `node_modules` directory that contains it."""
    with _lock_cache_directory(requirement) as directory:
        if not (directory / "package-lock.json").exists():
            run_command("npm", "install", "--prefix", directory, "--ignore-scripts", "--no-audit", requirement)
    return directory / "node_modules"
