"""The interface to the journal of one directory: what each task changed there, its checkpoints and undo."""

import hashlib
import os
import subprocess
import threading
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import msgpack

from yak.actors.changes.attribution import (
    Attribution,
    InitialTree,
    build_attribution,
    combine_rounds,
    describe_stashes,
    find_paths_changed_by_others,
)
from yak.actors.changes.authorship.evidence import Evidence
from yak.actors.changes.authorship.reported_calls import ReportedCall
from yak.actors.changes.diffs.patches import ChangeSet, build_change_set, format_path_note
from yak.actors.changes.export import export_files
from yak.actors.changes.file_listing import list_directory
from yak.actors.changes.history import CheckpointHistory
from yak.actors.changes.recorder import IntervalRecorder
from yak.actors.changes.records import FileTransition, JournalRecord
from yak.actors.changes.serialization import JournalFiles, load_msgpack, save_msgpack
from yak.actors.changes.snapshots import FileVersion, Snapshot, SnapshotStore, is_stored
from yak.actors.changes.undo import restore
from yak.actors.changes.undo.notifications import UndoNotificationStore
from yak.actors.changes.undo.states import TaskUndoState
from yak.actors.watching.versioned_dict import find_differing_keys
from yak.wire.errors import ErrorCode, YakError
from yak.wire.ids import generate_id
from yak.wire.models.checkpoints import Checkpoint, UndoResult
from yak.wire.system.threads import background_work

_UNCERTAIN_NOTE = "Changed during a command or check by an unknown author, so not in the patch"
_PROVISIONAL_NOTE = "Changed during the command or check that is still running, and possibly by someone else"


class ChangeJournal:
    """The changes in `directory`, stored in `state_directory`. The constructor creates no file.

    Methods block, are thread-safe, and raise `YakError` if the file system or Git fails. `is_shared` is true if the
    user works in `directory` too. Otherwise every change in a write interval is the task's.
    """

    def __init__(self, state_directory: Path, directory: Path, *, is_shared: bool = True) -> None:
        self._directory = directory
        self._files = JournalFiles(state_directory)
        self._snapshots = SnapshotStore(state_directory, directory)
        self._notifications = UndoNotificationStore(state_directory / "news")
        self._history = CheckpointHistory(self._files, self._snapshots, self._notifications)
        self._recorder = IntervalRecorder(self._files, self._snapshots, directory, is_shared=is_shared)
        self._lock = threading.RLock()
        self._hashed_snapshot: Snapshot | None = None
        self._tree_hash = ""
        self._changed_by_others: dict[str, list[bytes]] = {}
        """By task id: the paths that others had changed at its latest attribution, which `finish_task` stores."""

    def begin_write(
        self,
        task_id: str,
        paths: Sequence[str] | None,
        evidence: Evidence | None = None,
        *,
        check_command: str = "",
        turn_start_ns: int = 0,
    ) -> None:
        """Open or widen the task's write interval, durably: to `paths`, ignored or not, or with None to the whole tree.

        `evidence` is what a command is known to write. `check_command` marks the interval as a check's.
        A file written after `turn_start_ns`, and just before the task's first interval, is one that the user edits.
        """
        if evidence is None:
            evidence = Evidence(is_complete=False, has_unnamed_writes=True, code=None) if paths is None else Evidence()
        with self._lock_journal():
            self._recorder.open_interval(task_id, paths, evidence, check_command, turn_start_ns)

    def begin_whole_turn(self, task_id: str) -> None:
        """Open an interval for the whole tree, in which only `record_reported_call` gives evidence."""
        with self._lock_journal():
            self._recorder.open_whole_turn(task_id)

    def record_reported_call(self, task_id: str, call_id: str, call: ReportedCall) -> None:
        """Add or update the call `call_id` in the interval of `begin_whole_turn`."""
        with self._lock_journal():
            self._recorder.record_reported_call(task_id, call_id, call)

    def flush_changes(self, task_id: str) -> list[str]:
        """Close the task's write interval, if one is open. Return every path that its tool calls have changed."""
        with self._lock_journal():
            record = self._recorder.close_interval(task_id)
            return sorted(map(os.fsdecode, record.certain_transitions.keys() - record.check_paths.keys()))

    def get_attribution(self, task_id: str, earlier_task_ids: Sequence[str] = ()) -> Attribution:
        """Return who changed what since the task's first write interval. It compares the whole tree.

        With the `earlier_task_ids` of a work request, newest first, others' changes count from its first round.
        """
        with self._lock_journal():
            record = self._recorder.load_record(task_id)
            earlier_records = list(map(self._recorder.load_record, reversed(earlier_task_ids)))
            changed_by_others = record.changed_by_others
            if initial := self._recorder.load_initial_tree(task_id):
                tree_paths = (self._files.get_round_tree_path(earlier.id) for earlier in earlier_records)
                initial = next(filter(None, (load_msgpack(path, InitialTree) for path in tree_paths)), initial)
                rounds = combine_rounds([*earlier_records, record])
                changed_by_others = find_paths_changed_by_others(self._snapshots, self._directory, rounds, initial)
            self._changed_by_others[task_id] = changed_by_others
            return build_attribution(self._snapshots, self._directory, record, changed_by_others, earlier_records)

    def describe_stashes(self, task_id: str) -> list[str]:
        """Return a sentence for each stash entry that the task made and has not popped."""
        with self._lock_journal():
            return describe_stashes(self._directory, self._recorder.load_record(task_id))

    def list_stashes(self, task_id: str) -> list[str]:
        """Return the commits of the stash entries that the task's finished commands made."""
        with self._lock_journal():
            return self._recorder.load_record(task_id).stashes

    def get_change_set(self, task_id: str) -> ChangeSet | None:
        """Return the task's changes, or None if it has neither certain nor uncertain ones."""
        with self._lock_journal():
            record = self._recorder.load_record(task_id)
            if not record.transitions:
                return None
            listing = self._recorder.pop_listing(task_id)
            change_set = build_change_set(self._snapshots, record.certain_transitions, listing)
            change_set.notes += format_path_note(_UNCERTAIN_NOTE, record.uncertain_paths) + record.notes
            return change_set

    def preview_change_set(self, task_id: str) -> ChangeSet | None:
        """Return the changes of a running task, with those of its open write interval. The record stays as it is."""
        with self._lock_journal():
            record, provisional_paths = self._recorder.preview_record(task_id)
            if not record.transitions:
                return None
            change_set = build_change_set(self._snapshots, record.certain_transitions)
            change_set.notes += format_path_note(_PROVISIONAL_NOTE, provisional_paths)
            change_set.notes += format_path_note(_UNCERTAIN_NOTE, record.uncertain_paths) + record.notes
            return change_set

    def get_record(self, record_id: str) -> JournalRecord:
        """Return the record of a task or a checkpoint, which is empty if there is none."""
        with self._lock_journal():
            return self._recorder.load_record(record_id)

    def open_snapshots(self, directory: Path) -> SnapshotStore:
        """Return a store of the files in `directory` that has this journal's blobs. Exclude writers while using it."""
        return SnapshotStore(self._files.directory, directory)

    def read_edits(
        self, task_id: str, path_filter: Callable[[str], bool]
    ) -> list[tuple[str, bytes | None, bytes | None]]:
        """Return the path and the content before and after for each changed file that `path_filter` accepts.

        Uncertain changes are included, and files whose content is not stored are not. None stands for no file.
        """
        with self._lock_journal():
            edits = []
            for path, transitions in sorted(self._recorder.load_record(task_id).transitions.items()):
                before = transitions[0].before
                after = transitions[-1].after
                if path_filter(os.fsdecode(path)) and is_stored(before) and is_stored(after):
                    edits.append((os.fsdecode(path), before, after))
            versions = {version for _, *sides in edits for version in sides if version}
            contents: dict[FileVersion | None, bytes] = dict(
                zip(versions, self._snapshots.read_contents(versions), strict=True)
            )
            return [(name, contents.get(before), contents.get(after)) for name, before, after in edits]

    def revert_in_copy(self, task_id: str, directory: Path, paths: Container[str] | None = None) -> None:
        """In `directory`, a copy of the tree, give each of the task's and the uncertain paths its earlier version.

        If `paths` is given, any other path is left alone.
        """
        with self._lock_journal():
            changes = self._recorder.load_record(task_id).transitions
            if paths is not None:
                changes = {path: changes[path] for path in changes if os.fsdecode(path) in paths}
            versions = {path: changes[path][0].before for path in changes if is_stored(changes[path][0].before)}
            restore.overwrite_copy(self.open_snapshots(directory), versions)

    def revert_others_in_copy(self, task_id: str, directory: Path) -> None:
        """In `directory`, a copy of the tree, give each path that someone else changed its initial version.

        Raise `OSError` if such a version is not stored.
        """
        with self._lock_journal():
            if not (initial := self._recorder.load_initial_tree(task_id)):
                return
            record = self._recorder.load_record(task_id)
            paths = find_paths_changed_by_others(self._snapshots, self._directory, record, initial)
            versions = {path: initial.files.get(path) for path in paths}
            if not all(map(is_stored, versions.values())):
                raise OSError("someone else changed a file whose earlier version is not stored")
            restore.overwrite_copy(self.open_snapshots(directory), versions)

    def finish_task(self, task_id: str, label: str, *, is_round: bool = False) -> None:
        """Make the task a checkpoint named `label` if it changed something. Idempotent.

        With `is_round`, the checkpoint keeps the initial tree for the later rounds of the task's work request.
        """
        with self._lock_journal():
            record = self._recorder.close_interval(task_id)
            changed_by_others = self._changed_by_others.pop(task_id, [])
            if not record.transitions:
                self._files.get_record_path(task_id).unlink(missing_ok=True)
                self._history.collect_garbage_if_due()  # its snapshots have stored the user's edits
            elif not record.end_time_ns:
                record.label = label
                record.changed_by_others = changed_by_others
                if is_round and (initial := self._recorder.load_initial_tree(task_id)):
                    save_msgpack(self._files.get_round_tree_path(task_id), initial)
                self._history.add_checkpoint(record)
            self._recorder.delete_initial_tree(task_id)

    def compute_tree_hash(self) -> str:
        """Return a hash of the path, mode and content of every file that is not ignored.

        It examines every file, because a write through a new hard link outside the tree has no watcher event.
        """
        with self._lock_journal():
            paths = list_directory(self._directory).paths
            self._snapshots.invalidate_paths(paths)
            snapshot = self._snapshots.capture_tree(paths)
            if self._hashed_snapshot is None or find_differing_keys(self._hashed_snapshot, snapshot):
                files = [(path, snapshot[path]) for path in sorted(snapshot) if snapshot[path]]
                self._tree_hash = hashlib.sha256(msgpack.encode(files)).hexdigest()
                self._hashed_snapshot = snapshot
            return self._tree_hash

    def export_tree(self, target: Path) -> None:
        """Copy the tree to `target`, without credential files and without symlinks that lead out of the copy."""
        with self._lock_journal():
            export_files(self._snapshots, self._directory, target)

    def create_checkpoint(self, label: str) -> Checkpoint:
        """Mark the current point in the history with `label`. No file is copied."""
        with self._lock_journal():
            return self._history.add_checkpoint(JournalRecord(generate_id(), "named", label))

    def list_checkpoints(self) -> list[Checkpoint]:
        """Return the checkpoints, oldest first."""
        with self._lock_journal():
            return self._history.list_checkpoints()

    def delete_checkpoints(self, before_ns: int, needed_ids: Collection[str]) -> None:
        """Delete the checkpoints that `select_obsolete_records` returns for `before_ns` and `needed_ids`."""
        with self._lock_journal():
            self._history.delete_checkpoints(before_ns, needed_ids)

    def collect_pending_garbage(self) -> None:
        """Delete the file contents that `delete_checkpoints` has left unreferenced. Exclude writers meanwhile."""
        with self._lock_journal():
            self._history.collect_pending_garbage()

    def get_undo_states(self) -> dict[str, TaskUndoState]:
        """Return how much of each task is undone, by id, oldest first."""
        with self._lock_journal():
            return self._history.get_undo_states()

    def resolve_checkpoint(self, name: str) -> str:
        """Return the id that the label or id suffix `name` stands for. Raise `YakError` unless there is one."""
        with self._lock_journal():
            return self._history.resolve_name(name)

    def undo(self, name: str | None, *, force: bool = False) -> UndoResult:
        """Revert the task or undo `name`, or all of them that ended since the checkpoint `name`.

        With no `name` it is the latest task not yet undone. `force` also reverts uncertain changes; with no `name`,
        directly after an undo that skipped some, it reverts those.
        """
        with self._lock_journal():
            return self._history.undo(name, force=force)

    def apply_changes(
        self, record_id: str, label: str, source: SnapshotStore, transitions: Mapping[bytes, FileTransition]
    ) -> list[str]:
        """Write `transitions`, whose content is in `source`, atomically as one checkpoint. Return its paths.

        If `record_id` is a checkpoint already, nothing is written. Raise `YakError` if a file has changed.
        """
        with self._lock_journal():
            record = self._recorder.close_interval(record_id)
            if transitions and not record.end_time_ns:
                self._snapshots.capture_versions(transitions)
                self._snapshots.copy_blobs(source, {change.after for change in transitions.values() if change.after})
                changes = {path: [transition] for path, transition in transitions.items()}
                record = JournalRecord(id=record_id, kind="task", label=label, transitions=changes)
                self._files.get_record_path(record_id).unlink(missing_ok=True)
                self._history.write_atomically(record)
            return sorted(map(os.fsdecode, record.transitions))

    def extend_checkpoint(
        self, record_id: str, source: SnapshotStore, transitions: Mapping[bytes, FileTransition]
    ) -> None:
        """Add `transitions`, whose content is in `source`, to a checkpoint. Write those that have not taken place."""
        with self._lock_journal():
            record = self._recorder.load_record(record_id)
            versions = {side for change in transitions.values() for side in (change.before, change.after) if side}
            self._snapshots.copy_blobs(source, versions)
            current = self._snapshots.capture_versions(transitions)
            unwritten = {path: change for path, change in transitions.items() if current.get(path) != change.after}
            restore.apply_transitions(self._snapshots, unwritten)
            for path, transition in transitions.items():
                record.add_transition(path, transition)
            save_msgpack(self._files.get_record_path(record_id), record)

    def recover(self) -> None:
        """Roll back an undo or an apply that a kill interrupted."""
        with self._lock_journal():
            return  # taking the lock does it

    def pop_undo_notifications(self, conversation: str) -> list[str]:
        """Return the paths that undos have restored since the previous call for `conversation`."""
        if self._notifications.is_empty():
            return []
        with self._lock_journal():
            return self._notifications.pop_paths(conversation)

    @contextmanager
    def _lock_journal(self) -> Iterator[None]:
        """Hold the lock, roll back an interrupted write, and convert system errors to `YakError`."""
        with self._lock, background_work.pause_work():
            try:
                self._history.roll_back_pending_write()
                yield
            except (OSError, subprocess.TimeoutExpired) as error:
                message = f"The changes in {self._directory} could not be recorded or restored: {error}"
                raise YakError(ErrorCode.WORK_FAILED, message) from error
