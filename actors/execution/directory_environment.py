"""Builds the environment of commands in a workspace or in one of its worktrees."""

import os
from pathlib import Path

from yak.actors.dependencies.cargo_targets import isolate_target_variables
from yak.actors.shell.command_environment import CommandEnvironment
from yak.actors.shell.environment import build_shell_environment
from yak.actors.tasks.toolchain_state import ToolchainState
from yak.wire.settings import ActorConfig
from yak.wire.state.toolchain_file import read_agent_toolchain
from yak.wire.system.git_credentials import select_git_variables
from yak.wire.system.toolchain import capture_toolchain, is_toolchain_variable
from yak.wire.system.toolchain_resolution import relocate_to_worktree, resolve_toolchain


def build_directory_environment(
    state: ToolchainState, config: ActorConfig, worktree: Path | None, git_commands: tuple[str, ...] = ()
) -> tuple[CommandEnvironment, list[str]]:
    """Return the environment in `worktree`, or with None in the workspace, and warnings about the toolchain. Blocks."""
    workspace = Path(config.workspace)
    agent_toolchain = read_agent_toolchain(Path(config.state_directory))
    fallbacks = [*filter(None, [agent_toolchain]), capture_toolchain(os.environ)]
    toolchain = state.get_or_set(fallbacks[0])
    resolved = resolve_toolchain(toolchain, workspace, fallbacks)
    toolchain_variables = resolved.variables
    if worktree:
        toolchain_variables = relocate_to_worktree(toolchain_variables, workspace, worktree)

    host_variables = build_shell_environment(config)
    variables = {
        name: value
        for name, value in host_variables.items()
        if not is_toolchain_variable(name) or name in config.settings.pass_env
    }
    if python_path := toolchain_variables.get("PYTHONPATH"):
        toolchain_variables["PYTHONPATH"] = os.pathsep.join(filter(None, [python_path, variables.get("PYTHONPATH")]))
    variables |= toolchain_variables
    if worktree:
        variables |= isolate_target_variables(worktree, variables)
        variables |= state.library_variables
        # The user's `git gc` can prune the commit of a deleted branch that the worktree's private refs still have.
        variables["GIT_REF_PARANOIA"] = "0"
    candidates = [state.reply_git_variables, *(source.git_variables for source in (toolchain, *fallbacks))]
    git_variables = select_git_variables([*filter(None, candidates), {}])
    variables |= {name: git_variables[name] for name in config.settings.pass_env if name in git_variables}
    changed_names = sorted({name for name, _ in variables.items() ^ host_variables.items()})
    return CommandEnvironment(variables, changed_names, git_variables, git_commands), resolved.warnings
