"""Commands that manage agents: `add`, `set`, `move`, `remove`, `list` and `restart`."""

from pathlib import Path
from typing import Any

import click

from yak.cli.app.errors import error_to_json
from yak.cli.app.group import GlobalOptions, UserPath, command
from yak.cli.app.options import get_explicit_settings, reject_empty, settings_options
from yak.cli.client.connection import HostUnavailableError
from yak.cli.client.discovery import connect_to_configured_host, connect_to_host, fetch_agents
from yak.cli.client.toolchain import capture_terminal_toolchain
from yak.cli.output import terminal
from yak.wire.backends.capabilities import BACKENDS
from yak.wire.errors import ErrorCode, ExitCode, YakError
from yak.wire.protocol.control import AddAgent, AgentInfo, MoveAgent, RemoveAgent, RestartAgent, UpdateAgent
from yak.wire.settings import AgentSettings
lazy from yak.cli.client.repository_scan import derive_worktree_id, find_repositories


@command("add")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=UserPath())
@click.option("--scan", is_flag=True, help="Register every Git repository under each PATH.")
@click.option("--id", metavar="ID", help="The agent's id; by default derived from the directory's name.")
@settings_options
def add_agents(
    options: GlobalOptions,
    *,
    paths: tuple[Path, ...],
    scan: bool,
    id: str | None,
    catalog: str | None,
    **setting_values: Any,
) -> int:
    """Register directories as agents. This starts the host if necessary."""
    is_batch = scan or len(paths) > 1
    if id is not None and is_batch:
        raise click.UsageError("--id names one agent, so it takes one PATH and no --scan.")
    if scan:
        paths = _scan_directories(paths)
    settings = {name: value for name, value in get_explicit_settings(setting_values).items() if value is not None}
    toolchain = capture_terminal_toolchain()
    json_results: list[object] = []
    exit_code = ExitCode.DONE
    with connect_to_host(options, start=True, workspaces=paths) as client:
        agents_by_id = {agent.id: agent for agent in fetch_agents(client)}
        agents_by_path = {Path(agent.workspace_path): agent for agent in agents_by_id.values()}
        for number, path in enumerate(paths, 1):
            progress = f"[{number}/{len(paths)}] " if scan else ""
            existing_agent = agents_by_path.get(path) if scan else None
            try:
                if existing_agent and catalog is None and not settings:
                    agent = existing_agent
                else:
                    target_catalog = _select_catalog(catalog, existing_agent)
                    default_id = derive_worktree_id(path) if scan else None
                    add_command = AddAgent(str(path.absolute()), id, target_catalog, settings, toolchain, default_id)
                    agent = client.call(add_command, AgentInfo)
            except YakError as error:
                if not is_batch or isinstance(error, HostUnavailableError):
                    raise
                terminal.print_stderr(f"{progress}Could not add {path}: {error.message}")
                json_results.append({"path": str(path), **error_to_json(error)})
                exit_code = exit_code or error.error_code.exit_code
                continue
            json_results.append(agent)
            if not options.json:
                terminal.print_stdout(progress + _describe_registration(agent, agents_by_id.get(agent.id)))
    if options.json:
        terminal.print_json(json_results if is_batch else json_results[0])
    return exit_code


def _select_catalog(catalog: str | None, existing_agent: AgentInfo | None) -> str | None:
    """Return the catalog to join. An existing agent rejoins one of its own, so that the host checks its settings."""
    if existing_agent and catalog is None:
        return next(iter(existing_agent.catalogs), None)
    return catalog


def _describe_registration(agent: AgentInfo, previous: AgentInfo | None) -> str:
    label = f"{agent.id} ({agent.workspace_path})"
    if not previous:
        return f"Added {label} at {agent.url}"
    if previous.workspace_path != agent.workspace_path:
        return f"Moved {agent.id} from {previous.workspace_path} to {agent.workspace_path}"
    if new_catalogs := [catalog for catalog in agent.catalogs if catalog not in previous.catalogs]:
        return f"{label} joined the catalog {new_catalogs[0]}"
    return f"Kept {label}"


def _scan_directories(roots: tuple[Path, ...]) -> tuple[Path, ...]:
    """Return the distinct repositories under `roots`. Raise `YakError` if there are none, or a root is invalid."""
    for root in roots:
        if not root.is_dir():
            message = f"{root} is not a directory. Give the directory that contains the repositories."
            raise YakError(ErrorCode.NOT_FOUND, message)
    repositories = tuple(dict.fromkeys(path for root in roots for path in find_repositories(root)))
    if not repositories:
        message = "No Git repository was found there. A plain directory is added without --scan."
        raise YakError(ErrorCode.NOT_FOUND, message)
    return repositories


@command("set")
@click.argument("id")
@settings_options
def set_settings(options: GlobalOptions, *, id: str, catalog: str | None, **setting_values: Any) -> None:
    """Change an agent's settings from its next turn on. An empty value restores the default."""
    settings = get_explicit_settings(setting_values)
    if not settings and catalog is None:
        raise click.UsageError("Name a setting to change.")
    with connect_to_host(options) as client:
        previous_settings = None
        if settings.keys() & {"backend", "agentCommand"}:
            previous_settings = next((agent.settings for agent in fetch_agents(client) if agent.id == id), None)
        agent = client.call(UpdateAgent(id, settings, catalog), AgentInfo)
    sentences = [f"Changed {agent.id}, from its next turn on."]
    if previous_settings:
        sentences += _describe_backend_change(previous_settings, agent.settings)
    options.print_result(agent, " ".join(sentences))


def _describe_backend_change(previous: AgentSettings, current: AgentSettings) -> list[str]:
    """Return a sentence for each consequence of a new backend or agent command. Echo has no conversation."""
    is_same_agent = (previous.backend, previous.agent_command) == (current.backend, current.agent_command)
    if is_same_agent or "echo" in (previous.backend, current.backend):
        return []
    sentences = [f"It keeps its tasks, and starts a new conversation with {BACKENDS[current.backend].title}."]
    if previous.model and not current.model:
        sentences.append(f"Its model is now the default, instead of {previous.model}.")
    if previous.backend == "acp" and current.backend != "acp" and current.policy == "open":
        sentences.append("Its policy is still open; `--policy guarded` makes it ask.")
    return sentences


@command("move")
@click.argument("id")
@click.argument("path", type=UserPath())
def move_agent(options: GlobalOptions, *, id: str, path: Path) -> None:
    """Give an agent the new path of its moved repository. It keeps its history, and no file is moved."""
    with connect_to_configured_host(options) as client:
        agent = client.call(MoveAgent(str(path.absolute()), id), AgentInfo)
    options.print_result(agent, f"The workspace of {agent.id} is now {agent.workspace_path}.")


@command("remove")
@click.argument("id")
@click.option("--catalog", metavar="NAME", callback=reject_empty, help="Only remove the agent from this catalog.")
def remove_agent(options: GlobalOptions, *, id: str, catalog: str | None) -> None:
    """Cancel an agent's tasks and unregister it. Its files and saved state stay."""
    with connect_to_host(options) as client:
        agent = client.call(RemoveAgent(id, catalog), AgentInfo)
    scope = f" from the catalog {catalog}" if catalog else ""
    options.print_result(agent, f"Removed {agent.id}{scope}.")


@command("list")
@click.option("--catalog", metavar="NAME", callback=reject_empty, help="Only this catalog's agents.")
def list_agents(options: GlobalOptions, *, catalog: str | None) -> None:
    """List the agents."""
    with connect_to_configured_host(options) as client:
        agents = fetch_agents(client, catalog)
    if options.json:
        terminal.print_json(agents)
    elif not agents:
        terminal.print_stdout("No agents. Register a repository with `yakctl add PATH`.")
    else:
        terminal.print_table(["ID", "STATUS", "CATALOGS", "WORKSPACE"], map(_format_agent_row, agents))
        for agent in agents:
            if agent.error:
                terminal.print_stdout(f"\n{agent.id}: {agent.error}")


def _format_agent_row(agent: AgentInfo) -> list[str]:
    status_parts: list[str] = [agent.status]
    if agent.status == "ready" and agent.pid is None:
        status_parts.append("asleep")
    if agent.running:
        status_parts.append(f"{agent.running} running")
    if agent.queued:
        status_parts.append(f"{agent.queued} queued")
    if agent.restarts:
        status_parts.append(f"restarted {agent.restarts}x")
    name = f"{agent.id} (as {agent.persona})" if agent.persona else agent.id
    if agent.settings.backend not in ("copilot", "echo"):
        name += f" ({agent.settings.backend})"
    return [name, ", ".join(status_parts), ", ".join(agent.catalogs), agent.workspace_path]


@command("restart")
@click.argument("id")
def restart_agent(options: GlobalOptions, *, id: str) -> None:
    """Replace an agent's process, or start a failed agent again."""
    with connect_to_host(options) as client:
        agent = client.call(RestartAgent(id), AgentInfo)
    options.print_result(agent, f"Restarted {agent.id}; it is {agent.status}.")
