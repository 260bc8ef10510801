"""Decides which paths the runtime's sandbox mounts, through its policy and through the runtime's own variables."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from copilot import CopilotClient, rpc

from yak.actors.backends.attachments import get_attachment_directory
from yak.actors.backends.copilot.sandbox.caches import list_writable_caches
from yak.actors.backends.copilot.sandbox.toolchain_paths import list_toolchain_paths
from yak.actors.backends.copilot_home import get_sessions_root
from yak.actors.shell.environment import build_shell_environment
from yak.actors.shell.library_access import list_library_directories
from yak.actors.shell.sandbox_git import write_sandbox_git_config
from yak.actors.shell.sandbox_git_programs import protect_checkout, protect_isolated_worktree
from yak.actors.shell.sandbox_guard import build_link_guard, build_mount_guard
from yak.actors.shell.sandbox_mounts import list_mount_points
from yak.actors.shell.sandbox_writes import WritableDirectories
from yak.actors.worktrees.isolation import list_git_paths
from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import ActorConfig
from yak.wire.state.paths import DELIVERIES_DIRECTORY, TEMPORARY_DIRECTORY
from yak.wire.system.git_settings import parse_settings_listing, read_settings_listing
from yak.wire.system.toolchain import is_toolchain_variable

PRELUDE_DIRECTORY = "shell-preludes"


class Sandbox(NamedTuple):
    """A sandbox's policy, and the script that each of its commands must run first."""

    config: rpc.SandboxConfig
    guard_script: str


async def build_sandbox(
    client: CopilotClient, config: ActorConfig, directory: Path, variables: Mapping[str, str] = {}
) -> Sandbox:
    """Return the sandbox for commands in `directory`, which may read the toolchain of `variables`.

    Raise `YakError` if this system cannot run the sandbox.
    """
    support = await client.rpc.sandbox.get_host_support()
    missing_capabilities = [
        capability for capability in support.capabilities if capability.name == "network" and not capability.supported
    ]
    if not support.supported or missing_capabilities:
        reason = missing_capabilities[0].reason if missing_capabilities else support.reason
        message = f"This agent's sandbox cannot run here: {' '.join((reason or '').split()).rstrip('.')}."
        hint = f"On Linux, install bubblewrap, slirp4netns and iptables, then `yakctl restart {config.agent}`."
        raise YakError(ErrorCode.MISCONFIGURED, f"{message} {hint}")
    return await asyncio.to_thread(prepare_sandbox, config, directory, variables)


def prepare_sandbox(config: ActorConfig, directory: Path, variables: Mapping[str, str]) -> Sandbox:
    """Create the agent's own files that commands in `directory` read, and return their sandbox. Blocks."""
    workspace = Path(config.workspace)
    shell_env = build_shell_environment(config)
    git_readable, git_writable = list_git_paths(directory, workspace)
    library_readable, library_writable = list_library_directories(variables)
    library_workspaces = [packages.parent for packages in library_readable]
    writable = _find_writable_directories(config, shell_env, [directory, *library_writable], library_workspaces)
    writable_paths = [*(path for path in git_writable if not writable.is_redirected(path)), *library_writable]

    prelude_directory = Path(config.state_directory, PRELUDE_DIRECTORY)
    readable_paths = [
        get_attachment_directory(config),
        prelude_directory,
        Path(config.state_directory, DELIVERIES_DIRECTORY),
    ]
    for path in readable_paths:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    git_settings = parse_settings_listing(read_settings_listing(workspace))
    write_sandbox_git_config(git_settings, prelude_directory, writable)
    if git_writable:
        protection = protect_isolated_worktree(directory, git_writable[:2])
    else:
        if directory != workspace:
            git_settings = parse_settings_listing(read_settings_listing(directory))
        protection = protect_checkout(directory, git_settings, writable)

    runtime_env = _filter_variables(config, shell_env, writable)
    withheld_variables = {name: value for name, value in shell_env.items() if name not in runtime_env}
    host_entries = list(filter(os.path.isabs, os.get_exec_path(shell_env)))
    runtime_entries = list(filter(os.path.isabs, os.get_exec_path(runtime_env)))
    other_entries = [Path(entry) for entry in host_entries if entry not in runtime_entries and os.path.isdir(entry)]
    readable_paths += git_readable + writable.select_mount_points(library_readable + other_entries)
    readable_paths += list_toolchain_paths({**withheld_variables, **variables}, host_entries, directory, writable)
    # A read-only mount of a cache would replace the runtime's writable one.
    writable_paths += sorted(set(filter(writable.is_cache, readable_paths)))
    readable_paths = [path for path in readable_paths if not writable.is_cache(path)]
    mount_points = list_mount_points(readable_paths, [directory, *writable_paths, *map(Path, runtime_entries)])
    nested_paths = {path for path in mount_points if not set(path.parents).isdisjoint(mount_points)}
    mount_points = [path for path in mount_points if not (path in nested_paths and writable.is_replaceable(path))]
    filesystem = rpc.SandboxConfigUserPolicyFilesystem(
        readonly_paths=list(map(str, mount_points + protection.read_only_paths)),
        readwrite_paths=list(map(str, writable_paths + protection.parent_directories)),
    )
    policy = rpc.SandboxConfigUserPolicy(filesystem=filesystem)
    return Sandbox(
        rpc.SandboxConfig(enabled=True, allow_bypass=False, user_policy=policy),
        build_mount_guard(mount_points, writable_paths, writable)
        + build_link_guard(protection.parent_directories + protection.read_only_paths),
    )


def filter_runtime_variables(config: ActorConfig, shell_env: Mapping[str, str]) -> dict[str, str]:
    """Return `shell_env` for a runtime with a sandbox, which mounts the paths in its own variables. Blocks.

    A path that a command can replace is omitted. Links on `PATH` are resolved, except to the home directory or above.
    """
    return _filter_variables(config, shell_env, _find_writable_directories(config, shell_env, [], []))


def _filter_variables(
    config: ActorConfig, shell_env: Mapping[str, str], writable: WritableDirectories
) -> dict[str, str]:
    runtime_env = {}
    for name, value in shell_env.items():
        entries = value.split(os.pathsep)
        if is_toolchain_variable(name) or name in config.settings.pass_env:
            entries = [entry for entry in entries if not (os.path.isabs(entry) and writable.is_replaceable(entry))]
        if name == "PATH":
            entries = list(map(_resolve_path_entry, entries)) or [os.defpath]
        if entries:
            runtime_env[name] = os.pathsep.join(entries)
    return runtime_env


def _resolve_path_entry(entry: str) -> str:
    real_path = os.path.realpath(entry)
    is_resolvable = os.path.isabs(entry) and real_path != entry and os.path.isdir(entry)
    return real_path if is_resolvable and not Path.home().resolve().is_relative_to(real_path) else entry


def _find_writable_directories(
    config: ActorConfig, shell_env: Mapping[str, str], mounted: Iterable[Path], library_workspaces: Iterable[Path]
) -> WritableDirectories:
    runtime_directories = [Path(config.state_directory, TEMPORARY_DIRECTORY), get_sessions_root()]
    return WritableDirectories(
        mounted=[*mounted, *runtime_directories],
        caches=list_writable_caches(shell_env),
        others=[Path(config.workspace), *library_workspaces],
    )
