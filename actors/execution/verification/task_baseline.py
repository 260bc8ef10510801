"""Takes one task's baseline as late as it can be measured reliably, and not at all if no verdict depends on it."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path

from yak.actors.checks.baselines import deferral
from yak.actors.checks.baselines.selection import ControlRun
from yak.actors.checks.runs.options import is_pytest_call
from yak.actors.checks.runs.results import CheckResult
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.change_tracker import ChangeTracker, WriteScope
from yak.actors.execution.verification.check_runner import CheckRunner
from yak.actors.execution.verification.control_runner import PROGRAM_CAUSE, ControlRunner
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.writers.analysis import analyse_command
from yak.actors.writers.side_effects import may_change_environment, may_change_outside_state

_APPROVAL_PURPOSE = "The host checks this task's work with these commands."
_MAX_SCANNED_LENGTH = 10_000
_PACKAGE_MANAGER_PATTERN = re.compile(r"\b(?:npm|pnpm|yarn|bun|uv|pip3?|poetry|pdm|pipenv|bundle|composer)\s")


class TaskBaseline:
    """Measures the checks without one task's changes. A method raises `TurnPaused` if a check needs approval.

    `detect_checks` returns the checks of the root and of the subprojects that the given paths affect.
    """

    def __init__(
        self,
        task: ActiveTask,
        resources: WorkspaceResources,
        tracker: ChangeTracker,
        detect_checks: Callable[[list[str]], Awaitable[list[str]]],
    ) -> None:
        self._execution = task.execution
        self._task = task
        self._verification = task.execution.verification
        self._tracker = tracker
        self._runner = CheckRunner(task, resources, tracker)
        self._control_runner = ControlRunner(task, resources, tracker)
        self._detect_checks = detect_checks
        self._baseline_cache = resources.baseline_cache
        self._directory = resources.get_directory(task.execution.worktree)
        self._journal = resources.get_journal(task.execution.worktree)

    @property
    def follows_script(self) -> bool:
        """Whether the baseline is taken after the task's script, so that no check runs if that changes nothing.

        A package manager replaces installed packages, which a copy of the tree cannot revert.
        """
        script = self._execution.script
        return bool(script) and not _PACKAGE_MANAGER_PATTERN.search(script)

    async def prepare_first_write(self, scope: WriteScope, authorizer: TaskAuthorizer) -> None:
        """Run the checks of the root and of the subprojects that `scope` mentions, or record them as deferred.

        Any other subproject gets a control run in place of a baseline, if its checks turn out to fail.
        """
        commands = [] if self.follows_script else await self._detect_scope_checks(scope)
        # A later round of a work request inherits the baseline, and an attached library is outside the tree.
        execution = self._execution
        if commands and not (execution.script or execution.delegation.assignment or execution.toolchain.libraries):
            ignored_paths = await asyncio.to_thread(self._list_ignored_inputs, commands)
            if await asyncio.to_thread(self._can_wait, scope, commands, ignored_paths):
                self._verification.set_baseline(*await self._runner.defer_baseline(commands, ignored_paths))
                return
        await self._run_in_working_directory(commands, authorizer)

    async def prepare_later_write(self, scope: WriteScope, authorizer: TaskAuthorizer) -> None:
        """Take the deferred baseline if `scope` cannot run without it. No other tool call may be running."""
        context = self._verification.baseline_context
        assert context is not None
        ignored_paths = context.ignored_paths
        if await asyncio.to_thread(self._can_wait, scope, context.deferred_commands, ignored_paths):
            return
        await self._tracker.flush_changes()
        attribution = await self._tracker.get_attribution()
        is_unchanged = not (attribution.task_paths or attribution.uncertain)
        # Without `ignored_paths`, only tests and builds have run, and a check would have had the same effects.
        if is_unchanged and (ignored_paths is None or not await self._control_runner.has_environment_changed()):
            commands = [*context.deferred_commands, *await self._detect_scope_checks(scope)]
            await self._run_in_working_directory(commands, authorizer)
        elif not context.has_copy_run and await asyncio.to_thread(self._may_change_environment, scope, ignored_paths):
            commands = await authorize_checks(self._verification.pending_baseline_commands, authorizer)
            await self._run_in_copy(commands, commands)
            context.has_copy_run = True

    async def take_after_script(self, commands: list[str]) -> None:
        """Run `commands` in a copy without the script's changes, and make the reliable results the baseline."""
        attribution = await self._tracker.get_attribution()
        controls = await self._control_runner.run_controls(commands, commands, attribution, has_run_changes=False)
        baseline = [
            control.result
            for control in controls.values()
            if control.result and (control.result.state == "passed" or not control.limitation)
        ]
        self._verification.set_baseline(baseline, self._verification.baseline_context)

    async def take_after_checks(self, results: list[CheckResult]) -> list[str]:
        """Take the deferred baselines that the verdict on `results` needs, and rerun the new failures among them.

        Return a reason for each check that passes and may have lost tests that no baseline can show.
        """
        pending_commands = self._verification.pending_baseline_commands
        pending = [result for result in results if result.command in pending_commands]
        if not pending:
            return []
        attribution = await self._tracker.get_attribution()
        commands = []
        if attribution.changed_by_others or attribution.uncertain:  # otherwise the control run is the baseline
            commands = [result.command for result in pending if result.state != "passed"]
        passes = [result for result in pending if result.state == "passed"]
        if passes and await self._may_have_lost_tests(passes, results, attribution.task_paths):
            commands += [result.command for result in passes]
        controls = await self._run_in_copy(commands, [result.command for result in results])
        baselines = {result.command: result for result in self._verification.baseline or ()}
        reasons = []
        for index, result in enumerate(results):
            if not (control := controls.get(result.command)):
                continue
            before = baselines.get(result.command)
            if before and result.state != "passed":
                results[index] = await self._runner.rerun_if_newly_failing(before, result)
            elif result.state == "passed" and _may_hide_lost_tests(control, result):
                reasons.append(
                    f"`{result.command}` passes, and whether it ran more tests before the task is unknown: "
                    f"{control.limitation}."
                )
        return reasons

    async def record_outside_effects(self, scope: WriteScope) -> None:
        """Record whether `scope`, which is about to run, may change state such as a database."""
        verification = self._verification
        if verification.has_program_before_baseline or verification.skips_checks:
            return
        if await asyncio.to_thread(self._may_change_outside_state, scope):
            verification.has_program_before_baseline = True
            self._task.save(commit=True)

    def _may_change_outside_state(self, scope: WriteScope) -> bool:
        if scope.is_whole_turn or scope.tool_arguments:
            return True
        checks = [result.command for result in self._verification.baseline or ()]
        commands = set(scope.commands).difference(checks, self._verification.pending_baseline_commands)
        return any(may_change_outside_state(command, self._directory) for command in commands)

    def _list_ignored_inputs(self, commands: list[str]) -> list[str] | None:
        """Return None if a later run in a copy cannot replace the baseline, as when a check is expected to fail."""
        if not set(commands).isdisjoint(self._baseline_cache.list_failing_commands()):
            return None
        return deferral.list_ignored_inputs(self._directory, commands)

    async def _detect_scope_checks(self, scope: WriteScope) -> list[str]:
        return await self._detect_checks(await asyncio.to_thread(_list_mentioned_paths, self._directory, scope))

    async def _run_in_working_directory(self, commands: list[str], authorizer: TaskAuthorizer) -> None:
        baseline, context = await self._runner.run_baseline(await authorize_checks(commands, authorizer))
        for result in baseline:
            if result.state == "failed" and self._verification.has_program_before_baseline:
                result.late_cause = PROGRAM_CAUSE
        self._verification.set_baseline(baseline, context)

    async def _run_in_copy(self, commands: list[str], all_commands: list[str]) -> dict[str, ControlRun]:
        """Run `commands` in a copy of the task's initial tree, and add the reliable results to the baseline.

        They are among `all_commands`, whose builds they may need.
        """
        if not commands:
            return {}
        attribution = await self._tracker.get_attribution()
        controls = await self._control_runner.run_controls(commands, all_commands, attribution, is_baseline=True)
        baseline = list(self._verification.baseline or ())
        for control in controls.values():
            if not control.is_external_unchanged:
                control.limitation = control.limitation or "a sibling project changed during the task"
            if control.result and (control.result.state == "passed" or not control.limitation):
                baseline.append(control.result)
        self._verification.set_baseline(baseline, self._verification.baseline_context)
        return controls

    def _can_wait(self, scope: WriteScope, commands: list[str], ignored_paths: list[str] | None) -> bool:
        """Return whether `scope` may run before the baseline. `ignored_paths` is None if no copy is reliable."""
        if scope.commands and scope == WriteScope(commands=[item for item in scope.commands if item in commands]):
            return True  # a baseline would have the same effects
        if self._may_change_environment(scope, ignored_paths):
            return False
        paths = list(scope.paths)
        may_edit = False
        for command in scope.commands:
            evidence = analyse_command(command, self._directory)
            if evidence.directories or evidence.moved_paths:
                return False
            may_edit |= evidence.runs_unknown_writer or bool(evidence.formatters) or evidence.writes_unnamed_at_start
            # Any operand of an unknown program counts as its output, even a word that is no path.
            paths += [
                path
                for path in map(os.fsdecode, evidence.paths)
                if evidence.is_complete or os.path.lexists(self._directory / path)
            ]
        if ignored_paths is None:
            return not (paths or may_edit)
        if any(deferral.is_ignored(path, ignored_paths) for path in paths):
            return False
        return not paths or deferral.can_defer_edits(self._directory, paths, commands)

    def _may_change_environment(self, scope: WriteScope, ignored_paths: list[str] | None) -> bool:
        if scope.is_whole_turn or scope.tool_arguments:
            return True
        return any(deferral.is_ignored(path, ignored_paths or []) for path in scope.paths) or any(
            may_change_environment(command, deferral.read_with_scripts(self._directory, command), self._directory)
            for command in scope.commands
        )

    async def _may_have_lost_tests(
        self, passes: list[CheckResult], results: list[CheckResult], task_paths: list[str]
    ) -> bool:
        """Return whether a baseline could show lost tests in `passes`, which are among `results`."""
        edits = await asyncio.to_thread(self._journal.read_edits, self._task.id, lambda _: True)
        if not {path for path, _, _ in edits}.issuperset(task_paths):  # a file is too large to be stored
            return True
        evidence = await asyncio.to_thread(deferral.get_required_evidence, self._directory, edits, results)
        if evidence is not deferral.RequiredEvidence.TEST_COUNT:
            return evidence is deferral.RequiredEvidence.BASELINE
        outputs = {result.command: result.get_parsed_output() for result in passes if is_pytest_call(result.command)}
        for command, output in outputs.items():
            initial_count = await self._control_runner.count_initial_tests(command)
            if initial_count is None or initial_count > len(output.passed) + len(output.skipped):
                return True
        return False


async def authorize_checks(commands: list[str], authorizer: TaskAuthorizer) -> list[str]:
    """Return the checks among `commands` that may run. Raise `TurnPaused` if one needs approval."""
    return await authorizer.filter_allowed_commands(commands, _APPROVAL_PURPOSE, is_configured=True)


def _may_hide_lost_tests(control: ControlRun, after: CheckResult) -> bool:
    """Return whether the limitation of `control` may be why it shows no test that `after` lacks."""
    if not control.limitation:
        return False
    parsed = after.get_parsed_output()
    if control.result is None or control.result.state != "passed":
        return bool(parsed.passed or parsed.skipped)
    return bool(parsed.skipped)


def _list_mentioned_paths(directory: Path, scope: WriteScope) -> list[str]:
    """Return the paths of `scope`, and the words of its commands that are paths in `directory`. Blocks."""
    texts = [*scope.commands, *scope.tool_arguments]
    words = {word for text in texts for word in re.findall(r"[\w@+./-]+", text[:_MAX_SCANNED_LENGTH])}
    candidates = {os.path.relpath(directory / word, directory) for word in words}
    return [*scope.paths, *(path for path in candidates if not path.startswith(".."))]
