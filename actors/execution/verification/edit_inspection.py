"""Reads a task's edits for what the results of its checks cannot show."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property

from yak.actors.changes.attribution import Attribution
from yak.actors.checks.changed_expectations import TestFileEdits
from yak.actors.checks.discovery.subprojects import find_check_scripts
from yak.actors.checks.runs.results import CheckResult
from yak.actors.checks.syntax import InvalidFile, find_invalid_files, select_parsable_paths
from yak.actors.checks.tampering import Edit, find_tampering, is_inspected_path, parse_test_edits
from yak.actors.checks.unrun_tests import find_unrun_tests, may_define_tests
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.tasks.active_task import ActiveTask
from yak.wire.system.workspace_files import NON_PROJECT_PATH


class EditInspector:
    """Inspects the journalled edits of one task, and of the earlier rounds of its work request.

    It serves one review, and reads the edits once. Methods block.
    """

    def __init__(self, task: ActiveTask, resources: WorkspaceResources) -> None:
        self._task = task
        self._verification = task.execution.verification
        self._directory = resources.get_directory(task.execution.worktree)
        self._journal = resources.get_journal(task.execution.worktree)

    def list_earlier_paths(self) -> set[str]:
        """Return the paths that the earlier rounds are known to have changed."""
        records = map(self._journal.get_record, self._task.execution.delegation.earlier_task_ids)
        return {os.fsdecode(path) for record in records for path in record.certain_transitions}

    def find_tampering(self, commands: list[str]) -> list[str]:
        """Return a reason for each edit that may make `commands` pass without making the code right."""
        scripts = find_check_scripts(self._directory, commands)
        edits = self._inspected_edits
        if other_scripts := {path for path in scripts if not is_inspected_path(path)}:
            edits = edits + self._read_edits(other_scripts.__contains__)
        return find_tampering(edits, scripts, test_files=self._test_files, moved_paths=self.find_moved_paths())

    def find_moved_paths(self) -> dict[str, str]:
        """Return the new path of each file that moved with its whole directory, by its old path."""
        if not any(after is None and self._lacks_directory(path) for path, _, after in self._inspected_edits):
            return {}
        return {
            old_path: new_path
            for old_path, new_path in self._renamed_paths.items()
            if self._lacks_directory(old_path)
            and os.path.basename(old_path) == os.path.basename(new_path)
            and not NON_PROJECT_PATH.search(new_path)
        }

    def find_invalid_files(self, attribution: Attribution, node_env: Mapping[str, str] | None) -> list[InvalidFile]:
        """Return the files that only the task changed, and that it left with a syntax error."""
        own_paths = self.list_earlier_paths().union(attribution.task_paths) - attribution.foreign_paths
        paths = select_parsable_paths(self._directory, own_paths)
        return find_invalid_files(self._read_edits(paths.__contains__), self._directory, node_env) if paths else []

    def find_unrun_tests(self, check_results: list[CheckResult], attribution: Attribution) -> list[str]:
        """Return the tests that the task added, and that none of `check_results` ran."""
        paths = set(
            filter(may_define_tests, [*attribution.task_paths, *attribution.uncertain, *self.list_earlier_paths()])
        )
        paths -= {*attribution.changed_by_others, *attribution.overwritten}
        if not (paths and check_results) or self._verification.acceptance_command:  # that may run any test
            return []
        files = {path: versions for path, versions in self._test_files.items() if path in paths}
        return find_unrun_tests(self._directory, files, self._verification.baseline or [], check_results)

    def find_renamed_paths(self, check_results: list[CheckResult]) -> dict[str, str]:
        """Return the new path of each renamed file by its old path, or nothing if all `check_results` passed."""
        if all(check_result.state == "passed" for check_result in check_results):
            return {}
        return self._renamed_paths

    def _lacks_directory(self, path: str) -> bool:
        return not os.path.isdir((self._directory / path).parent)

    @cached_property
    def _inspected_edits(self) -> list[Edit]:
        return self._read_edits(is_inspected_path)

    @cached_property
    def _test_files(self) -> TestFileEdits:
        return parse_test_edits(self._inspected_edits)

    @cached_property
    def _renamed_paths(self) -> dict[str, str]:
        change_set = self._journal.get_change_set(self._task.id)
        return {file.old_path: file.path for file in change_set.files if file.old_path} if change_set else {}

    def _read_edits(self, path_filter: Callable[[str], bool]) -> list[Edit]:
        """Return the task's edits, each extended by those of earlier rounds, back to the last edit of someone else."""
        edits = {path: (before, after) for path, before, after in self._journal.read_edits(self._task.id, path_filter)}
        for task_id in self._task.execution.delegation.earlier_task_ids:
            for path, before, after in self._journal.read_edits(task_id, path_filter):
                later_before, later_after = edits.get(path) or (self._read_file(path),) * 2
                if after == later_before:
                    edits[path] = (before, later_after)
        return [(path, before, after) for path, (before, after) in sorted(edits.items())]

    def _read_file(self, path: str) -> bytes | None:
        file = self._directory / path
        with suppress(OSError):
            return file.read_bytes() if file.is_file() else None
        return None
