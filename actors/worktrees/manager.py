"""Creates, lists, applies and discards an agent's worktrees."""

import logging
import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct, field, structs

from yak.actors.changes.diffs.patches import ChangeSet, build_change_set, format_path_note
from yak.actors.changes.file_listing import format_path, list_directory
from yak.actors.changes.git.repository import get_git_directories, query_git
from yak.actors.changes.git.status import read_status
from yak.actors.changes.journal import ChangeJournal
from yak.actors.changes.serialization import load_msgpack, save_msgpack
from yak.actors.changes.snapshots import SnapshotStore
from yak.actors.worktrees.changes import WorktreeBaseline, WorktreeChanges, find_worktree_changes
from yak.actors.worktrees.commits import list_committed_paths, list_loose_commits
from yak.actors.worktrees.git_worktree import (
    add_worktree,
    register_existing_tree,
    register_tree_path,
    resolve_start_commit,
    unregister_worktree,
)
from yak.actors.worktrees.merge import plan_merge
from yak.actors.worktrees.refs import (
    disable_ref_export,
    is_exporting_refs,
    isolate_refs,
    list_private_stash,
    release_private_branch,
    sync_refs,
)
from yak.wire.errors import ErrorCode, YakError
from yak.wire.ids import generate_id
from yak.wire.models.worktrees import DISCARD_CONFIRMATION_HINT, ApplyResult, WorktreeInfo
from yak.wire.state.files import delete_directory
from yak.wire.system.git_branches import find_commit
from yak.wire.system.git_worktrees import find_outdated_registration, has_lost_registration

log = logging.getLogger(__name__)

STANDING_WORKTREE = "standing"
"""The worktree that the tasks of an agent added with `--worktree` share."""
APPLY_LABEL_PREFIX = "Apply the worktree "
"""With a worktree's name, the label of the checkpoint that applies it."""
_NOT_APPLIED = "Ignored files that commands wrote are not applied"
_PENDING_FILE = "pending-apply"
_REMOVED_PREFIX = ".removed-"


class _PendingApply(Struct):
    """The cleanup that a worktree needs once its changes are in the workspace. It is saved before the first write."""

    checkpoint: str
    """The apply took place if the workspace's journal has this checkpoint. Empty if no file had to change."""
    kept_as: str = ""
    next_baseline: WorktreeBaseline | None = field(default=None, name="next_base")
    """None if the worktree is to be removed."""


class WorktreeManager:
    """The worktrees of `workspace`, stored in `state_directory`.

    Methods block, and raise `YakError` on failure. A `journal` parameter is that of the worktree's own tasks.
    """

    def __init__(self, state_directory: Path, workspace: Path) -> None:
        self._state_directory = state_directory
        self._workspace = workspace
        self._locks: dict[str, threading.RLock] = {}
        self._copied_names: set[str] = set()
        """The worktrees that this process has copied from the workspace, and that have no baseline yet."""

    def get_path(self, name: str) -> Path:
        """Return the working directory of the worktree `name`, whether or not it exists."""
        return self._state_directory / name / "tree"

    def create_worktree(self, name: str, base_ref: str = "", *, exports_refs: bool = True) -> bool:
        """Create the worktree `name`, from `base_ref` or else from the workspace's files. Return False if it exists.

        Until `record_baseline` it is incomplete, and the next call creates it again.
        """
        with self._lock_worktree(name):
            # If recovery failed, the pending removal must not take the work of the task that starts now.
            (self._state_directory / name / _PENDING_FILE).unlink(missing_ok=True)
            is_new = not self._is_ready(name)
            if is_new:
                commit = resolve_start_commit(self._workspace, base_ref)
                self._remove_worktree(name)
                try:
                    add_worktree(self._workspace, self.get_path(name), commit, is_clean=bool(base_ref))
                except OSError:
                    self._remove_worktree(name)  # it may occupy the last free space
                    raise
                self._copied_names.discard(name)
                if not base_ref:
                    self._copied_names.add(name)
            self._restore_registration(name)
            isolate_refs(self._workspace, self.get_path(name))
            if not exports_refs:
                disable_ref_export(self.get_path(name))
            sync_refs(self._workspace, self.get_path(name))
            return is_new

    def sync_refs(self, name: str, *, only_if_exporting: bool = False) -> None:
        """Exchange branches and tags with the workspace. A failure is logged, and the next call makes up for it."""
        try:
            with self._lock_worktree(name):
                self._restore_registration(name)
                if only_if_exporting and not is_exporting_refs(self.get_path(name)):
                    return
                release_private_branch(self.get_path(name))
                sync_refs(self._workspace, self.get_path(name))
        except YakError as error:
            log.warning("The refs of the worktree %s were not synchronised: %s", name, error.message)

    def recover_worktrees(self, workspace_journal: ChangeJournal) -> list[str]:
        """Finish or abandon each apply and removal that a kill interrupted. Return the names of those worktrees."""
        names = []
        for directory in sorted(self._state_directory.glob("*/")):
            name = directory.name.removeprefix(_REMOVED_PREFIX)
            try:
                with self._lock_worktree(name):
                    if name != directory.name:
                        self._finish_removal(name)
                        names.append(name)
                    elif self._finish_apply(name, workspace_journal):
                        names.append(name)
            except YakError as error:
                log.warning("The worktree %s was not recovered: %s", name, error.message)
        return names

    def record_baseline(self, name: str) -> None:
        """Save the worktree's current files as the baseline that `diff` and `apply` start from."""
        with self._lock_worktree(name):
            directory = self.get_path(name)
            os.utime(directory.parent)
            start_ns = directory.parent.stat().st_ctime_ns
            files = self._open_snapshots(name, directory).capture_versions(list_directory(directory).paths)
            commit = query_git(directory, "rev-parse", "HEAD")
            baseline = WorktreeBaseline(id=generate_id(), start_ns=start_ns, commit=commit, files=files)
            if name in self._copied_names:
                self._copied_names.remove(name)
                status = read_status(directory, with_untracked=True)
                baseline.uncommitted_paths = {path.rstrip(b"/") for path in (*status.changed, *status.untracked)}
            save_msgpack(self._get_baseline_path(name), baseline)

    def get_start_commit(self, name: str) -> str:
        """Return the commit of the worktree's baseline; empty if it has none."""
        baseline = load_msgpack(self._get_baseline_path(name), WorktreeBaseline)
        return baseline.commit if baseline else ""

    def list_committed_user_files(self, name: str) -> list[str]:
        """Return the files that were copied with uncommitted work, and that a commit made in the worktree includes."""
        with self._lock_worktree(name):
            baseline = load_msgpack(self._get_baseline_path(name), WorktreeBaseline)
            return list_committed_paths(self.get_path(name), baseline.uncommitted_paths) if baseline else []

    def remove_if_unchanged(self, name: str, journal: ChangeJournal) -> bool:
        """Remove the worktree unless it holds work or its HEAD has moved. Return whether it was removed."""
        with self._lock_worktree(name):
            if self._is_ready(name):
                head = query_git(self.get_path(name), "rev-parse", "--revs-only", "HEAD")
                if head != self.get_start_commit(name) or self.get_info(name, journal).has_work:
                    return False
            self._remove_worktree(name)
            return True

    def list_names(self) -> list[str]:
        """Return the sorted names of the worktrees."""
        return sorted(directory.name for directory in self._state_directory.glob("[!.]*/"))

    def resolve_name(self, query: str) -> str:
        """Return the worktree that `query`, a name or a task id, stands for. An empty `query` matches the only one."""
        names = self.list_names()
        query = query.lower()
        if not names:
            raise YakError(ErrorCode.NOT_FOUND, "This agent has no worktree. `yakctl run --worktree TEXT` makes one.")
        matches = [
            name for name in names if query in ("", name) or (name != STANDING_WORKTREE and query.endswith(name))
        ]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise YakError(ErrorCode.INVALID_PARAMS, f"Name one of the worktrees: {', '.join(names)}.")
        raise YakError(ErrorCode.NOT_FOUND, f"There is no worktree {query!r}. Name one of: {', '.join(names)}.")

    def get_info(self, name: str, journal: ChangeJournal) -> WorktreeInfo:
        """Return a summary of the worktree's unapplied work. An error is reported in its `problem` field."""
        try:
            with self._lock_worktree(name):
                baseline, changes = self._find_changes(name, journal, is_dry_run=True)
                commits, stashes = self._list_unreferenced(name, baseline)
            return WorktreeInfo(
                name=name,
                path=str(self.get_path(name)),
                changed_files=len(changes.transitions),
                ignored_files=len(changes.ignored_paths),
                commits=commits,
                stashes=stashes,
            )
        except YakError as error:
            return WorktreeInfo(name, str(self.get_path(name)), problem=error.message)

    def diff_worktree(self, name: str, journal: ChangeJournal) -> ChangeSet:
        """Return the worktree's changes since its baseline."""
        with self._lock_worktree(name):
            _, changes = self._find_changes(name, journal)
            transitions = {path: [transition] for path, transition in changes.transitions.items()}
            change_set = build_change_set(self._open_snapshots(name, self.get_path(name)), transitions)
            change_set.notes += format_path_note(_NOT_APPLIED, changes.ignored_paths)
            return change_set

    def apply_worktree(self, name: str, journal: ChangeJournal, workspace_journal: ChangeJournal) -> ApplyResult:
        """Merge the worktree's changes into the workspace, atomically. Remove it unless it holds other work."""
        with self._lock_worktree(name):
            self._finish_apply(name, workspace_journal)
            baseline, changes = self._find_changes(name, journal)
            tree = self.get_path(name)
            head = query_git(tree, "rev-parse", "--revs-only", "HEAD")
            commits, stashes = self._list_unreferenced(name, baseline)
            target = self._open_snapshots(name, self._workspace)
            transitions = plan_merge(target, self._open_snapshots(name, tree), changes.transitions)
            result = ApplyResult(
                name=name,
                files=[format_path(path) for path in sorted(transitions)],
                checkpoint=generate_id() if transitions else "",
                commit=head if head != baseline.commit else "",
                left=[format_path(path) for path in sorted(changes.ignored_paths)],
                # HEAD's commits are in the files, unless the files no longer differ.
                left_commits=[commit for commit in commits if commit != head or not changes.transitions],
                left_stashes=stashes,
                committed_user_files=self.list_committed_user_files(name),
            )
            pending = _PendingApply(result.checkpoint)
            if result.left or result.left_commits or result.left_stashes:
                # The next task in `standing` must start from the workspace as it is then.
                result.kept_as = generate_id()[-8:] if name == STANDING_WORKTREE else name
                commit = head if head and head not in result.left_commits else baseline.commit
                files = baseline.files | {path: transition.after for path, transition in changes.transitions.items()}
                pending = _PendingApply(
                    result.checkpoint, result.kept_as, structs.replace(baseline, commit=commit, files=files)
                )
            save_msgpack(self._state_directory / name / _PENDING_FILE, pending)
            try:
                if transitions:
                    workspace_journal.apply_changes(result.checkpoint, APPLY_LABEL_PREFIX + name, target, transitions)
            except YakError as error:
                if self._finish_apply(name, workspace_journal):
                    return result
                cause = error.__cause__ or error.message.removesuffix(".")
                if error.error_code is ErrorCode.CONFLICT:
                    cause = "a file changed meanwhile"
                raise YakError(ErrorCode.WORK_FAILED, f"Nothing was applied: {cause}. Try again.") from error
            self._finish_apply(name, workspace_journal)
            return result

    def discard_worktree(self, name: str, journal: ChangeJournal, *, confirmed: bool) -> None:
        """Remove the worktree. Unless `confirmed`, raise `YakError` if it has unapplied work."""
        with self._lock_worktree(name):
            if not confirmed and self._is_ready(name):
                info = self.get_info(name, journal)
                if info.has_work:
                    message = f"The worktree {name} has work that was not applied ({info.summary})."
                    raise YakError(ErrorCode.CONFLICT, f"{message} {DISCARD_CONFIRMATION_HINT}")
            if self._is_ready(name):
                self.sync_refs(name, only_if_exporting=True)
            self._remove_worktree(name)

    @contextmanager
    def _lock_worktree(self, name: str) -> Iterator[None]:
        with self._locks.setdefault(name, threading.RLock()):
            try:
                yield
            except (OSError, subprocess.TimeoutExpired) as error:
                raise YakError(ErrorCode.WORK_FAILED, f"The worktree {name} can't be used: {error}") from error

    def _restore_registration(self, name: str) -> None:
        """Register the worktree again after a move of the state directory, or a new clone at the same path."""
        if git_directory := find_outdated_registration(self.get_path(name)):
            register_tree_path(git_directory, self.get_path(name))
        if not has_lost_registration(self.get_path(name)):
            return
        if baseline := load_msgpack(self._get_baseline_path(name), WorktreeBaseline):
            commit = find_commit(self._workspace, baseline.commit) or resolve_start_commit(self._workspace, "")
            save_msgpack(self._get_baseline_path(name), structs.replace(baseline, commit=commit))
            register_existing_tree(self._workspace, self.get_path(name), commit)

    def _find_changes(
        self, name: str, journal: ChangeJournal, *, is_dry_run: bool = False
    ) -> tuple[WorktreeBaseline, WorktreeChanges]:
        self._restore_registration(name)
        if not (self._is_ready(name) and (baseline := load_msgpack(self._get_baseline_path(name), WorktreeBaseline))):
            raise YakError(ErrorCode.NOT_FOUND, f"The worktree {name} is not set up, and holds no work.")
        directory = self.get_path(name)
        snapshots = self._open_snapshots(name, directory, is_dry_run=is_dry_run)
        return baseline, find_worktree_changes(snapshots, directory, baseline, journal, self._workspace)

    def _list_unreferenced(self, name: str, baseline: WorktreeBaseline) -> tuple[list[str], list[str]]:
        """Publish the worktree's branches, and return the commits and the stash entries that only it still holds."""
        tree = self.get_path(name)
        sync_refs(self._workspace, tree)
        return list_loose_commits(self._workspace, tree, baseline.commit), list_private_stash(tree)

    def _finish_apply(self, name: str, workspace_journal: ChangeJournal) -> bool:
        """Remove or rebase the worktree if a pending apply took place, and return whether one did. Idempotent."""
        pending = load_msgpack(self._state_directory / name / _PENDING_FILE, _PendingApply)
        if pending is None:
            return False
        if pending.checkpoint and not _has_checkpoint(workspace_journal, pending.checkpoint):
            (self._state_directory / name / _PENDING_FILE).unlink()
            return False
        if pending.next_baseline is None:
            self._remove_worktree(name)
            return True
        save_msgpack(self._get_baseline_path(name), pending.next_baseline)
        (self._state_directory / name).rename(self._state_directory / pending.kept_as)
        kept_tree = self.get_path(pending.kept_as)
        register_tree_path(get_git_directories(kept_tree).per_worktree, kept_tree)
        (self._state_directory / pending.kept_as / _PENDING_FILE).unlink()
        return True

    def _remove_worktree(self, name: str) -> None:
        """Remove the worktree by one rename, so that a kill never leaves a part of it under its name."""
        self._finish_removal(name)
        if (self._state_directory / name).exists():
            (self._state_directory / name).rename(self._state_directory / f"{_REMOVED_PREFIX}{name}")
            self._finish_removal(name)

    def _finish_removal(self, name: str) -> None:
        if (directory := self._state_directory / f"{_REMOVED_PREFIX}{name}").exists():
            if not self.get_path(name).exists():
                unregister_worktree(self._workspace, self.get_path(name))
            delete_directory(directory)

    def _is_ready(self, name: str) -> bool:
        """Return whether the worktree has a baseline and files, so that a manual deletion never counts as a change."""
        return self._get_baseline_path(name).exists() and any(self.get_path(name).glob("*"))

    def _get_baseline_path(self, name: str) -> Path:
        return self._state_directory / name / "base"

    def _open_snapshots(self, name: str, directory: Path, *, is_dry_run: bool = False) -> SnapshotStore:
        return SnapshotStore(self._state_directory / name / "snapshots", directory, is_dry_run=is_dry_run)


def _has_checkpoint(journal: ChangeJournal, checkpoint_id: str) -> bool:
    return any(checkpoint.id == checkpoint_id for checkpoint in journal.list_checkpoints())
