"""Keeps an inbox entry for each task whose change breaks consumers, until a person decides or the change is gone."""

import asyncio
from pathlib import Path
from typing import NamedTuple

from msgspec import DecodeError, Struct, json, structs

from yak.actors.tasks.inbox import Inbox, format_title
from yak.actors.tasks.store import TaskStore
from yak.wire.a2a.types import TERMINAL_STATES, TaskState
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models import breaking_changes as models
from yak.wire.models.commits import BATCH_KEY_PREFIX
from yak.wire.models.input_requests import InboxEntry
from yak.wire.models.receipts import ConsumerReport, Receipt
from yak.wire.state.breaking_paths import save_breaking_paths
from yak.wire.state.files import write_file_atomically

BREAKING_CHANGES_FILE = "breaking-changes.json"


class ChangeLocation(Struct, frozen=True):
    """Where the changes of a task are."""

    worktree: str
    """Empty for the workspace, or for `branch`."""
    checkpoint_id: str
    """The checkpoint of the task or, once its worktree is applied, of the apply."""
    branch: str = ""
    """Set if the worktree was committed to a branch that is not checked out, and removed."""
    is_undone: bool = False


class BreakingRecord(Struct):
    """One breaking change, and the tasks that have tried to make it compatible. A new field needs a default."""

    task_id: str
    location: ChangeLocation
    fix_task_ids: list[str] = []
    fix_locations: dict[str, ChangeLocation] = {}
    reverted_ids: list[str] = []
    """Those of `task_id` and `fix_task_ids` whose changes are undone or discarded."""
    is_decided: bool = False

    @property
    def request_id(self) -> str:
        """The id of the current question. Each attempt at compatibility changes it."""
        return self.fix_task_ids[-1] if self.fix_task_ids else self.task_id


class OpenChange(NamedTuple):
    """A change that waits for a person. `checked_task_id` is the latest task after which `consumers` were broken."""

    record: BreakingRecord
    checked_task_id: str
    consumers: list[ConsumerReport]


class BreakingChanges:
    """The records in the file at `path`, oldest first. Call `save_records` after changing one."""

    def __init__(self, path: Path, store: TaskStore, inbox: Inbox) -> None:
        self.records: list[BreakingRecord] = []
        self.update_lock = asyncio.Lock()
        self._path = path
        self._store = store
        self._inbox = inbox

    def restore_records(self) -> None:
        """Load the records whose tasks are stored, and publish their entries."""
        try:
            records = json.decode(self._path.read_bytes(), type=list[BreakingRecord])
        except FileNotFoundError, DecodeError:
            return
        self.records = [record for record in records if self._store.find_row(record.task_id)]
        self._publish_entries()

    def save_records(self) -> None:
        """Store the records, and publish their entries."""
        write_file_atomically(self._path, json.encode(self.records))
        workspace_records = [
            record for record in self.records if not (record.location.worktree or record.location.branch)
        ]
        save_breaking_paths(
            self._path.parent, {record.task_id: self._list_paths(record) for record in workspace_records}
        )
        self._publish_entries()

    def handle_task_end(self, task_id: str, *, has_written: bool) -> None:
        """Add a record if the task's change breaks consumers, or update the entry of the change that it was to fix."""
        if any(task_id in (record.task_id, *record.fix_task_ids) for record in self.records):
            self._publish_entries()
            return
        receipt = self._find_receipt(task_id) if has_written else None
        if not (receipt and models.list_broken_consumers(receipt)):
            return
        if task_id.encode() not in self._store.idempotency.list_results(BATCH_KEY_PREFIX):  # The host lists those.
            self.records.append(BreakingRecord(task_id, ChangeLocation(receipt.worktree, task_id)))
            self.save_records()

    def get_open_change(self, task_id: str, request_id: str) -> OpenChange:
        """Return the change of `task_id`. Raise CONFLICT unless it waits for the answer to `request_id`."""
        for record in self.records:
            if (record.task_id, record.request_id) == (task_id, request_id) and (change := self.find_change(record)):
                return change
        message = "That breaking change no longer waits for this answer, so nothing was done."
        raise YakError(ErrorCode.CONFLICT, f"{message} `yakctl inbox` shows what waits.")

    def find_change(self, record: BreakingRecord) -> OpenChange | None:
        """Return the change of `record`, or None if it is decided, undone, compatible again, or being fixed."""
        if record.is_decided or record.task_id in record.reverted_ids or self.is_being_fixed(record):
            return None
        change = OpenChange(record, record.task_id, [])
        for task_id in (record.task_id, *record.fix_task_ids):
            receipt = None if task_id in record.reverted_ids else self._find_receipt(task_id)
            if receipt and models.has_rechecked_consumers(receipt, change.consumers):
                change = OpenChange(record, task_id, models.list_broken_consumers(receipt))
        return change if change.consumers else None

    def is_being_fixed(self, record: BreakingRecord) -> bool:
        """Return whether a task that makes the change of `record` compatible has not ended."""
        row = self._store.find_row(record.request_id)
        return row is not None and row.decode_status().state not in TERMINAL_STATES

    def _find_receipt(self, task_id: str) -> Receipt | None:
        """Return the receipt of `task_id` if that task completed with changes."""
        if not self._store.find_row(task_id):
            return None
        task = self._store.get_task(task_id, history_length=0)
        receipt = Receipt.from_artifacts(task.artifacts)
        has_changes = receipt and (receipt.files or receipt.uncertain)
        return receipt if has_changes and task.status.state is TaskState.COMPLETED else None

    def _list_paths(self, record: BreakingRecord) -> list[str]:
        """Return the paths that the first task of `record` changed, or may have."""
        if not (receipt := self._find_receipt(record.task_id)):
            return []
        return [*(path for file in receipt.files for path in (file.path, file.old_path) if path), *receipt.uncertain]

    def _publish_entries(self) -> None:
        changes = filter(None, map(self.find_change, self.records))
        self._inbox.set_breaking_entries([self._add_title(_build_entry(change)) for change in changes])

    def _add_title(self, entry: InboxEntry) -> InboxEntry:
        row = self._store.find_row(entry.id)
        return structs.replace(entry, title=format_title(self._store.get_message(row.row_id, 0))) if row else entry


def _build_entry(change: OpenChange) -> InboxEntry:
    record = change.record
    location = f"the worktree {record.location.worktree}" if record.location.worktree else "the workspace"
    if record.location.branch:
        location = f"the branch {record.location.branch}"
    heading = f"Its change in {location} breaks these consumers:"
    if record.fix_task_ids:
        heading = f"The task {record.request_id[-8:]} has not made it compatible. {heading}"
    return models.build_breaking_entry(record.task_id, record.request_id, heading, change.consumers)
