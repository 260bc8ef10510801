"""Connects to or starts the host, and resolves or registers the agent that a command addresses."""

import itertools
import os
import time
from pathlib import Path

import click
from msgspec import structs

from yak.cli.app.group import GlobalOptions
from yak.cli.client.connection import ControlClient, HostUnavailableError
from yak.cli.client.toolchain import capture_terminal_toolchain
from yak.cli.output import terminal
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.control import AddAgent, AgentInfo, GetStatus, HostStatus, ListAgents, MoveAgent
from yak.wire.settings import ModelSettings
lazy from yak.cli.client.daemon import load_host_options, spawn_host, validate_first_workspace
lazy from yak.supervisor.registry.validation import derive_agent_id
lazy from yak.wire.system.git import check_ownership, run_git

_HOST_LOCK_TIMEOUT_SECONDS = 20
_MAX_ID_PREFIX_LENGTH = 58
"""Leaves space for a numeric suffix within the maximum length of an agent id."""


def connect_to_host(options: GlobalOptions, *, start: bool = False, workspaces: tuple[Path, ...] = ()) -> ControlClient:
    """Return a client of the host, and warn if its model settings differ from the environment's.

    If no host is running, start one if `start` is set, and raise `HostUnavailableError` otherwise. `workspaces` are
    about to be registered, and are validated before a first start creates any file.
    """
    try:
        client = ControlClient(options.paths)
    except HostUnavailableError:
        if not start:
            raise
        client = _start_host(options, workspaces)
    if warning := get_model_mismatch_warning(client):
        terminal.print_stderr(warning)
    return client


def connect_to_configured_host(options: GlobalOptions) -> ControlClient:
    """Return a client of the host, starting the host only if its config file exists."""
    return connect_to_host(options, start=options.paths.config.exists())


def get_model_mismatch_warning(client: ControlClient) -> str | None:
    """Return a warning if this process's environment has model settings that the running host lacks."""
    requested = ModelSettings.from_environment(os.environ)
    if requested == ModelSettings():
        return None
    status = client.call(GetStatus(), HostStatus)
    if status.saved_model.provider_url and not requested.provider_url:  # a restart would not apply these either
        requested = ModelSettings(prompt_profile=requested.prompt_profile)
    actual = structs.replace(status.model, provider_type=status.model.provider_type or "openai")
    differences = [
        f"its {name.replace('_env', ' variable').replace('_', ' ')} is {getattr(actual, name) or 'not set'}"
        for name, value in structs.asdict(requested).items()
        if value and value != getattr(actual, name)
    ]
    if not differences:
        return None
    return (
        f"The running host's model settings differ from this environment's: {', '.join(differences)}. "
        "To use this environment's, run `yakd stop`, then `yakd start --background` from here."
    )


def fetch_agents(client: ControlClient, catalog: str | None = None) -> list[AgentInfo]:
    """Return the registered agents, or only those of `catalog`."""
    return client.call(ListAgents(catalog), list[AgentInfo])


def require_agent(client: ControlClient, agent: str) -> None:
    """Raise `YakError` if `agent` is not registered. A typo must not be taken for an idle agent, or for the owner."""
    if all(info.id != agent for info in fetch_agents(client)):
        raise YakError(ErrorCode.NOT_FOUND, f"There is no agent {agent!r}. `yakctl list` names them.")


def find_current_agent(client: ControlClient) -> str | None:
    """Return the agent of the innermost workspace that contains the current directory.

    Return None if there is none, or if a repository that is not a submodule lies between the two. An agent whose
    directory has moved here is moved too.
    """
    agent_id = _find_registered_agent(client)
    if agent_id is None and _follow_move(client):
        return _find_registered_agent(client)
    return agent_id


def _follow_move(client: ControlClient) -> bool:
    """Move the agent whose directory now contains the current one, and return whether there is such an agent."""
    try:
        agent = client.call(MoveAgent(str(Path.cwd())), AgentInfo)
    except YakError as error:
        if error.error_code is ErrorCode.CONFLICT or isinstance(error, HostUnavailableError):
            raise
        return False  # nothing has moved here, or it may not be a workspace, or the caller is an agent
    terminal.print_stderr(f"The workspace of {agent.id} has moved to {agent.workspace_path}. It keeps its history.")
    return True


def _find_registered_agent(client: ControlClient) -> str | None:
    agents_by_workspace = {Path(agent.workspace_path): agent.id for agent in fetch_agents(client)}
    current_directory = Path.cwd()
    for directory in (current_directory, *current_directory.parents):
        if directory in agents_by_workspace:
            return agents_by_workspace[directory]
        if os.path.exists(directory / ".git") and _is_independent_repository(directory):
            return None
    return None


def resolve_agent(client: ControlClient, explicit_agent: str | None) -> str:
    """Return `explicit_agent`, or else the current directory's agent. Raise `YakError` if there is neither."""
    if agent := explicit_agent or find_current_agent(client):
        return agent
    raise _create_no_agent_error()


def resolve_or_register_agent(options: GlobalOptions, explicit_agent: str | None) -> str:
    """Return `explicit_agent`, or else the current directory's agent.

    Start the host and register the current repository, if either is necessary.
    """
    if not explicit_agent and not options.paths.config.exists():
        validate_first_workspace(options.paths, _find_repository_root())
    with connect_to_host(options, start=True) as client:
        return explicit_agent or find_current_agent(client) or _register_workspace(client, _find_repository_root())


def resolve_fan_out_agents(
    options: GlobalOptions, explicit_agent: str | None, catalog: str | None, *, all_agents: bool
) -> list[str] | None:
    """Return the agents that `--catalog` or `--all` selects, or None if the command addresses one agent."""
    if sum(map(bool, (explicit_agent, catalog, all_agents))) > 1:
        raise click.UsageError("Give only one of --agent, --catalog and --all.")
    if not catalog and not all_agents:
        return None
    with connect_to_host(options, start=True) as client:
        return [agent.id for agent in fetch_agents(client, catalog)]


def _start_host(options: GlobalOptions, workspaces: tuple[Path, ...]) -> ControlClient:
    if not options.paths.config.exists():
        for workspace in workspaces:
            # One invalid workspace of several stops the others only if it would contain the state directory.
            if len(workspaces) == 1 or options.paths.state_directory.is_relative_to(os.path.realpath(workspace)):
                validate_first_workspace(options.paths, workspace)
    deadline = time.monotonic() + _HOST_LOCK_TIMEOUT_SECONDS
    while True:
        try:
            status = spawn_host(options.config, load_host_options(options.paths, options.port))
            terminal.print_stderr(f"Started the host at {status.url} (pid {status.pid}). `yakd stop` ends it.")
            return ControlClient(options.paths)
        except YakError as error:
            # After a conflict, the process that holds the lock is about to listen or about to exit.
            if error.error_code is not ErrorCode.CONFLICT or time.monotonic() > deadline:
                raise
        try:
            return ControlClient(options.paths)
        except HostUnavailableError:
            time.sleep(0.2)


def _is_independent_repository(directory: Path) -> bool:
    """Return whether `directory` is the root of a repository that is not a submodule."""
    return _query_git_path(directory, "--show-toplevel") == directory and not _find_superproject(directory)


def _find_repository_root() -> Path:
    """Return the root of the current repository or, for a submodule, of its outermost superproject."""
    if not (root := _query_git_path(Path.cwd(), "--show-toplevel")):
        raise _create_no_agent_error()
    while superproject := _find_superproject(root):
        root = superproject
    return root


def _find_superproject(repository: Path) -> Path | None:
    return _query_git_path(repository, "--show-superproject-working-tree")


def _query_git_path(directory: Path, rev_parse_flag: str) -> Path | None:
    try:
        process = run_git(directory, "rev-parse", rev_parse_flag)
    except FileNotFoundError:
        raise YakError(ErrorCode.NOT_FOUND, "Git is not on PATH. Install it, or name an agent with --agent.") from None
    check_ownership(process)
    if process.returncode and b"not a git repository" in process.stderr:
        return None
    if process.returncode:
        stderr = process.stderr.decode(errors="replace").strip()
        raise YakError(ErrorCode.FORBIDDEN, f"Git cannot use this directory: {stderr}")
    return Path(os.fsdecode(process.stdout.removesuffix(b"\n"))) if process.stdout else None


def _register_workspace(client: ControlClient, workspace: Path) -> str:
    """Register `workspace` under an unused id that is derived from its name, and return the id."""
    used_ids = {agent.id for agent in fetch_agents(client)}
    try:
        base_id = derive_agent_id(workspace.name)
    except YakError:  # the name has no Latin letter or digit
        base_id = "repository"
    numbered_ids = (f"{base_id[:_MAX_ID_PREFIX_LENGTH].rstrip('-')}-{number}" for number in itertools.count(2))
    agent_id = next(candidate for candidate in itertools.chain([base_id], numbered_ids) if candidate not in used_ids)
    try:
        client.call(AddAgent(str(workspace), agent_id, toolchain=capture_terminal_toolchain()), AgentInfo)
    except YakError as error:
        # A concurrent command may have registered the same repository.
        if error.error_code is ErrorCode.CONFLICT and (existing_id := find_current_agent(client)):
            return existing_id
        raise
    terminal.print_stderr(f"Registered {workspace} as the agent {agent_id}. `yakctl remove {agent_id}` undoes that.")
    return agent_id


def _create_no_agent_error() -> YakError:
    hint = "Name an agent with --agent, or register a directory with `yakctl add`."
    return YakError(ErrorCode.NOT_FOUND, f"No agent's workspace holds {Path.cwd()}. {hint}")
