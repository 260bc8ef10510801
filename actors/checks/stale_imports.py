"""Explains which outdated copies or build outputs a check loaded in place of a task's changed files."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from yak.actors.checks.baselines.selection import format_names
from yak.actors.checks.definitions.directories import find_venv
from yak.actors.checks.definitions.suite_inventory import is_suite_file
from yak.actors.checks.discovery.coverage import find_languages
from yak.actors.checks.discovery.subprojects import is_build_check, read_definition, split_command
from yak.actors.checks.runs.installed_copies import InstalledCopyDetector
from yak.actors.checks.runs.results import CheckResult
from yak.actors.checks.runs.stale_packages import find_stale_outputs, find_stale_packages

_NODE_SOURCE = re.compile(r"\.(?:[cm]?[jt]sx?|vue|svelte|json)$")
_PYTHON_HINT = "Install the project as editable, with `pip install -e .`, and run `yakctl verify`."


class StaleImportFinder:
    """Observes one run of the checks, in their order. `paths` are the changed files below `root`. Methods block."""

    def __init__(self, bytecode_directory: Path, root: Path, paths: list[str], search_path: str) -> None:
        self._root = root
        self._search_path = search_path
        self._detector = InstalledCopyDetector(bytecode_directory, root, paths)
        self._node_files = [root / path for path in paths if _NODE_SOURCE.search(path) and not is_suite_file(path)]
        self._build_directories: list[Path] = []

    def prepare_check(self) -> None:
        """Forget what earlier checks imported."""
        self._detector.remove_bytecode()

    def describe_imports(self, result: CheckResult) -> list[str]:
        """Return a reason for each kind of outdated file that the check loaded, which has just had `result`."""
        directory = self._root / split_command(result.command)[0]
        if is_build_check(result.command):
            self._build_directories.append(directory)
        runners = result.get_parsed_output().runners
        predicates = list(self._describe_python_imports(result.command, directory, runners))
        if self._node_files and (runners or "test" in split_command(result.command)[1]):
            predicates += self._describe_node_imports(result.command, directory)
        return [f"`{result.command}` {predicate}" for predicate in predicates]

    def _describe_python_imports(self, command: str, directory: Path, runners: list[str]) -> Iterator[str]:
        verb = "imports"
        copies = self._detector.find_stale_copies()
        if not copies and not {"pytest", "unittest"}.isdisjoint(runners) and (prefix := self._find_prefix(directory)):
            verb = "may import"
            is_directory_first = re.search(r" -m (?:pytest|unittest)|manage\.py", read_definition(self._root, command))
            copies = self._detector.find_possible_copies(prefix, directory if is_directory_first else None)
        if copies:
            yield f"{verb} an installed copy that lacks the task's changes: {format_names(copies)}. {_PYTHON_HINT}"

    def _find_prefix(self, directory: Path) -> Path | None:
        """Return the Python environment of a check in `directory`."""
        directories = (parent for parent in (directory, *directory.parents) if parent.is_relative_to(self._root))
        python = shutil.which("python3", path=self._search_path)
        return next(filter(None, map(find_venv, directories)), Path(python).parent.parent if python else None)

    def _describe_node_imports(self, command: str, directory: Path) -> Iterator[str]:
        definition = read_definition(self._root, command)
        if "node" not in find_languages(definition):
            return
        if names := list(find_stale_packages(directory, self._node_files)):
            yield (
                f"imports an installed copy that lacks the task's changes: {format_names(names)}. "
                "Install that `file:` dependency again, and run `yakctl verify`."
            )
        # An incremental build may have left its output as it was.
        files = [file for file in self._node_files if not any(map(file.is_relative_to, self._build_directories))]
        outputs = find_stale_outputs(self._root, directory, definition, files)
        if paths := [str(output.relative_to(self._root)) for output in outputs]:
            yield (
                f"loads build output that is older than the task's changes: {format_names(paths)}. "
                "Name the script that writes it `build`, or list it first with `yakctl set ID --check COMMAND`."
            )
