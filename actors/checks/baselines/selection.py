"""Decides from a control run whether a check's failure is the task's. Nothing here does I/O."""

from collections.abc import Mapping

from msgspec import Struct

from yak.actors.checks.comparison.results import compare_results
from yak.actors.checks.runs.results import CheckResult
from yak.wire.text import format_list

MAX_NAME_COUNT = 20


class ControlRun(Struct):
    """A run of one check in a copy of the current tree without the task's changes."""

    result: CheckResult | None
    """None if it could not be run."""
    limitation: str = ""
    """Why a failure there may be an artefact of the copy, or may still be caused by the task."""
    is_external_unchanged: bool = True
    """Whether the sibling projects are as they were before the task."""


class CheckHistory(Struct):
    """What is known of one check when the model has finished."""

    before: CheckResult | None
    """None if the check has no baseline."""
    after: CheckResult
    is_reused: bool = False
    """Whether `before` is an earlier task's result."""
    foreign_paths: list[str] = []
    """The paths that changed since `before`, other than provably by the task."""
    renamed_paths: Mapping[str, str] = {}
    likely_task_paths: list[str] = []
    """Those of `foreign_paths` that an unknown program in one of the task's tool calls probably wrote."""

    @property
    def has_new_failure(self) -> bool:
        """Whether `after` has a failure that `before` does not account for."""
        if self.before is None:
            return self.after.state != "passed"
        return compare_results(self.before, self.after, self.renamed_paths).verdict == "broken"

    @property
    def needs_control_run(self) -> bool:
        """Whether a failure is new, or is old but may have been fixed by someone else and broken again by the task."""
        return self.has_new_failure or (self.after.state == "failed" and bool(self.foreign_paths))


class UndeterminedBaseline(Struct):
    """The check fails, and the failure can be neither blamed on the task nor shown to be older than it."""

    reason: str


def format_names(names: list[str]) -> str:
    """Join the first `MAX_NAME_COUNT` of `names`, and append the count of the others."""
    return format_list(names, MAX_NAME_COUNT)


def choose_baseline(history: CheckHistory, control: ControlRun) -> CheckResult | UndeterminedBaseline:
    """Return the result to compare `history.after` with, or why there is none."""
    before = history.before
    after = history.after
    control_result = control.result
    is_worse = (
        control_result is not None and compare_results(control_result, after, history.renamed_paths).verdict == "broken"
    )
    is_reproduced = control_result is not None and not is_worse and _reproduces_failures(control_result, after)
    if before and not (history.is_reused or history.foreign_paths):
        if is_reproduced and not control.limitation:
            return UndeterminedBaseline(
                "newly fails, but does so without the task's changes too: something else changed."
            )
        return before
    if control_result and is_worse and _is_reliable(history, control_result):
        return control_result
    if before and not history.has_new_failure:
        return before
    if control_result and is_reproduced and before is None and after.state == "not-run":
        return control_result
    if before and history.foreign_paths and set(history.foreign_paths) <= set(history.likely_task_paths):
        return before  # the control run contains these changes, so its failure does not clear the task
    if history.foreign_paths:
        return UndeterminedBaseline(
            "fails, and the cause may be changes that are not known to be the task's: "
            f"{format_names(history.foreign_paths)}. No repair was tried for it."
        )
    if control_result and is_reproduced and not control.limitation and control.is_external_unchanged:
        return control_result
    cause = control.limitation or "a run without the task's changes failed too, but under other conditions"
    return UndeterminedBaseline(f"fails, and whether it did before the task is unknown: {cause}.")


def _reproduces_failures(control: CheckResult, after: CheckResult) -> bool:
    failures = set(after.get_parsed_output().get_failures()).difference(after.flaky)
    return control.state == after.state and failures <= set(control.get_parsed_output().get_failures())


def _is_reliable(history: CheckHistory, control: CheckResult) -> bool:
    """Return whether the difference between `control` and `history.after` cannot be an artefact of the copy."""
    if control.state == "passed" or control.obstacle == "no-tests":
        return True
    if set(history.after.get_failed_tests()) & set(control.get_parsed_output().passed):
        return True
    failed_results = [result for result in (history.after, history.before) if result and result.state == "failed"]
    return control.state == "failed" and any(
        not compare_results(result, control).newly_failing for result in failed_results
    )
