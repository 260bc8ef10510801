"""The `worktree` command, which manages an agent's Git worktrees."""

from typing import Any

import click
from msgspec import convert

from yak.cli.app.group import GlobalOptions, command
from yak.cli.app.options import agent_option, reject_empty
from yak.cli.client.connection import ControlClient
from yak.cli.client.discovery import connect_to_configured_host
from yak.cli.client.slash_commands import send_slash_command
from yak.cli.client.task_ids import resolve_task_agent
from yak.cli.output import prompts, terminal
from yak.cli.output.diffs import print_diff
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.worktrees import DISCARD_CONFIRMATION_HINT, WorktreeInfo


@command("worktree")
@click.argument("action", type=click.Choice(["list", "diff", "apply", "discard"]))
@click.argument("name", required=False, callback=reject_empty)
@click.option("--yes", "skip_confirmation", is_flag=True, help="Discard changes that were not applied, without asking.")
@agent_option
def manage_worktrees(
    options: GlobalOptions, *, action: str, name: str | None, skip_confirmation: bool, agent: str | None
) -> None:
    """List worktrees, or show, apply or discard one. NAME may be a task's id, or omitted if there is only one."""
    if skip_confirmation and action != "discard":
        raise click.UsageError("--yes is only for discard.")
    command_line = f"/worktree {action} {name or ''}"
    if skip_confirmation:
        command_line += " --yes"
    with connect_to_configured_host(options) as client:
        agent = resolve_task_agent(client, agent, name)
        try:
            text, data = send_slash_command(client, agent, command_line)
        except YakError as error:
            if not (error.message.endswith(DISCARD_CONFIRMATION_HINT) and prompts.is_interactive()):
                raise
            text, data = _confirm_and_discard(client, agent, name)
    if options.json or action in ("apply", "discard"):
        options.print_result(data, text)
    elif action == "diff":
        print_diff(data["patch"])
        if warnings := text.removeprefix(data["patch"]).strip():
            terminal.print_stderr(warnings)
    elif worktrees := convert(data["worktrees"], list[WorktreeInfo]):
        rows = ([worktree.name, worktree.summary, worktree.path] for worktree in worktrees)
        terminal.print_table(["NAME", "FILES", "DIRECTORY"], rows)
    else:
        terminal.print_stdout(text)


def _confirm_and_discard(client: ControlClient, agent: str, name: str | None) -> tuple[str, dict[str, Any]]:
    """Discard a worktree with unapplied changes, and return the response. Raise `YakError` if the user declines."""
    _, data = send_slash_command(client, agent, f"/worktree list {name or ''}")
    (worktree,) = convert(data["worktrees"], list[WorktreeInfo])
    terminal.print_stderr(f"The worktree {worktree.name} has work that was not applied ({worktree.summary}).")
    if not click.confirm("Discard them for good?", err=True):
        raise YakError(ErrorCode.CONFLICT, "Nothing was discarded.") from None
    return send_slash_command(client, agent, f"/worktree discard {worktree.name} --yes")
