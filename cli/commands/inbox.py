"""Commands for the tasks and requests that wait for a person: `inbox` and `reply`."""

import re

import click
from msgspec import to_builtins

from yak.cli.app.arguments import read_text, text_argument
from yak.cli.app.group import GlobalOptions, command
from yak.cli.app.options import agent_option, reject_empty
from yak.cli.client.approval_groups import GROUP_ID_PREFIX, record_approval_groups
from yak.cli.client.connection import ControlClient, HostUnavailableError
from yak.cli.client.discovery import connect_to_configured_host, find_current_agent, require_agent
from yak.cli.client.displayed_requests import record_displayed
from yak.cli.client.ledger import fetch_inbox
from yak.cli.client.task_ids import find_waiting_task, parse_id_suffix, resolve_task
from yak.cli.output.inbox import format_inbox
from yak.cli.tasks.follow import follow_task
from yak.cli.tasks.replies import create_reply
from yak.cli.tasks.request_display import print_turn
from yak.cli.tasks.request_steps import decide_request, parse_move
from yak.wire.a2a.types import Task
from yak.wire.errors import ErrorCode, ExitCode, YakError
from yak.wire.models.breaking_changes import BREAKING_KIND
from yak.wire.models.input_requests import InboxEntry
from yak.wire.protocol.control import CallAgent
from yak.wire.protocol.history_commands import is_global_id_suffix
from yak.wire.protocol.operations import GetTask
lazy from yak.cli.tasks.breaking_replies import answer_breaking_entry
lazy from yak.cli.tasks.group_replies import answer_approval_group


@command("inbox")
@click.option("-a", "--agent", metavar="ID", callback=reject_empty, help="Only this agent's.")
@click.option("--here", is_flag=True, help="Only the current repository's, and silent if there is none; for hooks.")
def show_inbox(options: GlobalOptions, *, agent: str | None, here: bool) -> None:
    """List all that waits for a person, in every repository. Tasks come first, then requests, oldest first."""
    if here and agent:
        raise click.UsageError("Give --here or --agent, not both.")
    if here:
        entries = _fetch_current_agent_entries(options)
    else:
        with connect_to_configured_host(options) as client:
            if agent:
                require_agent(client, agent)
            entries = [entry for entry in fetch_inbox(client) if agent in (None, entry.agent)]
    if entries or options.json or not here:
        record_displayed(options.paths, entries)
        group_ids = record_approval_groups(options.paths, entries)
        json_entries = to_builtins(entries)
        for json_entry in json_entries:
            if group_id := group_ids.get(json_entry["requestId"]):
                json_entry["group"] = group_id
        options.print_result(json_entries, format_inbox(options, entries, group_ids) or "Nothing waits for you.")


def _fetch_current_agent_entries(options: GlobalOptions) -> list[InboxEntry]:
    try:
        with ControlClient(options.paths) as client:
            agent = find_current_agent(client)
            return [entry for entry in fetch_inbox(client) if entry.agent == agent]
    except HostUnavailableError:
        return []


@command("reply")
@click.argument("task")
@text_argument
@click.option("--request", metavar="ID", callback=reject_empty, help="Answer only the question whose id ends in this.")
@agent_option
def send_reply(
    options: GlobalOptions, *, task: str, text_arguments: tuple[str, ...], request: str | None, agent: str | None
) -> int:
    """Answer a waiting task, or add to a running one. It then follows the task. TASK is its id, or a suffix of it.

    Given a request's id, such as r-3, and an option, it decides that request. Given the id of a group of identical
    approvals from `yakctl inbox`, it answers each approval that the group listed. For a breaking change, TEXT is
    `compatible`, `adapt` or `accept`, and an optional note.
    """
    text = read_text(text_arguments)
    if task.lower().startswith(GROUP_ID_PREFIX):
        if request or agent:
            raise click.UsageError("A group names its own approvals, so it takes neither --request nor --agent.")
        return answer_approval_group(options, task.lower(), text)
    if re.fullmatch(r"r-\d+", task, re.IGNORECASE):
        move = parse_move(request)
        arguments = (text.strip(),) if len(text_arguments) == 1 else text_arguments
        with connect_to_configured_host(options) as client:
            decided_request = decide_request(options, client, task, arguments, move)
        print_turn(options, decided_request)
        return ExitCode.DONE
    with connect_to_configured_host(options) as client:
        id_suffix = parse_id_suffix(task)
        if not (agent or is_global_id_suffix(id_suffix)):  # Another agent's task may have the same short suffix.
            agent = find_current_agent(client)
        entry = find_waiting_task(client, agent, id_suffix)
        if entry and entry.kind == BREAKING_KIND:
            answer_breaking_entry(options, client, entry, text, request)
            return ExitCode.DONE
        agent, task_id = (entry.agent, entry.id) if entry else _resolve_reply_target(client, agent, id_suffix)
        current_task = client.call(CallAgent(agent, GetTask(task_id)), Task)
    return follow_task(options, agent, create_reply(options, agent, current_task, text, request))


def _resolve_reply_target(client: ControlClient, agent: str | None, id_suffix: str) -> tuple[str, str]:
    """Return the agent and the full id of the task that ends in `id_suffix`, and does not wait."""
    if not (agent or is_global_id_suffix(id_suffix)):
        hint = "See `yakctl inbox`; for a running task, name its agent with --agent."
        raise YakError(ErrorCode.TASK_NOT_FOUND, f"No waiting task ends in {id_suffix}. {hint}")
    return resolve_task(client, agent, id_suffix)
