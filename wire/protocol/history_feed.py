"""The messages by which the supervisor reads a task store's summaries, from its actor or from the reader process."""

from pathlib import Path

from msgspec import Struct, field

from yak.wire.models.history import TaskSummary
from yak.wire.state.paths import TASK_STORE_FILE
lazy from yak.wire.state.removal_marker import has_removal_marker
lazy from yak.wire.system.file_signatures import read_file_signature

HISTORY_READER_MODULE = "yak.actors.history.reader"


class FeedCursor(Struct, frozen=True):
    """The position in a task store up to which every change has been read."""

    status_sort_key: int = field(default=0, name="status_time")
    """The sort key of the latest status: its time in microseconds, or more once the clock has gone back."""
    change_sequence: int = 0
    """The sequence number of the latest change state."""


class SummaryRecord(Struct, array_like=True):
    """A summary, with the redacted text that a search covers."""

    summary: TaskSummary
    search_text: str


class SummaryPage(Struct):
    """The tasks that have changed after a cursor."""

    records: list[SummaryRecord] = []
    cursor: FeedCursor = FeedCursor()
    task_count: int | None = 0
    """The number of tasks in the store; None if more pages follow."""
    signature: str | None = None
    """From the reader: the store's signature after it was closed; None if another process holds the store."""
    error: str = ""
    """From the reader: why the store cannot be read."""


class ReaderRequest(Struct):
    """One JSON line to the reader process, which replies with one line that holds a `SummaryPage`."""

    agent_directory: str
    workspace: str
    cursor: FeedCursor


def read_store_signature(agent_directory: Path) -> str:
    """Return a text that changes whenever the task store in `agent_directory` does; empty if there is no store."""
    path = agent_directory / TASK_STORE_FILE
    if not (signature := read_file_signature(path)):
        return ""
    return repr((signature, read_file_signature(f"{path}-wal"), has_removal_marker(agent_directory)))
