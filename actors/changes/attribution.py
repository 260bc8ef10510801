"""Compares a task's record with the whole tree, to tell its changes from everyone else's."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct, field

from yak.actors.changes.authorship.timing import get_change_time
from yak.actors.changes.diffs.patches import format_path_note
from yak.actors.changes.file_listing import format_path, list_directory
from yak.actors.changes.git.git_state import list_stashed_paths, list_stashes
from yak.actors.changes.records import JournalRecord, combine_records, is_contiguous
from yak.actors.changes.snapshots import Snapshot, SnapshotStore


class InitialTree(Struct):
    """The tree as it was when a task first wrote or ran a check."""

    files: Snapshot
    time_ns: int = field(name="time")
    """By the file system's clock."""
    recent_paths: set[bytes] = set()
    """The paths that someone else had written in the task's turn, shortly before `time_ns`."""


class Attribution(Struct):
    """Who changed what since a task first wrote or ran a check. Each list of paths is sorted."""

    task_paths: list[str] = []
    """Changed by the task's tool calls, on evidence."""
    uncertain: list[str] = []
    """Changed during a command or check, with no evidence of the author."""
    earlier_uncertain: list[str] = []
    """The uncertain paths of the earlier rounds of the task's work request."""
    likely_task_paths: list[str] = []
    """The uncertain paths that changed during a tool call that ran an unknown program, such as a codemod."""
    changed_by_others: list[str] = []
    overwritten: list[str] = []
    """The task's paths that were changed again without evidence that the task did it."""
    written_by_checks: list[str] = []
    """Changed by checks and by no tool call."""
    warnings: list[str] = []
    """Sentences about the user's own work that the task displaced."""

    @property
    def foreign_paths(self) -> set[str]:
        """The paths that someone else has changed, or may have."""
        return {*self.changed_by_others, *self.uncertain, *self.earlier_uncertain, *self.overwritten}


def find_paths_changed_by_others(
    snapshots: SnapshotStore, directory: Path, record: JournalRecord, initial: InitialTree
) -> list[bytes]:
    """Return the sorted paths whose change since `initial` the transitions of `record` do not explain."""
    versions = snapshots.capture_differences(initial.files, list_directory(directory).paths)
    versions |= snapshots.capture_versions(record.transitions.keys() - versions.keys())
    changed_paths = []
    for path, current in versions.items():
        if transitions := record.transitions.get(path):
            first_version = initial.files.get(path, transitions[0].before)
            is_explained = (
                first_version == transitions[0].before
                and is_contiguous(transitions)
                and transitions[-1].after == current
            )
        elif path in initial.files:
            is_explained = initial.files[path] == current
        else:  # an older file was ignored then
            is_explained = current is None or get_change_time(snapshots.root, path) < initial.time_ns
        if not is_explained:
            changed_paths.append(path)
    return sorted(changed_paths)


def build_attribution(
    snapshots: SnapshotStore,
    directory: Path,
    record: JournalRecord,
    changed_by_others: list[bytes],
    earlier_records: list[JournalRecord],
) -> Attribution:
    """Return the attribution of `record`, which follows the `earlier_records` of its work request."""
    likely_task_paths = {
        path
        for round_record in (*earlier_records, record)
        for path in round_record.likely_task_paths.intersection(round_record.uncertain_paths)
    }
    certain_transitions = record.certain_transitions
    task_paths = certain_transitions.keys() - record.check_paths.keys()
    check_paths = certain_transitions.keys() - task_paths
    warnings = describe_stashes(directory, record)
    rewritten_paths = [path for path in check_paths if certain_transitions[path][0].before]
    for command in sorted({record.check_paths[path] for path in rewritten_paths}):
        paths = [path for path in rewritten_paths if record.check_paths[path] == command]
        warnings += format_path_note(f"The check `{command}` rewrote these files, and undo restores them", paths)
    return Attribution(
        task_paths=sorted(map(os.fsdecode, task_paths)),
        uncertain=_format_paths(record.uncertain_paths),
        earlier_uncertain=_format_paths({path for earlier in earlier_records for path in earlier.uncertain_paths}),
        likely_task_paths=_format_paths(likely_task_paths),
        changed_by_others=_format_paths(changed_by_others),
        overwritten=_format_paths(_find_overwritten_paths(snapshots, [*earlier_records, record], task_paths)),
        written_by_checks=_format_paths(check_paths),
        warnings=warnings,
    )


def _find_overwritten_paths(
    snapshots: SnapshotStore, records: list[JournalRecord], task_paths: set[bytes]
) -> list[bytes]:
    """Return the paths that `records` wrote and someone else then changed. `task_paths` are those of the last record.

    A path of an earlier record that is back at its first version, as after an undo, does not count.
    """
    changes = combine_rounds(records).certain_transitions
    paths = {path for record in records for path in record.certain_transitions.keys() - record.check_paths.keys()}
    paths.intersection_update(changes)
    current = snapshots.capture_versions(paths)
    return [
        path
        for path in paths
        if (not is_contiguous(changes[path]) or changes[path][-1].after != current.get(path))
        and (path in task_paths or changes[path][0].before != current.get(path))
    ]


def combine_rounds(records: list[JournalRecord]) -> JournalRecord:
    """Return one record with the transitions of `records`, which are the rounds of a work request, oldest first."""
    return records[0] if len(records) == 1 else combine_records(records)


def describe_stashes(directory: Path, record: JournalRecord) -> list[str]:
    """Return a sentence for each stash entry that the task made and has not popped."""
    sentences = []
    if record.stashes:
        for index, stash in enumerate(list_stashes(directory)):
            if stash in record.stashes:
                command = f"git stash pop stash@{{{index}}}"
                sentence = f"This task stashed uncommitted edits and has not restored them. `{command}` restores"
                sentences += format_path_note(sentence, list_stashed_paths(directory, stash))
    return sentences


def _format_paths(paths: Iterable[bytes]) -> list[str]:
    return [format_path(path) for path in sorted(paths)]
