"""Opens and closes the write intervals of running tasks, and adds the changes in each to the task's record."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from yak.actors.changes.attribution import InitialTree
from yak.actors.changes.authorship.decision import Author, Observation, find_authors
from yak.actors.changes.authorship.evidence import Evidence
from yak.actors.changes.authorship.interval_monitor import POLL_SECONDS, IntervalMonitor
from yak.actors.changes.authorship.reported_calls import ReportedCall, TurnReports
from yak.actors.changes.authorship.timing import ObservedWrites, find_timely_paths, get_change_time
from yak.actors.changes.diffs.patches import format_path_note
from yak.actors.changes.file_listing import FileListing, list_directory
from yak.actors.changes.git.git_state import GitMoves, find_git_moves, list_stashes, read_git_state
from yak.actors.changes.records import FileTransition, JournalRecord
from yak.actors.changes.serialization import JournalFiles, load_msgpack, save_msgpack
from yak.actors.changes.snapshots import SnapshotStore, is_stored
from yak.actors.changes.write_intervals import WriteInterval, resolve_tool_paths
from yak.actors.watching.change_log import is_watch_requested
from yak.actors.watching.versioned_dict import fork_dictionary
from yak.wire.state.files import create_directory

_MAX_CLOCK_TICK_NS = 2_500_000_000
"""The coarsest file timestamps lag by 2 s."""
_RECENT_SAVE_NS = 30_000_000_000
"""An older save is no sign that the user still edits the file. A turn may wait for hours before its first write."""


class IntervalRecorder:
    """Tracks the write intervals in one directory. Methods block, and the caller serialises them."""

    def __init__(self, files: JournalFiles, snapshots: SnapshotStore, directory: Path, *, is_shared: bool) -> None:
        self._listings: dict[str, FileListing] = {}
        """The listing from before the latest command, by task id, so that the patch need not list it again."""
        self._initial_trees: dict[str, InitialTree] = {}
        """The stored initial tree that was used last, by task id."""
        self._files = files
        self._snapshots = snapshots
        self._directory = directory
        self._is_shared = is_shared
        self._open_intervals: dict[str, tuple[WriteInterval, IntervalMonitor]] = {}

    def load_record(self, task_id: str) -> JournalRecord:
        """Return the stored record of `task_id`, or an empty one."""
        return load_msgpack(self._files.get_record_path(task_id), JournalRecord) or JournalRecord(task_id)

    def load_initial_tree(self, task_id: str) -> InitialTree | None:
        """Return the tree from before the task's first write, or None if there is none."""
        return self._initial_trees.get(task_id) or load_msgpack(self._files.get_initial_tree_path(task_id), InitialTree)

    def delete_initial_tree(self, task_id: str) -> None:
        """Delete the initial tree of a task that has ended."""
        self._initial_trees.pop(task_id, None)
        self._files.get_initial_tree_path(task_id).unlink(missing_ok=True)

    def pop_listing(self, task_id: str) -> FileListing | None:
        """Return and forget the listing from before the task's latest command, if nothing else has run since."""
        return self._listings.pop(task_id, None)

    def open_interval(
        self, task_id: str, paths: Sequence[str] | None, evidence: Evidence, check_command: str, turn_start_ns: int = 0
    ) -> None:
        """Open or widen the task's interval, durably: to `paths`, or with None to the whole tree."""
        interval_file = self._files.get_interval_path(task_id)
        tool_paths = resolve_tool_paths(self._snapshots, paths or ())
        if task_id in self._open_intervals:
            interval = self._open_intervals[task_id][0]
            self._record_earlier_changes(task_id, tool_paths, evidence)
        else:
            self.close_interval(task_id)
            interval = WriteInterval(check_command=check_command)
        if paths is not None:
            self._listings = {}
            interval.cover_paths(self._snapshots, tool_paths)
        elif not interval.tree_covered_ns:
            self._snapshots.invalidate_paths(evidence.paths)
            self._cover_tree(task_id, interval)
        if interval.git_state.stash and "stash" in evidence.git_verbs - interval.evidence.git_verbs:
            interval.git_state = structs.replace(interval.git_state, stashes=list_stashes(self._directory))
        self._save_initial_tree(task_id, interval, turn_start_ns)
        interval.add_evidence(self._snapshots, evidence)
        if paths is None and not interval.command_start_ns:
            interval.command_start_ns = time.time_ns() + interval.clock_offset_ns
        save_msgpack(interval_file, interval)
        if task_id not in self._open_intervals:
            self._open_intervals[task_id] = interval, IntervalMonitor(interval_file, self._snapshots.root)
        self._open_intervals[task_id][1].watch_paths(interval.evidence.paths)

    def open_whole_turn(self, task_id: str) -> None:
        """Open a new interval that covers the whole tree, for an agent that reports its calls without waiting."""
        self.close_interval(task_id)
        self.open_interval(task_id, None, Evidence(is_complete=False), "")
        interval = self._open_intervals[task_id][0]
        interval.reports = TurnReports(interval.tree_covered_ns)
        save_msgpack(self._files.get_interval_path(task_id), interval)

    def record_reported_call(self, task_id: str, call_id: str, call: ReportedCall) -> None:
        """Add `call` to the task's open interval, durably."""
        interval, _ = self._open_intervals.get(task_id, (None, None))
        if not (interval and interval.reports):
            return
        offset_ns = interval.clock_offset_ns
        call = structs.replace(call, start_ns=call.start_ns + offset_ns, end_ns=call.end_ns and call.end_ns + offset_ns)
        if interval.reports.add_call(self._snapshots.root, call_id, call):
            interval.evidence.git_verbs |= call.evidence.git_verbs
            save_msgpack(self._files.get_interval_path(task_id), interval)

    def preview_record(self, task_id: str) -> tuple[JournalRecord, list[bytes]]:
        """Return the task's record with the changes of its open interval so far, and store nothing.

        A change of that interval whose author is unknown counts as the task's, and its path is the second result.
        """
        record = self.load_record(task_id)
        if task_id not in self._open_intervals or not self._directory.is_dir():
            return record, []
        interval, monitor = self._open_intervals[task_id]
        transitions = interval.list_transitions(self._snapshots, self._directory)
        end_ns = time.time_ns() + interval.clock_offset_ns
        moves = self._find_git_moves(interval)
        authors = self._find_authors(record, interval, transitions, moves, end_ns, monitor.copy_writes())
        for path, author in authors.items():
            if author in (Author.TASK, Author.UNCERTAIN):
                record.add_transition(path, transitions[path])
        return record, [path for path, author in authors.items() if author is Author.UNCERTAIN]

    def close_interval(self, task_id: str) -> JournalRecord:
        """Close the task's interval, also one that a killed process left open, and return the updated record."""
        end_ns = time.time_ns()
        interval_file = self._files.get_interval_path(task_id)
        interval: WriteInterval | None
        if task_id in self._open_intervals:
            interval, monitor = self._open_intervals.pop(task_id)
        else:
            interval = load_msgpack(interval_file, WriteInterval)
            monitor = None
        writes = monitor.stop() if monitor else ObservedWrites()
        record = self.load_record(task_id)
        if interval is None:
            return record
        end_ns += interval.clock_offset_ns
        if interval.id != record.last_interval_id:
            transitions = {}
            if self._directory.is_dir():
                transitions = interval.list_transitions(self._snapshots, self._directory)
            else:  # every file would count as deleted
                record.notes.append("The directory was moved or deleted during a write, which was not recorded.")
            if interval.tree_covered_ns and not interval.check_command:
                record.ignored_outputs.update(interval.list_ignored_outputs(self._snapshots, transitions))
            if monitor is None:  # the process was killed within two polls of its last heartbeat
                end_ns = interval_file.stat().st_mtime_ns + int(2 * POLL_SECONDS * 1e9)
                late_paths = {path for path in transitions if get_change_time(self._snapshots.root, path) > end_ns}
                record.notes += format_path_note(
                    "Not counted, because they may have changed after the agent stopped", late_paths
                )
                transitions = {path: transitions[path] for path in transitions.keys() - late_paths}
            has_changes = bool(transitions or interval.evidence.git_verbs & {"commit", "stash"})
            if has_changes:
                moves = self._find_git_moves(interval)
                authors = self._find_authors(record, interval, transitions, moves, end_ns, writes)
                interval.record_transitions(record, transitions, authors)
                interval.record_git_moves(record, transitions, moves)
            if has_changes or record.notes or record.ignored_outputs:
                record.last_interval_id = interval.id
                save_msgpack(self._files.get_record_path(task_id), record)
        interval_file.unlink(missing_ok=True)
        return record

    def _record_earlier_changes(self, task_id: str, tool_paths: set[bytes], evidence: Evidence) -> None:
        """Record the changes so far of the paths that a new call is the first in the open interval to name.

        Otherwise that call would claim what the user has saved there while an earlier command runs.
        """
        interval, monitor = self._open_intervals[task_id]
        if not (self._is_shared and interval.tree_covered_ns):
            return
        transitions = {
            path: transition
            for path, transition in interval.list_transitions(self._snapshots, self._directory).items()
            if (path in tool_paths or evidence.names_path(path)) and not interval.evidence.names_path(path)
        }
        if not transitions:
            return
        record = self.load_record(task_id)
        now_ns = time.time_ns() + interval.clock_offset_ns
        moves = self._find_git_moves(interval)
        authors = self._find_authors(record, interval, transitions, moves, now_ns, monitor.copy_writes())
        interval.record_transitions(record, transitions, authors)
        save_msgpack(self._files.get_record_path(task_id), record)
        interval.before |= {path: transition.after for path, transition in transitions.items()}

    def _find_git_moves(self, interval: WriteInterval) -> GitMoves:
        is_tracked = self._is_shared and interval.tree_covered_ns
        return find_git_moves(self._directory, interval.git_state) if is_tracked else GitMoves()

    def _cover_tree(self, task_id: str, interval: WriteInterval) -> None:
        earliest_ns = time.time_ns()
        now_ns = self._read_file_system_time()
        # A network file system dates files by its server's clock.
        is_skewed = not earliest_ns - _MAX_CLOCK_TICK_NS <= now_ns <= time.time_ns() + _MAX_CLOCK_TICK_NS
        if is_skewed and self._files.directory.stat().st_dev == self._directory.stat().st_dev:
            interval.clock_offset_ns = now_ns - earliest_ns
        if self._is_shared:
            interval.git_state = read_git_state(self._directory)
        self._listings = {task_id: list_directory(self._directory, with_ignored=True)}
        interval.cover_tree(self._snapshots, self._listings[task_id], self.load_record(task_id).transitions, now_ns)

    def _save_initial_tree(self, task_id: str, interval: WriteInterval, turn_start_ns: int) -> None:
        path = self._files.get_initial_tree_path(task_id)
        if not self._is_shared or path.exists():
            return
        if interval.tree_covered_ns:
            initial = InitialTree(fork_dictionary(interval.before), interval.tree_covered_ns)
        else:
            now_ns = self._read_file_system_time()
            initial = InitialTree(self._snapshots.capture_tree(list_directory(self._directory).paths), now_ns)
        if turn_start_ns:
            since_ns = max(turn_start_ns, time.time_ns() - _RECENT_SAVE_NS)
            initial.recent_paths = self._snapshots.find_recent_paths(since_ns)
        save_msgpack(path, initial)
        self._initial_trees = {task_id: initial}

    def _find_authors(
        self,
        record: JournalRecord,
        interval: WriteInterval,
        transitions: dict[bytes, FileTransition],
        moves: GitMoves,
        end_ns: int,
        writes: ObservedWrites,
    ) -> dict[bytes, Author]:
        """Return the author of each of `transitions`."""
        authors = dict.fromkeys(transitions, Author.TASK)
        task_paths = record.certain_transitions.keys()
        if self._is_shared and interval.tree_covered_ns:
            root = self._snapshots.root
            start_ns = interval.command_start_ns
            evidence = interval.evidence
            observation = Observation(
                evidence=evidence,
                moves=moves,
                duration_seconds=(end_ns - start_ns) / 1e9,
                write_counts=writes.counts,
                task_paths=task_paths,
                timely_paths=find_timely_paths(root, transitions, evidence, writes, start_ns=start_ns, end_ns=end_ns),
                is_check=bool(interval.check_command),
                user_paths=self._find_user_paths(record, transitions),
            )
            if interval.reports:
                authors = interval.reports.find_authors(self._snapshots, transitions, observation, end_ns)
            else:
                authors = find_authors(self._snapshots, transitions, observation)
            if is_watch_requested(self._directory):
                authors |= dict.fromkeys(self._find_linked_paths(transitions, authors, evidence), Author.UNCERTAIN)
        return authors

    def _find_linked_paths(
        self, transitions: dict[bytes, FileTransition], authors: dict[bytes, Author], evidence: Evidence
    ) -> list[bytes]:
        """Return the task's unnamed paths with several hard links. Their snapshot may lack a write through another."""
        paths = [
            path
            for path, author in authors.items()
            if author is Author.TASK and transitions[path].before and path not in evidence.paths
        ]
        return [path for path, result in self._snapshots.stat_paths(paths) if result and result.st_nlink > 1]

    def _find_user_paths(self, record: JournalRecord, transitions: dict[bytes, FileTransition]) -> set[bytes]:
        """Return the paths whose transition starts from a version that someone else wrote while the task worked."""
        initial = self.load_initial_tree(record.id)
        user_paths = set()
        for path, transition in transitions.items():
            if earlier_transitions := record.transitions.get(path):
                is_explained = earlier_transitions[-1].after == transition.before
            else:
                is_explained = initial is None or (
                    initial.files.get(path) == transition.before and path not in initial.recent_paths
                )
            if not is_explained and is_stored(transition.before):
                user_paths.add(path)
        return user_paths

    def _read_file_system_time(self) -> int:
        """Return the current time by the clock for file timestamps, which lags `time.time_ns`."""
        create_directory(self._files.directory)
        os.utime(self._files.directory)
        return self._files.directory.stat().st_ctime_ns
