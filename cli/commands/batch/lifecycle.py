"""The subcommands of `batch` that start, read and end a batch."""

import click
from msgspec import structs

from yak.cli.app.arguments import read_text
from yak.cli.app.group import GlobalOptions, command
from yak.cli.app.options import accept_option, no_checks_option, reject_empty, timeout_option
from yak.cli.client.connection import ControlClient
from yak.cli.client.discovery import connect_to_configured_host, fetch_agents
from yak.cli.client.toolchain import capture_terminal_toolchain
from yak.cli.commands.batch.arguments import agents_option, batch_name_argument, more_agents_argument, split_agent_ids
from yak.cli.output import batches, prompts, terminal
from yak.cli.tasks.batch_follow import follow_batch
from yak.wire.errors import ErrorCode, ExitCode, YakError
from yak.wire.models.batches import (
    DEFAULT_JOB_COUNT,
    MAX_JOB_COUNT,
    BatchChange,
    BatchDiff,
    BatchStatus,
    BatchSummary,
    DiscardResult,
)
from yak.wire.protocol import batch_commands

_optional_text_argument = click.argument("arguments", metavar="[TEXT]", nargs=-1)
_detach_option = click.option("--detach", is_flag=True, help="Return at once. `yakctl batch wait` follows the batch.")


@command("run")
@batch_name_argument
@_optional_text_argument
@click.option("--script", metavar="COMMAND", callback=reject_empty, help="Make the change with this, and no model.")
@agents_option
@click.option("--catalog", metavar="NAME", callback=reject_empty, help="Every agent of this catalog.")
@click.option("--all", "all_agents", is_flag=True, help="Every agent.")
@accept_option
@no_checks_option
@click.option("--base", metavar="REF", callback=reject_empty, help="Start from this, not from the default branch.")
@click.option("-m", "--message", metavar="TEXT", callback=reject_empty, help="The message of each commit.")
@click.option(
    "--jobs",
    type=click.IntRange(1, MAX_JOB_COUNT),
    metavar="N",
    help=f"How many at once; {DEFAULT_JOB_COUNT} by default, or two for each CPU for a script with no checks.",
)
@_detach_option
def run_batch(
    options: GlobalOptions,
    *,
    batch_name: str,
    arguments: tuple[str, ...],
    script: str | None,
    agents: tuple[str, ...],
    catalog: str | None,
    all_agents: bool,
    accept: str | None,
    no_checks: bool,
    base: str | None,
    message: str | None,
    jobs: int | None,
    detach: bool,
) -> int:
    """Start a batch, or run it again. With `-`, TEXT is read from stdin.

    Each repository works in a clean worktree, and its result is committed to the branch NAME. Your own files do not
    change, and nothing is pushed.
    """
    if sum(map(bool, (agents, catalog, all_agents))) != 1:
        raise click.UsageError("Give one of --agent, --catalog and --all.")
    if script and arguments and not agents:
        raise click.UsageError("Give one of TEXT and --script.")
    with connect_to_configured_host(options) as client:
        if script:
            agent_ids, text = list(dict.fromkeys([*agents, *arguments])), ""
        else:
            agent_ids, text = _parse_agents_and_text(client, agents, arguments)
        if not text and not script:
            raise click.UsageError("Give TEXT or --script.")
        agent_ids = agent_ids or [agent.id for agent in fetch_agents(client, catalog)]
        if not agent_ids:
            raise YakError(ErrorCode.NOT_FOUND, "There are no agents. See `yakctl add`.")
        change = BatchChange(
            text=text, script=script or "", accept=accept, base=base, checks=not no_checks, message=message or ""
        )
        run_command = batch_commands.RunBatch(batch_name, agent_ids, change, jobs, capture_terminal_toolchain())
        status = client.call(run_command, BatchStatus)
    return _follow_or_detach(options, status, detach=detach)


@command("list")
def list_batches(options: GlobalOptions) -> None:
    """List the batches, newest first."""
    with connect_to_configured_host(options) as client:
        batches.print_batch_list(options, client.call(batch_commands.ListBatches(), list[BatchSummary]))


@command("status")
@batch_name_argument
@more_agents_argument
@agents_option
def show_batch_status(
    options: GlobalOptions, *, batch_name: str, agents: tuple[str, ...], more_agents: tuple[str, ...]
) -> None:
    """Show each repository's state and verdict. For the agents that you name, show the whole detail."""
    with connect_to_configured_host(options) as client:
        status = client.call(batch_commands.GetBatch(batch_name), BatchStatus)
    if not (agent_ids := {*agents, *more_agents}):
        batches.print_batch_status(options, status)
        return
    if unknown_ids := agent_ids - {entry.agent for entry in status.agents}:
        raise YakError(ErrorCode.NOT_FOUND, f"The batch {batch_name} has no agent {min(unknown_ids)!r}.")
    entries = [entry for entry in status.agents if entry.agent in agent_ids]
    batches.print_entry_details(options, structs.replace(status, agents=entries))


@command("wait")
@batch_name_argument
@timeout_option
def wait_for_batch(options: GlobalOptions, *, batch_name: str, timeout: float | None) -> int:
    """Follow a batch until nothing in it runs. Exit with 1 if any failed, or else with 3 if any waits for you."""
    with connect_to_configured_host(options) as client:
        status = client.call(batch_commands.GetBatch(batch_name), BatchStatus)
    return follow_batch(options, status, timeout)


@command("diff")
@batch_name_argument
@more_agents_argument
@agents_option
def show_batch_diff(
    options: GlobalOptions, *, batch_name: str, agents: tuple[str, ...], more_agents: tuple[str, ...]
) -> int:
    """Show the changes, with identical patches shown once."""
    with connect_to_configured_host(options) as client:
        diff = client.call(batch_commands.DiffBatch(batch_name, [*agents, *more_agents]), BatchDiff)
    batches.print_batch_diff(options, diff)
    return ExitCode.FAILED if diff.errors else ExitCode.DONE


@command("retry")
@batch_name_argument
@_optional_text_argument
@agents_option
@_detach_option
def retry_batch(
    options: GlobalOptions, *, batch_name: str, arguments: tuple[str, ...], agents: tuple[str, ...], detach: bool
) -> int:
    """Run the failed repositories again, or those that you name. TEXT is a further instruction to the model."""
    with connect_to_configured_host(options) as client:
        agent_ids, text = _parse_agents_and_text(client, agents, arguments)
        status = client.call(batch_commands.RetryBatch(batch_name, text, agent_ids), BatchStatus)
    if not status.is_running:
        terminal.print_stderr("No repository has failed, so nothing was retried. To run one again, name it with -a.")
    return _follow_or_detach(options, status, detach=detach)


@command("cancel")
@batch_name_argument
@more_agents_argument
@agents_option
def cancel_batch(
    options: GlobalOptions, *, batch_name: str, agents: tuple[str, ...], more_agents: tuple[str, ...]
) -> None:
    """Stop what has not ended. Commits stay, and `retry` takes up the rest."""
    with connect_to_configured_host(options) as client:
        status = client.call(batch_commands.CancelBatch(batch_name, [*agents, *more_agents]), BatchStatus)
    batches.print_batch_status(options, status)


@command("discard")
@batch_name_argument
@click.option("--yes", "skip_confirmation", is_flag=True, help="Do not ask about commits that are not published.")
def discard_batch(options: GlobalOptions, *, batch_name: str, skip_confirmation: bool) -> None:
    """Remove a batch, with the worktrees and local branches that it made."""
    with connect_to_configured_host(options) as client:
        status = client.call(batch_commands.GetBatch(batch_name), BatchStatus)
        unpublished_count = status.count_states().get("committed")
        if unpublished_count and not skip_confirmation and not options.json and prompts.is_interactive():
            question = f"Delete the unpublished commits of {batch_name}, in {unpublished_count} of its repositories?"
            if not click.confirm(question, err=True):
                raise YakError(ErrorCode.CONFLICT, "Nothing was discarded.")
        result = client.call(batch_commands.DiscardBatch(batch_name), DiscardResult)
    batches.print_discard_result(options, result, status)


COMMANDS = [
    run_batch,
    list_batches,
    show_batch_status,
    wait_for_batch,
    show_batch_diff,
    retry_batch,
    cancel_batch,
    discard_batch,
]


def _parse_agents_and_text(
    client: ControlClient, agents: tuple[str, ...], arguments: tuple[str, ...]
) -> tuple[list[str], str]:
    """Return the distinct ids of `-a ID...`, and TEXT. Either may be empty."""
    agent_ids = list(agents)
    known_ids = {agent.id for agent in fetch_agents(client)} if arguments else set()
    if agents:
        more_agent_ids, arguments = split_agent_ids(arguments, known_ids)
        agent_ids += more_agent_ids
    elif arguments and known_ids.issuperset(arguments):  # `status`, `diff` and `cancel` take agents without -a
        raise click.UsageError(f"{arguments[0]!r} is an agent, and not TEXT. To select it, give -a before it.")
    return list(dict.fromkeys(agent_ids)), read_text(arguments) if arguments else ""


def _follow_or_detach(options: GlobalOptions, status: BatchStatus, *, detach: bool) -> int:
    if not detach:
        return follow_batch(options, status)
    state_counts = batches.format_state_counts(status.count_states())
    wait_command = batches.format_batch_command(options, "wait", status.name)
    options.print_result(status, f"{status.name}: {state_counts}\nnext: {wait_command}")
    return ExitCode.DONE
