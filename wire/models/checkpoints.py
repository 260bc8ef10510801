"""The data parts with which `/checkpoint` and `/undo` answer."""

from typing import Literal

from msgspec import Struct


class Checkpoint(Struct, frozen=True):
    """A point in a journal that can be undone: a task, an undo or a named checkpoint."""

    id: str
    kind: Literal["task", "named", "undo"]
    label: str
    created: str
    files: int
    undone: bool


class UndoResult(Struct, frozen=True):
    """What an undo reverted and what it left."""

    restored: list[str]
    """Every path that is back in its earlier state, including `deleted`."""
    refused: list[str]
    checkpoint: str
    """The id of the undo itself. Undoing it redoes the changes."""
    deleted: list[str]
    uncertain: list[str]
    """The paths of unknown authorship that were left as they are."""
    task: str
    """The id of the task, undo or named checkpoint that was reverted."""
