"""Formats the rows of one or more runs as Markdown. `python -m bench.evaluation.report DIRECTORY...` prints it."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import click

from bench.evaluation.rows import Row, load_rows

TARGET_FACTOR = 5
_COLUMNS = (
    *("Task", "State", "Solved", "Verdict", "Verified, hidden test fails", "Verified, own checks fail"),
    *("Input tokens", "Cached", "Output tokens", "Calls", "Seconds", "First token, s", "First answer, s"),
)


def format_report(rows: list[Row]) -> str:
    """Return a section for each model and task set in `rows`, which are oldest first. A rerun replaces a row."""
    sections = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        label = f"{row.subject} ({row.prompt_profile})" if row.prompt_profile else row.subject
        sections[f"{row.model}, {row.set_name} set"][label][row.task] = row
    blocks = []
    for title, rows_by_label in sections.items():
        blocks.append(f"## {title}")
        for label, rows_by_task in rows_by_label.items():
            blocks += [f"### {label}", _format_results(list(rows_by_task.values()))]
            if label != "sdk":
                blocks.append(_format_targets(rows_by_task, rows_by_label.get("sdk", {})))
    return "\n\n".join(blocks) or "There are no results."


def _format_results(rows: list[Row]) -> str:
    run_rows = [row for row in rows if row.state != "unsupported"]
    lines = [
        [row.task, row.state, "yes" if row.is_solved else "no", row.verdict or "none", *_format_sums([row])]
        for row in run_rows
    ]
    solved = f"{sum(row.is_solved for row in run_rows)} of {len(run_rows)}"
    lines.append(["**Total**", "", solved, f"{len(_list_verified(run_rows))} verified", *_format_sums(run_rows)])
    notes = [
        f"{row.task} is not counted: this subject cannot send a request to another repository."
        for row in rows
        if row.state == "unsupported"
    ]
    if unreported_count := sum(row.unreported_call_count for row in rows):
        notes.append(f"The token counts omit {unreported_count} calls for which the provider reported no usage.")
    return "\n\n".join([_format_table(_COLUMNS, lines), *notes])


def _list_verified(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row.verdict == "verified"]


def _count_false_verdicts(rows: list[Row]) -> tuple[int, int]:
    """Return how many `verified` rows fail the hidden test, and how many fail the repository's own checks."""
    verified = _list_verified(rows)
    return sum(not row.passes_hidden_test for row in verified), sum(not row.passes_own_checks for row in verified)


def _format_sums(rows: list[Row]) -> list[str]:
    cells = list(map(str, _count_false_verdicts(rows)))
    for name in ("input_tokens", "cached_tokens", "output_tokens", "call_count"):
        cells.append(f"{sum(getattr(row, name) for row in rows):,}")
    for name in ("seconds", "first_token_seconds", "first_answer_seconds"):
        values = [getattr(row, name) for row in rows]
        cells.append("n/a" if None in values else f"{sum(values):,.1f}")
    return cells


def _format_targets(yakd_rows: dict[str, Row], sdk_rows: dict[str, Row]) -> str:
    rows = list(yakd_rows.values())
    verified_count = len(_list_verified(rows))
    lines = []
    for cause, count in zip(("the hidden test fails", "own checks fail"), _count_false_verdicts(rows), strict=True):
        result = "missed" if count else "met"
        measure = f"`verified` although {cause}"
        lines.append([measure, verified_count, count, "", "", "0", result if verified_count else "not measured"])
    pairs = [(row, sdk_rows[row.task]) for row in rows if row.task in sdk_rows]
    pairs = [pair for pair in pairs if pair[1].state != "unsupported"]
    counted_pairs = [pair for pair in pairs if all(row.input_tokens for row in pair)]
    answered_pairs = [pair for pair in pairs if all(row.first_answer_seconds is not None for row in pair)]
    first_pairs = [pair for pair in answered_pairs if all(row.is_first_of_run for row in pair)]
    solved_counts = [sum(pair[index].is_solved for pair in pairs) for index in (0, 1)]
    lines += [
        ["Solved", len(pairs), *solved_counts, "", "", ""],
        _compare_sums("Tokens, input and output", counted_pairs, "input_tokens", "output_tokens"),
        _compare_sums("First answer, s", answered_pairs, "first_answer_seconds"),
        _compare_sums("First answer in a run's first task, s", first_pairs, "first_answer_seconds"),
    ]
    return _format_table(("Measure", "Tasks", "yakd", "Bare SDK", "SDK / yakd", "Target", "Result"), lines)


def _compare_sums(measure: str, pairs: list[tuple[Row, Row]], *field_names: str) -> list[object]:
    target = f"at least {TARGET_FACTOR}"
    if not pairs:
        return [measure, 0, "", "", "", target, "not measured"]
    yakd_sum, sdk_sum = (sum(getattr(pair[index], name) for pair in pairs for name in field_names) for index in (0, 1))
    factor = sdk_sum / yakd_sum
    result = "met" if factor >= TARGET_FACTOR else "missed"
    return [measure, len(pairs), f"{round(yakd_sum, 1):,}", f"{round(sdk_sum, 1):,}", f"{factor:.2f}", target, result]


def _format_table(columns: Sequence[str], lines: list[list]) -> str:
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in [columns, ["---"] * len(columns), *lines])


@click.command()
@click.argument("directories", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(directories: tuple[Path, ...]) -> None:
    """Print one report of the results in the output DIRECTORIES."""
    click.echo(format_report(load_rows(*directories)))


if __name__ == "__main__":
    main(prog_name="python -m bench.evaluation.report")
