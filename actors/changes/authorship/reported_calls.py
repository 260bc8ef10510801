"""Attributes the changes of a whole turn, from the calls that an agent reported without waiting for a snapshot.

The only snapshot precedes the turn. So a path is the task's only if a call explains each change that was seen.
"""

import os
import stat
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from yak.actors.changes.authorship.decision import Author, Observation, find_authors, find_git_author
from yak.actors.changes.authorship.evidence import Evidence
from yak.actors.changes.authorship.timing import ObservedWrites, find_timely_paths, get_change_time
from yak.actors.changes.records import FileTransition
from yak.actors.changes.snapshots import FileVersion, SnapshotStore, is_stored

NAMED_REPORT_DELAY_NS = 1_000_000_000
"""How long the first report of a call may follow its write to a path that it names."""
UNNAMED_REPORT_DELAY_NS = 100_000_000


class ReportedCall(Struct):
    """A call that may write, with the times of its first and last report. `end_ns` is None while it runs."""

    evidence: Evidence
    diffs: list[str]
    """The unified diffs of a file tool. One is empty if the agent did not send it."""
    start_ns: int
    end_ns: int | None

    def covers_time(self, path: bytes, time_ns: int) -> bool:
        """Return whether the call can have changed `path` at `time_ns`."""
        delay_ns = NAMED_REPORT_DELAY_NS if self.evidence.names_path(path) else UNNAMED_REPORT_DELAY_NS
        return self.start_ns - delay_ns <= time_ns <= (self.end_ns or time_ns)


class TurnReports(Struct):
    """The calls of a turn whose snapshot was taken at `start_ns`."""

    start_ns: int
    calls: list[ReportedCall] = []
    open_indexes: dict[str, int] = {}
    """The index in `calls` of each call that has not ended, by id."""
    contested_paths: set[bytes] = set()
    """The paths that had an unexplained change when a call named them."""

    def add_call(self, root: bytes, call_id: str, call: ReportedCall) -> bool:
        """Add `call`, or update the open call `call_id`. Return whether anything has changed."""
        index = self.open_indexes.setdefault(call_id, len(self.calls))
        if index == len(self.calls):
            self.calls.append(call)
        else:
            call.start_ns = self.calls[index].start_ns
            if call == self.calls[index]:
                return False
            self.calls[index] = call
        if call.end_ns:
            del self.open_indexes[call_id]
        for path in call.evidence.paths:
            if os.path.lexists(root + path):
                change_time = get_change_time(root, path)
                if self.start_ns < change_time < call.start_ns and not self._is_explained(path, change_time):
                    self.contested_paths.add(path)
        return True

    def find_authors(
        self, snapshots: SnapshotStore, transitions: Mapping[bytes, FileTransition], turn: Observation, end_ns: int
    ) -> dict[bytes, Author]:
        """Return the author of each of `transitions`. `turn` describes the whole interval, which ended at `end_ns`."""
        root = snapshots.root
        authors = {path: find_git_author(path, turn.evidence, turn.moves) or Author.UNCERTAIN for path in transitions}
        change_times = {path: get_change_time(root, path) for path in transitions.keys() - self.contested_paths}
        for call in self.calls:
            call_end_ns = call.end_ns or end_ns
            candidates = {
                path: transitions[path]
                for path, change_time in change_times.items()
                if call.covers_time(path, change_time) or _is_named_deletion(call, path, transitions[path])
            }
            timely_paths = find_timely_paths(
                root, candidates, call.evidence, ObservedWrites(), start_ns=call.start_ns, end_ns=call_end_ns
            )
            observation = replace(
                turn,
                evidence=call.evidence,
                duration_seconds=(call_end_ns - call.start_ns) / 1e9,
                write_counts={},
                timely_paths=timely_paths,
            )
            for path, author in find_authors(snapshots, candidates, observation).items():
                if author is Author.TASK:
                    is_exact = self._matches_diffs(snapshots, path, transitions[path])
                    authors[path] = Author.TASK if is_exact else Author.UNCERTAIN
        return authors

    def _is_explained(self, path: bytes, change_time: int) -> bool:
        return any(
            call.covers_time(path, change_time) and (call.evidence.names_path(path) or not call.evidence.is_complete)
            for call in self.calls
        )

    def _matches_diffs(self, snapshots: SnapshotStore, path: bytes, transition: FileTransition) -> bool:
        """Return False if only file tools name `path`, and it has gained or lost a line that their diffs lack."""
        calls = [call for call in self.calls if call.evidence.names_path(path) or call.evidence.list_formatters(path)]
        if not (calls and transition.after and all(call.diffs and all(call.diffs) for call in calls)):
            return True
        diff_lines = [line for call in calls for diff in call.diffs for line in diff.splitlines()]
        old_lines = _read_lines(snapshots, transition.before)
        new_lines = _read_lines(snapshots, transition.after)
        changed_lines = new_lines - old_lines
        if "--- /dev/null" not in diff_lines:  # the diff of a replaced file may lack its old content
            changed_lines |= old_lines - new_lines
        fragments = {line[1:].strip() for line in diff_lines if line.startswith(("+", "-"))} - {""}
        return all(any(fragment in line for fragment in fragments) for line in changed_lines - fragments)


def _is_named_deletion(call: ReportedCall, path: bytes, transition: FileTransition) -> bool:
    """Return whether `call` names `path`, which is gone. Any later write in its directory redates a deletion."""
    return not transition.after and call.evidence.names_path(path)


def _read_lines(snapshots: SnapshotStore, version: FileVersion | None) -> set[str]:
    if not (version and is_stored(version) and stat.S_ISREG(version.mode)):
        return set()
    content = next(snapshots.read_contents([version]))
    return {line.strip() for line in content.decode("utf-8-sig", errors="replace").splitlines()} - {""}
