"""Determines from a failed check's output which of its steps ran."""

import re
from collections import Counter

from msgspec import Struct

from yak.actors.checks.definitions.steps import Step
from yak.actors.checks.parsers.registry import RUNNER_FORMATS, identify_tool

_TEST_RUNNERS = {runner.name for runner in RUNNER_FORMATS}
_PER_PACKAGE_RUNNERS = {runner.name for runner in RUNNER_FORMATS if runner.reports_per_package}
_FAIL_FAST_OPTION = re.compile(
    r"(?m)^(?>.*?(?:unittest|manage\.py test|rails test|mocha|go test|gradlew?)\b).* (?:-[fb]|--?fail-?fast|--bail)\b"
)


type ToolRun = tuple[str, bool]
"""The name of a tool whose output was parsed, and whether it failed."""


class Progress(Struct, frozen=True):
    """How far a failed check got. The first three fields are those of `ParsedOutput`."""

    last_step_index: int
    unreached_steps: list[str]
    has_unparsed_step: bool
    is_fail_fast: bool
    """Whether a step that ran has an option that stops its runner at the first failure."""
    test_runners: list[str]
    """The known test runners among the steps that started."""


def measure_progress(steps: list[Step], output: str, tool_runs: list[ToolRun]) -> Progress:
    """Return which of `steps` started, judging from `output` and the `tool_runs` that were parsed in it."""
    started_indexes = _find_started_steps(steps, output, tool_runs)
    last_conditional_index = max((index for index in started_indexes if steps[index].is_conditional), default=0)
    unreached_steps = []
    started_commands = []
    for index, step in enumerate(steps):
        if not step.is_conditional or index <= last_conditional_index:
            started_commands.append(step.command)
        elif step.is_placeholder:
            unreached_steps.append(f"the rest of `{step.command[:200]}`")
        else:
            unreached_steps.append(f"`{step.command[:200]}`")
    started_tools = dict.fromkeys(map(identify_tool, started_commands))
    return Progress(
        last_step_index=max(started_indexes, default=0),
        unreached_steps=unreached_steps,
        has_unparsed_step=not tool_runs or "" in started_tools,
        is_fail_fast=any(map(_FAIL_FAST_OPTION.search, started_commands)),
        test_runners=[tool for tool in started_tools if tool in _TEST_RUNNERS],
    )


def _find_started_steps(steps: list[Step], output: str, tool_runs: list[ToolRun]) -> list[int]:
    """Return the indexes of the steps for which there is evidence that they started."""
    run_counts = Counter(tool for tool, _ in tool_runs)
    for tool in _PER_PACKAGE_RUNNERS:
        run_counts[tool] = min(run_counts[tool], 1)
    failed_tools = {tool for tool, has_failed in tool_runs if has_failed}
    indexes = []
    previous_step_passed = False
    for index, step in enumerate(steps):
        if step.is_placeholder:
            previous_step_passed = False
            continue
        tool = identify_tool(step.command)
        has_report = run_counts[tool] > 0
        run_counts[tool] -= 1
        if has_report or previous_step_passed or re.search(step.evidence_pattern, output, re.MULTILINE):
            indexes.append(index)
        previous_step_passed = has_report and tool not in failed_tools
    return indexes
