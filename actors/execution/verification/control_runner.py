"""Runs one task's checks in a temporary copy of the tree without its changes."""

import asyncio
import os
import re
import subprocess
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from functools import partial

from yak.actors.changes.attribution import Attribution
from yak.actors.checks.baselines.outside_state import describe_late_run, is_documentation
from yak.actors.checks.baselines.prerequisites import add_prerequisites
from yak.actors.checks.baselines.selection import ControlRun
from yak.actors.checks.baselines.tree_copy import TreeCopy, installs_project
from yak.actors.checks.discovery.subprojects import (
    ProjectTree,
    is_build_check,
    join_command,
    read_definition,
    split_command,
)
from yak.actors.checks.runs.bytecode_cache import BYTECODE_DIRECTORY_NAME, link_library_bytecode
from yak.actors.checks.runs.options import build_check_environment
from yak.actors.checks.runs.output import clean_output
from yak.actors.checks.runs.results import CheckResult, run_check
from yak.actors.execution.change_tracker import ChangeTracker
from yak.actors.execution.setup.deferred_installs import DeferredInstalls
from yak.actors.execution.tool_call_recorder import record_host_command
from yak.actors.execution.toolchain import hash_task_environment, load_task_environment, run_task_command
from yak.actors.execution.verification.edit_inspection import EditInspector
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.shell.runner import CommandResult
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.execution_state import BaselineContext
from yak.wire.errors import YakError
from yak.wire.state.temporary_files import ScratchDirectory

PROGRAM_CAUSE = "the check first ran after a program that the task started"
_COLLECTED_COUNT_PATTERN = re.compile(r"(?m)^[= ]*(?:\d+/)?(\d+) tests? collected\b")
_COPY_ERRORS = (OSError, YakError, subprocess.TimeoutExpired)


class ControlRunner:
    """Runs the control runs and the late baseline of one task. The caller has had every command authorized."""

    def __init__(self, task: ActiveTask, resources: WorkspaceResources, tracker: ChangeTracker) -> None:
        self._task = task
        self._verification = task.execution.verification
        self._resources = resources
        self._tracker = tracker
        self._directory = resources.get_directory(task.execution.worktree)

    async def run_controls(
        self,
        commands: list[str],
        all_commands: list[str],
        attribution: Attribution,
        *,
        is_baseline: bool = False,
        has_run_changes: bool = True,
    ) -> dict[str, ControlRun]:
        """Run `commands` in a temporary copy of the tree in which only the task's own paths are reverted.

        With `is_baseline`, the copy is of the tree as it was at the task's first write.
        `has_run_changes` is false if the changed code is known not to have run yet.
        """
        if not commands:
            return {}
        try:
            async with self._open_copy(attribution, is_baseline=is_baseline) as copy:
                # In the tree, a check may have used the output of a later build's previous run.
                builds = list(filter(is_build_check, all_commands)) if copy.has_stale_outputs else []
                sequence = await asyncio.to_thread(add_prerequisites, copy.directory, commands, builds + all_commands)
                runs = {command: await self._run_control(copy, command) for command in sequence}
                controls = {command: runs[command] for command in commands}
        except _COPY_ERRORS as error:
            return dict.fromkeys(commands, ControlRun(None, f"the tree could not be copied ({error})"))
        has_failure = any(control.result and control.result.state != "passed" for control in controls.values())
        if has_failure and await DeferredInstalls(self._task, self._resources).install_remaining():
            return await self.run_controls(
                commands, all_commands, attribution, is_baseline=is_baseline, has_run_changes=has_run_changes
            )
        if is_baseline or has_failure:
            await self._record_environment_changes(controls.values())
        results = [control.result for control in controls.values() if control.result]
        if failures := [result for result in results if result.state == "failed"]:
            await asyncio.to_thread(self._resources.baseline_cache.record_results, failures)
            late_cause = await self._find_late_cause(attribution, has_run_changes=has_run_changes)
            for failure in failures:
                failure.late_cause = late_cause
        return controls

    async def count_initial_tests(self, command: str) -> int | None:
        """Return how many tests the pytest call `command` finds without the task's changes; None if unknown."""
        if await self.has_environment_changed():
            return None
        command = f"{command} --collect-only"
        try:
            async with self._open_copy(await self._tracker.get_attribution(), is_baseline=True) as copy:
                self._task.report_progress("Counting the tests without the task's changes", argument=command)
                env = build_check_environment(copy.bytecode_directory)
                result = await self._run_in_copy(copy, command, command, env)
                if result.exit_code != 0 or not copy.is_complete or await asyncio.to_thread(copy.has_imported_original):
                    return None
        except _COPY_ERRORS:
            return None
        counts = _COLLECTED_COUNT_PATTERN.findall(clean_output(result.output))
        return int(counts[-1]) if counts else None

    @asynccontextmanager
    async def _open_copy(self, attribution: Attribution, *, is_baseline: bool) -> AsyncIterator[TreeCopy]:
        context = self._verification.baseline_context or BaselineContext(time.time_ns())
        scratch_directory = ScratchDirectory(self._resources.agent_directory, "control")
        scratch_directory.create_directory()
        copy = TreeCopy(self._directory, scratch_directory.path)

        def remove_copy() -> None:
            copy.cancel_populate()
            scratch_directory.delete_directory()

        try:
            await asyncio.to_thread(copy.populate, context.time_ns, context.ignored_paths)
            await asyncio.to_thread(copy.require_revertible, attribution.task_paths)
            await self._tracker.revert_in_copy(copy.directory)
            await asyncio.to_thread(self._revert_earlier_rounds, copy)
            if is_baseline:
                await self._tracker.revert_others_in_copy(copy.directory)
            else:
                await asyncio.to_thread(copy.copy_paths, attribution.uncertain)
            await asyncio.to_thread(copy.relocate_files)
            await asyncio.to_thread(
                link_library_bytecode,
                self._resources.agent_directory / BYTECODE_DIRECTORY_NAME,
                copy.bytecode_directory,
                copy.original,
                copy.directory,
            )
            yield copy
        finally:
            await asyncio.shield(asyncio.to_thread(remove_copy))

    def _revert_earlier_rounds(self, copy: TreeCopy) -> None:
        execution = self._task.execution
        journal = self._resources.get_journal(execution.worktree)
        for task_id in execution.delegation.earlier_task_ids:
            certain_paths = set(map(os.fsdecode, journal.get_record(task_id).certain_transitions))
            journal.revert_in_copy(task_id, copy.directory, certain_paths)

    async def _find_late_cause(self, attribution: Attribution, *, has_run_changes: bool) -> str:
        """Return how the task may have changed state that a copy shares with the tree, or an empty string."""
        if self._verification.has_program_before_baseline:
            return PROGRAM_CAUSE
        if not has_run_changes or all(map(is_documentation, [*attribution.task_paths, *attribution.uncertain])):
            return ""
        return await asyncio.to_thread(describe_late_run, self._directory)

    async def _record_environment_changes(self, controls: Collection[ControlRun]) -> None:
        """Record in `controls` whether anything outside the tracked files has changed since the baseline."""
        context = self._verification.baseline_context
        expected = context.environment_hash if context else None
        actual = await hash_task_environment(self._task, self._resources, context.ignored_paths if context else None)
        for control in controls:
            if not (expected and expected.installed == actual.installed):
                control.limitation = control.limitation or "ignored files or packages changed during the task"
            control.is_external_unchanged = expected is not None and expected.external == actual.external

    async def _run_control(self, copy: TreeCopy, command: str) -> ControlRun:
        """Run `command` in `copy`, where a subproject that the task moved is still at its old path."""
        directory, local_command = split_command(command)
        if not os.path.isdir(copy.directory / directory):
            moved_paths = await asyncio.to_thread(EditInspector(self._task, self._resources).find_moved_paths)
            old_directories = {os.path.dirname(new): os.path.dirname(old) for old, new in moved_paths.items()}
            if directory in old_directories:
                control = await self._run_in_directory(copy, join_command(old_directories[directory], local_command))
                if control.result:
                    control.result.command = command
                return control
        return await self._run_in_directory(copy, command)

    async def _run_in_directory(self, copy: TreeCopy, command: str) -> ControlRun:
        directory = split_command(command)[0]
        is_detected = not self._resources.settings.checks
        environment = await load_task_environment(self._task, self._resources)
        find_checks = ProjectTree(copy.directory).find_checks
        if is_detected and not await asyncio.to_thread(find_checks, [directory], environment.search_path):
            return ControlRun(CheckResult(command, "not-run", obstacle="no-tests"))  # the task added this subproject
        if installs_project(await asyncio.to_thread(read_definition, copy.directory, command)):
            return ControlRun(None, "the check installs the project, so it cannot run in a copy")
        self._task.report_progress("Checking a copy without the task's changes", argument=command)
        check_result = await run_check(
            command, partial(self._run_in_copy, copy, command), copy.bytecode_directory, copy.directory
        )
        if await asyncio.to_thread(copy.has_imported_original):
            return ControlRun(check_result, "a run in a copy without the task's changes still imported the original")
        return ControlRun(check_result, "" if copy.is_complete else "some ignored files could not be used in a copy")

    async def _run_in_copy(self, copy: TreeCopy, command: str, command_line: str, env: dict[str, str]) -> CommandResult:
        environment = await load_task_environment(self._task, self._resources)
        command_line, relocated_env = copy.relocate_command(command_line, environment.variables | env)
        if not copy.shares_python_environment(environment.variables):
            del relocated_env["UV_NO_SYNC"]
        run_command = partial(
            run_task_command, self._task, self._resources, copy.directory, command_line, env | relocated_env
        )
        return await record_host_command(self._task, "control-check", command, run_command)

    async def has_environment_changed(self) -> bool:
        """Return whether anything outside the tracked files has changed since the task's first write."""
        context = self._verification.baseline_context
        return context is None or context.environment_hash != await hash_task_environment(
            self._task, self._resources, context.ignored_paths
        )
