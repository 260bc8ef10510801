"""Commands that show what the host is doing: `top` and `logs`."""

import json
import sys
import time
from collections import Counter
from pathlib import Path

import click
lazy from rich.console import Console, Group
lazy from rich.live import Live
lazy from rich.table import Table
lazy from rich.text import Text

from yak.cli.app.group import GlobalOptions, command
from yak.cli.client.connection import ControlClient
from yak.cli.client.discovery import connect_to_configured_host, fetch_agents, find_current_agent
from yak.cli.output import terminal
from yak.cli.output.log_tail import read_log
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.control import AgentResourceUsage, GetResourceUsage, HostResourceUsage
from yak.wire.state.paths import ACTOR_LOG_FILE, HostPaths

_REFRESH_INTERVAL_SECONDS = 1.0
_STATE_STYLES = {
    "failed": "red",
    "restarting": "yellow",
    "stopping": "yellow",
    "starting": "yellow",
    "working": "green",
    "idle": "",
    "asleep": "dim",
}
"""The states that `top` shows, in sort order: the most urgent first."""
_HEADER_LINE_COUNT = 4
_UNLIMITED_WIDTH = 100_000


@command("top")
def show_resource_usage(options: GlobalOptions) -> None:
    """Show each agent's state, queue, memory, CPU and restarts. A terminal is updated live, and a pipe once."""
    with connect_to_configured_host(options) as client:
        usage = client.call(GetResourceUsage(), HostResourceUsage)
        if options.json:
            terminal.print_json(usage)
            return
        console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
        if not sys.stdout.isatty() or console.is_dumb_terminal:
            console.print(render_usage_table(usage, height=None))
            return
        with Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                live.update(render_usage_table(usage, console.height), refresh=True)
                time.sleep(_REFRESH_INTERVAL_SECONDS)
                usage = client.call(GetResourceUsage(), HostResourceUsage)


def render_usage_table(usage: HostResourceUsage, height: int | None) -> Group:
    """Return the totals and a table of agents. The last line counts the agents that do not fit in `height` lines."""
    state_order = list(_STATE_STYLES)
    agents = sorted(usage.agents, key=lambda agent: (state_order.index(_get_state(agent)), agent.id))
    row_count = len(agents)
    footer = []
    if height is not None and row_count > height - _HEADER_LINE_COUNT:
        row_count = max(0, height - _HEADER_LINE_COUNT - 1)
        omitted_counts = _format_state_counts(agents[row_count:])
        footer.append(Text(f"and {omitted_counts}; `yakctl top | less` shows all", no_wrap=True))
    header_lines = (f"Agents: {_format_state_counts(agents) or 'none'}", _format_totals(usage), "")
    header = [Text(line, no_wrap=True) for line in header_lines]
    return Group(*header, _render_agent_table(agents[:row_count]), *footer)


def _render_agent_table(agents: list[AgentResourceUsage]) -> Table:
    table = Table("ID", "STATE", box=None, pad_edge=False)
    for heading in ("RUNNING", "QUEUED", "MEMORY", "CPU", "RESTARTS", "PID"):
        table.add_column(heading, justify="right")
    for agent in agents:
        state = _get_state(agent)
        memory = _format_megabytes(agent.memory_bytes) if agent.processes else "-"
        cpu = f"{agent.cpu_percent:.0f}%" if agent.processes else "-"
        cells = [agent.id, state, agent.running, agent.queued, memory, cpu, agent.restarts, agent.pid or "-"]
        table.add_row(*(Text(str(cell), no_wrap=True) for cell in cells), style=_STATE_STYLES[state])
    for column in table.columns[1:]:
        column.no_wrap = True  # on a narrow terminal only the ids are truncated
    return table


def _format_totals(usage: HostResourceUsage) -> str:
    memory_bytes = usage.host.memory_bytes + sum(agent.memory_bytes for agent in usage.agents)
    cpu_percent = usage.host.cpu_percent + sum(agent.cpu_percent for agent in usage.agents)
    return (
        f"Memory {_format_megabytes(memory_bytes)} (host {_format_megabytes(usage.host.memory_bytes)}), "
        f"CPU {cpu_percent:.0f}% (host {usage.host.cpu_percent:.0f}%), runtimes {usage.runtimes} of {usage.max_awake}"
    )


def _get_state(agent: AgentResourceUsage) -> str:
    if agent.status != "ready":
        return agent.status
    if agent.running or agent.queued:
        return "working"
    return "idle" if agent.pid else "asleep"


def _format_state_counts(agents: list[AgentResourceUsage]) -> str:
    state_counts = Counter(map(_get_state, agents))
    return ", ".join(f"{state_counts[state]} {state}" for state in _STATE_STYLES if state in state_counts)


def _format_megabytes(byte_count: int) -> str:
    return f"{byte_count / 1e6:.0f} MB"


@command("logs")
@click.option("-a", "--agent", metavar="ID", help="By default the current directory's agent, or else the host.")
@click.option("--host", is_flag=True, help="The host's own log.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines. With --json, as JSON Lines.")
@click.option(
    "-n",
    "--lines",
    "line_count",
    type=click.IntRange(0, 10**9),
    default=100,
    metavar="N",
    help="The last N lines; 100 by default.",
)
def show_log(options: GlobalOptions, *, agent: str | None, host: bool, follow: bool, line_count: int) -> None:
    """Print the end of an agent's log, or of the host's."""
    if agent is not None and host:
        raise click.UsageError("Give --agent or --host, not both.")
    paths = options.paths
    log_file = paths.log_file
    if not host and (agent_directory := _find_agent_directory(paths, agent)):
        agent = _get_agent_id(agent_directory)
        log_file = agent_directory / ACTOR_LOG_FILE
    if not log_file.exists():
        reason = (
            f"{agent} has not run yet" if agent else "only a host started with --background or --log-to-file writes one"
        )
        message = f"There is no log at {log_file}: {reason}."
        if not agent and not follow:
            raise YakError(ErrorCode.NOT_FOUND, message)
        terminal.print_stderr(message)
    for lines in read_log(log_file, line_count, follow=follow):
        if options.json and not follow:
            terminal.print_json([{"agent": agent, "line": line} for line in lines])
        elif options.json:
            terminal.write_text("".join(json.dumps({"agent": agent, "line": line}) + "\n" for line in lines))
        else:
            terminal.write_text("".join(line + "\n" for line in lines))


def _find_agent_directory(paths: HostPaths, explicit_agent: str | None) -> Path | None:
    """Return the state directory of `explicit_agent`, or else of the current directory's agent, or None.

    This works without the host, because logs matter most when it is down. Raise `YakError` if `explicit_agent` has
    no state directory.
    """
    try:
        with ControlClient(paths) as client:
            agent_id = find_current_agent(client) if explicit_agent is None else explicit_agent
            agents = [agent for agent in fetch_agents(client) if agent.id == agent_id]
        directories = [paths.get_agent_directory(agent.id, Path(agent.workspace_path)) for agent in agents]
    except YakError:
        directories = _scan_agent_directories(paths, explicit_agent)
    if directories:
        return directories[0]
    if explicit_agent is not None:
        message = f"There is no log of an agent {explicit_agent!r}. `yakctl list` names the agents."
        raise YakError(ErrorCode.NOT_FOUND, message)
    return None


def _scan_agent_directories(paths: HostPaths, explicit_agent: str | None) -> list[Path]:
    """Return the state directories that have a log and match `explicit_agent`, or else the current directory.

    They are sorted by innermost workspace, then by newest log.
    """
    current_directory = Path.cwd()
    workspaces = (current_directory, *current_directory.parents)
    patterns = [paths.get_agent_directory("*", workspace) for workspace in workspaces]
    agents_directory = patterns[0].parent
    name_patterns = [pattern.name for pattern in patterns] if explicit_agent is None else ["*"]
    directories: list[Path] = []
    for name_pattern in name_patterns:
        log_files = agents_directory.glob(f"{name_pattern}/{ACTOR_LOG_FILE}")
        directories += [file.parent for file in sorted(log_files, key=lambda file: -file.stat().st_mtime)]
    return [directory for directory in directories if explicit_agent in (None, _get_agent_id(directory))]


def _get_agent_id(agent_directory: Path) -> str:
    """Return the id in a state directory's name, which has the form `ID-HASH`."""
    return agent_directory.name.rpartition("-")[0]
