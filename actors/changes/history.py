"""The checkpoints of one journal: atomic writes, undo and pruning."""

import time
from collections.abc import Collection, Mapping, Sequence

from yak.actors.changes.attribution import InitialTree
from yak.actors.changes.file_listing import format_path
from yak.actors.changes.records import JournalRecord, combine_records
from yak.actors.changes.serialization import JournalFiles, load_msgpack, save_msgpack
from yak.actors.changes.snapshots import SnapshotStore
from yak.actors.changes.undo import restore
from yak.actors.changes.undo.notifications import UndoNotificationStore
from yak.actors.changes.undo.pruning import select_obsolete_records
from yak.actors.changes.undo.states import TaskUndoState, build_undo_states, find_undone_ids
from yak.actors.changes.write_intervals import WriteInterval
from yak.wire.errors import ErrorCode, YakError
from yak.wire.ids import generate_id
from yak.wire.models.checkpoints import Checkpoint, UndoResult

MAX_CHECKPOINT_COUNT = 100
MAX_CHECKPOINT_AGE_DAYS = 30
_DAY_NS = 86400 * 10**9


class CheckpointHistory:
    """A checkpoint is a record that has ended. Methods block, and the caller serialises them."""

    def __init__(self, files: JournalFiles, snapshots: SnapshotStore, notifications: UndoNotificationStore) -> None:
        self._files = files
        self._snapshots = snapshots
        self._notifications = notifications
        self._pending_file = files.directory / "undoing"
        self._garbage_marker = files.directory / "has-garbage"

    def list_checkpoints(self) -> list[Checkpoint]:
        """Return the checkpoints, oldest first."""
        history = self._load_history()
        undone_ids = find_undone_ids(history)
        return [_build_checkpoint(record, is_undone=record.id in undone_ids) for record in history]

    def get_undo_states(self) -> dict[str, TaskUndoState]:
        """Return how much of each task is undone, by id, oldest first."""
        return build_undo_states(self._load_history())

    def resolve_name(self, name: str) -> str:
        """Return the id that the label or id suffix `name` stands for. Raise `YakError` unless there is one."""
        return _find_record(self._load_history(), name).id

    def add_checkpoint(self, record: JournalRecord) -> Checkpoint:
        """End and save `record`, and prune the oldest checkpoints."""
        history = self._load_history()
        now_ns = time.time_ns()
        record.end_time_ns = max(now_ns, history[-1].end_time_ns + 1) if history else now_ns
        save_msgpack(self._files.get_record_path(record.id), record)
        for newer_count, older in enumerate(reversed(history), 1):
            if newer_count >= MAX_CHECKPOINT_COUNT or now_ns - older.end_time_ns > MAX_CHECKPOINT_AGE_DAYS * _DAY_NS:
                self._files.delete_record(older.id)
        self.collect_garbage_if_due()
        return _build_checkpoint(record, is_undone=False)

    def collect_garbage_if_due(self) -> None:
        """Delete the unreferenced file contents, if the latest collection is old or there are too many packs."""
        if self._snapshots.blobs.needs_garbage_collection():
            self._collect_garbage()

    def delete_checkpoints(self, before_ns: int, needed_ids: Collection[str]) -> None:
        """Implement `ChangeJournal.delete_checkpoints`."""
        for record in select_obsolete_records(self._load_history(), before_ns, needed_ids):
            self._garbage_marker.touch()
            # Otherwise the cache of the latest versions keeps content that the task wrote and an undo removed.
            self._snapshots.capture_versions(record.transitions)
            self._files.delete_record(record.id)

    def collect_pending_garbage(self) -> None:
        """Implement `ChangeJournal.collect_pending_garbage`."""
        if self._garbage_marker.exists():
            self._collect_garbage()
            self._garbage_marker.unlink()

    def undo(self, name: str | None, *, force: bool) -> UndoResult:
        """Implement `ChangeJournal.undo`."""
        history = self._load_history()
        if force and not name and history:
            name = history[-1].skipped_target
        target = _find_record(history, name)
        records = history[history.index(target) + 1 :] if target.kind == "named" else [target]
        combined = combine_records(records)
        reversals, refused_paths = restore.plan_restore(self._snapshots, combined.transitions, force=force)
        skipped_paths = [] if force else combined.uncertain_paths
        undo_record = JournalRecord(
            id=generate_id(),
            kind="undo",
            label=target.label or target.id,
            transitions={path: [transition] for path, transition in reversals.items()},
            refused_paths=refused_paths,
        )
        if reversals:
            undo_record.reverted_ids = [record.id for record in records]
        elif not refused_paths:
            # A repeated undo must not keep a task undone after the redo of the first.
            undone_ids = find_undone_ids(history)
            undo_record.reverted_ids = [record.id for record in records if record.id not in undone_ids]
        if skipped_paths:
            undo_record.skipped_target = target.id
        self.write_atomically(undo_record, combined.private_directories)
        if reversals:
            self._notifications.add_notification(list(reversals))
        return UndoResult(
            restored=[format_path(path) for path in sorted(reversals)],
            refused=[format_path(path) for path in refused_paths],
            checkpoint=undo_record.id,
            deleted=[format_path(path) for path in sorted(reversals) if reversals[path].after is None],
            uncertain=[format_path(path) for path in skipped_paths],
            task=target.id,
        )

    def write_atomically(self, record: JournalRecord, directory_modes: Mapping[bytes, int] = {}) -> None:
        """Write the one transition of each path in `record`, and make it a checkpoint. On a failure nothing changes.

        Its paths have been captured. `directory_modes` has the permissions of the private directories to restore.
        """
        record.add_private_directories(self._snapshots.private_directories)
        save_msgpack(self._pending_file, record)
        try:
            transitions = {path: transitions[0] for path, transitions in record.transitions.items()}
            restore.apply_transitions(self._snapshots, transitions, {**directory_modes, **record.private_directories})
            self.add_checkpoint(record)
        finally:
            self.roll_back_pending_write()

    def roll_back_pending_write(self) -> None:
        """Revert a write that failed or was killed before its record was saved, which is what commits it."""
        if pending := load_msgpack(self._pending_file, JournalRecord):
            if not self._files.get_record_path(pending.id).exists():
                restore.roll_back(self._snapshots, pending.transitions, pending.private_directories)
            self._pending_file.unlink()

    def _collect_garbage(self) -> None:
        records = self._files.load_records(JournalRecord)
        versions = [version for record in records for version in record.iter_versions()]
        for interval in self._files.load_intervals(WriteInterval):
            versions += interval.before.values()
        for initial_tree in self._files.load_initial_trees(InitialTree):  # a paused task may yet need its baseline
            versions += initial_tree.files.values()
        self._snapshots.collect_garbage(versions)

    def _load_history(self) -> list[JournalRecord]:
        return load_checkpoint_records(self._files)


def load_checkpoint_records(files: JournalFiles) -> list[JournalRecord]:
    """Return the records that have ended, oldest first. It writes nothing."""
    records = [record for record in files.load_records(JournalRecord) if record.end_time_ns]
    return sorted(records, key=lambda record: record.end_time_ns)


def _build_checkpoint(record: JournalRecord, *, is_undone: bool) -> Checkpoint:
    return Checkpoint(
        id=record.id,
        kind=record.kind,
        label=record.label,
        created=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.end_time_ns / 1e9)),
        files=len(record.certain_transitions),
        undone=is_undone,
    )


def _find_record(history: Sequence[JournalRecord], name: str | None) -> JournalRecord:
    """Return the record whose id, latest label or id suffix is `name`; without one, the latest task not yet undone."""
    if not name:
        undone_ids = find_undone_ids(history)
        tasks = [record for record in history if record.kind == "task" and record.id not in undone_ids]
        if not tasks:
            raise YakError(ErrorCode.NOT_FOUND, "No finished task has changes left to undo.")
        return tasks[-1]
    matches = [record for record in history if record.id == name]
    if not matches:
        matches = [record for record in history if record.kind == "named" and record.label == name][-1:]
    if not matches:
        matches = [record for record in history if record.id.endswith(name)]
    if not matches:
        raise YakError(
            ErrorCode.NOT_FOUND,
            f"{name!r} is no checkpoint, and no finished task that changed files. See `yakctl checkpoint --list`.",
        )
    if len(matches) > 1:
        raise YakError(ErrorCode.INVALID_PARAMS, f"{len(matches)} ids end in {name!r}. Give more of the id.")
    return matches[0]
