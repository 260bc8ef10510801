"""Runs the evaluation against a model server, and prints its report."""

import math
import signal
import tempfile
from pathlib import Path

import click

from bench.evaluation.proxy import check_provider
from bench.evaluation.report import format_report
from bench.evaluation.rows import load_rows
from bench.evaluation.runner import SUBJECTS, run_evaluation
from bench.evaluation.subjects import ModelOptions
from bench.evaluation.task_sets import SET_NAMES, load_tasks

TASKS = {task.name: task for task in load_tasks(*SET_NAMES)}
SECONDS = click.FloatRange(0, min_open=True)


@click.command(context_settings={"show_default": True})
@click.option("--provider-url", required=True, metavar="URL", help="The model server.")
@click.option("--model", required=True, metavar="NAME", help="The model that answers.")
@click.option("--provider-type", type=click.Choice(["openai", "azure", "anthropic"]), default="openai")
@click.option("--provider-key-env", metavar="NAME", help="The variable that holds the server's key.")
@click.option("--prompt-profile", type=click.Choice(["auto", "full", "compact"]), help="Passed to `yakctl add`.")
@click.option("--set", "set_name", type=click.Choice(SET_NAMES), default="tuning", help="The task set.")
@click.option(
    "--task",
    "task_names",
    type=click.Choice(list(TASKS)),
    metavar="NAME",
    multiple=True,
    help="A task of either set, instead of --set; repeatable, and run in the order given.",
)
@click.option("--subject", type=click.Choice([*SUBJECTS, "both"]), default="both")
@click.option("--timeout", type=SECONDS, default=1800, metavar="SECONDS", help="The time limit of one task.")
@click.option("--budget", type=SECONDS, default=math.inf, metavar="SECONDS", help="The time limit of the run.")
@click.option(
    "--output",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory that results and model calls are added to; by default a new temporary one.",
)
def main(
    set_name: str,
    task_names: tuple[str, ...],
    subject: str,
    timeout: float,
    budget: float,
    output_directory: Path | None,
    **model_options: str,
) -> None:
    """Run small tasks with hidden tests on yakd and on the bare Copilot SDK, with a real model."""
    try:
        options = ModelOptions(**model_options)
        check_provider(options.provider_url)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    tasks = [TASKS[name] for name in task_names] or load_tasks(set_name)
    subjects = list(SUBJECTS) if subject == "both" else [subject]
    output_directory = output_directory or Path(tempfile.mkdtemp(prefix="yak-evaluation-"))
    click.echo(f"Writing to {output_directory}", err=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the host is stopped
    try:
        run_evaluation(tasks, subjects, options, output_directory, timeout, budget)
    finally:
        click.echo(format_report(load_rows(output_directory)))


if __name__ == "__main__":
    main(prog_name="python -m bench.evaluation")
