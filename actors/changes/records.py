"""The stored record of a task, a named checkpoint or an undo."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal

from msgspec import Struct, field

from yak.actors.changes.file_listing import iter_parents
from yak.actors.changes.snapshots import FileVersion, is_stored


class FileTransition(Struct, frozen=True, array_like=True):
    """One change of one path. None stands for no file."""

    before: FileVersion | None
    after: FileVersion | None
    is_uncertain: bool = False
    """The change happened during a command or check, and there is no evidence of who made it."""

    @property
    def keeps_mode(self) -> bool:
        """Whether the file exists on both sides, with the same type and permissions."""
        return bool(self.before and self.after and self.before.mode == self.after.mode)


type Changes = Mapping[bytes, list[FileTransition]]
"""The transitions of each changed path, oldest first."""


class CommittedFile(Struct, frozen=True, array_like=True):
    """A file that was committed during a command of the task, when only the task had changed it."""

    initial_version: FileVersion | None
    """The working file before the task's first change."""
    old_entry: str
    """The tree entry before those commits, in the format of `GitMoves.head_entries`."""
    new_entry: str


class JournalRecord(Struct):
    """What one task, named checkpoint or undo changed."""

    id: str
    kind: Literal["task", "named", "undo"] = "task"
    label: str = ""
    end_time_ns: int = field(default=0, name="ended")
    """0 until the record becomes a checkpoint."""
    transitions: dict[bytes, list[FileTransition]] = field(default_factory=dict, name="steps")
    """A path has more than one if someone else changed it in between."""
    notes: list[str] = []
    reverted_ids: list[str] = field(default_factory=list, name="reverts")
    last_interval_id: str = field(default="", name="window")
    """The latest write interval that was added, so that none is added twice."""
    check_paths: dict[bytes, str] = {}
    """The paths that only checks wrote, each with the check's command."""
    changed_by_others: list[bytes] = []
    """Set when the task ends."""
    stashes: list[str] = []
    """The commits of the stash entries that the task's commands made."""
    skipped_target: str = ""
    """For an undo that skipped uncertain changes: the id of the record that it reverted."""
    refused_paths: list[bytes] = []
    """For an undo: the paths that it left, because someone else had changed them."""
    likely_task_paths: set[bytes] = set()
    """The paths that had an uncertain change while a tool call ran an unknown program."""
    committed_files: dict[bytes, CommittedFile] = {}
    ignored_outputs: set[bytes] = set()
    """The ignored files that commands named and wrote. They have no transitions."""
    private_directories: dict[bytes, int] = {}
    """The permissions of the private directories that contained the files which it deleted."""

    @property
    def certain_transitions(self) -> dict[bytes, list[FileTransition]]:
        """The transitions that are the task's on evidence."""
        changes = {}
        for path, transitions in self.transitions.items():
            if certain := [transition for transition in transitions if not transition.is_uncertain]:
                changes[path] = certain
        return changes

    @property
    def committable_transitions(self) -> dict[bytes, list[FileTransition]]:
        """`certain_transitions`, and an empty transition for each file that the task committed and then reverted."""
        return self.certain_transitions | {
            path: [FileTransition(file.initial_version, file.initial_version)]
            for path, file in self.committed_files.items()
            if path not in self.transitions
        }

    @property
    def uncertain_paths(self) -> list[bytes]:
        """The sorted paths that have a transition of unknown authorship."""
        return sorted(
            path
            for path, transitions in self.transitions.items()
            if any(transition.is_uncertain for transition in transitions)
        )

    def add_transition(self, path: bytes, transition: FileTransition) -> None:
        """Append `transition` to those of `path`, and drop the ones that no longer have an effect."""
        transitions = self.transitions.pop(path, [])
        if transitions and transition.before == transitions[0].before and not transition.is_uncertain:
            transitions = []  # someone else has reverted them
        if transitions:
            previous = transitions[-1]
            if previous.after == transition.before and previous.is_uncertain == transition.is_uncertain:
                transition = FileTransition(transitions.pop().before, transition.after, transition.is_uncertain)
        if transition.before != transition.after:
            transitions.append(transition)
        if transitions and not (is_contiguous(transitions) and transitions[0].before == transitions[-1].after):
            self.transitions[path] = transitions

    def add_private_directories(self, modes: Mapping[bytes, int]) -> None:
        """Keep those of the directories' `modes` that an undo of this record's deletions needs."""
        if modes:
            deleted_paths = (path for path, transitions in self.transitions.items() if not transitions[-1].after)
            parents = {parent for path in deleted_paths for parent in iter_parents(path) if parent in modes}
            self.private_directories = {parent: modes[parent] for parent in parents} | self.private_directories

    def add_committed_file(self, path: bytes, current: FileVersion | None, old_entry: str, new_entry: str) -> None:
        """Record a commit of `path`, whose working file is now `current`, unless someone else has changed that."""
        transitions = self.transitions.get(path, [FileTransition(None, None)])
        initial_version = transitions[0].before
        if transitions != [FileTransition(initial_version, current)] or not is_stored(initial_version):
            return
        if current and not new_entry:  # as after `git rm --cached`
            return
        if (earlier := self.committed_files.get(path)) and earlier.new_entry == old_entry:
            initial_version, old_entry = earlier.initial_version, earlier.old_entry
        self.committed_files[path] = CommittedFile(initial_version, old_entry, new_entry)

    def iter_versions(self) -> Iterator[FileVersion | None]:
        """Yield every version whose content the record needs."""
        yield from (file.initial_version for file in self.committed_files.values())
        for transitions in self.transitions.values():
            for transition in transitions:
                yield transition.before
                yield transition.after


def combine_records(records: Sequence[JournalRecord]) -> JournalRecord:
    """Return a new record with the transitions and the private directories of `records`, which are oldest first."""
    combined = JournalRecord("")
    for record in records:
        combined.private_directories = record.private_directories | combined.private_directories
        for path, transitions in record.transitions.items():
            for transition in transitions:
                combined.add_transition(path, transition)
    return combined


def is_contiguous(transitions: Sequence[FileTransition]) -> bool:
    """Return whether each of `transitions` starts from the result of the previous one."""
    return all(earlier.after == later.before for earlier, later in pairwise(transitions))
