"""The result of committing a task, which is also the data part of the task's `Commit` artifact."""

from msgspec import Struct, convert

from yak.wire.a2a.types import Artifact
from yak.wire.errors import ErrorCode, YakError

COMMIT_ARTIFACT = "Commit"
BATCH_KEY_PREFIX = "batch/"
"""Starts the idempotency key of a batch's task, which the batch commits itself."""


class CommitResult(Struct, rename="camel"):
    """The commit that holds a task's changes."""

    commit: str
    """Empty after a dry run, and if the task changes nothing on the branch."""
    branch: str
    task: str
    parent: str = ""
    """Empty for a root commit."""
    message: str = ""
    files: list[str] = []
    notes: list[str] = []
    """Sentences about what the commit omits, and about the working tree."""
    omitted: list[str] = []
    """The changed paths that are left out, and that `notes` explain."""
    already_committed: bool = False
    """An earlier call made the commit."""

    @property
    def summary(self) -> str:
        """The commit, its subject and the notes, for a person."""
        verb = "Already committed" if self.already_committed else "Committed"
        subject = self.message.partition("\n")[0]
        notes = [] if self.already_committed else self.notes
        return "\n".join([f"{verb} {self.task[-8:]} as {self.commit[:12]} on {self.branch}: {subject}", *notes])

    def require_changes(self) -> None:
        """Raise `YakError` if the task changes nothing on the branch."""
        if not self.files:
            message = f"The task {self.task[-8:]} has no change left to commit on {self.branch}."
            raise YakError(ErrorCode.CONFLICT, " ".join([message, *self.notes]))


def list_task_commits(artifacts: list[Artifact]) -> list[CommitResult]:
    """Return the commits among a task's `artifacts`, oldest first."""
    return [convert(artifact.parts[0].data, CommitResult) for artifact in artifacts if artifact.name == COMMIT_ARTIFACT]
