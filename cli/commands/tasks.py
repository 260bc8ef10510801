"""Commands for an agent's tasks: `tasks`, `show` and `cancel`."""

import click
from msgspec import structs

from yak.cli.app.group import GlobalOptions, command
from yak.cli.app.options import agent_option
from yak.cli.client.connection import ControlClient
from yak.cli.client.discovery import connect_to_configured_host, resolve_agent
from yak.cli.client.displayed_requests import record_displayed
from yak.cli.client.task_ids import resolve_task
from yak.cli.output import prompts, terminal
from yak.cli.output.ids import shorten_id
from yak.cli.output.inbox import format_reply_hint
from yak.cli.output.receipts import format_receipt, get_status_without_receipt
from yak.cli.output.task_requests import get_request_text, is_verification
from yak.wire.a2a.types import ListTasksResponse, Task, get_result_text, get_status_text
from yak.wire.models.breaking_changes import list_decisions
from yak.wire.models.change_states import ChangeState
from yak.wire.models.commits import list_task_commits
from yak.wire.models.input_requests import InputRequest
from yak.wire.models.receipts import Receipt
from yak.wire.models.transcripts import TranscriptEntry, format_transcript
from yak.wire.protocol.control import CallAgent
from yak.wire.protocol.operations import CancelTask, GetTask, GetTranscript, ListTasks
from yak.wire.text import truncate_end

_DEFAULT_ROW_COUNT = 20
_MAX_PAGE_SIZE = 100
_MAX_PREVIEW_LENGTH = 60
"""The width of the REQUEST column, including the ellipsis."""


@command("tasks")
@agent_option
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"The maximum number to list; {_DEFAULT_ROW_COUNT}, or all with --json.",
)
def list_tasks(options: GlobalOptions, *, agent: str | None, limit: int | None) -> None:
    """List an agent's tasks, newest first."""
    if limit is None and not options.json:
        limit = _DEFAULT_ROW_COUNT
    with connect_to_configured_host(options) as client:
        agent = resolve_agent(client, agent)
        tasks, total_count = _fetch_tasks(client, agent, limit)
    if options.json:
        record_displayed(options.paths, tasks)
        terminal.print_json(tasks)
    elif not tasks:
        terminal.print_stdout(f"{agent} has no tasks. Give it one with `yakctl run TEXT`.")
    else:
        terminal.print_table(["TASK", "STATE", "VERDICT", "UPDATED", "REQUEST"], map(_format_task_row, tasks))
        if total_count > len(tasks):
            terminal.print_stderr(f"The newest {len(tasks)} of {total_count}; --limit shows more.")


@command("show")
@click.argument("task_argument", metavar="TASK")
@agent_option
@click.option("--transcript", is_flag=True, help="Show its tool calls, with exit code, duration and output.")
def show_task(options: GlobalOptions, *, task_argument: str, agent: str | None, transcript: bool) -> None:
    """Show a task and its answer. TASK is its id, or a suffix of it."""
    with connect_to_configured_host(options) as client:
        agent, task_id = resolve_task(client, agent, task_argument)
        if transcript:
            entries = client.call(CallAgent(agent, GetTranscript(task_id)), list[TranscriptEntry])
            options.print_result(entries, format_transcript(entries))
            return
        task = client.call(CallAgent(agent, GetTask(task_id)), Task)
    receipt = Receipt.from_artifacts(task.artifacts)
    status_text = get_status_without_receipt(task.status, receipt)
    if input_request := InputRequest.from_status(task.status):
        record_displayed(options.paths, [task])
        hint = format_reply_hint(options, agent, task.id, input_request)
        status_text = f"{prompts.format_input_request(input_request)}\n{hint}"
    sections = {"Request": get_request_text(task), "Status": status_text, "Result": get_result_text(task)}
    if receipt:
        sections["Receipt"] = format_receipt(receipt, include_checks=not is_verification(task))
    if change_state := ChangeState.from_task(task):
        sections["Changes"] = change_state.summary
    sections["Commits"] = "\n".join(
        f"{commit.commit[:12]} on {commit.branch}" for commit in list_task_commits(task.artifacts)
    )
    sections["Decisions"] = "\n".join(decision.summary for decision in list_decisions(task.artifacts))
    paragraphs = [f"Task {task.id}: {task.status.state.label}, {_format_update_time(task)}"]
    paragraphs += [f"{heading}:\n{text}" for heading, text in sections.items() if text]
    options.print_result(task, "\n\n".join(paragraphs))


@command("cancel")
@click.argument("task_argument", metavar="TASK")
@agent_option
def cancel_task(options: GlobalOptions, *, task_argument: str, agent: str | None) -> None:
    """Stop a task and its commands. TASK is its id, or a suffix of it."""
    with connect_to_configured_host(options) as client:
        agent, task_id = resolve_task(client, agent, task_argument)
        task = client.call(CallAgent(agent, CancelTask(task_id)), Task)
    options.print_result(task, f"Task {task.id} is {task.status.state.label}.\n{get_status_text(task.status)}")


def _fetch_tasks(client: ControlClient, agent: str, limit: int | None) -> tuple[list[Task], int]:
    """Return the newest `limit` tasks of `agent`, or all of them if it is None, and the total number of tasks."""
    query = ListTasks(page_size=min(limit or _MAX_PAGE_SIZE, _MAX_PAGE_SIZE), include_artifacts=True)
    page = client.call(CallAgent(agent, query), ListTasksResponse)
    total_count = page.total_size
    tasks = list(page.tasks)
    while page.next_page_token and (limit is None or len(tasks) < limit):
        query = structs.replace(query, page_token=page.next_page_token)
        page = client.call(CallAgent(agent, query), ListTasksResponse)
        tasks += page.tasks
    return tasks[:limit], total_count


def _format_task_row(task: Task) -> list[str]:
    preview = " ".join(terminal.strip_control_characters(get_request_text(task)[:1000]).split())
    if len(preview) > _MAX_PREVIEW_LENGTH:
        preview = truncate_end(preview, _MAX_PREVIEW_LENGTH - 1)
    state = task.status.state.label
    if (change_state := ChangeState.from_task(task)) and change_state.label != "in-place":
        state += f" ({change_state.label})"
    receipt = Receipt.from_artifacts(task.artifacts)
    return [shorten_id(task.id), state, receipt.verdict if receipt else "-", _format_update_time(task), preview]


def _format_update_time(task: Task) -> str:
    return f"{task.status.timestamp.astimezone():%Y-%m-%d %H:%M:%S}"
