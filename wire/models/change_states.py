"""What has become of an ended task's changes. A task that changed files has it in `metadata.changes`."""

from typing import Literal

from msgspec import Struct, convert, to_builtins

from yak.wire.a2a.types import Task
from yak.wire.text import format_list

CHANGES_KEY = "changes"
_MAX_LISTED_PATH_COUNT = 5

UndoState = Literal["none", "partial", "full"]
WorktreeState = Literal["pending", "applied", "discarded", "committed"]
"""`committed` means that a commit on another branch replaced the worktree."""
ChangeLabel = Literal["in-place", "undone", "partly-undone", "committed", "pending", "applied", "discarded"]


class ChangeState(Struct, frozen=True, rename="camel"):
    """Whether a task's changes are undone, committed or in a worktree. Edits and Git commands do not change it."""

    undo: UndoState = "none"
    worktree: str = ""
    """The worktree in which the task ran, which may no longer exist."""
    worktree_state: WorktreeState | None = None
    commit: str = ""
    """The task's latest commit."""
    branch: str = ""
    pull_request: str = ""
    """The URL of the pull request that publishing this one task opened."""
    checkpoint: str = ""
    """The task or the apply that an undo reverts. Empty if there is none, or it has expired."""
    applied_task_count: int = 0
    """The number of tasks in `checkpoint`, if it is an apply."""
    redo_checkpoints: list[str] = []
    """The undos to revert for a redo, newest first."""
    refused: list[str] = []
    """The paths that the latest undo or redo left, because someone else had changed them."""
    skipped: list[str] = []
    """The uncertain paths that the latest undo left."""

    @property
    def label(self) -> ChangeLabel:
        """The state in one word, for a list."""
        if self.worktree_state == "discarded":
            return "discarded"
        if self.undo != "none":
            return "undone" if self.undo == "full" else "partly-undone"
        if self.commit:
            return "committed"
        return self.worktree_state or "in-place"

    @property
    def summary(self) -> str:
        """The state in sentences, for a person."""
        sentences = [self._describe_location()]
        if left_paths := self.refused + self.skipped:
            sentences.append(f"Left as they were: {format_list(left_paths, _MAX_LISTED_PATH_COUNT)}.")
        if self.commit:
            verb = "remains" if self.undo != "none" else "is"
            sentences.append(f"The commit {self.commit[:12]} {verb} on {self.branch}.")
        if self.pull_request:
            sentences.append(f"Its pull request is {self.pull_request}")
        return " ".join(sentences)

    def annotate_task(self, task: Task) -> None:
        """Add this state, with `label` and `summary`, to the metadata of `task`, and remove an outdated undo hint."""
        task.metadata = {CHANGES_KEY: to_builtins(self) | {"label": self.label, "summary": self.summary}}
        if task.status.message and (self.undo != "none" or self.worktree_state in ("discarded", "committed")):
            for part in task.status.message.parts:
                part.text = part.text and part.text.replace(format_undo_hint(task.id), "")

    @staticmethod
    def from_task(task: Task) -> ChangeState | None:
        """Return the state in the metadata of `task`, or None."""
        data = (task.metadata or {}).get(CHANGES_KEY)
        return convert(data, ChangeState) if data else None

    def _describe_location(self) -> str:
        if self.worktree_state == "discarded":
            return f"The worktree {self.worktree} was discarded, and your files are untouched."
        if self.worktree_state == "committed":
            return f"The worktree {self.worktree} was committed and removed, and your files are untouched."
        if self.undo != "none":
            location = f" in the worktree {self.worktree}" if self.worktree_state == "pending" else ""
            return f"The changes were {'undone' if self.undo == 'full' else 'partly undone'}{location}."
        if self.worktree_state == "pending":
            return f"The changes are in the worktree {self.worktree}, and your files are untouched."
        if self.worktree_state == "applied":
            return f"The changes were applied to your files from the worktree {self.worktree}."
        return "The changes are in your files."


def format_undo_hint(task_id: str) -> str:
    """Return the sentence in a broken task's status that the store omits once it is no longer true."""
    return f" The changes are still in place: `/undo {task_id}` reverts them."
