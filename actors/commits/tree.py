"""Applies the journal's transitions of one task to the tree of a commit."""

import os
import stat
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from yak.actors.changes.diffs.patches import format_path_note
from yak.actors.changes.file_listing import iter_parents
from yak.actors.changes.records import Changes, JournalRecord
from yak.actors.changes.snapshots import MAX_FILE_BYTES, FileVersion, Snapshot, SnapshotStore, is_stored
from yak.actors.commits.merging import EntryMerger, MergeConflictError
from yak.actors.commits.repository import Entries, TreeEntry, UserRepository
from yak.actors.policy.paths.regenerable import is_regenerable
from yak.actors.redaction.credentials import is_credential
from yak.wire.errors import ErrorCode, YakError
from yak.wire.system.git_listing import select_ignored_paths

UNTRACKED_CREDENTIALS_NOTE = "Credential files that Git does not track are not committed"
_SUBMODULE_MODE = "160000"


class TaskChanges(NamedTuple):
    """A task's record in a journal, and where its content is."""

    record: JournalRecord
    snapshots: SnapshotStore
    top_level: Path
    """The top level of the working tree in which the task ran."""

    @property
    def prefix(self) -> bytes:
        """The path from `top_level` to the directory that the record's paths are relative to."""
        return self.snapshots.root.removeprefix(os.fsencode(os.path.realpath(self.top_level)) + b"/")


class TreePlan(NamedTuple):
    """The tree of a new commit."""

    parent: str
    parent_index: Path
    parent_entries: Entries
    updates: Entries
    """The entries that differ from the parent's."""
    omissions: dict[str, Collection[bytes]]
    """The changed paths that the tree omits, by the sentence that gives the reason."""


def plan_tree(repository: UserRepository, source: TaskChanges, parent: str) -> TreePlan:
    """Return the tree of `parent` with the certain changes of `source`. Raise `YakError` if they do not apply."""
    parent_index = repository.create_index(parent)
    parent_entries = repository.read_index(parent_index)
    changes, omissions = _select_changes(source, parent_entries)
    merger = EntryMerger(repository, source.snapshots.blobs)
    start_entries = parent_entries | _find_replaced_entries(repository, source, parent_entries, parent_index)
    entries = {path: start_entries.get(path) for path in changes}
    conflicting_paths = set()
    for index in range(max(map(len, changes.values()), default=0)):
        transitions = {path: changes[path][index] for path in changes if index < len(changes[path])}
        before = {path: parent_entries.get(path) for path in transitions}
        if index or not all(_is_same_file(before[path], t.before) for path, t in transitions.items()):
            versions = {path: t.before for path, t in transitions.items()}
            before = _hash_versions(repository, source, versions, parent_index)
        after = _hash_versions(repository, source, {path: t.after for path, t in transitions.items()}, parent_index)
        for path, transition in transitions.items():
            ours = entries[path]
            base = before[path]
            if ours and base and transition.before and ours.object_id == transition.before.blob:
                base = base._replace(object_id=ours.object_id)  # committed before its line endings were normalised
            try:
                entries[path] = merger.merge_entries(path, ours, base, after[path])
            except MergeConflictError:
                conflicting_paths.add(path)
    updates = {path: entry for path, entry in entries.items() if entry != parent_entries.get(path)}
    conflicting_paths |= _find_moved_untracked_files(changes, start_entries) & updates.keys()
    conflicting_paths |= find_obstructed_paths(parent_entries, updates)
    refuse_paths(
        "The task's change depends on edits that the branch lacks, or conflicts with the branch's commits, in",
        conflicting_paths,
        "Commit the earlier edits first, or choose the hunks with `git add --patch`.",
    )
    return TreePlan(parent, parent_index, parent_entries, updates, omissions)


def find_obstructed_paths(entries: Entries, updates: Entries) -> set[bytes]:
    """Return the paths that `updates` adds to `entries` where another file is, or needs, a directory."""
    added_paths = {path for path, entry in updates.items() if entry and not entries.get(path)}
    if not added_paths:
        return set()
    paths = {path for path, entry in (entries | updates).items() if entry}
    directories = {parent for path in paths for parent in iter_parents(path)}
    return {path for path in added_paths if path in directories or not paths.isdisjoint(iter_parents(path))}


def refuse_paths(sentence: str, paths: Collection[bytes], advice: str) -> None:
    """Raise a `CONFLICT` with `sentence`, `paths` and `advice`, unless `paths` is empty."""
    if paths:
        raise YakError(ErrorCode.CONFLICT, f"Nothing was committed. {format_path_note(sentence, paths)[0]} {advice}")


def _select_changes(source: TaskChanges, parent_entries: Entries) -> tuple[Changes, dict[str, Collection[bytes]]]:
    """Return the changes to commit by path from the top level, and the other paths by reason."""
    prefix = source.prefix
    changes = {prefix + path: transitions for path, transitions in source.record.committable_transitions.items()}
    new_paths = changes.keys() - parent_entries.keys()
    nested_paths = {path for path in new_paths if _is_in_nested_repository(source.top_level, path, parent_entries)}
    new_paths -= nested_paths
    absent_paths = {path for path in new_paths if not changes[path][-1].after}
    new_paths -= absent_paths
    credential_paths = {path for path in new_paths if is_credential(os.fsdecode(path))}
    names = [os.fsdecode(path) for path in new_paths - credential_paths]
    ignored_paths = set(map(os.fsencode, select_ignored_paths(source.top_level, names)))
    for path in nested_paths | credential_paths | ignored_paths:
        del changes[path]
    refuse_paths(
        f"The journal lacks the content of what is unreadable or over {MAX_FILE_BYTES >> 20} MiB",
        [
            path
            for path, transitions in changes.items()
            if not all(is_stored(t.after) and (is_stored(t.before) or path in absent_paths) for t in transitions)
        ],
        "Commit this task with Git.",
    )
    ignored_paths |= _list_ignored_outputs(source).difference(changes, parent_entries, credential_paths)
    uncertain_paths = [prefix + path for path in source.record.uncertain_paths]
    return changes, {
        "Not committed, since the author of the change is unknown": uncertain_paths,
        UNTRACKED_CREDENTIALS_NOTE: credential_paths,
        "Ignored files are not committed": ignored_paths,
        "Files of a submodule or a nested repository are not committed": nested_paths,
    }


def _list_ignored_outputs(source: TaskChanges) -> set[bytes]:
    """Return the ignored files that the task's commands wrote and left, except build output, caches and logs."""
    prefix = source.prefix
    files = {prefix + path: source.top_level / os.fsdecode(prefix + path) for path in source.record.ignored_outputs}
    return {path for path, file in files.items() if file.exists() and not is_regenerable(file, source.top_level)}


def _find_replaced_entries(
    repository: UserRepository, source: TaskChanges, parent_entries: Entries, parent_index: Path
) -> Entries:
    """Return the entries that the task's own commits replaced in the parent. Its whole change applies to those.

    A file that had someone else's edits at the start is omitted, since the branch would lose them.
    """
    prefix = source.prefix
    files = {
        prefix + path: file
        for path, file in source.record.committed_files.items()
        if _parse_entry(file.new_entry) == parent_entries.get(prefix + path)
    }
    if not files:
        return {}
    versions = {path: file.initial_version for path, file in files.items()}
    entries = _hash_versions(repository, source, versions, parent_index)
    return {path: entry for path, entry in entries.items() if entry == _parse_entry(files[path].old_entry)}


def _parse_entry(text: str) -> TreeEntry | None:
    return TreeEntry(*text.split()) if text else None


def _is_in_nested_repository(top_level: Path, path: bytes, parent_entries: Entries) -> bool:
    for parent in iter_parents(path):
        entry = parent_entries.get(parent)
        if (entry and entry.mode == _SUBMODULE_MODE) or (top_level / os.fsdecode(parent) / ".git").exists():
            return True
    return False


def _find_moved_untracked_files(changes: Changes, parent_entries: Entries) -> set[bytes]:
    """Return the new paths of the files that the task only renamed, and whose content someone else has to commit."""
    removed_blobs = {
        before.blob
        for path, transitions in changes.items()
        if (before := transitions[0].before)
        and before.size
        and not transitions[-1].after
        and not parent_entries.get(path)
    }
    return {
        path
        for path, transitions in changes.items()
        if (after := transitions[-1].after) and after.blob in removed_blobs
    }


def _is_same_file(entry: TreeEntry | None, version: FileVersion | None) -> bool:
    """Return whether both are absent, or are regular files with the same content and executable bit."""
    if not (entry and version):
        return not (entry or version)
    mode = "100755" if version.mode & stat.S_IXUSR else "100644"
    return stat.S_ISREG(version.mode) and entry == TreeEntry(mode, version.blob)


def _hash_versions(repository: UserRepository, source: TaskChanges, versions: Snapshot, parent_index: Path) -> Entries:
    """Return the entries that `git add` would make of `versions`, with the working tree's attributes."""
    directory = repository.allocate_path()
    files = {path: version for path, version in versions.items() if version and version.blob}
    for parent in {b"", *(parent for path in files for parent in iter_parents(path))}:
        (directory / os.fsdecode(parent)).mkdir(parents=True, exist_ok=True)
        attributes_path = os.path.join(parent, b".gitattributes")
        original = source.top_level / os.fsdecode(attributes_path)
        if attributes_path not in versions and original.is_file():
            original.copy(directory / os.fsdecode(attributes_path))
    for (path, version), content in zip(files.items(), source.snapshots.read_contents(files.values()), strict=True):
        file = directory / os.fsdecode(path)
        if stat.S_ISLNK(version.mode):
            file.symlink_to(os.fsdecode(content))
        else:
            with file.open("xb") as writer:
                writer.write(content)
            file.chmod(0o700 if version.mode & stat.S_IXUSR else 0o600)
    return dict.fromkeys(versions) | repository.hash_files(directory, files, parent_index)
