"""Runs one task's checks in its working directory: before its changes, and after them."""

import asyncio
import itertools
import os
import time
from collections.abc import Collection
from functools import partial

from msgspec import Struct

from yak.actors.changes.attribution import Attribution
from yak.actors.changes.file_listing import list_directory
from yak.actors.checks.baselines.cache import EnvironmentHashes
from yak.actors.checks.comparison.flaky import get_confirmed_failures, rerun_new_failures
from yak.actors.checks.discovery.coverage import get_language
from yak.actors.checks.discovery.subprojects import ProjectTree
from yak.actors.checks.runs.bytecode_cache import BYTECODE_DIRECTORY_NAME
from yak.actors.checks.runs.results import CheckResult, run_check
from yak.actors.checks.stale_imports import StaleImportFinder
from yak.actors.execution.change_tracker import ChangeTracker
from yak.actors.execution.setup.deferred_installs import DeferredInstalls
from yak.actors.execution.tool_call_recorder import record_host_command
from yak.actors.execution.toolchain import hash_task_environment, load_task_environment, run_task_command
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.shell.runner import CommandResult
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.execution_state import BaselineContext


class CheckRun(Struct):
    """One run of a task's checks and acceptance command."""

    check_results: list[CheckResult]
    acceptance: CheckResult | None = None
    """Its state is `passed` exactly if the command exited with 0."""
    unstable_paths: list[str] = []
    """The paths that changed while the checks ran, so that the results may not describe the tree."""
    stale_imports: dict[str, list[str]] = {}
    """By check, the reasons that name the outdated copies and build outputs that it loaded."""


class CheckRunner:
    """Runs and journals the checks of one task. The caller has had every command authorized."""

    def __init__(self, task: ActiveTask, resources: WorkspaceResources, tracker: ChangeTracker) -> None:
        self._task = task
        self._verification = task.execution.verification
        self._resources = resources
        self._tracker = tracker
        self._directory = resources.get_directory(task.execution.worktree)
        self._journal = resources.get_journal(task.execution.worktree)
        self._deferred_installs = DeferredInstalls(task, resources)
        self._bytecode_directory = resources.agent_directory / BYTECODE_DIRECTORY_NAME
        self._last_exit_code: int | None = None

    async def run_baseline(self, commands: list[str]) -> tuple[list[CheckResult], BaselineContext]:
        """Return the results of `commands` on the present tree, reusing recent passes."""
        if not commands:
            # A subproject or a script may get a control run later, which needs to know the conditions at the start.
            has_subprojects = await asyncio.to_thread(lambda: bool(ProjectTree(self._directory).directories))
            has_checked_script = self._task.execution.script and not self._verification.skips_checks
            environment_hash = await self._hash_environment() if has_subprojects or has_checked_script else None
            return [], BaselineContext(time.time_ns(), environment_hash)
        tree_hash = await asyncio.to_thread(self._journal.compute_tree_hash)
        environment_hash = await self._hash_environment()
        cache_key = self._get_cache_key(tree_hash, environment_hash)
        check_results = await asyncio.to_thread(self._resources.baseline_cache.get, cache_key, commands)
        reused_commands = list(check_results)
        activity = "Checking before the first change"
        new_results = [
            await self._run_check(command, activity, "baseline-check")
            for command in commands
            if command not in check_results
        ]
        if new_results:
            await asyncio.to_thread(self._resources.baseline_cache.record_results, new_results)
            check_results |= {check_result.command: check_result for check_result in new_results}
            environment_hash = await self._hash_environment()  # a build rewrites ignored files
            if tree_hash == await asyncio.to_thread(self._journal.compute_tree_hash):
                await asyncio.to_thread(self._cache_passes, tree_hash, new_results, environment_hash)
        return [check_results[command] for command in commands], BaselineContext(
            time.time_ns(), environment_hash, reused_commands
        )

    async def defer_baseline(
        self, commands: list[str], ignored_paths: list[str] | None
    ) -> tuple[list[CheckResult], BaselineContext]:
        """Return the recent passes of `commands` on the present tree, and what a later run of the others needs."""
        tree_hash = await asyncio.to_thread(self._journal.compute_tree_hash)
        environment_hash = await self._hash_environment()
        cache_key = self._get_cache_key(tree_hash, environment_hash)
        check_results = await asyncio.to_thread(self._resources.baseline_cache.get, cache_key, commands)
        context = BaselineContext(
            time_ns=time.time_ns(),
            environment_hash=environment_hash,
            reused_commands=list(check_results),
            deferred_commands=commands,
            ignored_paths=ignored_paths,
        )
        return list(check_results.values()), context

    async def run_checks(self, commands: list[str], baseline: list[CheckResult], acceptance_command: str) -> CheckRun:
        """Run `commands` and `acceptance_command`, and run them once more if the tree changes meanwhile.

        A failure that is new since `baseline` is rerun, in case it is flaky.
        """
        if not (commands or acceptance_command):
            return CheckRun([])
        changed_paths: set[str] = set()
        for is_last_attempt in False, True:
            initial_attribution = await self._tracker.get_attribution()
            signatures = await asyncio.to_thread(self._read_file_signatures)
            tree_hash = await asyncio.to_thread(self._journal.compute_tree_hash)
            results = await self._run_once(commands, baseline, acceptance_command, initial_attribution)
            if tree_hash == await asyncio.to_thread(self._journal.compute_tree_hash):
                if commands:
                    environment_hash = await self._hash_environment()
                    await asyncio.to_thread(self._cache_passes, tree_hash, results.check_results, environment_hash)
                break
            # Checks rewrite their own reports on every run, and perhaps generated sources too.
            report_paths = {*initial_attribution.written_by_checks, *initial_attribution.uncertain, *changed_paths}
            generated_paths = changed_paths.intersection((await self._tracker.get_attribution()).written_by_checks)
            changed_paths = (
                await asyncio.to_thread(self._find_changed_paths, signatures, report_paths) - generated_paths
            )
            if not changed_paths:
                break
            if is_last_attempt:
                results.unstable_paths = sorted(changed_paths)
        if failures := [result for result in results.check_results if result.state == "failed"]:
            await asyncio.to_thread(self._resources.baseline_cache.record_results, failures)
        return results

    async def run_acceptance(self, command: str, variables: dict[str, str] | None = None) -> CheckResult:
        """Run the acceptance command `command` with `variables`. Its state is `passed` exactly if it exits with 0."""
        result = await self._run_check(command, "Running the acceptance command", "acceptance", variables)
        return CheckResult(command, "passed") if self._last_exit_code == 0 else result

    async def rerun_if_newly_failing(self, before: CheckResult, after: CheckResult) -> CheckResult:
        """Return `after`, with those of its new failures that do not recur marked as flaky."""
        rerun_numbers = itertools.count(1)

        async def rerun_check() -> CheckResult:
            return await self._run_check(after.command, f"Checking again (rerun {next(rerun_numbers)})")

        confirmed_failures = self._verification.confirmed_failures.get(after.command, {})
        result = await rerun_new_failures(before, after, rerun_check, confirmed_failures=confirmed_failures)
        self._verification.set_confirmed_failures(after.command, get_confirmed_failures(before, result))
        return result

    async def _run_once(
        self, commands: list[str], baseline: list[CheckResult], acceptance_command: str, attribution: Attribution
    ) -> CheckRun:
        before = {check_result.command: check_result for check_result in baseline}
        results = CheckRun([])
        paths = [*attribution.task_paths, *attribution.uncertain]
        search_path = (await load_task_environment(self._task, self._resources)).search_path
        finder = StaleImportFinder(self._bytecode_directory, self._directory, paths, search_path)
        for command in commands:
            await asyncio.to_thread(finder.prepare_check)
            check_result = await self._run_check(command, "Checking")
            if reasons := await asyncio.to_thread(finder.describe_imports, check_result):
                results.stale_imports[command] = reasons
            if command in before:
                check_result = await self.rerun_if_newly_failing(before[command], check_result)
            results.check_results.append(check_result)
        if acceptance_command:
            results.acceptance = await self.run_acceptance(acceptance_command)
        return results

    async def _run_check(
        self, command: str, activity: str, tool: str = "check", variables: dict[str, str] | None = None
    ) -> CheckResult:
        """Return the result of `command`. A failure counts only once no install is pending."""
        await self._deferred_installs.install_for_command(command)
        result = await self._run_journalled_check(command, activity, tool, variables)
        if self._last_exit_code != 0 and await self._deferred_installs.install_remaining():
            return await self._run_journalled_check(command, activity, tool, variables)
        return result

    async def _run_journalled_check(
        self, command: str, activity: str, tool: str, variables: dict[str, str] | None
    ) -> CheckResult:
        if not self._verification.has_run_checks:
            self._verification.mark_checks_started()
            self._task.save(commit=True)
        self._task.report_progress(activity, argument=command)
        async with self._tracker.track_check(command):
            return await run_check(
                command,
                partial(self._run_command, tool, variables or {}),
                self._bytecode_directory,
                self._directory,
            )

    async def _run_command(
        self, tool: str, variables: dict[str, str], command: str, env: dict[str, str]
    ) -> CommandResult:
        library_variables = self._task.execution.toolchain.library_variables
        env = {name: library_variables.get(name, value) for name, value in env.items()} | variables
        run_command = partial(run_task_command, self._task, self._resources, self._directory, command, env)
        result = await record_host_command(self._task, tool, command, run_command)
        self._last_exit_code = result.exit_code
        return result

    async def _hash_environment(self) -> EnvironmentHashes:
        return await hash_task_environment(self._task, self._resources)

    def _get_cache_key(self, tree_hash: str, environment_hash: EnvironmentHashes) -> str:
        sandbox = self._resources.settings.sandbox
        return f"{self._directory}:{sandbox}:{tree_hash}:{environment_hash.installed}:{environment_hash.external}"

    def _cache_passes(
        self, tree_hash: str, check_results: list[CheckResult], environment_hash: EnvironmentHashes
    ) -> None:
        cache_key = self._get_cache_key(tree_hash, environment_hash)
        self._resources.baseline_cache.put(cache_key, check_results)

    def _read_file_signatures(self) -> dict[str, tuple[int, int]]:
        """Return the change time and size of each file in the working directory."""
        signatures = {}
        for path in map(os.fsdecode, list_directory(self._directory).paths):
            try:
                stat_result = os.lstat(self._directory / path)
            except OSError:
                continue
            signatures[path] = (stat_result.st_ctime_ns, stat_result.st_size)
        return signatures

    def _find_changed_paths(self, signatures: dict[str, tuple[int, int]], report_paths: Collection[str]) -> set[str]:
        """Return the paths that differ from `signatures`, except those of `report_paths` that are not source files."""
        changed_paths = {path for path, _ in signatures.items() ^ self._read_file_signatures().items()}
        return {path for path in changed_paths if path not in report_paths or get_language(self._directory, path)}
