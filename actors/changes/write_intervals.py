"""A write interval is the time in which a task's tool calls or checks may write."""

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct, field, structs

from yak.actors.changes.authorship.decision import Author
from yak.actors.changes.authorship.evidence import Evidence
from yak.actors.changes.authorship.reported_calls import TurnReports
from yak.actors.changes.authorship.timing import get_change_time
from yak.actors.changes.file_listing import (
    FileListing,
    is_check_artifact,
    iter_parents,
    list_directory,
    walk_source_files,
)
from yak.actors.changes.git.git_state import GitMoves, GitState
from yak.actors.changes.records import FileTransition, JournalRecord
from yak.actors.changes.snapshots import FileVersion, Snapshot, SnapshotStore
from yak.actors.watching.versioned_dict import fork_dictionary
from yak.wire.ids import generate_id
from yak.wire.system.file_signatures import is_before_tick

MAX_MOVED_FILE_COUNT = 1000
"""The maximum number of ignored files tracked for one move. Undo refuses to delete the others' destinations."""
_UNKNOWN_VERSION = FileVersion(stat.S_IFREG, 0, "")
"""The earlier version of a file whose content existed before the interval, where no snapshot covered it."""


class WriteInterval(Struct):
    """The stored state of an open write interval."""

    id: str = field(default_factory=generate_id)
    before: Snapshot = {}
    """The version of each covered path from before the interval's first write to it."""
    tree_covered_ns: int = field(default=0, name="whole_since")
    """When it came to cover the whole tree, by the file system's clock; 0 if it has not."""
    ignored: set[bytes] = set()
    """The paths that existed then, and are not in `before`."""
    evidence: Evidence = field(default_factory=Evidence)
    git_state: GitState = GitState()
    command_start_ns: int = field(default=0, name="command_start")
    """When its first command was allowed to start."""
    clock_offset_ns: int = 0
    """Converts `time.time_ns` to the file system's clock, in which its times are stored."""
    check_command: str = ""
    """The check that runs in it, if it is not a tool call's."""
    reports: TurnReports | None = None
    """The evidence, if the interval is a whole turn."""
    private_directories: dict[bytes, int] = {}
    """`SnapshotStore.private_directories` from before the writes."""

    def cover_paths(self, snapshots: SnapshotStore, paths: set[bytes]) -> None:
        """Cover the `paths` that a file tool writes, ignored or not."""
        self._capture_earlier_versions(snapshots, paths)
        self.evidence.edited_paths |= paths
        for path in paths:
            self.evidence.add_path(path)

    def cover_tree(
        self, snapshots: SnapshotStore, listing: FileListing, extra_paths: Iterable[bytes], now_ns: int
    ) -> None:
        """Cover all of `listing`, and the paths in `extra_paths`. `now_ns` is the time at which the listing began."""
        paths = _add_stored_spellings(snapshots, listing.paths)
        tree = snapshots.capture_tree(paths)
        unlisted_paths = _add_stored_spellings(snapshots, set(extra_paths) - paths)
        snapshot = fork_dictionary(tree)
        snapshot |= snapshots.capture_versions(unlisted_paths) | self.before
        self.before = snapshot
        self.tree_covered_ns = now_ns
        omitted_paths = unlisted_paths if len(tree) == len(paths) else unlisted_paths | paths
        self.ignored = listing.ignored | omitted_paths.difference(snapshot)

    def add_evidence(self, snapshots: SnapshotStore, evidence: Evidence) -> None:
        """Add a command's `evidence`, and cover the files that it moves even if they are ignored."""
        self._capture_earlier_versions(snapshots, _list_files(snapshots.root, evidence.moved_paths))
        self.private_directories |= snapshots.private_directories
        self.evidence.merge(evidence, is_concurrent=bool(self.command_start_ns))
        for path, stored_path in snapshots.spelling.find_respelled_paths(evidence.paths).items():
            self.evidence.add_path(stored_path, evidence.paths[path], self.evidence.get_phases(path))
            self.evidence.add_unnamed_writes()  # the command may change the spelling

    def list_transitions(self, snapshots: SnapshotStore, directory: Path) -> dict[bytes, FileTransition]:
        """Return the change of each covered or new path since the interval began."""
        if self.tree_covered_ns:
            paths = _add_stored_spellings(snapshots, list_directory(directory).paths)
            current = snapshots.capture_differences(self.before, paths)
        else:
            current = snapshots.capture_versions(self.before)
        uncovered_paths = {path for path in current if path not in self.before and self._was_ignored(path)}
        for path in uncovered_paths:
            if get_change_time(snapshots.root, path) < self.tree_covered_ns:
                del current[path]
        moved_paths = _list_files(snapshots.root, self.evidence.moved_paths)
        current |= snapshots.capture_versions(moved_paths.difference(self.before))
        transitions = {}
        for path, after in current.items():
            before = _UNKNOWN_VERSION if after and path in uncovered_paths else self.before.get(path)
            if before is not after and before != after:
                transitions[path] = FileTransition(before, after)
        if self.tree_covered_ns:
            for path in self._find_moved_in_paths(snapshots.root, transitions):
                transitions[path] = FileTransition(_UNKNOWN_VERSION, transitions[path].after)
        return transitions

    def list_ignored_outputs(self, snapshots: SnapshotStore, changed_paths: Iterable[bytes]) -> list[bytes]:
        """Return the files that a command named and wrote, and that are neither covered nor in `changed_paths`."""
        paths = set(self.evidence.path_phases).difference(self.before, changed_paths) - self.ignored
        return [
            path
            for path, stat_result in snapshots.stat_paths(paths)
            if stat_result and stat_result.st_ctime_ns >= self.tree_covered_ns
        ]

    def record_transitions(
        self, record: JournalRecord, transitions: dict[bytes, FileTransition], authors: dict[bytes, Author]
    ) -> None:
        """Add to `record` those of this interval's `transitions` that are the task's or uncertain."""
        task_paths = record.certain_transitions.keys()
        for path, author in authors.items():
            if author is Author.UNCERTAIN:
                record.add_transition(path, structs.replace(transitions[path], is_uncertain=True))
                if self.evidence.runs_unknown_writer and not self.check_command:
                    record.likely_task_paths.add(path)
            elif author is Author.TASK:
                record.add_transition(path, transitions[path])
                if not self.check_command:
                    record.check_paths.pop(path, None)
                elif path not in task_paths:
                    record.check_paths[path] = self.check_command
        record.add_private_directories(self.private_directories)

    def record_git_moves(
        self, record: JournalRecord, transitions: dict[bytes, FileTransition], moves: GitMoves
    ) -> None:
        """Add this interval's stash entries and commits to `record`, which already has its `transitions`."""
        if "stash" in self.evidence.git_verbs:
            record.stashes += moves.new_stashes
        if moves.head_verbs == {"commit"}:
            for path, entries in moves.head_entries.items():
                current = transitions[path].after if path in transitions else self.before.get(path)
                record.add_committed_file(path, current, *entries)

    def _capture_earlier_versions(self, snapshots: SnapshotStore, paths: set[bytes]) -> None:
        new_paths = paths.difference(self.before)
        absent_paths = {path for path in new_paths if self.tree_covered_ns and not self._was_ignored(path)}
        self.before |= snapshots.capture_versions(new_paths - absent_paths) | dict.fromkeys(absent_paths)

    def _find_moved_in_paths(self, root: bytes, transitions: dict[bytes, FileTransition]) -> list[bytes]:
        """Return the added paths that may hold the only copy of a file that the interval did not cover."""
        added_versions = {
            path: transition.after
            for path, transition in transitions.items()
            if transition.after and not transition.before
        }
        if not added_versions:
            return []
        covered_blobs = {version.blob for version in self.before.values() if version}
        ignored_names = {path: os.path.basename(path) for path in self.ignored.difference(self.before)}
        removed_names = {
            name
            for path, name in ignored_names.items()
            if not is_check_artifact(name) and not os.path.lexists(root + path)
        }
        moved_in_paths = []
        for path, version in added_versions.items():
            if version.blob in covered_blobs:
                continue
            name = os.path.basename(path)
            is_moved = name in removed_names or os.path.splitext(name)[0] in removed_names  # also as `NAME.gz`
            if not is_moved and (self.evidence.moved_paths or not self.evidence.preserves_times):
                with suppress(OSError):
                    is_moved = is_before_tick(os.lstat(root + path).st_mtime_ns, self.tree_covered_ns)
            if is_moved:
                moved_in_paths.append(path)
        return moved_in_paths

    def _was_ignored(self, path: bytes) -> bool:
        return path in self.ignored or not self.ignored.isdisjoint(iter_parents(path))


def resolve_tool_paths(snapshots: SnapshotStore, names: Sequence[str]) -> set[bytes]:
    """Return the paths that may change when a file tool writes to `names`."""
    paths = {path for name in names for path in _resolve_write_targets(snapshots.root, name)}
    return _add_stored_spellings(snapshots, paths)


def _add_stored_spellings(snapshots: SnapshotStore, paths: set[bytes]) -> set[bytes]:
    """Add the file system's spelling of `paths`, since Git lists a file under its spelling in the index."""
    respelled_paths = snapshots.spelling.find_respelled_paths(paths)
    return paths.union(respelled_paths.values()) if respelled_paths else paths


def _list_files(root: bytes, paths: Iterable[bytes]) -> set[bytes]:
    return {file for path in paths for file in islice(walk_source_files(root, path), MAX_MOVED_FILE_COUNT)}


def _resolve_write_targets(root: bytes, name: str) -> list[bytes]:
    """Return the paths under `root` that a write to `name` may change: a tool may replace a symlink or follow it."""
    parent, base_name = os.path.split(os.path.join(root, os.fsencode(name)))
    link = os.path.join(os.path.realpath(parent), base_name)
    return [path.removeprefix(root) for path in (link, os.path.realpath(link)) if path.startswith(root)]
