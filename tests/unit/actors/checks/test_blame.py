"""The choice of a baseline from a control run."""

import pytest

from yak.actors.checks.baselines.selection import CheckHistory, ControlRun, UndeterminedBaseline, choose_baseline
from yak.actors.checks.runs.results import build_check_result
from yak.actors.shell.runner import CommandResult


@pytest.mark.parametrize(
    ("control", "is_determined"),
    [
        ({}, True),
        ({"limitation": "it imported the original"}, False),
        ({"is_external_unchanged": False}, False),
        ({"result": None, "limitation": "no copy"}, False),
    ],
)
def test_failing_control_run_is_the_baseline_only_without_limitations(control, is_determined):
    passed = build_check_result("sh check.sh", CommandResult(0, ""))
    failed = build_check_result("sh check.sh", CommandResult(1, "error: no"))
    baseline = choose_baseline(CheckHistory(passed, failed, is_reused=True), ControlRun(**{"result": failed} | control))
    assert baseline is failed if is_determined else isinstance(baseline, UndeterminedBaseline)


@pytest.mark.parametrize(
    ("foreign_paths", "likely_task_paths", "is_blamed"),
    [(["a.js"], ["a.js"], True), (["a.js"], [], False), (["a.js", "b.js"], ["a.js"], False)],
)
def test_new_failure_is_blamed_if_every_foreign_path_is_likely_the_tasks(foreign_paths, likely_task_paths, is_blamed):
    passed = build_check_result("sh check.sh", CommandResult(0, ""))
    failed = build_check_result("sh check.sh", CommandResult(1, "error: no"))
    history = CheckHistory(passed, failed, foreign_paths=foreign_paths, likely_task_paths=likely_task_paths)
    baseline = choose_baseline(history, ControlRun(failed))
    assert baseline is passed if is_blamed else isinstance(baseline, UndeterminedBaseline)
