import asyncio
import os

import pytest

from tests.support.host import write_files
from tests.support.python_checks import create_pytest_venv
from yak.actors.checks.comparison.results import compare_results
from yak.actors.checks.runs.results import run_check
from yak.actors.shell.environment import get_user_path
from yak.actors.shell.runner import run_command


class Project:
    """A directory in which real checks run."""

    def __init__(self, directory, bytecode_directory):
        self.directory = directory
        self.bytecode_directory = bytecode_directory

    def write_files(self, files):
        write_files(self.directory, files)
        return self

    def link_venv(self):
        create_pytest_venv(self.directory)
        return self

    def run_check(self, command, timeout=100):
        env = {name: os.environ[name] for name in ("HOME", "CARGO_HOME", "RUSTUP_HOME") if name in os.environ}
        env |= {"PATH": get_user_path(), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        env["NODE_COMPILE_CACHE"] = str(self.bytecode_directory.with_name("node-compile-cache"))

        def execute(command_line, extra_env):
            return run_command(command_line, self.directory, env | extra_env, timeout)

        return asyncio.run(run_check(command, execute, self.bytecode_directory, self.directory))

    def compare_edit(self, command, files, edit):
        """Write `files`, run the check, apply `edit`, run it again, and return the comparison."""
        before = self.write_files(files).run_check(command)
        return compare_results(before, self.write_files(edit).run_check(command))


@pytest.fixture
def project(tmp_path, bytecode_directory):
    """Return an empty project. All projects share one bytecode cache, so that libraries are compiled once."""
    return Project(tmp_path, bytecode_directory)
