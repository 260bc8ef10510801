"""Runs tasks on subjects, grades them, and stores each row as soon as it is known."""

import shutil
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import click
import psutil
from msgspec.structs import replace

from bench.evaluation.model_calls import ModelCall, parse_reply
from bench.evaluation.proxy import RecordingProxy
from bench.evaluation.rows import Row, append_row
from bench.evaluation.sdk_subject import run_on_sdk
from bench.evaluation.subjects import ModelOptions, Outcome
from bench.evaluation.task_sets import Task, create_repositories, run_hidden_test, run_in_target, run_own_checks
from bench.evaluation.yakd_subject import run_on_yakd

SUBJECTS = {"yakd": run_on_yakd, "sdk": run_on_sdk}


def run_evaluation(
    tasks: list[Task], subjects: list[str], options: ModelOptions, output_directory: Path, timeout: float, budget: float
) -> None:
    """Run all `tasks` on one subject after another, since a server may cache only the last prompt.

    Each task gets `timeout` seconds, and the run `budget`. A task that the budget cuts short gets no row.
    """
    deadline = time.monotonic() + budget
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="yak-") as scratch_directory:
        root = Path(scratch_directory).resolve() / "work"
        for subject in subjects:
            is_first_of_run = True
            for task in tasks:
                remaining_seconds = deadline - time.monotonic()
                row = None
                if remaining_seconds > 0:
                    row = _run_task(task, subject, options, root, output_directory, min(timeout, remaining_seconds))
                if row is None or (row.state == "timeout" and remaining_seconds < timeout):
                    click.echo(f"The budget of {budget:g} s ended before {subject} finished {task.name}.", err=True)
                    return
                if row.state != "unsupported":
                    row.is_first_of_run = is_first_of_run
                    is_first_of_run = False
                append_row(output_directory, row)
                summary = f"{row.state}, solved: {row.is_solved}, verdict: {row.verdict}, {row.seconds:.0f} s"
                click.echo(f"{subject} {task.name}: {summary}", err=True)


def _run_task(
    task: Task, subject: str, options: ModelOptions, root: Path, output_directory: Path, timeout: float
) -> Row:
    start_time = datetime.now(UTC)
    row = Row(
        set_name=task.set_name,
        task=task.name,
        subject=subject,
        model=options.model,
        prompt_profile=options.prompt_profile if subject == "yakd" else None,
        started_at=start_time.isoformat(),
        state="unsupported",
    )
    if subject == "sdk" and task.provider:
        return row
    task_directory = output_directory / f"{start_time:%Y%m%dT%H%M%S}-{subject}-{task.name}"
    task_directory.mkdir(exist_ok=True)
    create_repositories(task, root)
    proxy = RecordingProxy(options.provider_url, task_directory, sends_keep_alive=subject == "sdk")
    with proxy.serve() as proxy_url:
        try:
            outcome = SUBJECTS[subject](task, root, replace(options, provider_url=proxy_url), timeout)
        finally:
            _kill_leftover_processes(root / "home")
    _add_outcome(row, outcome)
    _add_calls(row, [call for call in proxy.calls if call.is_generation], outcome.start_time)
    _add_grades(row, task, outcome, root, task_directory)
    shutil.rmtree(root)
    return row


def _kill_leftover_processes(home: Path) -> None:
    """Kill what the subject started, identified by its scratch `home`. The runtime's shells outlive it."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HOME") == str(home):
                process.kill()


def _add_outcome(row: Row, outcome: Outcome) -> None:
    for name in ("state", "verdict", "repair_count", "approved", "denied", "answer", "error"):
        setattr(row, name, getattr(outcome, name))
    row.seconds = outcome.end_time - outcome.start_time


def _add_calls(row: Row, calls: list[ModelCall], start_time: float) -> None:
    replies = [parse_reply(call.response_body) for call in calls]
    row.call_count = len(calls)
    row.unreported_call_count = sum(reply.input_tokens is None for reply in replies)
    row.input_tokens = sum(reply.input_tokens or 0 for reply in replies)
    row.cached_tokens = sum(reply.cached_tokens for reply in replies)
    row.output_tokens = sum(reply.output_tokens or 0 for reply in replies)
    generating_calls = [call for call in calls if call.first_token_time]
    row.first_token_seconds = min((call.first_token_time - start_time for call in generating_calls), default=None)
    row.first_answer_seconds = min(
        (call.end_time - start_time for call in generating_calls if call.end_time), default=None
    )


def _add_grades(row: Row, task: Task, outcome: Outcome, root: Path, task_directory: Path) -> None:
    diff_command = "git add --intent-to-add . && git diff $(git rev-list --max-parents=0 HEAD)"
    own_checks = run_own_checks(task, root)
    hidden_test = run_hidden_test(task, root, outcome.answer)
    (task_directory / "changes.diff").write_text(run_in_target(task, root, ["sh", "-c", diff_command]).stdout)
    (task_directory / "own_checks.txt").write_text(own_checks.stdout)
    (task_directory / "hidden_test.txt").write_text(hidden_test.stdout)
    row.passes_own_checks = own_checks.returncode == 0
    row.passes_hidden_test = hidden_test.returncode == 0
    lacks_approval = task.kind == "approval" and not outcome.approved
    lacks_request = task.kind == "request" and not outcome.request_count
    row.is_solved = row.passes_hidden_test and not lacks_approval and not lacks_request
