"""The agents and catalogs of one host, saved on every change, and the locks on their workspaces."""

import logging
import os
import shlex
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from yak.supervisor.registry.config import (
    DEFAULT_CATALOG,
    SETTING_NAMES,
    AgentConfig,
    HostConfig,
    read_config,
    write_config,
)
from yak.supervisor.registry.json_files import convert_values
from yak.supervisor.registry.moves import WorkspaceIdentities, recover_moved_state, relocate_agent_state
from yak.supervisor.registry.repoyak_import import import_conversation
from yak.supervisor.registry.validation import WorkspaceValidator, derive_agent_id, resolve_workspace, validate_name
from yak.wire.backends.validation import validate_backend_settings
from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import AgentSettings, ModelSettings
from yak.wire.state.files import try_lock
from yak.wire.state.paths import HostPaths, get_environment_port
from yak.wire.system.directory_identity import is_real_path
from yak.wire.system.file_signatures import read_file_signature
from yak.wire.system.workspace_files import is_checkout

log = logging.getLogger(__name__)


class AgentRegistry:
    """The registered agents. The caller must hold the host's lock. A change is saved before it takes effect in memory.

    `initial_path` is registered only if the config file does not exist yet.
    """

    def __init__(
        self, paths: HostPaths, env: Mapping[str, str], *, port: int | None = None, initial_path: Path | None = None
    ) -> None:
        self._paths = paths
        self._config_path = paths.config
        self._identities = WorkspaceIdentities(paths.state_directory)
        self._validator = WorkspaceValidator(paths.state_directory, env)
        self._lock_descriptors: dict[str, int] = {}
        self._file_signature = read_file_signature(self._config_path)
        self._saved_config = read_config(self._config_path)
        self.host_id = self._saved_config.host_id or uuid.uuid4().hex
        self.port = port or self._saved_config.port or get_environment_port(env)
        self.persistent = self._saved_config.persistent
        self._set_config(replace(self._saved_config, host_id=self.host_id, port=port or self._saved_config.port))
        if initial_path and not self._file_signature:
            self.add(initial_path, None, None, {})
        elif initial_path and not self.find_by_workspace(initial_path):
            log.warning("%s is not registered: a path seeds only a new registry. Use `yakctl add`.", initial_path)
        self._save_config(self._config)
        recover_moved_state(paths, self._identities, self.agents.values())
        for agent in self.agents.values():
            try:
                import_conversation(self._config_path, agent, paths)
            except YakError as error:
                log.warning("RepoYak's conversation was not imported: %s", error)

    @property
    def agents(self) -> Mapping[str, AgentConfig]:
        """The registered agents, by id."""
        return self._config.agents

    @property
    def default_model(self) -> ModelSettings:
        """The saved default model, which is empty if there is none."""
        return self._config.default_model

    def save_default_model(self, model: ModelSettings) -> None:
        """Replace the saved default model. Raise `YakError` if the config file cannot be saved."""
        self._save_config(replace(self._config, default_model=model))

    @property
    def catalog_names(self) -> list[str]:
        """The names of all catalogs, including the default one."""
        return list(self._config.catalogs)

    def list_members(self, catalog: str) -> list[str]:
        """Return the ids of the agents in `catalog`. Raise NOT_FOUND if there is no such catalog."""
        if catalog not in self._config.catalogs:
            names = ", ".join(self._config.catalogs)
            raise YakError(ErrorCode.NOT_FOUND, f"There is no catalog {catalog!r}. The catalogs are: {names}.")
        return list(self._config.catalogs[catalog])

    def list_agent_catalogs(self, agent_id: str) -> list[str]:
        """Return the names of the catalogs that contain `agent_id`."""
        return [name for name, members in self._config.catalogs.items() if agent_id in members]

    def get(self, agent_id: str) -> AgentConfig:
        """Return the agent with `agent_id`. Raise NOT_FOUND if there is none."""
        if agent_id not in self.agents:
            raise YakError(
                ErrorCode.NOT_FOUND, f"There is no agent {agent_id!r}. See `yakctl list`, or `yakctl add` it."
            )
        return self.agents[agent_id]

    def find_by_workspace(self, path: Path) -> AgentConfig | None:
        """Return the agent whose workspace is exactly `path`, after resolving symlinks, or None."""
        return self._agents_by_workspace.get(resolve_workspace(path))

    def add(self, path: Path, agent_id: str | None, catalog: str | None, settings: dict[str, Any]) -> AgentConfig:
        """Register and lock the workspace at `path`. If it is already registered, only add its agent to `catalog`.

        `agent_id` defaults to the directory name. Raise `YakError` for an invalid or conflicting value.
        """
        workspace = resolve_workspace(path)
        if existing_agent := self._agents_by_workspace.get(workspace):
            if catalog is None or agent_id not in (None, existing_agent.id):
                raise _build_duplicate_workspace_error(existing_agent)
            if merge_settings(existing_agent.settings, settings) != existing_agent.settings:
                message = f"{existing_agent.id} is registered with other settings."
                raise YakError(ErrorCode.CONFLICT, f"{message} Change them with `yakctl set {existing_agent.id}`.")
            return self.update(existing_agent.id, {}, catalog)
        self._validate_new_workspace(workspace)
        agent_id = derive_agent_id(workspace.name) if agent_id is None else validate_name(agent_id, "an agent id")
        if conflicting_agent := self.agents.get(agent_id):
            message = f"The id {agent_id} is taken by {conflicting_agent.workspace}. Choose another with --id."
            if not self._identities.is_original(conflicting_agent.workspace):
                message += f" If that repository has moved here, run `yakctl move {agent_id} PATH`."
            raise YakError(ErrorCode.CONFLICT, message)
        agent = AgentConfig(agent_id, workspace, merge_settings(AgentSettings(), settings))
        config = self._build_config_with_agent(agent, DEFAULT_CATALOG if catalog is None else catalog)
        self._lock_descriptors[agent_id] = _lock_workspace(workspace)
        try:
            self._save_config(config)
        except BaseException:
            self._unlock_workspace(agent_id)
            raise
        self._identities.record_identity(workspace)
        return agent

    def find_moved_agent(self, path: Path) -> AgentConfig | None:
        """Return the agent whose own directory was renamed or moved to `path`, or None. A copy has no agent."""
        workspace = resolve_workspace(path)
        if workspace in self._agents_by_workspace:
            return None
        old_paths = self._identities.list_recorded_paths(workspace)
        vacated_paths = (old_path for old_path in old_paths if not self._identities.is_original(old_path))
        return next(filter(None, map(self._agents_by_workspace.get, vacated_paths)), None)

    def find_new_path(self, agent_id: str) -> Path | None:
        """Return the path to which the agent's directory has moved, or None if it has not or cannot be found."""
        if self._is_path_locked(agent_id):
            return None
        return self._identities.find_new_path(self.get(agent_id).workspace, self._lock_descriptors.get(agent_id))

    def require_workspace(self, agent_id: str) -> None:
        """Raise UNAVAILABLE if the agent's directory has moved or is missing."""
        if self._is_path_locked(agent_id):
            return
        workspace = self.get(agent_id).workspace
        if self.find_new_path(agent_id) or (os.path.isdir(workspace) and resolve_workspace(workspace) != workspace):
            hint = f"Run `yakctl move {agent_id} NEW_PATH`.{self._describe_replacement(agent_id)}"
            raise YakError(ErrorCode.UNAVAILABLE, f"The workspace of the agent {agent_id} has moved. {hint}")
        if not os.path.isdir(workspace):
            hint = f"Restore it, `yakctl add` its new path, or run `yakctl remove {agent_id}`."
            raise YakError(ErrorCode.UNAVAILABLE, f"The workspace of the agent {agent_id} is missing. {hint}")

    def validate_move(self, agent_id: str, path: Path) -> Path:
        """Return `path` resolved. Raise `YakError` if it cannot become the workspace of `agent_id`."""
        agent = self.get(agent_id)
        workspace = resolve_workspace(path)
        if (owner := self._agents_by_workspace.get(workspace, agent)) is not agent:
            raise _build_duplicate_workspace_error(owner)
        if workspace != agent.workspace and self._identities.is_original(agent.workspace):
            message = f"The workspace of {agent_id} is still at {agent.workspace}."
            raise YakError(ErrorCode.CONFLICT, f"{message} Move the directory first, or `yakctl add` the other one.")
        self._validate_new_workspace(workspace)
        return workspace

    def move_workspace(self, agent_id: str, path: Path) -> AgentConfig:
        """Make `path` the workspace of `agent_id`, whose actor is stopped, and keep its state. Raise as `add` does."""
        workspace = self.validate_move(agent_id, path)
        agent = self.get(agent_id)
        self._unlock_workspace(agent_id)
        self._lock_descriptors[agent_id] = _lock_workspace(workspace)
        relocate_agent_state(self._paths, agent, workspace)
        self._identities.record_identity(workspace)
        self._save_config(self._build_config_with_agent(replace(agent, workspace=workspace), None))
        return self.get(agent_id)

    def update(self, agent_id: str, settings: dict[str, Any], catalog: str | None = None) -> AgentConfig:
        """Change `settings`, keyed by JSON name, and add the agent to `catalog`. A value of None resets a setting."""
        agent = self.get(agent_id)
        agent = replace(agent, settings=merge_settings(agent.settings, settings))
        self._save_config(self._build_config_with_agent(agent, catalog))
        return agent

    def leave_catalog(self, agent_id: str, catalog: str) -> None:
        """Remove `agent_id` from `catalog`. Raise NOT_FOUND if it is not a member."""
        self.get(agent_id)
        members = self.list_members(catalog)
        if agent_id not in members:
            raise YakError(ErrorCode.NOT_FOUND, f"{agent_id} is not in the catalog {catalog}. See `yakctl list`.")
        members.remove(agent_id)
        self._save_config(replace(self._config, catalogs=self._config.catalogs | {catalog: members}))

    def remove(self, agent_id: str) -> None:
        """Unregister `agent_id`, remove it from every catalog and unlock its workspace."""
        self.get(agent_id)
        agents = {name: agent for name, agent in self.agents.items() if name != agent_id}
        catalogs = {
            name: [member for member in members if member != agent_id]
            for name, members in self._config.catalogs.items()
        }
        self._save_config(replace(self._config, agents=agents, catalogs=catalogs))
        self._unlock_workspace(agent_id)

    def claim_workspace(self, agent_id: str) -> None:
        """Validate the agent's settings and workspace again, and lock it, or raise `YakError`. Cheap and idempotent."""
        validate_backend_settings(self.get(agent_id).settings)  # the config file may have been edited by hand
        workspace = self.get(agent_id).workspace
        if new_path := self.find_new_path(agent_id):
            hint = f"Run `yakctl move {agent_id} {shlex.quote(str(new_path))}`.{self._describe_replacement(agent_id)}"
            raise YakError(ErrorCode.CONFLICT, f"The workspace {workspace} has moved to {new_path}. {hint}")
        stat_result = self._validator.validate(workspace)
        if (owner := self._agents_by_workspace[workspace]).id != agent_id:
            raise _build_duplicate_workspace_error(owner)
        self._check_not_nested(workspace)
        # The lock is on the inode, so a directory that was deleted and recreated needs a new lock.
        if not self._is_locked(agent_id, stat_result):
            self._unlock_workspace(agent_id)
            self._lock_descriptors[agent_id] = _lock_workspace(workspace)
            self._identities.record_identity(workspace)

    def close(self) -> None:
        """Unlock every workspace."""
        for agent_id in list(self._lock_descriptors):
            self._unlock_workspace(agent_id)

    def _validate_new_workspace(self, workspace: Path) -> None:
        self._validator.validate(workspace)
        self._check_not_nested(workspace)
        self._check_contains_no_plain_workspace(workspace)

    def _check_not_nested(self, workspace: Path) -> None:
        if is_checkout(workspace):
            return
        for parent in workspace.parents:
            if outer_agent := self._agents_by_workspace.get(parent):
                message = f"{workspace} is a plain directory inside the workspace of {outer_agent.id}. Use that agent."
                raise YakError(ErrorCode.CONFLICT, message)

    def _check_contains_no_plain_workspace(self, workspace: Path) -> None:
        for inner_agent in self.agents.values():
            if str(inner_agent.workspace).startswith(f"{workspace}/") and not is_checkout(inner_agent.workspace):
                message = f"{workspace} contains the plain directory of the agent {inner_agent.id}."
                raise YakError(ErrorCode.CONFLICT, f"{message} First `yakctl remove {inner_agent.id}`.")

    def _build_config_with_agent(self, agent: AgentConfig, catalog: str | None) -> HostConfig:
        catalogs = self._config.catalogs
        if catalog is not None:
            members = catalogs.get(validate_name(catalog, "a catalog's name"), [])
            catalogs = catalogs | {catalog: members if agent.id in members else [*members, agent.id]}
        return replace(self._config, agents=self._config.agents | {agent.id: agent}, catalogs=catalogs)

    def _save_config(self, config: HostConfig) -> None:
        """Write `config` and make it current. Raise CONFLICT if that would overwrite a manual edit of the file."""
        if config == self._saved_config:
            return
        has_file_changed = read_file_signature(self._config_path) not in (self._file_signature, None)
        if has_file_changed and read_config(self._config_path) != self._saved_config:
            message = (
                f"{self._config_path} was edited while the host ran, and saving would undo that. Run `yakd restart`."
            )
            raise YakError(ErrorCode.CONFLICT, message)
        write_config(self._config_path, config)
        self._saved_config = config
        self._file_signature = read_file_signature(self._config_path)
        self._set_config(config)

    def _set_config(self, config: HostConfig) -> None:
        self._config = config
        # Reversed, so that the first agent owns a directory that the file lists twice.
        self._agents_by_workspace = {agent.workspace: agent for agent in reversed(config.agents.values())}

    def _describe_replacement(self, agent_id: str) -> str:
        """Return a hint, with a leading space, if another directory has taken the path of a moved workspace."""
        workspace = self.get(agent_id).workspace
        if not os.path.isdir(workspace) or resolve_workspace(workspace) != workspace:
            return ""
        return " To use the new directory at the old path, give that path instead."

    def _is_path_locked(self, agent_id: str) -> bool:
        """Return whether the workspace's path still names the locked directory. It is fast enough for every send."""
        workspace = self.get(agent_id).workspace
        with suppress(OSError):
            is_locked = self._is_locked(agent_id, os.lstat(workspace))
            return is_locked and is_real_path(workspace, self._lock_descriptors[agent_id])
        return False

    def _is_locked(self, agent_id: str, stat_result: os.stat_result) -> bool:
        """Return whether `stat_result` is that of the directory which is locked for `agent_id`."""
        descriptor = self._lock_descriptors.get(agent_id)
        return descriptor is not None and os.path.samestat(os.fstat(descriptor), stat_result)

    def _unlock_workspace(self, agent_id: str) -> None:
        if agent_id in self._lock_descriptors:
            os.close(self._lock_descriptors.pop(agent_id))


def merge_settings(settings: AgentSettings, changes: Mapping[str, Any]) -> AgentSettings:
    """Return `settings` with `changes`, keyed by JSON name.

    Raise INVALID_PARAMS for an invalid name or value, or for a setting that the backend cannot enforce.
    """
    if unknown_names := [name for name in changes if name not in SETTING_NAMES]:
        message = f"There is no setting {unknown_names[0]!r}. The settings are: {', '.join(SETTING_NAMES)}."
        raise YakError(ErrorCode.INVALID_PARAMS, message)
    values = msgspec.to_builtins(settings)
    if changes.get("providerUrl", settings.provider_url) != settings.provider_url:
        values |= dict.fromkeys(("providerKeyEnv", "providerType", "providerApi"))  # They belong to the previous URL.
    backend = changes.get("backend", settings.backend) or AgentSettings().backend
    if backend != settings.backend:
        values["agentCommand"] = None
        if "echo" not in (backend, settings.backend):
            values["model"] = None  # Each backend has its own names for models.
    try:
        merged_settings = convert_values(
            {name: value for name, value in (values | changes).items() if value is not None}, AgentSettings
        )
    except ValueError as error:
        raise YakError(ErrorCode.INVALID_PARAMS, f"A setting has a wrong value: {error}.") from error
    validate_backend_settings(merged_settings)
    return merged_settings


def _lock_workspace(workspace: Path) -> int:
    """Return the descriptor that holds the lock on `workspace`. Raise CONFLICT if another host holds it."""
    try:
        descriptor = try_lock(workspace)
    except OSError as error:
        raise YakError(ErrorCode.FORBIDDEN, f"{workspace} cannot be locked: {error.strerror}.") from error
    if descriptor is None:
        raise YakError(ErrorCode.CONFLICT, f"Another host owns {workspace}. Remove its agent there, or stop that host.")
    return descriptor


def _build_duplicate_workspace_error(agent: AgentConfig) -> YakError:
    message = f"{agent.workspace} is already registered as {agent.id}. Use that agent, or `yakctl remove {agent.id}`."
    return YakError(ErrorCode.CONFLICT, message)
