"""Keeps the workspace's files consistent with a commit on its current branch."""

from msgspec.structs import replace

from yak.actors.changes.diffs.patches import format_path_note
from yak.actors.changes.journal import ChangeJournal
from yak.actors.changes.records import FileTransition
from yak.actors.changes.snapshots import FileVersion, SnapshotStore
from yak.actors.commits.repository import TreeEntry, UserRepository
from yak.actors.commits.tree import TaskChanges, TreePlan, refuse_paths
from yak.actors.worktrees.merge import plan_merge
from yak.wire.errors import YakError
from yak.wire.ids import generate_id


class WorkingTreeUpdater:
    """Writes to the workspace through its `journal`. `snapshots` has its files, and shares the blobs of `source`."""

    def __init__(
        self, repository: UserRepository, source: TaskChanges, journal: ChangeJournal, snapshots: SnapshotStore
    ) -> None:
        self._repository = repository
        self._source = source
        self._journal = journal
        self._snapshots = snapshots
        self._is_from_worktree = source.snapshots.root != snapshots.root

    def check_plan(self, plan: TreePlan) -> None:
        """Raise `YakError` unless the workspace has the changes of `plan`, or can take them from a worktree."""
        if self._is_from_worktree:
            self._merge_worktree(plan)
            return
        changes = self._source.record.committable_transitions
        prefix = self._source.prefix
        current = self._snapshots.capture_versions(path.removeprefix(prefix) for path in plan.updates)
        changed_paths = [prefix + path for path in current if current[path] != changes[path][-1].after]
        entries = self._repository.hash_files(self._repository.root, changed_paths, plan.parent_index)
        refuse_paths(
            "The task's change was reverted, stashed or left on another branch, and is no longer in",
            [
                path
                for path, entry in entries.items()
                if entry == plan.parent_entries.get(path)
                or current[path.removeprefix(prefix)] == changes[path.removeprefix(prefix)][0].before
            ],
            "Restore it, or commit it to a new branch with --branch.",
        )

    def apply_plan(self, plan: TreePlan, final_plan: TreePlan) -> list[str]:
        """Write a worktree's changes, and those of the hooks that led to `final_plan`. Return notes for the user.

        Both belong to the task's checkpoint in the workspace, so one undo reverts them.
        """
        record = self._source.record
        checkpoint_id = record.id
        if self._is_from_worktree:
            if self._journal.get_record(checkpoint_id).end_time_ns:
                checkpoint_id = generate_id()  # an id that is in use would write nothing
            self._journal.apply_changes(checkpoint_id, record.label, self._snapshots, self._merge_worktree(plan))
        planned_entries = plan.parent_entries | plan.updates
        final_entries = plan.parent_entries | final_plan.updates
        transitions: dict[bytes, FileTransition] = {}
        skipped_paths = []
        for path in plan.updates.keys() | final_plan.updates.keys():
            before = planned_entries.get(path)
            after = final_entries.get(path)
            if before != after and path.startswith(self._source.prefix):
                try:
                    transitions |= self._merge_hook_change(path, before, after)
                except YakError:
                    skipped_paths.append(path)
        if transitions and self._journal.get_record(checkpoint_id).end_time_ns:
            self._journal.extend_checkpoint(checkpoint_id, self._snapshots, transitions)
        elif transitions:
            self._journal.apply_changes(checkpoint_id, record.label, self._snapshots, transitions)
        return format_path_note("Your edits overlap the hook's changes, so your files lack those in", skipped_paths)

    def _merge_hook_change(
        self, path: bytes, before: TreeEntry | None, after: TreeEntry | None
    ) -> dict[bytes, FileTransition]:
        """Return the transition of the workspace's file for a hook's change. Raise `YakError` at a conflict."""
        relative_path = path.removeprefix(self._source.prefix)
        old_version = self._store_version(path, before)
        new_version = self._store_version(path, after)
        current = self._snapshots.capture_versions([relative_path]).get(relative_path)
        if current and old_version and new_version and before and after and before.mode == after.mode:
            # An entry has only the executable bit of the file's permissions.
            old_version = replace(old_version, mode=current.mode)
            new_version = replace(new_version, mode=current.mode)
        changes = {relative_path: FileTransition(old_version, new_version)}
        if current == new_version and not self._is_from_worktree:
            return changes  # the hook has run in the workspace
        return self._merge_changes(changes)

    def _merge_worktree(self, plan: TreePlan) -> dict[bytes, FileTransition]:
        changes = self._source.record.certain_transitions
        return self._merge_changes(
            {path: FileTransition(changes[path][0].before, changes[path][-1].after) for path in plan.updates}
        )

    def _merge_changes(self, transitions: dict[bytes, FileTransition]) -> dict[bytes, FileTransition]:
        return plan_merge(self._snapshots, self._source.snapshots, transitions)

    def _store_version(self, path: bytes, entry: TreeEntry | None) -> FileVersion | None:
        if not entry:
            return None
        return self._snapshots.store_content(self._repository.read_blob(entry, smudge_as=path), int(entry.mode, 8))
