"""Installs the dependencies of a task's worktree from its lock files. A failure is a warning, and the task goes on."""

import asyncio
import posixpath
import shutil
from functools import partial

from yak.actors.checks.discovery.subprojects import join_command
from yak.actors.dependencies import isolation
from yak.actors.dependencies.cargo_targets import create_target_directory
from yak.actors.dependencies.installs import Install, find_installs
from yak.actors.dependencies.npm_reuse import reuse_node_modules
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.tool_call_recorder import record_host_command
from yak.actors.execution.toolchain import load_task_environment, run_task_command
from yak.actors.execution.workspace import WorkspaceResources, describe_exit
from yak.actors.policy.actions import ShellAction
from yak.actors.policy.evaluation import PolicyDecision
from yak.actors.tasks.active_task import ActiveTask
from yak.wire.models.receipts import REASON_OUTPUT_SEPARATOR
from yak.wire.text import format_list, truncate_middle

MAX_INSTALL_COUNT = 12
"""For the set-up, and for each later step. It bounds the time and disk space of installs that may not be needed."""

_MAX_OUTPUT_LENGTH = 600
_MAX_LISTED_COUNT = 5
_MAX_WARNING_COUNT = 20
_PURPOSE = "The host installs the dependencies of the task's worktree from its lock files."


class DependencyInstaller:
    """Runs the installs of the worktree of `task`."""

    def __init__(self, task: ActiveTask, resources: WorkspaceResources) -> None:
        self._task = task
        self._resources = resources
        self._tree = resources.get_directory(task.execution.worktree)

    async def authorize_installs(self, installs: list[Install], authorizer: TaskAuthorizer) -> list[Install]:
        """Return those of `installs` that may run. Raise `TurnPaused` if one needs approval."""
        if installs:
            await asyncio.to_thread(isolation.remove_external_links, self._tree)
        commands = [install.shell_command for install in installs]
        return self._keep_allowed(
            installs, await authorizer.filter_allowed_commands(commands, _PURPOSE, is_configured=True)
        )

    async def filter_allowed_installs(self, installs: list[Install], authorizer: TaskAuthorizer) -> list[Install]:
        """Return those of `installs` that may still run, without asking again."""
        approvals = self._task.execution.approval.command_approvals
        allowed_commands = []
        for command in (install.shell_command for install in installs):
            result = await authorizer.evaluate_actions(ShellAction(command), allows_unknown_programs=True)
            if result.decision is PolicyDecision.ALLOW or (
                result.decision is PolicyDecision.ASK and approvals.get(command)
            ):
                allowed_commands.append(command)
        return self._keep_allowed(installs, allowed_commands)

    async def run_installs(self, installs: list[Install]) -> None:
        """Run `installs`, which are authorized."""
        for install in installs:
            await self._run_install(install)

    async def select_installs(self) -> list[Install]:
        """Return the installs whose programs are available."""
        installs = await asyncio.to_thread(find_installs, self._tree, self._resources.workspace)
        if not installs:
            return []
        search_path = (await load_task_environment(self._task, self._resources)).search_path
        for program in sorted({install.program for install in installs}):
            if not shutil.which(program, path=search_path):
                skipped_installs = [install for install in installs if install.program == program]
                self._add_warning(skipped_installs, f"`{program}` is not on the task's PATH.")
                installs = [install for install in installs if install.program != program]
        return installs

    def limit_installs(self, selected: list[Install], pending: list[Install]) -> list[Install]:
        """Return those of `pending` that are among the first `MAX_INSTALL_COUNT` of `selected`. Report the others."""
        selected = list({install.shell_command: install for install in selected}.values())
        if excess_installs := [install for install in selected[MAX_INSTALL_COUNT:] if install in pending]:
            self._add_warning(excess_installs, f"the limit is {MAX_INSTALL_COUNT} lock files at once.")
        return [install for install in pending if install in selected[:MAX_INSTALL_COUNT]]

    def _keep_allowed(self, installs: list[Install], allowed_commands: list[str]) -> list[Install]:
        for install in installs:
            if install.shell_command not in allowed_commands:
                self._add_warning([install], f"`{install.shell_command}` was not allowed.")
        return [install for install in installs if install.shell_command in allowed_commands]

    async def _run_install(self, install: Install) -> None:
        project = self._tree / install.directory
        command = join_command(install.directory, await asyncio.to_thread(self._prepare_project, install))
        self._task.report_progress("Setting up", argument=command)
        command_line = isolation.DEACTIVATION_PRELUDE + command
        run_command = partial(
            run_task_command, self._task, self._resources, self._tree, command_line, install.variables
        )
        input_files = [f"{install.directory}/{name}" for name in install.input_files]
        # Not in a thread, where a cancellation would leave it in effect.
        isolation.begin_install(self._tree, input_files, self._resources.settings.check_timeout)
        try:
            result = await record_host_command(self._task, "worktree-setup", command, run_command)
        finally:
            restored_paths = isolation.end_install(self._tree)
        if result.exit_code != 0:
            output = truncate_middle(" ".join(result.output.split()), _MAX_OUTPUT_LENGTH)
            self._add_warning([install], f"`{command}` {describe_exit(result)}.{REASON_OUTPUT_SEPARATOR}{output}")
            if install.output_directory == ".venv":  # the checks would select it
                await asyncio.to_thread(isolation.remove_environment, project)
        elif install.output_directory and project / install.input_files[0] in restored_paths:
            self._add_warning([install], f"`{command}` rewrote the lock file, which was restored.")

    def _prepare_project(self, install: Install) -> str:
        """Reuse what the user has installed or compiled, where that is safe, and return the command to run. Blocks."""
        source = self._resources.workspace / install.directory
        project = self._tree / install.directory
        if install.program == "npm":
            return reuse_node_modules(source, project, install.input_files[0]) or install.command
        if install.program == "cargo":
            create_target_directory(source, project)
        elif install.output_directory == ".venv":
            isolation.remove_environment(project)  # the scripts of a copied one run the user's interpreter
        return install.command

    def _add_warning(self, installs: list[Install], cause: str) -> None:
        paths = [posixpath.normpath(f"{install.directory}/{install.input_files[0]}") for install in installs]
        warning = f"The worktree was not set up from {format_list(paths, _MAX_LISTED_COUNT)}: {cause}"
        report_setup_warnings(self._task, [warning])


def report_setup_warnings(task: ActiveTask, warnings: list[str]) -> None:
    """Add `warnings` to the receipt of `task`, and report those that are new."""
    for warning in task.execution.verification.add_setup_warnings(warnings[:_MAX_WARNING_COUNT]):
        task.report_progress(warning)
