"""Runs this agent's checks against a changed library, in a private copy of the workspace and outside any task."""

import asyncio
import math
import subprocess
import time
from functools import partial
from pathlib import Path

from msgspec import Struct

from yak.actors.checks.baselines.outside_state import describe_late_run
from yak.actors.checks.baselines.prerequisites import add_prerequisites
from yak.actors.checks.baselines.tree_copy import installs_project
from yak.actors.checks.comparison.flaky import rerun_new_failures
from yak.actors.checks.discovery.subprojects import ROOT_DIRECTORY, ProjectTree, read_definition
from yak.actors.checks.runs.results import CheckResult, run_check
from yak.actors.consumers.assessment import (
    Finding,
    assess_command,
    build_report,
    describe_partial_pass,
    is_import_failure,
)
from yak.actors.consumers.overlay import LibraryOverlay
from yak.actors.consumers.substitution import SubstitutionContext, SubstitutionError
from yak.actors.consumers.trial_trees import TrialTrees
from yak.actors.execution.directory_environment import build_directory_environment
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.policy.actions import ShellAction
from yak.actors.policy.evaluation import PolicyDecision, evaluate_actions
from yak.actors.redaction.redactor import get_redactor
from yak.actors.shell.library_access import build_access_variables
from yak.actors.shell.runner import CommandResult
from yak.actors.tasks.toolchain_state import ToolchainState
from yak.wire.errors import YakError
from yak.wire.models.receipts import ConsumerReport
from yak.wire.protocol.operations import CheckAgainstLibrary
from yak.wire.state.temporary_files import ScratchDirectory

FIRST_TIMEOUT_SECONDS = 120
"""After this time, a command is stopped and gets a timeout that is scaled to its baseline, so a hang ends early."""
MIN_RERUN_TIMEOUT_SECONDS = 30
MAX_SLOWDOWN_FACTOR = 5


class _Command(Struct, frozen=True):
    """A check, or with `request` the acceptance command of that request."""

    text: str
    request: str = ""

    @property
    def label(self) -> str:
        return f"The acceptance command of {self.request}" if self.request else f"`{self.text}`"


class LibraryCheck:
    """One run of `operation`. It asks for no approval: a command that needs one is reported as not checked."""

    def __init__(self, resources: WorkspaceResources, operation: CheckAgainstLibrary) -> None:
        self._resources = resources
        self._operation = operation
        self._findings: list[Finding] = []
        self._baseline_seconds: dict[_Command, float] = {}
        self._overlays: dict[str, LibraryOverlay] = {}
        self._scratch_directory = ScratchDirectory(resources.agent_directory, "consumer")
        self._trees = TrialTrees(resources.workspace, Path(operation.library_path), self._scratch_directory.path)
        self._library_paths = list(filter(None, [operation.library_path, operation.worktree_path]))

    async def run_checks(self) -> ConsumerReport:
        """Return the report, and remove the copies."""
        try:
            await self._check_consumer()
        except SubstitutionError as error:
            self._add_limitation(str(error))
        except (OSError, YakError, subprocess.TimeoutExpired) as error:
            self._add_limitation(f"The trees could not be copied ({error}).")
        finally:
            await asyncio.shield(asyncio.to_thread(self._remove_copies))
        return build_report(self._resources.config.agent, self._findings)

    async def _check_consumer(self) -> None:
        if self._resources.settings.policy == "read-only":
            raise SubstitutionError("Checks can write, and its policy is read-only.")
        self._environment, _ = await asyncio.to_thread(
            build_directory_environment, ToolchainState(), self._resources.config, None
        )
        checks = await self._select_checks()
        acceptance_commands = await self._select_acceptance_commands()
        if not (checks or acceptance_commands):
            return
        get_redactor().add_provider_workspaces(self._library_paths)
        self._scratch_directory.create_directory()
        await asyncio.to_thread(self._trees.populate_copies)
        failing_commands = await asyncio.to_thread(self._resources.baseline_cache.list_failing_commands)
        known_failures = [command for command in checks if command.text in failing_commands]
        baselines = await self._run_baselines(await self._add_prerequisites(known_failures, checks))
        overlay = await self._activate_version("after")
        results = {command: await self._run_check(overlay, command, FIRST_TIMEOUT_SECONDS) for command in checks}
        missing_evidence = await overlay.describe_missing_evidence() if checks else ""
        results |= {
            command: await self._run_check(overlay, command, FIRST_TIMEOUT_SECONDS) for command in acceptance_commands
        }
        failures = [command for command, result in results.items() if result.state != "passed"]
        baselines |= await self._run_late_baselines(
            [command for command in await self._add_prerequisites(failures, checks) if command not in baselines]
        )
        check_baselines = [baselines[command] for command in checks if command in baselines]
        await asyncio.to_thread(self._resources.baseline_cache.record_results, check_baselines)
        for command, result in results.items():
            self._findings.append(await self._assess_command(overlay, command, baselines.get(command), result))
        if missing_evidence and not acceptance_commands:  # a rerun may have loaded it after a timeout
            missing_evidence = await overlay.describe_missing_evidence()
        if missing_evidence:
            self._add_limitation(missing_evidence)
        else:
            self._findings[:0] = describe_partial_pass(self._findings)

    async def _select_checks(self) -> list[_Command]:
        """Return the allowed checks of the projects that use the library, directly or through another project."""
        workspace = self._resources.workspace

        def detect_checks() -> list[str]:
            tree = ProjectTree(workspace)
            directories = tree.find_affected_subprojects(edge.consumer_directory for edge in self._operation.edges)
            if not any(edge.ecosystem for edge in self._operation.edges):
                directories = tree.directories
            return tree.find_checks({ROOT_DIRECTORY, *directories}, self._environment.search_path)

        commands = list(self._resources.settings.checks) or await asyncio.to_thread(detect_checks)
        if not commands:
            self._add_limitation("It has no checks.")
        return [command for command in map(_Command, commands) if await self._is_runnable(command, is_configured=True)]

    async def _select_acceptance_commands(self) -> list[_Command]:
        commands = []
        for acceptance in self._operation.acceptance_commands:
            command = _Command(acceptance.command, acceptance.request)
            if await self._is_runnable(command, is_vetted=acceptance.is_vetted):
                commands.append(command)
        return commands

    async def _is_runnable(self, command: _Command, *, is_configured: bool = False, is_vetted: bool = False) -> bool:
        """Return whether `command` may run, and record the reason if not."""
        workspace = self._resources.workspace
        try:
            await self._require_allowed(command, workspace, is_configured=is_configured, is_vetted=is_vetted)
        except SubstitutionError as error:
            self._add_limitation(str(error))
            return False
        if installs_project(await asyncio.to_thread(read_definition, workspace, command.text)):
            self._add_limitation(f"{command.label} would change the installed packages, so it did not run.")
            return False
        return True

    async def _require_allowed(
        self, command: _Command, directory: Path, *, is_configured: bool, is_vetted: bool = False
    ) -> None:
        result = await asyncio.to_thread(
            evaluate_actions,
            [ShellAction(command.text)],
            self._resources.settings.policy,
            directory,
            allowed_rules=self._resources.rule_store.list_rules_or_none(),
            allows_unknown_programs=is_configured,
        )
        if result.decision is PolicyDecision.REFUSE:
            raise SubstitutionError(f"{command.label} is not allowed. {result.reason}")
        if result.decision is PolicyDecision.ASK and not is_vetted:
            raise SubstitutionError(f"{command.label} would need approval. {result.reason}")

    async def _activate_version(self, version: str) -> LibraryOverlay:
        """Switch the copies to the library `before` or `after` the change, and return its overlay."""
        trees = self._trees
        export = self._operation.after_directory if version == "after" else self._operation.before_directory
        worktree_path = self._operation.worktree_path if version == "after" else ""
        worktree = Path(worktree_path) if worktree_path else None
        await asyncio.to_thread(trees.activate_version, version, Path(export), worktree)
        if version not in self._overlays:
            variables = self._environment.variables
            context = SubstitutionContext(
                edges=self._operation.edges,
                consumer_root=trees.consumer.directory,
                consumer_path=trees.consumer.original,
                is_disposable=True,
                library_root=trees.library.directory,
                library_path=trees.library.original,
                scratch_directory=trees.active_directory / "substitutions",
                variables=variables | trees.consumer.relocate_command("", variables)[1],
                run_command=self._run_setup_command,
            )
            self._overlays[version] = await LibraryOverlay.apply_substitutions(context)
        return self._overlays[version]

    async def _add_prerequisites(self, commands: list[_Command], checks: list[_Command]) -> list[_Command]:
        texts = await asyncio.to_thread(
            add_prerequisites,
            self._resources.workspace,
            [command.text for command in commands],
            [check.text for check in checks],
        )
        return list(dict.fromkeys([*(check for check in checks if check.text in texts), *commands]))

    async def _run_baselines(self, commands: list[_Command]) -> dict[_Command, CheckResult]:
        """Run `commands` against the library before the change."""
        if not commands:
            return {}
        baselines = {}
        try:
            overlay = await self._activate_version("before")
            for command in commands:
                start_time = time.monotonic()
                baselines[command] = await self._run_check(overlay, command)
                self._baseline_seconds[command] = time.monotonic() - start_time
        except SubstitutionError as error:
            self._add_limitation(f"The library could not be used as it was before the change. {error}")
        await self._activate_version("after")
        return baselines

    async def _run_late_baselines(self, commands: list[_Command]) -> dict[_Command, CheckResult]:
        """Run the baselines of `commands`, which have already run against the changed library."""
        baselines = await self._run_baselines(commands)
        if failures := [result for result in baselines.values() if result.state == "failed"]:
            roots = self._resources.workspace, Path(self._operation.after_directory)
            late_cause = await asyncio.to_thread(describe_late_run, *roots)
            for failure in failures:
                failure.late_cause = late_cause
        return baselines

    async def _assess_command(
        self, overlay: LibraryOverlay, command: _Command, before: CheckResult | None, after: CheckResult
    ) -> Finding:
        allowed_seconds = MAX_SLOWDOWN_FACTOR * self._baseline_seconds.get(command, 0)
        rerun_check = partial(self._run_check, overlay, command, max(allowed_seconds, MIN_RERUN_TIMEOUT_SECONDS))
        if after.state == "timed-out" and before and before.state in ("passed", "failed"):
            after = await rerun_check()  # the first run may only have been filling a build cache
            if after.state == "timed-out" and allowed_seconds <= self._resources.settings.check_timeout:
                reason = f"{command.label} newly times out. Before the change it ended."
                return Finding("broken", reason, [command.text], after.output)
        if explanation := await asyncio.to_thread(overlay.explain_failure, after.get_parsed_output().log):
            return Finding("unverified", explanation)
        if before and after.state != "timed-out" and not is_import_failure(after):
            after = await rerun_new_failures(before, after, rerun_check)
        return assess_command(command.label, before, after)

    async def _run_check(
        self, overlay: LibraryOverlay, command: _Command, timeout_seconds: float = math.inf
    ) -> CheckResult:
        trees = self._trees
        exit_codes = []

        async def run_in_copy(command_line: str, env: dict[str, str]) -> CommandResult:
            command_line, relocated_env = trees.consumer.relocate_command(command_line, self._environment.variables)
            command_line, _ = trees.library.relocate_command(command_line, {})
            env = relocated_env | env | overlay.variables | {"YAK_DELIVERY": str(trees.library.directory)}
            result = await self._run_command(command_line, trees.consumer.directory, env, timeout_seconds)
            exit_codes.append(result.exit_code)
            return result

        bytecode_directory = self._resources.agent_directory / "library-check-bytecode"
        result = await run_check(command.text, run_in_copy, bytecode_directory, trees.consumer.directory)
        return CheckResult(command.text, "passed") if command.request and exit_codes[-1] == 0 else result

    async def _run_setup_command(self, command: str, directory: Path, env: dict[str, str]) -> CommandResult:
        await self._require_allowed(_Command(command), directory, is_configured=True)
        return await self._run_command(command, directory, env)

    async def _run_command(
        self, command: str, directory: Path, env: dict[str, str], timeout_seconds: float = math.inf
    ) -> CommandResult:
        trees = self._trees
        workspaces = [trees.consumer.original, *(Path(path).resolve() for path in self._library_paths)]
        env = self._environment.overrides | build_access_variables(trees.active_directory, workspaces) | env
        prelude = self._environment.build_prelude(excluded_names=env, with_git_functions=False)
        timeout_seconds = min(timeout_seconds, self._resources.settings.check_timeout)
        return await self._resources.run_command(directory, prelude + command, env, timeout_seconds)

    def _add_limitation(self, reason: str) -> None:
        self._findings.append(Finding("unverified", reason))

    def _remove_copies(self) -> None:
        self._trees.cancel_copying()
        self._scratch_directory.delete_directory()
