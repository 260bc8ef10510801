"""Describes the toolchain that is stored for an agent."""

import os
import shutil
from pathlib import Path

from yak.wire.models.toolchains import ToolchainInfo
from yak.wire.settings import ActorConfig
from yak.wire.state.toolchain_file import read_agent_toolchain
from yak.wire.system.toolchain import capture_toolchain
from yak.wire.system.toolchain_resolution import resolve_toolchain

_PROGRAMS = ("python3", "python", "node", "ruby", "java", "go", "cargo", "dotnet")


def describe_toolchain(config: ActorConfig) -> ToolchainInfo:
    """Return the toolchain that a task from HTTP would get in the agent of `config`. Blocks."""
    agent_toolchain = read_agent_toolchain(Path(config.state_directory))
    host_toolchain = capture_toolchain(os.environ)
    resolved = resolve_toolchain(agent_toolchain or host_toolchain, Path(config.workspace), [host_toolchain])
    entries = (os.path.join(config.workspace, entry) for entry in os.get_exec_path(resolved.variables))
    search_path = os.pathsep.join(entries)
    return ToolchainInfo(
        agent=config.agent,
        source="terminal" if agent_toolchain else "host",
        programs={name: path for name in _PROGRAMS if (path := shutil.which(name, path=search_path))},
        variables=resolved.variables,
        warnings=resolved.warnings,
    )
