"""Turns the results of a task's checks into a verdict on the task's own changes."""

import asyncio

from yak.actors.changes.attribution import Attribution
from yak.actors.checks import requirements
from yak.actors.checks.baselines.selection import CheckHistory, UndeterminedBaseline, choose_baseline, format_names
from yak.actors.checks.discovery.coverage import find_uncovered_paths
from yak.actors.checks.discovery.subprojects import ProjectTree
from yak.actors.checks.runs.results import CheckResult
from yak.actors.checks.verdict import (
    CHECKS_SKIPPED_REASON,
    MAX_REPORT_OUTPUT_LENGTH,
    VerificationResult,
    compute_standalone_verdict,
    compute_verdict,
)
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.change_tracker import ChangeTracker
from yak.actors.execution.toolchain import load_task_environment
from yak.actors.execution.verification.check_runner import CheckRun, CheckRunner
from yak.actors.execution.verification.check_selection import CheckSelector
from yak.actors.execution.verification.control_runner import ControlRunner
from yak.actors.execution.verification.edit_inspection import EditInspector
from yak.actors.execution.verification.task_baseline import TaskBaseline
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.tasks.active_task import ActiveTask
from yak.wire.models.receipts import CheckReport, CheckState
lazy from yak.actors.execution.verification.closed_requests import rerun_closed_requests


class Reviewer:
    """Runs and assesses the checks of one task. Every method raises `TurnPaused` if a check needs approval."""

    def __init__(self, task: ActiveTask, resources: WorkspaceResources, tracker: ChangeTracker) -> None:
        self._task = task
        self._verification = task.execution.verification
        self._resources = resources
        self._tracker = tracker
        self._runner = CheckRunner(task, resources, tracker)
        self._control_runner = ControlRunner(task, resources, tracker)
        self._directory = resources.get_directory(task.execution.worktree)
        self._selector = CheckSelector(task, resources)
        self._inspector = EditInspector(task, resources)
        self.baseline = TaskBaseline(task, resources, tracker, self._selector.detect_checks)

    async def run_all_checks(self, authorizer: TaskAuthorizer) -> VerificationResult:
        """Run the checks of the root and of every subproject, with no task to blame."""
        commands = await self._selector.select_checks(None, authorizer)
        self._task.start_turn()
        results = await self._runner.run_checks(commands, [], self._verification.acceptance_command)
        has_only_acceptance = results.acceptance is not None and not commands
        verification_result = (
            _create_empty_verification_result()
            if has_only_acceptance
            else compute_standalone_verdict(results.check_results)
        )
        requirements.require_acceptance(verification_result, results.acceptance)
        requirements.require_stable_tree(verification_result, results.unstable_paths)
        return verification_result

    async def review_unchanged(self, authorizer: TaskAuthorizer) -> VerificationResult | None:
        """Assess a task that changed nothing. Return None if it has no acceptance command and fails no named test."""
        commands = await self._selector.select_checks([], authorizer) if self._verification.has_test_goal else []
        check_results, _ = await self._runner.run_baseline(commands)
        results = await self._runner.run_checks([], [], self._verification.acceptance_command)
        verification_result = _create_empty_verification_result()
        for check_result in check_results:
            if await self._require_named_tests(verification_result, check_result):
                verification_result.checks += compute_standalone_verdict([check_result]).checks
        requirements.require_acceptance(verification_result, results.acceptance)
        if not verification_result.checks:
            return None
        if verification_result.verdict == "verified" and not (commands or self._verification.skips_checks):
            verification_result.reasons.append("No file changed, so only the acceptance command ran, and no check.")
        self._downgrade_if_checks_skipped(verification_result)
        return verification_result

    async def review_changes(self, authorizer: TaskAuthorizer) -> VerificationResult:
        """Check the tree, and assess the changes that are or may be the task's."""
        verification = self._verification
        attribution = await self._tracker.get_attribution()
        earlier_paths = await asyncio.to_thread(self._inspector.list_earlier_paths)
        paths = list(dict.fromkeys([*attribution.task_paths, *attribution.uncertain, *sorted(earlier_paths)]))
        if self.baseline.follows_script:
            commands = await self._selector.select_checks(paths, authorizer)
            await self.baseline.take_after_script(commands)
        else:
            commands = await self._selector.select_final_checks(paths, authorizer)
        results = await self._runner.run_checks(commands, verification.baseline or [], verification.acceptance_command)
        unverified_reasons = await self.baseline.take_after_checks(results.check_results)
        attribution = await self._tracker.get_attribution()
        verification_result = await self._assess_results(results, attribution)
        for reason in unverified_reasons:
            requirements.add_reason(verification_result, "unverified", reason)
        requirements.require_acceptance(verification_result, results.acceptance)
        requirements.require_stable_tree(verification_result, results.unstable_paths)
        requirements.require_current_imports(verification_result, results.stale_imports)
        unrun_tests = await asyncio.to_thread(self._inspector.find_unrun_tests, results.check_results, attribution)
        requirements.require_new_tests_run(verification_result, unrun_tests)
        if not verification.skips_checks:
            environment = await load_task_environment(self._task, self._resources)
            # A sandboxed task may have written the `node` on its PATH, and the parser runs outside the sandbox.
            node_env = None if self._resources.settings.sandbox else environment.variables
            invalid_files = await asyncio.to_thread(self._inspector.find_invalid_files, attribution, node_env)
            requirements.require_valid_syntax(verification_result, invalid_files)
        if not (self._resources.settings.checks or verification.acceptance_command or verification.skips_checks):
            moved_paths = await asyncio.to_thread(self._inspector.find_moved_paths)
            paths = [path for path in paths if path not in moved_paths]
            uncovered_paths = await asyncio.to_thread(
                find_uncovered_paths, ProjectTree(self._directory), commands, paths
            )
            if uncovered_paths:
                requirements.add_reason(
                    verification_result, "unverified", f"No check covers {format_names(uncovered_paths)}."
                )
        if self._task.execution.toolchain.libraries and not verification.skips_checks:
            libraries = self._task.execution.toolchain.libraries
            for result in await rerun_closed_requests(
                libraries, self._directory, self._runner, authorizer, verification_result
            ):
                await self._require_named_tests(verification_result, result)
        if list_limitations := self._resources.library_limitations.get(self._task.id):
            for limitation in await list_limitations():
                requirements.add_reason(verification_result, "unverified", limitation)
        self._downgrade_if_checks_skipped(verification_result)
        return verification_result

    async def _assess_results(self, results: CheckRun, attribution: Attribution) -> VerificationResult:
        commands = [check_result.command for check_result in results.check_results]
        tampering_findings = await asyncio.to_thread(
            self._inspector.find_tampering, [*commands, self._verification.acceptance_command]
        )
        renamed_paths = await asyncio.to_thread(self._inspector.find_renamed_paths, results.check_results)
        baseline_states = {
            check_result.command: check_result.state for check_result in self._verification.baseline or ()
        }
        baselines = await self._choose_baselines(results, attribution, renamed_paths)
        for index, check_result in enumerate(results.check_results):
            baseline = baselines.get(check_result.command)
            # The check had no baseline when it ran, so it has not been rerun yet.
            if isinstance(baseline, CheckResult) and check_result.command not in baseline_states:
                results.check_results[index] = await self._runner.rerun_if_newly_failing(baseline, check_result)
        before = [baseline for baseline in baselines.values() if isinstance(baseline, CheckResult)]
        undetermined = {
            command for command, baseline in baselines.items() if isinstance(baseline, UndeterminedBaseline)
        }
        after = [check_result for check_result in results.check_results if check_result.command not in undetermined]
        if after or not (commands or self._verification.acceptance_command or self._verification.skips_checks):
            verification_result = compute_verdict(before, after, tampering_findings, renamed_paths)
        else:
            verification_result = _create_empty_verification_result()
            for finding in tampering_findings:
                requirements.add_reason(verification_result, "suspect", finding)
        if attribution.changed_by_others or attribution.uncertain:  # a control run includes their effects
            for report in verification_result.checks:
                report.before = baseline_states.get(report.command, "not-run")
        for check_result in results.check_results:
            baseline = baselines.get(check_result.command)
            if isinstance(baseline, UndeterminedBaseline):
                _add_undetermined_check(
                    verification_result,
                    check_result,
                    baseline_states.get(check_result.command, "not-run"),
                    baseline.reason,
                )
                is_unmeasured = check_result.command in self._verification.pending_baseline_commands
                if (self._task.execution.script or is_unmeasured) and check_result.state != "not-run":
                    author = "script" if self._task.execution.script else "task"
                    reason = f"The {author} may have broken `{check_result.command}`."
                    requirements.add_reason(verification_result, "suspect", reason)
            await self._require_named_tests(verification_result, check_result)
        return verification_result

    async def _choose_baselines(
        self, results: CheckRun, attribution: Attribution, renamed_paths: dict[str, str]
    ) -> dict[str, CheckResult | UndeterminedBaseline]:
        """Return, by command, what each result is compared with. A pass with no baseline has no entry."""
        context = self._verification.baseline_context
        before = {check_result.command: check_result for check_result in self._verification.baseline or ()}
        foreign_paths = sorted(attribution.foreign_paths)
        histories = {}
        for check_result in results.check_results:
            is_reused = context is not None and check_result.command in context.reused_commands
            history = CheckHistory(
                before=before.get(check_result.command),
                after=check_result,
                is_reused=is_reused,
                foreign_paths=foreign_paths,
                renamed_paths=renamed_paths,
                likely_task_paths=list_likely_task_paths(attribution),
            )
            if history.needs_control_run:
                histories[check_result.command] = history
        baselines: dict[str, CheckResult | UndeterminedBaseline] = {**before}
        for command in histories.keys() & results.stale_imports.keys():
            del histories[command]
            baselines[command] = UndeterminedBaseline("fails. No repair was tried for it.")
        if attribution.overwritten:  # reverting these paths would also revert the other author's edits
            reason = "fails, in a tree that no longer holds the task's patch. No repair was tried."
            return baselines | {command: UndeterminedBaseline(reason) for command in histories}
        commands = [check_result.command for check_result in results.check_results]
        controls = await self._control_runner.run_controls(list(histories), commands, attribution)
        baselines |= {command: choose_baseline(histories[command], controls[command]) for command in controls}
        if not foreign_paths:  # a later round of the same request inherits these
            new_baselines = [baselines[command] for command in controls if command not in before]
            new_results = [baseline for baseline in new_baselines if isinstance(baseline, CheckResult)]
            self._verification.set_baseline([*before.values(), *new_results], context)
        return baselines

    async def _require_named_tests(self, verification_result: VerificationResult, check_result: CheckResult) -> bool:
        """Return whether a test that the request names fails in `check_result`. If so, make the verdict `broken`."""
        if check_result.state == "passed":
            return False
        names = await asyncio.to_thread(
            requirements.find_failing_goals, self._directory, self._selector.get_request_text(), check_result
        )
        requirements.require_tests(verification_result, check_result, names)
        return bool(names)

    def _downgrade_if_checks_skipped(self, verification_result: VerificationResult) -> None:
        if self._verification.skips_checks:
            verification_result.reasons.append(CHECKS_SKIPPED_REASON)
            if verification_result.verdict != "broken":
                verification_result.verdict = "unverified"


def list_likely_task_paths(attribution: Attribution) -> list[str]:
    """Return the paths that the task probably wrote, except those that someone else is known to have changed too."""
    return sorted(set(attribution.likely_task_paths).difference(attribution.changed_by_others))


def _add_undetermined_check(
    verification_result: VerificationResult, check_result: CheckResult, baseline_state: CheckState, reason: str
) -> None:
    """Add a failing check that, for `reason`, can be neither blamed on the task nor excused."""
    output = check_result.output[-MAX_REPORT_OUTPUT_LENGTH:]
    verification_result.checks.append(
        CheckReport(check_result.command, baseline_state, check_result.state, output=output)
    )
    requirements.add_unverified_reason(verification_result, f"`{check_result.command}` {reason}")


def _create_empty_verification_result() -> VerificationResult:
    return VerificationResult("verified", [], [])
