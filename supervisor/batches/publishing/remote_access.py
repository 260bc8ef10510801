"""Reaches the remote and the forge of an agent's repository, with the user's credentials."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from anyio import to_thread
from msgspec import json

from yak.supervisor.batches.attempts.actor_executor import fetch_secret_paths
from yak.supervisor.batches.publishing.checks import list_unpushed_commits
from yak.supervisor.batches.service import BatchService
from yak.supervisor.forges.base import Forge
from yak.supervisor.forges.connections import ForgeConnections
from yak.supervisor.forges.remotes import locate_forge
from yak.supervisor.processes.pool import ActorPool
from yak.supervisor.router import Router
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.operations import HOST_ORIGIN, RedactTexts
from yak.wire.settings import ActorConfig
from yak.wire.state.toolchain_file import read_agent_toolchain
from yak.wire.system.git import LOCATION_VARIABLES
from yak.wire.system.git_branches import find_remote
from yak.wire.system.git_credentials import NO_PROMPT_ENV, select_git_variables
from yak.wire.system.toolchain import Toolchain, capture_toolchain
from yak.wire.system.toolchain_resolution import resolve_toolchain


@dataclass(frozen=True, kw_only=True)
class Destination:
    """Where one repository publishes."""

    workspace: Path
    remote: str
    env: Mapping[str, str]
    """The whole environment of `git` and its hooks."""
    forge: Forge | None
    """None if only the branch is pushed."""
    label: str


class RemoteAccess:
    """Opens destinations. The text that they return must pass `redact_texts` before it is stored or sent."""

    def __init__(self, pool: ActorPool, router: Router, batches: BatchService) -> None:
        self._batches = batches
        self._pool = pool
        self._router = router
        self._connections = ForgeConnections()
        self._host_toolchain: Toolchain | None = None

    def get_workspace(self, agent: str) -> Path:
        """Return the current workspace of `agent`. Raise `YakError` if it is not registered."""
        return Path(self._pool.get_handle(agent).config.workspace)

    async def open_destination(
        self, agent: str, remote: str, toolchain: Toolchain | None, *, push_only: bool
    ) -> Destination:
        """Return the destination of `remote` if it exists, else of the default remote. It opens no connection.

        `toolchain` is that of the caller's terminal. Raise `YakError` if there is no remote, forge or client.
        """
        config = self._pool.get_handle(agent).config
        workspace = Path(config.workspace)
        remote = await find_push_remote(workspace, remote)
        env = await to_thread.run_sync(self._build_environment, config, toolchain)
        if push_only:
            return Destination(workspace=workspace, remote=remote, env=env, forge=None, label=remote)
        location = await to_thread.run_sync(locate_forge, workspace, remote, env)
        forge = self._connections.open_forge(location, env)
        label = f"{location.host}/{location.project}"
        return Destination(workspace=workspace, remote=remote, env=env, forge=forge, label=label)

    async def redact_texts(self, agent: str, texts: list[str]) -> list[str]:
        """Return `texts` with the secrets that the actor of `agent` knows masked. Raise `YakError` if it cannot."""
        with self._batches.borrow_actor(agent):
            result = await self._router.call(agent, RedactTexts(texts), HOST_ORIGIN)
        return json.decode(result, type=list[str])

    async def list_secret_paths(self, agent: str, remote: str, commit: str, likely_branch: str = "") -> list[str]:
        """Return the files to which a push of `commit` to `remote` adds a known secret."""
        commits = await to_thread.run_sync(
            list_unpushed_commits, self.get_workspace(agent), remote, commit, likely_branch
        )
        if not commits:
            return []
        with self._batches.borrow_actor(agent):
            return list(await fetch_secret_paths(self._router, agent, commits))

    async def describe_error(self, agent: str, error: YakError) -> str:
        """Return the redacted message of `error`, which may quote a hook or a server."""
        try:
            (message,) = await self.redact_texts(agent, [error.message])
        except YakError as actor_error:
            return actor_error.message
        return message

    def _build_environment(self, config: ActorConfig, toolchain: Toolchain | None) -> dict[str, str]:
        """Return the host's environment with the toolchain that hooks need, and the SSH agent and keyring."""
        if self._host_toolchain is None:
            self._host_toolchain = capture_toolchain(self._pool.env)
        stored_toolchain = read_agent_toolchain(Path(config.state_directory))
        toolchains = [*filter(None, [toolchain, stored_toolchain]), self._host_toolchain]
        env = {name: value for name, value in self._pool.env.items() if name not in LOCATION_VARIABLES}
        host_path = os.get_exec_path(env)
        env |= resolve_toolchain(toolchains[0], Path(config.workspace), toolchains[1:]).variables
        env["PATH"] = os.pathsep.join(dict.fromkeys([*os.get_exec_path(env), *host_path]))
        env |= select_git_variables([*filter(None, (source.git_variables for source in toolchains)), {}])
        return env | NO_PROMPT_ENV


async def find_push_remote(workspace: Path, preferred: str) -> str:
    """Return `preferred` if that remote exists, else the default one. Raise `YakError` if `workspace` has none."""
    if remote := await to_thread.run_sync(find_remote, workspace, preferred):
        return remote
    raise YakError(ErrorCode.MISCONFIGURED, "The repository has no remote. Add one with `git remote add`.")
