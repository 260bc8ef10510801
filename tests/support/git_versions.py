"""Finds the optional programs that the Git tests need. In CI a missing one fails the test."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

RECENT_GIT_VERSION = (2, 56)


def skip_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(name):
    if not shutil.which(name):
        skip_outside_ci(f"{name} is not on PATH.")


def use_recent_git(monkeypatch):
    """Put a Git with reftable and configured hooks first on PATH: `YAK_TEST_GIT`, or the default one."""
    program = os.environ.get("YAK_TEST_GIT") or shutil.which("git")
    output = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout
    if tuple(map(int, re.findall(r"\d+", output)[:2])) < RECENT_GIT_VERSION:
        skip_outside_ci(f"Found {output.strip()}. Set YAK_TEST_GIT to the path of Git 2.56 or later.")
    monkeypatch.setenv("PATH", str(Path(program).parent), prepend=os.pathsep)


def isolate_git_config(monkeypatch, directory):
    """Replace the developer's Git configuration with an empty global one in `directory`."""
    (directory / "gitconfig").touch()
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(directory / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
