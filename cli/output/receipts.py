"""Formats a task's receipt: its changed files, check results and verdict."""

import sys

lazy from rich.console import Console
lazy from rich.text import Text

from yak.cli.output import terminal
from yak.cli.output.diffs import print_diff
from yak.wire.a2a.types import Task, TaskStatus, get_status_text
from yak.wire.models.receipts import CheckReport, ConsumerReport, Receipt, get_patch

_MAX_FILE_COUNT = 40
_MAX_OUTPUT_LINE_COUNT = 8
_VERDICT_COLOURS = {"verified": "green", "broken": "red", "breaking": "red"}


def print_changes(task: Task, agent_flags: str, *, include_checks: bool) -> None:
    """Print the patch and the receipt of `task`, if it has a receipt. `agent_flags` select its agent and host."""
    if not (receipt := Receipt.from_artifacts(task.artifacts)):
        return
    if patch := get_patch(task):
        terminal.print_stdout("")
        print_diff(patch)
    _print_receipt(receipt, include_checks=include_checks)
    if receipt.worktree and receipt.files:
        terminal.print_stderr(f"Your files are unchanged. next: yakctl worktree apply {receipt.worktree} {agent_flags}")
    if receipt.verdict == "breaking" and (receipt.files or receipt.uncertain):
        terminal.print_stderr(f"To make it compatible, adapt the consumers or accept it: yakctl inbox {agent_flags}")


def format_receipt(receipt: Receipt, *, include_checks: bool = True) -> str:
    """Return one line for each file, check and consumer of `receipt`, then the verdict and its reasons."""
    changed_files = []
    for file in receipt.files:
        path = f"{file.old_path} → {file.path}" if file.old_path else file.path
        changed_files.append(f"{file.change:<9}{path}")
    lines = _truncate_file_lines(changed_files)
    for label, paths in (("uncertain", receipt.uncertain), ("by others", receipt.changed_by_others)):
        lines += _truncate_file_lines([f"{label:<10}{path}" for path in paths])
    if include_checks:
        lines += map(_format_check, receipt.checks)
    lines += map(_format_consumer, receipt.consumers)
    verdict_line = f"Verdict: {receipt.verdict}"
    if receipt.repairs:
        noun = "repair" if receipt.repairs == 1 else "repairs"
        verdict_line += f", after {receipt.repairs} {noun}"
    return "\n".join([*lines, verdict_line, *receipt.reasons])


def get_status_without_receipt(status: TaskStatus, receipt: Receipt | None) -> str:
    """Return the text of `status` without the summary and the reasons that `receipt` also contains."""
    text = get_status_text(status)
    if receipt is None:
        return text
    text = text.removeprefix(receipt.summary)
    for reason in receipt.reasons:
        text = text.removesuffix(reason)
    return text.strip()


def _format_check(check: CheckReport) -> str:
    """Return the result of `check`, after that of its baseline if there is one."""
    baseline = "" if check.before == "not-run" else f"{check.before} → "
    return f"{baseline}{check.after}: {check.command}"


def _format_consumer(report: ConsumerReport) -> str:
    line = f"consumer {report.agent}: {report.label}"
    if report.verdict == "unverified":
        return f"{line}. {report.reason}"
    return "\n    ".join([line, *report.output.strip().splitlines()[-_MAX_OUTPUT_LINE_COUNT:]])


def _print_receipt(receipt: Receipt, *, include_checks: bool) -> None:
    description = "\n" + format_receipt(receipt, include_checks=include_checks)
    if not sys.stdout.isatty():
        terminal.print_stdout(description)
        return
    text = Text(terminal.strip_control_characters(description))
    colour = _VERDICT_COLOURS.get(receipt.verdict, "yellow")
    text.highlight_regex(f"(?m)^Verdict: {receipt.verdict}.*", f"bold {colour}")
    Console().print(text, soft_wrap=True)


def _truncate_file_lines(lines: list[str]) -> list[str]:
    if len(lines) <= _MAX_FILE_COUNT:
        return lines
    return [*lines[:_MAX_FILE_COUNT], f"and {len(lines) - _MAX_FILE_COUNT:,} more"]
