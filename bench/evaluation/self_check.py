"""Checks the harness with a scripted model: the reference solutions solve every task, and doing nothing solves none."""

import re
import shlex
import signal
import tempfile
from pathlib import Path

import click

from bench.evaluation.report import format_report
from bench.evaluation.rows import Row, load_rows
from bench.evaluation.runner import SUBJECTS, run_evaluation
from bench.evaluation.subjects import ModelOptions
from bench.evaluation.task_sets import SET_NAMES, Task, load_tasks
from tests.support.model_server import FakeModelServer, TextReply, ToolCall, call_shell

TIMEOUT_SECONDS = 120
_REQUEST_GOAL = "Apply the reference solution of"


def script_solution(model: FakeModelServer, task: Task) -> None:
    """Make `model` answer the prompt of `task` with its reference solution."""
    commands = [f"printf %s {shlex.quote(text)} > {path}" for path, text in task.solution.files.items()]
    steps = [*map(call_shell, filter(None, [*commands, task.solution.command])), TextReply(task.solution.answer)]
    phrase = re.split(r'["\n]', task.prompt)[0]
    if not task.provider:
        model.add_script(phrase, *steps)
        return
    goal = f"{_REQUEST_GOAL} {task.name}."
    request = ToolCall("yak_request", to=task.provider.name, type="change", title="A change", goal=goal, accept="true")
    model.add_script(phrase, request, TextReply("Requested."))
    model.add_script(goal, *steps)
    model.add_script("This continues the task that began: " + f'"{phrase}', TextReply("Delivered."))


def run_scripted(tasks: list[Task], output_directory: Path, *, uses_solutions: bool) -> list[Row]:
    """Run `tasks` on both subjects, and return the rows. Without `uses_solutions`, the model only answers "OK"."""
    with FakeModelServer(record=False) as model:
        for task in tasks if uses_solutions else []:
            script_solution(model, task)
        options = ModelOptions(model.url, "reference" if uses_solutions else "idle")
        run_evaluation(tasks, list(SUBJECTS), options, output_directory, TIMEOUT_SECONDS, float("inf"))
    return load_rows(output_directory)


@click.command()
@click.argument("task_names", nargs=-1, type=click.Choice([task.name for task in load_tasks(*SET_NAMES)]))
def main(task_names: tuple[str, ...]) -> None:
    """Check the harness on the tasks that are named, or on all. Exits with 1 if a result is not the expected one."""
    tasks = [task for task in load_tasks(*SET_NAMES) if not task_names or task.name in task_names]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the host is stopped
    unexpected_rows = []
    for uses_solutions in (True, False):
        with tempfile.TemporaryDirectory() as output_directory:
            rows = run_scripted(tasks, Path(output_directory), uses_solutions=uses_solutions)
        click.echo(format_report(rows))
        unexpected_rows += [
            row
            for row in rows
            if row.state != "unsupported" and (row.state != "completed" or row.is_solved != uses_solutions)
        ]
    if unexpected_rows:
        raise click.ClickException("\n".join(["Unexpected results:", *map(repr, unexpected_rows)]))


if __name__ == "__main__":
    main(prog_name="python -m bench.evaluation.self_check")
