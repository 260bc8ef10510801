"""The data part of a task's `Receipt` artifact: its changed files, check results and verdict."""

import re
from collections.abc import Collection
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, convert, structs

from yak.wire.a2a.types import Artifact, Task, join_text_parts

CONSUMER_REASON_PREFIX = "The consumer "
"""Starts each reason that names a broken consumer."""
PATCH_ARTIFACT = "Patch"
REASON_OUTPUT_SEPARATOR = "\nOutput: "
"""Precedes the output of a command in one of a receipt's reasons."""
RECEIPT_ARTIFACT = "Receipt"

Verdict = Literal["broken", "breaking", "suspect", "already-failing", "unverified", "verified"]
ConsumerVerdict = Literal["broken", "already-failing", "unverified", "verified"]
"""`unverified` means that the consumer was not checked, or only in part."""
CheckState = Literal["passed", "failed", "timed-out", "not-run"]


class FileChange(Struct, frozen=True, rename="camel", omit_defaults=True):
    """One changed file. `old_path` is set for a rename."""

    path: str
    change: Literal["added", "modified", "deleted", "renamed"]
    old_path: str | None = None


class CheckReport(Struct, rename="camel", omit_defaults=True):
    """The result of one check before and after a task."""

    command: str
    before: CheckState
    after: CheckState
    newly_failing: list[str] = []
    already_failing: list[str] = []
    output: str = ""
    """The end of the check's output, if it did not pass."""
    flaky: list[str] = []
    """Failures that occurred in one run on the task's tree and not in another."""


class ConsumerReport(Struct, rename="camel"):
    """The result of one consumer's checks against a changed library."""

    agent: str
    verdict: ConsumerVerdict
    newly_failing: list[str] = []
    reason: str = ""
    """Sentences that explain the verdict."""
    output: str = ""
    """The end of the output of the checks that newly fail."""

    @property
    def label(self) -> str:
        """The verdict, for display."""
        return "not checked" if self.verdict == "unverified" else self.verdict


class TaskUsage(Struct, rename="camel"):
    """The resources that a task has used."""

    input_tokens: int = 0
    output_tokens: int = 0
    tool_calls: int = 0
    seconds: float = 0
    """The time spent running, without the time queued or paused."""
    cost_usd: float | UnsetType = UNSET
    """The cost that the backend has reported, if it reports one."""


class Receipt(Struct, rename="camel", omit_defaults=True):
    """What the actor measured of one task."""

    files: list[FileChange]
    checks: list[CheckReport]
    repairs: int
    usage: TaskUsage
    verdict: Verdict
    reasons: list[str]
    worktree: str = ""
    """Where the changes are, if not in the workspace."""
    uncertain: list[str] = []
    """Paths that changed during a command or check, with no evidence of who wrote them."""
    changed_by_others: list[str] = []
    """Paths that someone else changed between the task's first write and its end."""
    base: str = ""
    """The commit of which the worktree was a clean checkout."""
    committed_user_files: list[str] = []
    """The files with the user's uncommitted work that a commit made in the worktree includes."""
    consumers: list[ConsumerReport] = []
    """One report for each direct consumer, sorted by agent."""
    own_verdict: Verdict | None = None
    """If the verdict is `breaking`, the one that applies without the consumers."""

    @property
    def broken_consumers(self) -> list[ConsumerReport]:
        """The reports of the consumers that newly fail."""
        return [report for report in self.consumers if report.verdict == "broken"]

    @property
    def public_reasons(self) -> list[str]:
        """The reasons for a commit or a pull request.

        They omit the output of commands, which holds local paths, and the names of the user's other files and
        repositories, which may be private.
        """
        private_paths = {*self.uncertain, *self.changed_by_others, *self.committed_user_files}
        private_paths -= {file.path for file in self.files}
        reasons = [
            _remove_path_list(reason.partition(REASON_OUTPUT_SEPARATOR)[0], private_paths)
            for reason in self.reasons
            if not reason.startswith(CONSUMER_REASON_PREFIX)
        ]
        if count := len(self.reasons) - len(reasons):
            reasons.insert(0, "1 consumer newly fails." if count == 1 else f"{count} consumers newly fail.")
        return reasons

    @property
    def summary(self) -> str:
        """The first sentences of the task's status, if the verdict is `broken`, `breaking` or `suspect`."""
        return f"The verdict is {self.verdict}. {' '.join(self.reasons)}"

    def exclude_paths(self, omitted_paths: Collection[str]) -> Receipt:
        """Return the receipt of a commit without `omitted_paths`, whose tree is not the one that was checked."""
        if not omitted_paths:
            return self
        absent_paths = set(omitted_paths).difference(self.uncertain)  # the task's own edits of those are committed
        subject = "1 changed file" if len(omitted_paths) == 1 else f"{len(omitted_paths)} changed files"
        return structs.replace(
            self,
            files=[file for file in self.files if file.path not in absent_paths],
            verdict="unverified" if self.verdict in ("verified", "already-failing") else self.verdict,
            reasons=[*self.reasons, f"The commit leaves out {subject}."],
        )

    @staticmethod
    def from_artifacts(artifacts: list[Artifact]) -> Receipt | None:
        """Return the receipt among `artifacts`, or None."""
        matches = (artifact for artifact in artifacts if artifact.name == RECEIPT_ARTIFACT)
        return next((convert(artifact.parts[0].data, Receipt) for artifact in matches), None)


def get_patch(task: Task) -> str:
    """Return the text of the task's `Patch` artifact; empty if it has none."""
    return "".join(join_text_parts(artifact.parts) for artifact in task.artifacts if artifact.name == PATCH_ARTIFACT)


def _remove_path_list(reason: str, paths: set[str]) -> str:
    """Return `reason` up to the colon of its first list that has one of `paths`, or unchanged if it has none."""
    for path in sorted(path for path in paths if path in reason):
        if match := re.search(rf"(?<=[:,] ){re.escape(path)}(?:, | and \d|\.(?: |$))", reason):
            reason = reason[: match.start()].rpartition(": ")[0] + "."
    return reason
