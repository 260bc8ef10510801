"""Resolves an id suffix to a task."""

import click

from yak.cli.client.connection import ControlClient
from yak.cli.client.discovery import find_current_agent, resolve_agent
from yak.cli.client.ledger import fetch_inbox
from yak.wire.errors import ErrorCode, YakError
from yak.wire.ids import FULL_ID_LENGTH
from yak.wire.models.history import HistoryPage, TaskSummary
from yak.wire.models.input_requests import InboxEntry
from yak.wire.protocol.control import CallAgent
from yak.wire.protocol.history_commands import FindTasks, is_global_id_suffix
from yak.wire.protocol.operations import ResolveTaskId
from yak.wire.text import format_list


def parse_id_suffix(task_argument: str) -> str:
    """Return the TASK argument as a lower-case id suffix. Raise `click.UsageError` if it is blank."""
    if not (id_suffix := task_argument.strip().lower()):
        raise click.UsageError("TASK is empty.")
    return id_suffix


def resolve_task(client: ControlClient, explicit_agent: str | None, task_argument: str) -> tuple[str, str]:
    """Return the agent and the full id of the task that the TASK argument identifies.

    A full or short id identifies its agent too. A shorter suffix might match any agent's task, so it is looked up only
    in `explicit_agent` or the current directory's agent.
    """
    id_suffix = parse_id_suffix(task_argument)
    if not explicit_agent and is_global_id_suffix(id_suffix):
        if entry := find_waiting_task(client, None, id_suffix):
            return entry.agent, entry.id
        page = client.call(FindTasks(id_suffix), HistoryPage)
        if task := _select_task(page, id_suffix):
            return task.agent, task.id
        if not (page.incomplete and find_current_agent(client)):
            raise _create_not_found_error(page, id_suffix)
    if not (agent := explicit_agent or find_current_agent(client)):
        hint = "Give the last eight characters of a task's id, or --agent."
        raise YakError(ErrorCode.NOT_FOUND, f"{id_suffix[:80]} does not identify a task outside a workspace. {hint}")
    return agent, resolve_task_id(client, agent, id_suffix)


def resolve_task_agent(client: ControlClient, explicit_agent: str | None, argument: str | None) -> str:
    """Return the agent of a command whose optional `argument` may be a task's id, or a name that only an agent knows.

    That is `explicit_agent`, or else the agent that has such a task, or else the current directory's.
    """
    id_suffix = (argument or "").strip().lower()
    if explicit_agent or not is_global_id_suffix(id_suffix):
        return resolve_agent(client, explicit_agent)
    page = client.call(FindTasks(id_suffix), HistoryPage)
    if task := _select_task(page, id_suffix):
        return task.agent
    if agent := find_current_agent(client):
        return agent
    raise _create_not_found_error(page, id_suffix)


def find_waiting_task(client: ControlClient, agent: str | None, id_suffix: str) -> InboxEntry | None:
    """Return the inbox entry of the task whose id ends in `id_suffix`, or None. Raise `YakError` if several do.

    If `agent` is None, consider every agent's tasks.
    """
    entries_by_id = {
        entry.id: entry
        for entry in fetch_inbox(client)
        if not entry.next and entry.id.endswith(id_suffix) and agent in (None, entry.agent)
    }
    if not entries_by_id:
        return None
    return entries_by_id[_get_unique_match(list(entries_by_id), id_suffix)]


def resolve_task_id(client: ControlClient, agent: str, id_suffix: str) -> str:
    """Return the id of the task of `agent` that ends in `id_suffix`. Raise `YakError` if none or several do."""
    if len(id_suffix) >= FULL_ID_LENGTH:
        return id_suffix
    task_ids = client.call(CallAgent(agent, ResolveTaskId(id_suffix)), list[str])
    if not task_ids:
        raise YakError(ErrorCode.TASK_NOT_FOUND, f"No task of {agent} ends in {id_suffix}. `yakctl tasks` lists them.")
    return _get_unique_match(task_ids, id_suffix)


def _select_task(page: HistoryPage, id_suffix: str) -> TaskSummary | None:
    if len(page.tasks) > 1:
        matches = " and ".join(f"{task.id} of {task.agent}" for task in page.tasks)
        raise YakError(ErrorCode.INVALID_PARAMS, f"Several tasks end in {id_suffix}: {matches}. Give --agent.")
    return page.tasks[0] if page.tasks else None


def _create_not_found_error(page: HistoryPage, id_suffix: str) -> YakError:
    hint = "A short id is the last eight characters of the whole one; `yakctl history` lists them."
    if page.incomplete:
        hint = f"The history of {format_list(sorted(page.incomplete), 3)} is incomplete: give --agent."
    return YakError(ErrorCode.TASK_NOT_FOUND, f"No task ends in {id_suffix}. {hint}")


def _get_unique_match(task_ids: list[str], id_suffix: str) -> str:
    if len(task_ids) > 1:
        examples = " and ".join(sorted(task_ids)[:2])
        message = f"Several tasks end in {id_suffix}, such as {examples}. Give more of the id."
        raise YakError(ErrorCode.INVALID_PARAMS, message)
    return task_ids[0]
