"""Makes the commit of one task, and moves its branch.

The working tree is updated first, then the index, and last the branch. So a kill, or a commit by the user between two
steps, meets the task's change as an ordinary uncommitted one, and never its reverse.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from yak.actors.changes.diffs.patches import format_path_note
from yak.actors.changes.file_listing import format_path
from yak.actors.commits import user_index
from yak.actors.commits.hooks import CommitHooks, has_commit_hooks
from yak.actors.commits.intents import IntentFile
from yak.actors.commits.merging import EntryMerger
from yak.actors.commits.repository import Entries, UserRepository
from yak.actors.commits.tree import TaskChanges, TreePlan, plan_tree
from yak.actors.commits.working_tree import WorkingTreeUpdater
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.commits import CommitResult
from yak.wire.protocol.operations import CommitTask
from yak.wire.system import git_branches

_MAX_ATTEMPT_COUNT = 3


class _Target(NamedTuple):
    branch: str
    tip: str
    parent: str
    is_current: bool
    """Whether the workspace has the branch checked out."""


class CommitTransaction:
    """One run of `operation`, whose `task_id` is complete and whose `branch` is set.

    `base` is the commit that the task's worktree started from; empty for the workspace. `build_message` gets a line
    for each changed file, and the omitted paths.
    """

    def __init__(
        self,
        repository: UserRepository,
        source: TaskChanges,
        operation: CommitTask,
        *,
        base: str,
        working_tree: WorkingTreeUpdater,
        intent_file: IntentFile,
        build_message: Callable[[list[str], list[str]], str],
    ) -> None:
        self._repository = repository
        self._source = source
        self._operation = replace(operation, branch=git_branches.resolve_branch(repository.root, operation.branch))
        self._base = base
        self._working_tree = working_tree
        self._intent_file = intent_file
        self._build_message = build_message
        self._merger = EntryMerger(repository, source.snapshots.blobs)

    def run_commit(self) -> CommitResult:
        """Commit, and start again if the branch moves meanwhile. Blocks. Raise `YakError` if it is refused."""
        for _ in range(_MAX_ATTEMPT_COUNT):
            if result := self._attempt_commit(self._resolve_target()):
                return result
        message = f"Nothing was committed. The branch {self._operation.branch} keeps moving. Try again."
        raise YakError(ErrorCode.CONFLICT, message)

    def _resolve_target(self) -> _Target:
        root = self._repository.root
        branch = self._operation.branch
        expected_tip = self._operation.expected_tip
        tip = git_branches.get_branch_tip(root, branch)
        if expected_tip is None and branch == git_branches.get_current_branch(root):
            user_index.require_no_operation(self._repository)
            return _Target(branch, tip, parent=tip, is_current=True)
        git_branches.require_not_checked_out(root, branch)
        if expected_tip not in (None, tip):
            state = f"is at {tip[:12]}" if tip else "does not exist"
            expectation = f"to be at {expected_tip[:12]}" if expected_tip else "not to exist"
            raise YakError(ErrorCode.CONFLICT, f"The branch {branch} {state}, and was expected {expectation}.")
        if tip and expected_tip is None:
            return _Target(branch, tip, parent=tip, is_current=False)
        return _Target(branch, tip, parent=self._base or git_branches.find_commit(root, "HEAD"), is_current=False)

    def _attempt_commit(self, target: _Target) -> CommitResult | None:
        """Return the result, or None if `target` is out of date."""
        repository = self._repository
        operation = self._operation
        plan = plan_tree(repository, self._source, target.parent)
        result = CommitResult("", target.branch, operation.task_id, target.parent)
        for sentence, paths in plan.omissions.items():
            result.notes += format_path_note(sentence, paths)
            result.omitted += _format_paths(paths)
        if not plan.updates:
            return result
        if target.is_current:
            self._working_tree.check_plan(plan)
            user_index.plan_index_update(repository, self._merger, plan)
        result.files = _format_paths(plan.updates)
        result.message = operation.message or self._build_message(_describe_updates(plan), result.omitted)
        if operation.dry_run:
            return result
        index = plan.parent_index.copy(repository.allocate_path())
        repository.update_index(index, plan.updates)
        has_hooks = has_commit_hooks(repository)
        final_plan = plan
        if has_hooks:
            hooks = CommitHooks(repository, self._source.top_level, index, target.branch)
            final_plan = self._run_hooks(hooks, target, plan, result)
            if not final_plan.updates:
                return replace(result, files=[])
        result.commit = self._write_commit(repository.query_git("write-tree", index=index), result)
        if not self._move_branch(target, plan, final_plan, result):
            return None
        if not (target.is_current or self._base):
            undo_command = f"yakctl undo {operation.task_id[-8:]}"
            result.notes.append(
                f"The workspace stays on its branch, with the change. `{undo_command}` removes it there."
            )
        if has_hooks:
            directory = repository.root if target.is_current else self._source.top_level
            hooks = CommitHooks(repository, directory, repository.index if target.is_current else index, target.branch)
            result.notes += hooks.run_after_commit(result.commit)
        return result

    def _run_hooks(self, hooks: CommitHooks, target: _Target, plan: TreePlan, result: CommitResult) -> TreePlan:
        """Return `plan` with the hooks' changes, and update `result`. A new branch exists while they run."""
        root = self._repository.root
        is_branch_temporary = bool(target.parent) and not target.tip
        if is_branch_temporary:
            self._intent_file.save_intent(result)
            git_branches.update_branch(root, target.branch, target.parent, expected_tip="")
        try:
            hook_result = hooks.run_before_commit(plan, result.message, no_verify=self._operation.no_verify)
        finally:
            if is_branch_temporary:
                self._intent_file.recover_commit()
        entries = plan.updates | hook_result.updates
        updates = {path: entry for path, entry in entries.items() if entry != plan.parent_entries.get(path)}
        result.message = hook_result.message
        result.files = _format_paths(updates)
        result.notes += hook_result.notes
        return plan._replace(updates=updates)

    def _write_commit(self, tree: str, result: CommitResult) -> str:
        """Return a new commit of `tree` that no ref points to, signed if `commit.gpgSign` is set."""
        repository = self._repository
        result.message = repository.run_git("stripspace", stdin=result.message.encode(errors="replace")).decode()
        if not result.message:
            raise YakError(ErrorCode.INVALID_PARAMS, "Nothing was committed, because the message is empty.")
        options = ["-p", result.parent] if result.parent else []
        if repository.query_git("config", "--type=bool", "--default=false", "commit.gpgSign") == "true":
            options.append("--gpg-sign")
        try:
            return repository.query_git("commit-tree", *options, tree, stdin=result.message.encode())
        except YakError as error:
            raise explain_commit_failure(error, is_signed="--gpg-sign" in options) from error

    def _move_branch(self, target: _Target, plan: TreePlan, final_plan: TreePlan, result: CommitResult) -> bool:
        """Move the branch to `result.commit`. Return False, with the index as it was, if `target` is out of date."""
        repository = self._repository
        if target.is_current:
            user_index.wait_for_index(repository)
        if self._resolve_target() != target:
            return False
        old_entries: Entries = {}
        new_entries: Entries = {}
        if target.is_current:
            old_entries, new_entries = user_index.plan_index_update(repository, self._merger, final_plan)
            result.notes += self._working_tree.apply_plan(plan, final_plan)
        self._intent_file.save_intent(result)
        subject = result.message.partition("\n")[0]
        ref = git_branches.BRANCH_PREFIX + target.branch
        try:
            user_index.write_entries(repository, new_entries)
            repository.run_git("update-ref", "-m", f"commit: {subject}", ref, result.commit, target.tip)
        except YakError:
            if git_branches.get_branch_tip(repository.root, target.branch) != target.tip:
                return False  # the other commit may include the new index entries, so they stay
            user_index.write_entries(repository, old_entries)
            raise
        if target.is_current:
            user_index.refresh_index(repository)
        return True


def explain_commit_failure(error: YakError, *, is_signed: bool) -> YakError:
    """Return the error to report for `error`, the failure of the Git command that writes a commit."""
    if "identity unknown" in error.message:
        advice = "Set it with `git config --global user.name NAME` and `git config --global user.email ADDRESS`."
        return YakError(ErrorCode.MISCONFIGURED, f"Git has no identity to commit with. {advice}")
    cause = "It could not be signed. " if is_signed else ""
    return YakError(error.error_code, f"Nothing was committed. {cause}{error.message}")


def _format_paths(paths: Iterable[bytes]) -> list[str]:
    return [format_path(path) for path in sorted(paths)]


def _describe_updates(plan: TreePlan) -> list[str]:
    lines = []
    for path in sorted(plan.updates):
        if not plan.updates[path]:
            lines.append(f"{format_path(path)} (deleted)")
        elif path not in plan.parent_entries:
            lines.append(f"{format_path(path)} (added)")
        else:
            lines.append(format_path(path))
    return lines
