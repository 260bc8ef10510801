"""Implements `CommitTask`: finds the task's changes, commits them, and records the commit with the task."""

import asyncio
import subprocess
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import to_builtins
from msgspec.structs import replace

from yak.actors.commands.changes import lock_directory
from yak.actors.commands.commit_sources import find_task_source, is_worktree_committed, select_task
from yak.actors.commits.intents import IntentFile
from yak.actors.commits.message import build_commit_message, build_script_message
from yak.actors.commits.repository import UserRepository
from yak.actors.commits.transaction import CommitTransaction
from yak.actors.commits.tree import TaskChanges
from yak.actors.commits.user_index import require_no_operation
from yak.actors.commits.working_tree import WorkingTreeUpdater
from yak.actors.context import ActorContext
from yak.actors.execution.toolchain import build_environment
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.redaction.redactor import get_redactor
from yak.actors.tasks.execution_state import ExecutionState, decode_execution_state
from yak.actors.tasks.toolchain_state import ToolchainState
from yak.actors.worktrees.manager import STANDING_WORKTREE
from yak.wire.a2a.types import Artifact, Part, Task, TaskState, join_text_parts
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.commits import COMMIT_ARTIFACT, CommitResult, list_task_commits
from yak.wire.models.receipts import Receipt
from yak.wire.protocol.operations import CallerOrigin, CommitTask
from yak.wire.state.files import create_directory
from yak.wire.state.paths import TEMPORARY_DIRECTORY
from yak.wire.system import git_branches

MAX_MESSAGE_LENGTH = 100_000


def validate_commit(actor: ActorContext, operation: CommitTask, origin: CallerOrigin) -> None:
    """Raise `YakError` if `origin` may not commit, or a parameter of `operation` is invalid."""
    if not (origin.is_person or origin.via == "host"):
        raise YakError(ErrorCode.FORBIDDEN, "Only a person may commit a task. Ask the user to run `yakctl commit`.")
    if actor.settings.policy == "read-only":
        raise YakError(ErrorCode.FORBIDDEN, "This would make a commit, and the agent's policy is read-only.")
    if operation.branch or operation.expected_tip is not None:
        git_branches.validate_branch_name(operation.branch)
    if len(operation.message) > MAX_MESSAGE_LENGTH or "\0" in operation.message:
        raise YakError(ErrorCode.INVALID_PARAMS, f"A message has at most {MAX_MESSAGE_LENGTH} characters, and no NUL.")


async def commit_task(
    actor: ActorContext, operation: CommitTask, origin: CallerOrigin, *, locked_worktree: str = ""
) -> CommitResult:
    """Perform the validated `operation`, and return its redacted result. Raise `YakError` if it is refused.

    The caller runs in the write queue of `locked_worktree`, or of the workspace.
    """
    resources = actor.resources
    task_id = await select_task(actor, operation.task_id)
    if task_id in actor.task_manager.active_tasks:
        raise YakError(ErrorCode.BUSY, f"The task {task_id[-8:]} has not ended. Wait for it, or cancel it.")
    execution = decode_execution_state(actor.store.get_row(task_id).execution_json)
    task = actor.store.get_task(task_id)
    if execution.worktree not in resources.worktrees.list_names():
        execution.worktree = ""
    worktree = execution.worktree
    if operation.toolchain and origin.via == "terminal":
        execution.toolchain = ToolchainState(operation.toolchain)
    async with nullcontext() if worktree == locked_worktree else lock_directory(actor, worktree):
        actor.outbox.commit()  # stores a busy status, so that after a kill the next host starts this actor
        intent_file = IntentFile(resources.agent_directory / "commits" / task_id, resources.workspace)
        if interrupted_result := await asyncio.to_thread(intent_file.recover_commit):
            _record_commit(actor, task, interrupted_result, intent_file)
        try:
            result = await asyncio.to_thread(_commit_once, resources, task, execution, operation, intent_file)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise YakError(ErrorCode.WORK_FAILED, f"The task {task_id[-8:]} could not be committed: {error}") from error
        if operation.dry_run:
            return get_redactor().redact_data(result)
        if result.commit:
            _record_commit(actor, task, result, intent_file)
            if origin.via == "host" and execution.is_batch_task:  # the batch would discard whatever else it holds
                operation = replace(operation, remove_worktree=True)
        if worktree and not any(
            other.execution.worktree == worktree for other in actor.task_manager.active_tasks.values()
        ):
            result.notes += await asyncio.to_thread(_remove_worktree, resources, worktree, operation, result)
    return get_redactor().redact_data(result)


def _record_commit(actor: ActorContext, task: Task, result: CommitResult, intent_file: IntentFile) -> None:
    """Add `result` to the stored task and to `task`, unless it has that commit, and then delete the intent."""
    if all(recorded.commit != result.commit for recorded in list_task_commits(task.artifacts)):
        part = Part(data=to_builtins(get_redactor().redact_data(result)))
        artifact = Artifact(f"commit-{result.commit}", [part], COMMIT_ARTIFACT)
        actor.store.append_artifact(task.id, artifact)
        actor.store.change_states.record_commit(result)
        actor.outbox.commit()
        task.artifacts = [*task.artifacts, artifact]
    intent_file.delete_intent()


def _commit_once(
    resources: WorkspaceResources, task: Task, execution: ExecutionState, operation: CommitTask, intent_file: IntentFile
) -> CommitResult:
    """Return the task's earlier commit if the branch has it, and otherwise make one. Blocks."""
    workspace = resources.workspace
    temporary_root = resources.agent_directory / TEMPORARY_DIRECTORY
    create_directory(temporary_root)
    environment, _ = build_environment(execution, resources)
    with TemporaryDirectory(dir=temporary_root, ignore_cleanup_errors=True) as temporary_directory:
        env = environment.variables | environment.git_variables
        repository = UserRepository(workspace, env, Path(temporary_directory), runs_hooks=operation.runs_hooks)
        branch = operation.branch or _require_current_branch(repository)
        for earlier in reversed(list_task_commits(task.artifacts)):
            is_repeat = operation.expected_tip is not None and earlier.branch == branch
            if is_repeat or git_branches.is_ancestor(workspace, earlier.commit, git_branches.BRANCH_PREFIX + branch):
                return replace(earlier, branch=branch, already_committed=True)
        receipt = Receipt.from_artifacts(task.artifacts)
        if not (receipt and receipt.files):
            return CommitResult("", branch, task.id, notes=["The task changed no file."])
        worktree, record = find_task_source(resources, task.id, receipt)
        if not operation.force:
            _require_successful_task(task, receipt)
        journal = resources.get_journal(worktree)
        directory = resources.get_directory(worktree)
        source = TaskChanges(record, journal.open_snapshots(directory), directory if worktree else repository.root)
        redactor = get_redactor()
        redactor.refresh(directory)
        request = redactor.redact(execution.script or _get_request(task, execution))

        def build_message(files: list[str], omitted_paths: list[str]) -> str:
            commit_receipt = receipt.exclude_paths(omitted_paths)
            if execution.script:
                batch_name = branch if execution.is_batch_task else ""
                return redactor.redact(build_script_message(request, batch_name, files, commit_receipt))
            return redactor.redact(build_commit_message(request, files, commit_receipt))

        return CommitTransaction(
            repository,
            source,
            replace(operation, task_id=task.id, branch=branch),
            base=resources.worktrees.get_start_commit(worktree) if worktree else "",
            working_tree=WorkingTreeUpdater(
                repository, source, resources.get_journal(""), journal.open_snapshots(workspace)
            ),
            intent_file=intent_file,
            build_message=build_message,
        ).run_commit()


def _get_request(task: Task, execution: ExecutionState) -> str:
    """Return what was asked for. The message of an assigned task is the host's prompt, which names other agents."""
    if assignment := execution.delegation.assignment:
        return assignment.topic
    return join_text_parts(task.history[0].parts)


def _require_current_branch(repository: UserRepository) -> str:
    if branch := git_branches.get_current_branch(repository.root):
        return branch
    require_no_operation(repository)
    raise YakError(ErrorCode.CONFLICT, "HEAD is detached. Switch to a branch, or name a new one with --branch.")


def _require_successful_task(task: Task, receipt: Receipt) -> None:
    if receipt.verdict == "broken":
        problem = receipt.summary
    elif task.status.state is not TaskState.COMPLETED:
        problem = f"The task ended as {task.status.state.label}, so its changes may be incomplete."
    else:
        return
    raise YakError(ErrorCode.CONFLICT, f"{problem.strip()} To commit {task.id[-8:]} anyway, use --force.")


def _remove_worktree(
    resources: WorkspaceResources, worktree: str, operation: CommitTask, result: CommitResult
) -> list[str]:
    """Remove the task's own worktree if `operation` asks for it or the commit has all its work. Return notes."""
    if worktree == STANDING_WORKTREE or worktree not in resources.worktrees.list_names():
        return []
    if not (operation.remove_worktree or is_worktree_committed(resources, worktree, result)):
        return [f"The worktree {worktree} stays. `yakctl worktree diff {worktree}` shows what it holds."]
    resources.worktrees.discard_worktree(worktree, resources.get_journal(worktree), confirmed=True)
    resources.delete_orphaned_journal(worktree)
    return []
