"""Finds the deferred installs that a path or a command may use. In doubt, an install counts as used."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from yak.actors.checks.baselines.deferral import read_with_scripts
from yak.actors.checks.discovery.subprojects import join_command, split_command
from yak.actors.dependencies.deferral import list_install_scripts
from yak.actors.dependencies.installs import Install
from yak.actors.policy.evaluation import is_read_only_command
from yak.actors.writers.analysis import analyse_command
from yak.wire.system.git import run_git

_WORD = re.compile(r"""[^\s"'`;&|<>()=:,]+""")
_DIRECTORY_CHANGE = re.compile(r"\b(?:cd|pushd)\s")
_DIRECTORY_ITERATION = re.compile(
    r"\b(?:for|foreach|while|find|xargs|wildcard)\b|\*/|/\*(?![\w.])"
    r"""|(?:\bcd|\bpushd|-C|--prefix|--cwd|--dir\w*|--project)[\s=]+\S*[$`{%]"""
)
_HIDDEN_EXIT_STATUS = re.compile(r"[|;\n]|(?<![&>])&(?![&>])")
"""After a pipe or in a list, a missing package may not make the command fail, so nothing would install it later."""
_OUTPUT_NAME = re.compile(r"node_modules|\.venv")
_JAVASCRIPT_TOOL = re.compile(r"\b(?:node|np[mx]|pnpm|yarn|bunx?|deno|tsc|eslint|jest|vitest|prettier)\b")
_UNSEARCHED_FILES = ("*.md", "*.rst", "*.lock", "*ignore", "*CODEOWNERS", "*pyproject.toml", ".github/*.y*ml")
"""They run nothing. A Python package that another one depends on by path is installed into the other's `.venv`."""


class InstallUsage:
    """Selects among `installs`, which are those of the worktree at `tree`. Methods block."""

    def __init__(self, tree: Path, workspace: Path, installs: list[Install]) -> None:
        self._tree = tree.resolve()
        self._workspace = workspace
        self.installs = installs

    def select_for_paths(self, paths: Iterable[str | Path]) -> list[Install]:
        """Return the installs of the projects that contain one of `paths`."""
        resolved_paths = {Path(os.path.realpath(self._tree / path)) for path in paths if "\0" not in str(path)}
        return [
            install
            for install in self.installs
            if any(path.is_relative_to(self._get_project(install)) for path in resolved_paths)
        ]

    def select_for_read(self, path: str) -> list[Install]:
        """Return the installs whose output contains `path`."""
        return self.select_for_paths([path]) if _OUTPUT_NAME.search(path) else []

    def select_for_command(self, command: str) -> list[Install]:
        """Return the installs that `command` may use, or whose projects it may edit, likeliest first."""
        if is_read_only_command(command) and not (_OUTPUT_NAME.search(command) or _DIRECTORY_CHANGE.search(command)):
            return []
        directory_name, call = split_command(command)
        directory = (self._tree / directory_name).resolve()
        if _DIRECTORY_CHANGE.search(call) or not (directory.is_dir() and directory.is_relative_to(self._tree)):
            return self.installs
        definition = read_with_scripts(self._tree, command)
        evidence = analyse_command(command, self._tree)
        written_paths = map(os.fsdecode, (*evidence.paths, *evidence.globbed_paths, *evidence.directories))
        selected = self.select_for_paths([directory, *written_paths])
        selected += self.select_for_paths(directory / word for word in set(_WORD.findall(definition)))
        runs_project_code = not evidence.is_complete or evidence.formatters
        if runs_project_code and _HIDDEN_EXIT_STATUS.search(call.strip()):
            return selected + self.installs
        if evidence.runs_unknown_writer or _DIRECTORY_ITERATION.search(definition) or directory != self._tree:
            selected += self._list_nested_installs(directory)  # also since a shell may stay in `directory`
        elif not runs_project_code:
            return selected
        if _JAVASCRIPT_TOOL.search(definition):  # such a tool descends into packages, and loads their dependencies
            selected += [item for item in self.installs if self._is_nested_package(item, directory)]
        return self._add_indirect_uses(directory, selected)

    def select_for_installs(self, installs: list[Install]) -> list[Install]:
        """Return the installs that the lifecycle scripts of `installs` may use."""
        commands = [
            join_command(install.directory, script)
            for install in installs
            if install.output_directory == "node_modules"
            for script in list_install_scripts(self._get_project(install))
        ]
        return [install for command in commands for install in self.select_for_command(command)]

    def _add_indirect_uses(self, directory: Path, selected: list[Install]) -> list[Install]:
        """Return `selected`, with the installs that the code of their projects or of `directory` may use."""
        projects = list(dict.fromkeys([directory, *map(self._get_project, selected)]))
        for project in projects:
            # Code may compute a project's path. Then it needs that install in the user's tree too.
            used = [*filter(self._is_installed_by_user, self._list_nested_installs(project))]
            used += self._list_referenced_installs(project, [item for item in self.installs if item not in selected])
            selected = [*selected, *used]
            projects += set(map(self._get_project, used)).difference(projects)
        return selected

    def _list_referenced_installs(self, project: Path, candidates: list[Install]) -> list[Install]:
        """Return those of `candidates` whose path is in a file of `project`."""
        if not candidates:
            return []
        names = [f"-e{self._get_project(install).name}" for install in candidates]
        other_projects = [self._get_project(install) for install in self._list_nested_installs(project)]
        exclusions = [f":(exclude,literal){path.relative_to(project)}" for path in other_projects if path != project]
        exclusions += [f":(exclude){pattern}" for pattern in _UNSEARCHED_FILES]
        result = run_git(project, "grep", "--untracked", "--no-color", "-hIFw", *names, "--", *exclusions)
        if result.returncode > 1:
            return candidates
        text = result.stdout.decode(errors="replace")
        return [install for install in candidates if re.search(self._build_path_pattern(install, project), text)]

    def _build_path_pattern(self, install: Install, referrer: Path) -> str:
        """Return a pattern for `a/b`, `../b` and `x / "b"`. In the root or `referrer`, also `"b"`, `b/` and `cd b`."""
        project = self._get_project(install)
        name = re.escape(project.name)
        prefixes = [rf"{re.escape(project.parent.name)}\W{{1,8}}", r"""\.\.[/"', ]+""", r"""/ *["']"""]
        if project.parent not in (self._tree, referrer):
            return rf"(?:{'|'.join(prefixes)}){name}(?![\w-])"
        prefixes += [r"""["'`/=]""", r"(?:\bcd|\bpushd| -[\w-]+|:|:?=) +"]
        return rf"(?:{'|'.join(prefixes)}){name}(?![\w-])|(?<![\w-]){name}/"

    def _list_nested_installs(self, directory: Path) -> list[Install]:
        return [install for install in self.installs if self._get_project(install).is_relative_to(directory)]

    def _is_nested_package(self, install: Install, directory: Path) -> bool:
        return install.output_directory == "node_modules" and self._get_project(install).is_relative_to(directory)

    def _is_installed_by_user(self, install: Install) -> bool:
        return (self._workspace / install.directory / install.output_directory).exists()

    def _get_project(self, install: Install) -> Path:
        return self._tree / install.directory
