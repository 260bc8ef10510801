"""Formats the results as Markdown tables and a chart, and writes them into the manual."""

import os
import platform
import re
from pathlib import Path

from bench.results import Measurement

PAGE_PATH = Path(__file__).parent.parent / "docs/performance.md"
_FIGURES = re.compile(r"(?<=<!-- figures -->\n).*(?=\n<!-- /figures -->)", re.DOTALL)

Results = dict[str, list[Measurement]]


def format_tables(results: Results) -> str:
    """Return the table of measurements, and the table of times by feature and interface."""
    plain = [
        [
            f"`{name}`" if measurement is measurements[0] else "",
            measurement.measure,
            *map(_format_number, (measurement.value, measurement.peer_value)),
            _format_number(measurement.ratio, "x"),
            _format_target(measurement),
        ]
        for name, measurements in results.items()
        for measurement in measurements
        if not measurement.via
    ]
    cells = {
        (measurement.measure, measurement.via): _format_cell(measurement)
        for measurements in results.values()
        for measurement in measurements
        if measurement.via
    }
    features, interfaces = (list(dict.fromkeys(key[subject] for key in cells)) for subject in (0, 1))
    matrix = [[feature, *(cells.get((feature, via), "") for via in interfaces)] for feature in features]
    return "\n\n".join(
        "\n".join(f"| {' | '.join(line)} |" for line in [head, ["---"] * len(head), *body])
        for head, body in [
            (["Benchmark", "Measure", "yakd", "Beside", "Ratio", "Target"], plain),
            (["Milliseconds (stock a2a-sdk)", *interfaces], matrix),
        ]
        if body
    )


def write_report(results: Results) -> None:
    """Replace the figures and the chart in docs/performance.md."""
    machine = f"{os.cpu_count()} {platform.machine()} cores, {platform.system()}, Python {platform.python_version()}"
    PAGE_PATH.write_text(
        _FIGURES.sub(lambda _: f"Measured on {machine}.\n\n{format_tables(results)}", PAGE_PATH.read_text())
    )
    _draw_chart(
        [measurement for measurements in results.values() for measurement in measurements if measurement.headline],
        PAGE_PATH.with_suffix(".svg"),
    )


def _draw_chart(measurements: list[Measurement], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    leads = [
        measurement.ratio if measurement.target.at_least else 1 / measurement.ratio for measurement in measurements
    ]
    figure = Figure((8, 0.4 * len(measurements) + 0.9), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([measurement.headline for measurement in measurements], leads, color="#1f7060")
    axes.bar_label(bars, [_format_number(lead, "x") for lead in leads], padding=4)
    axes.axvline(1, color="#999999", linewidth=1)
    axes.set_xlabel("Times better than the peer; the line is a draw")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "yakd"}):
        figure.savefig(path, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))


def _format_cell(measurement: Measurement) -> str:
    return _format_number(measurement.value) + (
        f" ({_format_number(measurement.peer_value)})" if measurement.peer_value else ""
    )


def _format_number(value: float | None, unit: str = "") -> str:
    if value is None:
        return ""
    if value >= 100:
        return f"{value:,.0f}{unit}"
    significant_digits = 3 if value >= 1 else 2
    return f"{value:.{significant_digits}g}{unit}"


def _format_target(measurement: Measurement) -> str:
    if measurement.target is None:
        return ""
    bound = _format_number(measurement.target.bound, "" if measurement.peer_value is None else "x")
    operator = "≥" if measurement.target.at_least else "≤"
    suffix = ", **missed**" if measurement.is_missed else ""
    return f"{operator} {bound}{suffix}"
