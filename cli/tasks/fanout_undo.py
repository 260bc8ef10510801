"""Reverts the latest fan-out: `/undo` with `--catalog` or `--all`."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from msgspec import convert

from yak.cli.app.errors import error_to_json
from yak.cli.app.group import GlobalOptions
from yak.cli.client.connection import ControlClient
from yak.cli.client.fanout_records import FanOutEntry, FanOutRecords, UndoState
from yak.cli.client.slash_commands import send_slash_command
from yak.cli.output import terminal
from yak.cli.output.ids import shorten_id
from yak.wire.a2a.types import PAUSED_STATES, TERMINAL_STATES, Message, Part, Role, Task
from yak.wire.errors import ErrorCode, ExitCode, YakError
from yak.wire.ids import generate_id
from yak.wire.models.checkpoints import Checkpoint
from yak.wire.models.receipts import Receipt
from yak.wire.protocol.control import CallAgent
from yak.wire.protocol.operations import GetTask


class _UndoResult(NamedTuple):
    """The result of the undo in one agent."""

    label: str
    text: str
    data: dict[str, Any] = {}
    undo_state: UndoState = "done"
    exit_code: ExitCode = ExitCode.DONE
    error: YakError | None = None


def undo_fan_out(
    options: GlobalOptions, agents: list[str], catalog: str | None, jobs: int, *, force: bool
) -> list[ExitCode]:
    """Revert the latest fan-out to `agents` that is not yet undone, print a report, and return each exit code.

    Raise `YakError` if there is no such fan-out.
    """
    records = FanOutRecords(options.paths)
    with ThreadPoolExecutor(jobs) as pool:
        undone_flags = dict(zip(agents, pool.map(partial(_get_undone_flags, options), agents), strict=True))
        entries = _select_fan_out(records, catalog, undone_flags, force=force)

        def undo_and_record(agent: str) -> _UndoResult:
            if not (entry := entries.get(agent)):
                return _UndoResult("nothing to undo", "The fan-out did not include this agent.")
            result = _undo_entry(options, entry, undone_flags[agent], force=force)
            records.set_undo_state(entry, result.undo_state)
            return result

        results = dict(zip(agents, pool.map(undo_and_record, agents), strict=True))
    _print_results(options, results, {agent: entry.checkpoint_id for agent, entry in entries.items()})
    if former_members := sorted(entries.keys() - set(agents)):
        terminal.print_stderr(f"Not undone, because they are not among these agents: {', '.join(former_members)}.")
    return [result.exit_code for result in results.values()]


def _get_undone_flags(options: GlobalOptions, agent: str) -> dict[str, bool]:
    """Return, by id, whether each checkpoint of `agent` is undone. If the agent fails, its undo reports that."""
    try:
        with ControlClient(options.paths) as client:
            _, data = send_slash_command(client, agent, "/checkpoints")
    except YakError:
        return {}
    return {checkpoint.id: checkpoint.undone for checkpoint in convert(data["checkpoints"], list[Checkpoint])}


def _select_fan_out(
    records: FanOutRecords, catalog: str | None, undone_flags: dict[str, dict[str, bool]], *, force: bool
) -> dict[str, FanOutEntry]:
    """Return the entries, by agent, of the latest fan-out with anything to undo in the agents of `undone_flags`."""
    skipped: list[FanOutEntry] = []
    for fan_out in records.list_fan_outs(catalog):
        entries = [entry for entry in fan_out if entry.agent in undone_flags]
        if any(_needs_undo(entry, undone_flags[entry.agent], force=force) for entry in entries):
            # A later `--force` must apply to the selected fan-out, not to a newer one.
            for entry in skipped:
                records.set_undo_state(entry, "done")
            return {entry.agent: entry for entry in fan_out}
        skipped += [entry for entry in entries if entry.undo_state == "uncertain"]
    scope = f"to the catalog {catalog} " if catalog else ""
    hint = "For a single task, use `yakctl undo [ID] -a AGENT`."
    raise YakError(ErrorCode.NOT_FOUND, f"No fan-out {scope}is left to undo. {hint}")


def _needs_undo(entry: FanOutEntry, undone_flags: dict[str, bool], *, force: bool) -> bool:
    """Return whether `entry` has changes to revert. For `done` the journal decides: the user may have redone it."""
    if entry.undo_state == "uncertain":
        return force
    if entry.undo_state == "done":
        return undone_flags.get(entry.checkpoint_id) is False
    return True


def _undo_entry(
    options: GlobalOptions, entry: FanOutEntry, undone_flags: dict[str, bool], *, force: bool
) -> _UndoResult:
    if not entry.checkpoint_id:
        return _UndoResult("nothing to undo", "The fan-out started no task here.")
    if not _needs_undo(entry, undone_flags, force=force):
        return _UndoResult("nothing left to undo", "Nothing was changed.", undo_state=entry.undo_state)
    if entry.undo_state == "pending" and undone_flags.get(entry.checkpoint_id) and not force:
        return _UndoResult("already undone", "Nothing was changed.")
    try:
        with ControlClient(options.paths) as client:
            if entry.checkpoint_id not in undone_flags and (result := _check_task_undoable(options, client, entry)):
                return result
            force_flag = " --force" if force else ""
            text, data = send_slash_command(client, entry.agent, f"/undo {entry.checkpoint_id}{force_flag}")
    except YakError as error:
        is_permanent = error.error_code in (ErrorCode.NOT_FOUND, ErrorCode.TASK_NOT_FOUND)
        return _create_failure("failed", error, "done" if is_permanent else entry.undo_state)
    if data["refused"]:
        return _UndoResult("refused", text, data=data, undo_state="refused", exit_code=ExitCode.FORBIDDEN)
    if data["uncertain"]:
        return _UndoResult("uncertain paths left", text, data=data, undo_state="uncertain")
    return _UndoResult("undone", text, data=data)


def _check_task_undoable(options: GlobalOptions, client: ControlClient, entry: FanOutEntry) -> _UndoResult | None:
    """Return the result for a task that has nothing that `/undo` can revert now, or None if it has."""
    task = client.call(CallAgent(entry.agent, GetTask(entry.checkpoint_id, history_length=0)), Task)
    state = task.status.state
    if state not in TERMINAL_STATES:
        cancel_command = f"yakctl cancel {shorten_id(task.id)} -a {entry.agent}{options.host_flags}"
        hint = f"Let it end or run `{cancel_command}`, then undo again."
        message = f"The task is {state.label}, so it was not undone. {hint}"
        result = _create_failure("not ended", YakError(ErrorCode.CONFLICT, message), "pending")
        return result._replace(exit_code=ExitCode.WAITING) if state in PAUSED_STATES else result
    receipt = Receipt.from_artifacts(task.artifacts)
    if not receipt or not (receipt.files or receipt.uncertain):
        return _UndoResult("nothing to undo", "The task changed no files.")
    if receipt.worktree:
        _, data = send_slash_command(client, entry.agent, "/worktree list")
        if all(worktree["name"] != receipt.worktree for worktree in data["worktrees"]):
            list_command = f"yakctl checkpoint --list -a {entry.agent}{options.host_flags}"
            hint = f"To undo an apply, see `{list_command}`."
            message = f"Its worktree {receipt.worktree} was applied or discarded. {hint}"
            return _create_failure("failed", YakError(ErrorCode.NOT_FOUND, message), "done")
    return None


def _create_failure(label: str, error: YakError, undo_state: UndoState) -> _UndoResult:
    return _UndoResult(label, error.message, undo_state=undo_state, exit_code=error.error_code.exit_code, error=error)


def _print_results(options: GlobalOptions, results: dict[str, _UndoResult], checkpoint_ids: dict[str, str]) -> None:
    if options.json:
        terminal.print_json(
            [_result_to_json(agent, results[agent], checkpoint_ids.get(agent, "")) for agent in results]
        )
        return
    for agent, result in results.items():
        checkpoint_id = checkpoint_ids.get(agent)
        task_label = f" (task {shorten_id(checkpoint_id)})" if checkpoint_id else ""
        terminal.print_stdout(f"## {agent}: {result.label}{task_label}\n{result.text}\n\n")


def _result_to_json(agent: str, result: _UndoResult, checkpoint_id: str) -> dict[str, object]:
    if result.error:
        return {"agent": agent, "taskId": checkpoint_id, **error_to_json(result.error)}
    no_change = {"restored": [], "deleted": [], "refused": [], "uncertain": [], "checkpoint": "", "task": checkpoint_id}
    parts = [Part(text=result.text), Part(data=result.data or no_change)]
    return {"agent": agent, "taskId": checkpoint_id, "message": Message(generate_id(), Role.AGENT, parts)}
