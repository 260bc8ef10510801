"""Publishes the commit of a single task. It stores no progress: repeating it resumes it."""

from anyio import to_thread
from msgspec import json

from yak.supervisor.batches.branch_heads import read_branch_heads
from yak.supervisor.batches.publishing.checks import build_rewritten_branch_error, describe_unpushed_commits
from yak.supervisor.batches.publishing.publisher import require_other_branch
from yak.supervisor.batches.publishing.remote_access import Destination, RemoteAccess
from yak.supervisor.forges.pull_requests import ensure_pull_request
from yak.supervisor.forges.push import push_commit
from yak.supervisor.router import Router
from yak.wire.a2a.types import Task
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.batches import HELD_VERDICTS
from yak.wire.models.breaking_changes import list_decisions
from yak.wire.models.commits import CommitResult, list_task_commits
from yak.wire.models.publishing import PublishItem, PublishReport, PublishStatus, describe_secret_paths
from yak.wire.models.receipts import Receipt
from yak.wire.protocol.operations import CallerOrigin, CommitTask, GetTask, RecordPullRequest, SelectTaskToCommit
from yak.wire.protocol.publish_commands import PreviewTask, PublishTask
from yak.wire.system import git_branches

_BRANCH_PREFIX = "yakd/"
_ID_SUFFIX_LENGTH = 8


class TaskPublisher:
    """Its methods raise `YakError` if a step fails."""

    def __init__(self, router: Router, access: RemoteAccess) -> None:
        self._router = router
        self._access = access

    async def preview_task(self, command: PreviewTask, origin: CallerOrigin) -> PublishReport:
        """Return the preview of the task's commit, after making that commit if no branch has it."""
        agent = command.agent
        destination = await self._access.open_destination(agent, "", command.toolchain, push_only=command.push_only)
        if command.branch:
            await _validate_branch(destination, command.branch)
        task_id = json.decode(await self._router.call(agent, SelectTaskToCommit(command.task_id), origin), type=str)
        task = await self._get_task(agent, task_id, origin)
        receipt = Receipt.from_artifacts(task.artifacts)
        if receipt and _is_held(task, receipt) and not command.force:
            raise YakError(ErrorCode.CONFLICT, f"{receipt.summary.strip()} To publish it anyway, use --force.")
        generated_branch = _BRANCH_PREFIX + task.id[-_ID_SUFFIX_LENGTH:]
        result = await to_thread.run_sync(_find_existing_commit, destination, task)
        if result and not _has_message(result, command.message):
            message = f"The task is already committed as {result.commit[:12]}, so --message has no effect. Omit it."
            raise YakError(ErrorCode.CONFLICT, message)
        if result is None:
            await _require_no_rewritten_commit(destination, task, command.branch)
            operation = CommitTask(
                task_id=task.id,
                branch=command.branch or generated_branch,
                message=command.message,
                force=command.force,
                toolchain=command.toolchain,
            )
            result = json.decode(await self._router.call(agent, operation, origin), type=CommitResult)
            result.require_changes()
        if not command.allow_secrets and (
            secret_paths := await self._access.list_secret_paths(agent, destination.remote, result.commit)
        ):
            raise YakError(ErrorCode.CONFLICT, describe_secret_paths(secret_paths))
        item = _build_item(agent, "ready", result, _get_commit_receipt(task, result), destination)
        if result.parent:
            item.detail = await to_thread.run_sync(
                describe_unpushed_commits, destination.workspace, destination.remote, result.parent
            )
        item.detail = " ".join(filter(None, [item.detail, *result.notes]))
        branch = command.branch or result.branch
        if not command.branch and branch != generated_branch and branch == await _find_base_branch(destination):
            branch = generated_branch
        return PublishReport(branch, [item])

    async def publish_task(self, command: PublishTask, origin: CallerOrigin) -> PublishReport:
        """Push the task's commit if that is a fast-forward, and open its pull request."""
        agent = command.agent
        task = await self._get_task(agent, command.task_id, origin)
        result = next((item for item in list_task_commits(task.artifacts) if item.commit == command.commit), None)
        if result is None:
            raise YakError(ErrorCode.NOT_FOUND, f"The task {task.id} has no commit {command.commit[:64]!r}.")
        destination = await self._access.open_destination(agent, "", command.toolchain, push_only=command.push_only)
        await _validate_branch(destination, command.branch)
        receipt = _get_commit_receipt(task, result)
        item = _build_item(agent, "published", result, receipt, destination)
        try:
            await push_commit(
                destination.workspace,
                remote=destination.remote,
                branch=command.branch,
                commit=result.commit,
                own_commits=[],
                allow_fast_forward=True,
                env=destination.env,
            )
            if destination.forge:
                pull_request = await ensure_pull_request(
                    destination.forge,
                    branch=command.branch,
                    base="",
                    commit=result.commit,
                    message=result.message,
                    receipt=receipt,
                    draft=command.draft,
                )
                item.pull_request = pull_request.url
        except YakError as error:
            raise YakError(error.error_code, await self._access.describe_error(agent, error)) from None
        if item.pull_request:
            await self._router.call(agent, RecordPullRequest(task.id, item.pull_request), origin)
        return PublishReport(command.branch, [item])

    async def _get_task(self, agent: str, task_id: str, origin: CallerOrigin) -> Task:
        operation = GetTask(task_id, history_length=0)
        return json.decode(await self._router.call(agent, operation, origin), type=Task)


async def _validate_branch(destination: Destination, branch: str) -> None:
    git_branches.validate_branch_name(branch)
    if not branch.startswith(_BRANCH_PREFIX):
        require_other_branch(branch, await _find_base_branch(destination))


async def _find_base_branch(destination: Destination) -> str:
    """Return the remote's default branch. It is asked first, because a fetch does not update the local record."""
    heads = await to_thread.run_sync(read_branch_heads, destination.workspace, destination.remote, destination.env)
    return heads.remote_default or await to_thread.run_sync(git_branches.find_default_branch, destination.workspace)


def _has_message(result: CommitResult, message: str) -> bool:
    """Return whether the commit has every line of `message`. A hook may have added others."""
    return {line.strip() for line in message.splitlines()} <= {"", *map(str.strip, result.message.splitlines())}


def _find_existing_commit(destination: Destination, task: Task) -> CommitResult | None:
    """Return the latest commit of `task` that is still on its branch, or None. Blocks."""
    for result in reversed(list_task_commits(task.artifacts)):
        if git_branches.is_ancestor(destination.workspace, result.commit, git_branches.BRANCH_PREFIX + result.branch):
            return result
    return None


async def _require_no_rewritten_commit(destination: Destination, task: Task, branch: str) -> None:
    """Raise CONFLICT if a branch that had a commit of `task` still exists, unless `branch` names another.

    Call it if no branch has such a commit now. A new one would restore what a person has removed from it.
    """
    for result in list_task_commits(task.artifacts):
        if branch not in ("", result.branch):
            continue
        tip = await to_thread.run_sync(git_branches.get_branch_tip, destination.workspace, result.branch)
        if tip and result.branch != await _find_base_branch(destination):
            hint = "Push it yourself, or name another --branch to publish the task's original change."
            raise build_rewritten_branch_error(result.branch, result.commit, hint)


def _get_commit_receipt(task: Task, result: CommitResult) -> Receipt | None:
    receipt = Receipt.from_artifacts(task.artifacts)
    return receipt and receipt.exclude_paths(result.omitted)


def _is_held(task: Task, receipt: Receipt) -> bool:
    """Return whether `task` is published only with `--force`. Accepting a breaking change releases it."""
    is_accepted = any(decision.choice == "accept" for decision in list_decisions(task.artifacts))
    return (receipt.own_verdict if is_accepted else receipt.verdict) in HELD_VERDICTS


def _build_item(
    agent: str, status: PublishStatus, result: CommitResult, receipt: Receipt | None, destination: Destination
) -> PublishItem:
    return PublishItem(
        agent=agent,
        status=status,
        revision=result.commit,
        task=result.task,
        commit=result.commit,
        verdict=receipt.verdict if receipt else None,
        changed_files=len(result.files),
        destination=destination.label,
    )
