"""Runs a Go or Rust consumer's check under substitutions, in a copy of the consumer."""

import os
import shutil
from pathlib import Path
from tempfile import mkdtemp

from tests.support.host import read_tree, write_files
from yak.actors.checks.runs.results import run_check
from yak.actors.consumers.substitution import SubstitutionContext
from yak.actors.shell.runner import run_command
from yak.wire.models.dependencies import DependencyEdge


class CompiledConsumer:
    """The project `app` in `root`, whose commands get `variables` and the location of the toolchain."""

    def __init__(self, root, substitute, variables):
        self.root = root
        self.directory = root / "app"
        self.variables = {name: os.environ[name] for name in ("PATH", "HOME", "RUSTUP_HOME") if name in os.environ}
        self.variables |= variables
        self.substitutions = []
        self._substitute = substitute

    async def run_setup(self, command):
        """Run `command` in the project, and require that it succeeds."""
        result = await run_command(command, self.directory, self.variables, 300)
        assert result.exit_code == 0, result.output

    async def run_check(self, command, libraries, *, is_disposable=True, consumer_directory="."):
        """Return the result of `command` with `libraries`, which maps package names to their files.

        Assert that the project is unchanged, and so are the sources of a copy that is not disposable.
        """
        original_tree = read_tree(self.directory)
        parent = Path(mkdtemp(prefix="a 'copy ", dir=self.root))
        copy = shutil.copytree(self.directory, parent / "app", ignore=shutil.ignore_patterns("target"))
        copied_tree = read_tree(copy)
        variables = dict(self.variables)
        self.substitutions = []
        for package, files in libraries.items():
            name = package.rpartition("/")[2]
            write_files(parent / name, files)
            ecosystem = "go" if "go.mod" in files else "rust"
            context = SubstitutionContext(
                edges=[
                    DependencyEdge("app", name, "manifest", ecosystem, package, consumer_directory=consumer_directory)
                ],
                consumer_root=copy,
                consumer_path=self.directory,
                is_disposable=is_disposable,
                library_root=parent / name,
                library_path=self.root / name,
                scratch_directory=Path(mkdtemp(dir=parent)),
                variables=dict(variables),
                run_command=None,
            )
            self.substitutions.append(await self._substitute(context))
            variables |= self.substitutions[-1].variables

        async def execute(command_line, added_variables):
            return await run_command(command_line, copy, variables | added_variables, 300)

        result = await run_check(command, execute, parent / "bytecode", copy)
        assert read_tree(self.directory) == original_tree
        if not is_disposable:
            sources = {path: data for path, data in read_tree(copy).items() if not path.is_relative_to(copy / "target")}
            assert sources == copied_tree
        return result

    async def assert_passes(self, command, libraries, **options):
        """Return the result of `run_check`, which must have passed with evidence for each library."""
        result = await self.run_check(command, libraries, **options)
        assert result.state == "passed", result.output
        for substitution in self.substitutions:
            await substitution.require_loaded()
        return result
