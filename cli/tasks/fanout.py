"""Sends one message to many agents, with limited concurrency, and shows the state of each."""

import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from msgspec import json
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from yak.cli.app.errors import INTERRUPTED_EXIT_CODE, error_to_json, select_exit_code
from yak.cli.app.group import GlobalOptions
from yak.cli.client.displayed_requests import record_displayed
from yak.cli.client.fanout_records import FanOutRecords
from yak.cli.output import prompts, terminal
from yak.cli.output.ids import shorten_id
from yak.cli.output.inbox import format_inbox_entry, format_reply_hint
from yak.cli.output.receipts import format_receipt, get_status_without_receipt
from yak.cli.output.task_stream import TaskStreamPrinter
from yak.cli.tasks.fanout_undo import undo_fan_out
from yak.cli.tasks.watcher import BlockedOnRequestError, TaskWatcher
from yak.wire.a2a.types import SendMessageRequest, StreamResponse, Task, get_result_text, join_text_parts
from yak.wire.errors import ErrorCode, ExitCode, YakError
from yak.wire.models.input_requests import InboxEntry, InputRequest
from yak.wire.models.slash_commands import SLASH_COMMANDS
from yak.wire.protocol.operations import SendMessage

_REFRESH_INTERVAL_SECONDS = 0.2
_MIN_AGENT_COUNT_FOR_HINT = 5
_BATCH_HINT = "This stops with your terminal. `yakctl batch run` does not, and commits each result to a branch."


def fan_out_message(
    options: GlobalOptions,
    agents: list[str],
    create_operation: Callable[[], SendMessage],
    *,
    jobs: int,
    catalog: str | None,
) -> int:
    """Send one message to `agents`, `jobs` at a time, and return the exit code. `catalog` is None for `--all`.

    Ctrl+C cancels the running tasks and starts no more. `/undo` without an id reverts the previous fan-out.
    """
    operation = create_operation()
    text = join_text_parts(json.decode(operation.request, type=SendMessageRequest).message.parts)
    tokens = text.lower().split(maxsplit=2)
    if tokens in (["/undo"], ["/undo", "--force"]) and not operation.read_only:
        return select_exit_code(undo_fan_out(options, agents, catalog, jobs, force="--force" in tokens))
    fan_out_id = None
    if not operation.read_only and _may_change_files(tokens):
        fan_out_id = FanOutRecords(options.paths).create_fan_out(catalog, agents)
        if len(agents) >= _MIN_AGENT_COUNT_FOR_HINT and sys.stderr.isatty():
            terminal.print_stderr(_BATCH_HINT)
    runs = [_AgentRun(options, agent, fan_out_id) for agent in agents]
    pool = ThreadPoolExecutor(jobs)
    futures = [pool.submit(run.send_and_wait, create_operation()) for run in runs]
    is_interrupted = False
    try:
        _wait_with_progress(runs, futures)
    except KeyboardInterrupt:
        is_interrupted = True
        for run in runs:  # first, so that a cancelled run does not let a queued one start
            run.is_interrupted = True
        for run in runs:
            run.cancel_task()
    pool.shutdown()
    for future in futures:
        future.result()
    _print_results(options, runs)
    if is_interrupted:
        return INTERRUPTED_EXIT_CODE
    return select_exit_code([run.exit_code for run in runs])


def _may_change_files(tokens: list[str]) -> bool:
    """Return whether a message that starts with `tokens` makes changes that a later `/undo` should revert."""
    return tokens[0] not in SLASH_COMMANDS or tokens[0] in ("/plan", "/mission") or tokens[:2] == ["/worktree", "apply"]


class _AgentRun:
    """One agent's part of a fan-out."""

    def __init__(self, options: GlobalOptions, agent: str, fan_out_id: str | None) -> None:
        self.agent = agent
        self.is_interrupted = False
        self.progress_text = ""
        self._options = options
        self._fan_out_id = fan_out_id
        self._printer = TaskStreamPrinter(is_streaming=False, on_progress=self._set_progress)
        self._watcher = TaskWatcher(
            options.paths, agent, self._printer, on_event=self._handle_event, on_blockers=self._handle_blockers
        )
        self._task: Task | None = None
        self._error: YakError | None = None
        self._blockers: list[InboxEntry] = []

    def send_and_wait(self, operation: SendMessage) -> None:
        """Send `operation`, and wait until the task ends, pauses or is blocked. Store any `YakError`."""
        if self.is_interrupted:
            self._error = YakError(ErrorCode.UNAVAILABLE, "Interrupted before its turn came. Nothing was sent.")
            return
        try:
            with suppress(BlockedOnRequestError):
                self._watcher.stream_until_stopped(operation)
            if self._printer.task_id:
                self._task = self._watcher.fetch_task()
        except YakError as error:
            self._error = error

    def cancel_task(self) -> None:
        if self._printer.task_id and not self._printer.has_stopped:
            with suppress(YakError):  # the stream reports the outcome
                self._watcher.cancel_task()

    def _set_progress(self, text: str) -> None:
        self.progress_text = text

    def _handle_event(self, event: StreamResponse) -> None:
        self._record_checkpoint(event)
        if self.is_interrupted and event.task:  # SIGINT arrived before the task had an id
            self.cancel_task()

    def _handle_blockers(self, blockers: list[InboxEntry]) -> None:
        self._blockers = blockers
        raise BlockedOnRequestError

    def _record_checkpoint(self, event: StreamResponse) -> None:
        """Store the id of the task, or of the applied worktree, as soon as it is known."""
        if not self._fan_out_id:
            return
        if event.task:
            checkpoint_id = event.task.id
        elif event.message:
            checkpoint_id = event.message.parts[-1].data["checkpoint"]
        else:
            return
        FanOutRecords(self._options.paths).set_checkpoint(self._fan_out_id, self.agent, checkpoint_id)

    @property
    def has_stopped(self) -> bool:
        return bool(self._error or self._blockers) or self._printer.has_stopped

    @property
    def is_running(self) -> bool:
        return bool(self._printer.status) and not self.has_stopped

    @property
    def state_label(self) -> str:
        if self._error:
            return "failed"
        if self._blockers:
            return "held up"
        if not (status := self._printer.status):
            return "completed" if self._printer.message else "not begun"
        if receipt := self._printer.receipt:
            return f"{status.state.label} ({receipt.verdict})"
        return status.state.label

    @property
    def exit_code(self) -> ExitCode:
        if self._error:
            return self._error.error_code.exit_code
        return ExitCode.WAITING if self._blockers else self._printer.exit_code

    def list_questions(self) -> list[Task] | list[InboxEntry]:
        """Return the items whose questions the output includes."""
        if self._blockers and not self._options.json:
            return self._blockers
        return [self._task] if self._task else []

    def to_json(self) -> dict[str, object]:
        if self._error:
            return {"agent": self.agent, **error_to_json(self._error)}
        if self._task:
            return {"agent": self.agent, "task": self._task}
        return {"agent": self.agent, "message": self._printer.message}

    def format_report(self) -> str:
        task = self._task
        task_arguments = f"{shorten_id(self._printer.task_id)} -a {self.agent}{self._options.host_flags}"
        lines = [f"## {self.agent}: {self.state_label}"]
        if self._error:
            lines.append(self._error.message)
            if self._printer.task_id:
                lines.append(f"next: yakctl show {task_arguments}")
        elif self._blockers:
            lines += [format_inbox_entry(self._options, entry) for entry in self._blockers]
        elif message := self._printer.message:
            lines.append(join_text_parts(message.parts))
        elif task and (input_request := InputRequest.from_status(task.status)):
            lines.append(prompts.format_input_request(input_request))
            lines.append(format_reply_hint(self._options, self.agent, task.id, input_request))
        elif task:
            receipt = self._printer.receipt
            lines += [get_result_text(task), get_status_without_receipt(task.status, receipt)]
            if receipt:
                lines.append(format_receipt(receipt, include_checks=not self._printer.is_verification))
            if receipt and receipt.files:
                lines.append(f"next: yakctl diff {task_arguments}")
        return "\n".join(line.rstrip("\n") for line in lines if line)


def _print_results(options: GlobalOptions, runs: list[_AgentRun]) -> None:
    record_displayed(options.paths, [question for run in runs for question in run.list_questions()])
    if options.json:
        terminal.print_json([run.to_json() for run in runs])
        return
    for run in runs:
        terminal.print_stdout(run.format_report() + "\n")
    terminal.print_stderr(_format_state_counts(runs) if runs else "There are no agents. See `yakctl add`.")


def _wait_with_progress(runs: list[_AgentRun], futures: list[Future[None]]) -> None:
    if not sys.stderr.isatty():
        wait(futures)
        return
    console = Console(stderr=True)
    with Live(console=console, transient=True, auto_refresh=False) as live:
        while wait(futures, _REFRESH_INTERVAL_SECONDS).not_done:
            live.update(_render_progress_table(runs, max_row_count=console.height - 3), refresh=True)


def _render_progress_table(runs: list[_AgentRun], max_row_count: int) -> Group:
    """List running agents first, so that they are always visible, then stopped ones, then queued ones."""
    table = Table(box=None, pad_edge=False, expand=True)
    table.add_column("AGENT", no_wrap=True)
    table.add_column("STATE", no_wrap=True)
    table.add_column("DOING", no_wrap=True, ratio=1)
    for run in sorted(runs, key=lambda run: (not run.is_running, not run.has_stopped))[:max_row_count]:
        progress = "" if run.has_stopped else " ".join(terminal.strip_control_characters(run.progress_text).split())
        table.add_row(Text(run.agent), run.state_label, Text(progress), style="" if run.is_running else "dim")
    return Group(table, _format_state_counts(runs))


def _format_state_counts(runs: list[_AgentRun]) -> str:
    state_counts = Counter(run.state_label for run in runs)
    return ", ".join(f"{count} {state}" for state, count in state_counts.most_common())
