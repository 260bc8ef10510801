"""The `prune` command, which deletes old tasks."""

import re
from datetime import UTC, datetime

import click
from msgspec import structs

from yak.cli.app.group import GlobalOptions, command
from yak.cli.app.options import parse_time_option, reject_empty
from yak.cli.client.discovery import connect_to_host
from yak.cli.output import prompts, terminal
from yak.cli.output.ids import shorten_id
from yak.wire.errors import ErrorCode, ExitCode, YakError
from yak.wire.models.pruning import PruneResult, RemovedAgentResult
from yak.wire.protocol.control import PruneTasks

_MAX_KEPT_LINE_COUNT = 20


def _parse_age_option(context: click.Context, parameter: click.Parameter, value: str | None) -> datetime | None:
    """Parse `--older-than`. Refuse minutes, since a user who means months would lose all recent tasks."""
    if value and re.fullmatch(r"[0-9.]+m", value.strip()):
        raise click.BadParameter(f"{value[:40]!r} may mean months or minutes. Use days or hours, such as 90d or 0.5h.")
    return parse_time_option(context, parameter, value)


@command("prune")
@click.option(
    "--older-than",
    "before",
    required=True,
    metavar="AGE",
    callback=_parse_age_option,
    help="An age such as 90d, 12w or 1y, or a date.",
)
@click.option(
    "-a", "--agent", "agents", multiple=True, metavar="ID", help="Only this agent; repeatable. By default all."
)
@click.option("--catalog", metavar="NAME", callback=reject_empty, help="Only the agents of this catalog.")
@click.option("--dry-run", is_flag=True, help="Show what would be deleted, and delete nothing.")
@click.option("--yes", "skip_confirmation", is_flag=True, help="Do not ask at a terminal.")
def prune_tasks(
    options: GlobalOptions,
    *,
    before: datetime,
    agents: tuple[str, ...],
    catalog: str | None,
    dry_run: bool,
    skip_confirmation: bool,
) -> int:
    """Delete old tasks and requests. A task's transcript, undo data and conversation are deleted too."""
    if agents and catalog:
        raise click.UsageError("Give only one of --agent and --catalog.")
    if before > datetime.now(UTC):
        raise click.UsageError("--older-than names a future time.")
    request = PruneTasks(before, list(agents), catalog or "", dry_run)
    with connect_to_host(options, start=True) as client:
        if not (dry_run or skip_confirmation) and prompts.is_interactive():
            _confirm_deletion(client.call(structs.replace(request, dry_run=True), PruneResult))
        result = client.call(request, PruneResult)
    options.print_result(result, _format_result(result))
    return ExitCode.FAILED if _has_errors(result) else ExitCode.DONE


def _has_errors(result: PruneResult) -> bool:
    agent_errors = [agent.error for agent in result.agents] + [agent.error for agent in result.removed_agents]
    return any(agent_errors) or bool(result.requests.error)


def _confirm_deletion(preview: PruneResult) -> None:
    """Show `preview`, and raise `YakError` unless the user confirms it. An agent with an error may have tasks too."""
    has_removed_state = any(not agent.kept for agent in preview.removed_agents)
    if preview.tasks or preview.conversations or preview.requests.deleted or has_removed_state or _has_errors(preview):
        terminal.print_stderr(_format_result(preview))
        if not click.confirm("Delete them? This cannot be undone.", err=True):
            raise YakError(ErrorCode.CONFLICT, "Nothing was deleted.")


def _format_result(result: PruneResult) -> str:
    lines = [
        f"{agent.agent}: {_format_counts(agent.tasks, agent.conversations)}"
        for agent in result.agents
        if agent.tasks or agent.conversations
    ]
    kept_lines = [
        f"Kept {shorten_id(task.id)} of {agent.agent}. {task.reason}" for agent in result.agents for task in agent.kept
    ]
    kept_lines += [f"Kept the request {request.id}. {request.reason}" for request in result.requests.kept]
    lines += kept_lines[:_MAX_KEPT_LINE_COUNT]
    if len(kept_lines) > _MAX_KEPT_LINE_COUNT:
        lines.append(f"Kept {len(kept_lines) - _MAX_KEPT_LINE_COUNT:,} more, which --json lists.")
    lines += [f"Failed for {agent.agent}. {agent.error}" for agent in result.agents if agent.error]
    lines += [_format_removed_agent(agent, dry_run=result.dry_run) for agent in result.removed_agents]
    if result.requests.error:
        lines.append(f"Failed for the requests. {result.requests.error}")
    if request_count := result.requests.deleted:
        verb = "Would delete" if result.dry_run else "Deleted"
        lines.append(f"{verb} {_format_count(request_count, 'ended request')}.")
    summary = f"{_format_counts(result.tasks, result.conversations)} from before {result.before.astimezone():%F %R}"
    if result.dry_run:
        lines.append(f"Would delete {summary}.")
    else:
        lines.append(f"Deleted {summary}, which freed {result.freed_bytes / 1e6:,.1f} MB.")
    return "\n".join(lines)


def _format_removed_agent(agent: RemovedAgentResult, *, dry_run: bool) -> str:
    if agent.error:
        return f"Failed for the removed agent {agent.agent}. {agent.error}"
    if agent.kept:
        return f"Kept the state of the removed agent {agent.agent}. {agent.kept}"
    return f"{'Would delete' if dry_run else 'Deleted'} all the state of the removed agent {agent.agent}."


def _format_counts(task_count: int, conversation_count: int) -> str:
    return f"{_format_count(task_count, 'task')} and {_format_count(conversation_count, 'conversation')}"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
