"""Selects the toolchain of a task: that of the terminal that sent it, else the agent's, else the host's."""

import asyncio
from pathlib import Path

from msgspec.structs import replace

from yak.actors.checks.baselines.cache import EnvironmentHashes
from yak.actors.checks.baselines.environment_hash import hash_environment
from yak.actors.execution.directory_environment import build_directory_environment
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.shell.command_environment import CommandEnvironment
from yak.actors.shell.git_credentials import mentions_git
from yak.actors.shell.runner import CommandResult
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.execution_state import ExecutionState


async def load_task_environment(task: ActiveTask, resources: WorkspaceResources) -> CommandEnvironment:
    """Return the environment of the next command of `task`. Report each warning about its toolchain once."""
    environment, warnings = await asyncio.to_thread(
        build_environment, task.execution, resources, tuple(task.git_commands)
    )
    for warning in task.execution.toolchain.filter_new_warnings(warnings):
        task.report_progress(warning)
    return environment


async def run_task_command(
    task: ActiveTask, resources: WorkspaceResources, directory: Path, command: str, env: dict[str, str]
) -> CommandResult:
    """Run one of the host's commands as `WorkspaceResources.run_command` does, with the toolchain of `task`."""
    environment = await load_task_environment(task, resources)
    environment = replace(environment, git_commands=tuple(task.git_commands & {command}))
    env = environment.overrides | env
    prelude = environment.build_prelude(excluded_names=env, with_git_functions=mentions_git(command))
    return await resources.run_command(directory, prelude + command, env)


async def hash_task_environment(
    task: ActiveTask, resources: WorkspaceResources, ignored_paths: list[str] | None = None
) -> EnvironmentHashes:
    """Return the hashes of what the checks of `task` depend on besides the tree. See `hash_environment`."""
    environment = await load_task_environment(task, resources)
    directory = resources.get_directory(task.execution.worktree)
    return await asyncio.to_thread(hash_environment, directory, environment.variables, ignored_paths)


def build_environment(
    execution: ExecutionState, resources: WorkspaceResources, git_commands: tuple[str, ...] = ()
) -> tuple[CommandEnvironment, list[str]]:
    """Return the environment of a task with `execution`, and warnings about its toolchain. Blocks."""
    worktree = resources.get_directory(execution.worktree) if execution.worktree else None
    return build_directory_environment(execution.toolchain, resources.config, worktree, git_commands)
