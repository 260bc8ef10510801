"""Commands for the quality of a repository and of its agent's work: `verify`, `mission`, `metrics` and `notes`."""

from pathlib import Path

import click

from yak.cli.app.group import GlobalOptions, command
from yak.cli.app.options import agent_option, worktree_option
from yak.cli.client.discovery import connect_to_configured_host, fetch_agents, resolve_agent, resolve_or_register_agent
from yak.cli.client.slash_commands import send_slash_command
from yak.cli.output import terminal
from yak.cli.tasks.follow import follow_task
from yak.wire.protocol.operations import SendMessage
from yak.wire.state.paths import NOTES_FILE


@command("verify")
@click.option("--consumers", is_flag=True, help="Also check its consumers against your uncommitted change.")
@agent_option
def verify_repository(options: GlobalOptions, *, consumers: bool, agent: str | None) -> int:
    """Run the repository's checks, with no model."""
    operation = SendMessage.from_text("/verify --consumers" if consumers else "/verify")
    return follow_task(options, resolve_or_register_agent(options, agent), operation)


@command("mission")
@click.argument("name")
@click.argument("focus", nargs=-1)
@agent_option
@worktree_option
def run_mission(options: GlobalOptions, *, name: str, focus: tuple[str, ...], agent: str | None, worktree: bool) -> int:
    """Improve at most three files. NAME is tests, dead-code, simplify or performance."""
    operation = SendMessage.from_text(" ".join(["/mission", name, *focus]), worktree=worktree)
    return follow_task(options, resolve_or_register_agent(options, agent), operation)


@command("metrics")
@click.option("--last", is_flag=True, help="Only for the last task.")
@agent_option
def show_metrics(options: GlobalOptions, *, last: bool, agent: str | None) -> None:
    """Show verdicts, repairs, durations, tool calls and tokens."""
    with connect_to_configured_host(options) as client:
        text, data = send_slash_command(client, resolve_agent(client, agent), "/metrics last" if last else "/metrics")
    options.print_result(data, text)


@command("notes")
@click.option("--edit", is_flag=True, help="Open them in your editor.")
@agent_option
def show_notes(options: GlobalOptions, *, edit: bool, agent: str | None) -> None:
    """Show the notes that the agent keeps on its project."""
    with connect_to_configured_host(options) as client:
        agent = resolve_agent(client, agent)
        text, data = send_slash_command(client, agent, "/notes")
        info = next(info for info in fetch_agents(client) if info.id == agent)
    path = options.paths.get_agent_directory(agent, Path(info.workspace_path)) / NOTES_FILE
    if not edit:
        options.print_result(data | {"path": str(path)}, text)
        terminal.print_stderr(f"`yakctl notes --edit` opens {path}.")
        return
    click.edit(filename=str(path))
    if options.json:
        with connect_to_configured_host(options) as client:
            _, data = send_slash_command(client, agent, "/notes")
        terminal.print_json(data | {"path": str(path)})
