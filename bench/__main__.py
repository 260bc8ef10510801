"""Runs the benchmarks that are named, or all of them, and prints their tables."""

import importlib
import pkgutil
import tempfile
from pathlib import Path

import click
from rich.console import Console
from rich.markdown import Markdown

from bench import benchmarks, report

NAMES = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
def main(names: tuple[str, ...]) -> None:
    """Measure yakd beside its peers, on an otherwise idle machine. Exits with 1 if a target is missed.

    With no NAMES, all benchmarks run, and their figures and chart are written to docs/performance.md.
    """
    results: report.Results = {}
    try:
        for name in names or NAMES:
            click.echo(f"Running {name}...", err=True)
            with tempfile.TemporaryDirectory(prefix="yak-bench-") as scratch_directory:
                results[name] = importlib.import_module(f"{benchmarks.__name__}.{name}").run_benchmark(
                    Path(scratch_directory).resolve()
                )
    finally:
        Console(width=160).print(Markdown(report.format_tables(results)))
    if not names:
        report.write_report(results)
    raise SystemExit(any(measurement.is_missed for measurements in results.values() for measurement in measurements))


if __name__ == "__main__":
    main(prog_name="python -m bench")
