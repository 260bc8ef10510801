"""Pushes the confirmed commits of a batch and opens their pull requests, from intents that outlast a kill."""

from collections.abc import Sequence
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import structs

from yak.supervisor.batches.libraries import list_waits
from yak.supervisor.batches.publishing.checks import check_entry, find_target_branch
from yak.supervisor.batches.publishing.preview import add_waits, build_item, find_revision
from yak.supervisor.batches.publishing.pull_request_states import settle_pull_request
from yak.supervisor.batches.publishing.remote_access import Destination, RemoteAccess
from yak.supervisor.batches.records import Entry, PublishIntent
from yak.supervisor.batches.service import BatchService
from yak.supervisor.forges.base import Forge
from yak.supervisor.forges.pull_requests import ensure_pull_request, find_numbered_pull_request
from yak.supervisor.forges.push import push_commit
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.publishing import PublishItem, describe_secret_paths
from yak.wire.protocol.publish_commands import PublishBatch
from yak.wire.system.git import run_git_checked

MAX_CONCURRENT_ENTRIES = 8
"""Under the 10 unauthenticated connections that an SSH server accepts by default."""
_MAX_MESSAGE_COUNT = 50


class BatchPublisher:
    """Publishes entries. The caller of each method holds the batch's lock."""

    def __init__(self, batches: BatchService, access: RemoteAccess) -> None:
        self._batches = batches
        self._store = batches.store
        self._access = access

    async def publish_batch(self, command: PublishBatch) -> list[PublishItem]:
        """Store an intent for each entry that is as the preview showed it, carry them out, and return the results."""
        items = []
        agents = []
        for agent, revision in command.revisions.items():
            try:
                await self._prepare_entry(command, agent, revision)
                agents.append(agent)
            except YakError as error:
                items.append(build_item(self._store.get_entry(command.name, agent), "failed", error.message))
        entries = [self._store.get_entry(command.name, agent) for agent in agents]
        self._store.save_batch(self._store.get_batch(command.name), [_add_intent(entry, command) for entry in entries])
        items += await self.run_intents(command.name)
        return add_waits(self._store, command.name, sorted(items, key=lambda item: item.agent))

    async def run_intents(self, name: str) -> list[PublishItem]:
        """Carry out the stored intents of the batch `name`. One entry's failure does not stop the others.

        A library is published before its consumers, so that their pull requests can link to its own.
        """
        items = []
        finished = {entry.agent: anyio.Event() for entry in self._store.list_entries(name) if entry.publish_intent}
        limiter = anyio.CapacityLimiter(MAX_CONCURRENT_ENTRIES)

        async def run_intent(agent: str) -> None:
            for provider in finished.keys() & self._store.get_entry(name, agent).providers:
                await finished[provider].wait()
            async with limiter:
                entry = self._store.get_entry(name, agent)
                if entry.publish_intent:
                    items.append(await self._run_intent(entry, entry.publish_intent))
                else:
                    items.append(build_item(entry, "failed", "Publishing was canceled."))
            finished[agent].set()

        async with anyio.create_task_group() as task_group:
            for agent in finished:
                task_group.start_soon(run_intent, agent)
        return items

    async def _prepare_entry(self, command: PublishBatch, agent: str, revision: str) -> None:
        """Commit a held result. Raise CONFLICT if the entry is no longer at `revision`, or has a secret."""
        entry = self._store.get_entry(command.name, agent)
        is_repeated = entry.state == "published" and entry.commit == revision
        if not revision or not (is_repeated or revision == find_revision(entry, push_only=command.push_only)):
            raise YakError(ErrorCode.CONFLICT, "It has changed since the preview, so it was not published.")
        if entry.has_held_result:
            entry = await self._batches.commit_held_result(command.name, agent)
            if entry.state != "committed":
                raise YakError(ErrorCode.WORK_FAILED, f"It could not be committed. {entry.detail}")
        if entry.secret_paths and not command.allow_secrets:
            raise YakError(ErrorCode.CONFLICT, describe_secret_paths(entry.secret_paths))

    async def _run_intent(self, entry: Entry, intent: PublishIntent) -> PublishItem:
        try:
            destination = await self._access.open_destination(
                entry.agent, entry.remote, intent.toolchain, push_only=intent.push_only
            )
            entry = await self._publish_entry(entry, intent, destination)
        except YakError as error:
            message = await self._access.describe_error(entry.agent, error)
            detail = f"Not published: {message}"
            entry = self._store.update_entry(entry.batch, entry.agent, publish_intent=None, detail=detail)
            return build_item(entry, "failed", message)
        item = build_item(entry, "published" if entry.state == "published" else "skipped", entry.detail)
        return structs.replace(item, revision=intent.commit, destination=destination.label)

    async def _publish_entry(self, entry: Entry, intent: PublishIntent, destination: Destination) -> Entry:
        """Run the remaining steps of `intent`, each of which is idempotent, and return the stored entry."""
        if entry.commit != intent.commit or entry.state not in ("committed", "published"):
            raise YakError(ErrorCode.CONFLICT, "It has changed since the preview.")
        require_other_branch(entry.batch, entry.base_branch)
        forge = destination.forge
        if forge and entry.pull_request_state == "open":
            pull_request = await find_numbered_pull_request(forge, entry.batch, entry.pull_request_number)
            if pull_request and pull_request.state != "open":
                changes = await to_thread.run_sync(settle_pull_request, destination.workspace, entry, pull_request)
                if "state" in changes:
                    return await self._finish_intent(entry, **changes)
                entry = self._store.update_entry(entry.batch, entry.agent, **changes)
        if entry.pushed_commit != intent.commit:
            await to_thread.run_sync(check_entry, destination.workspace, entry, destination.remote)
            await push_commit(
                destination.workspace,
                remote=destination.remote,
                branch=entry.batch,
                commit=intent.commit,
                own_commits=[*entry.unconfirmed_commits, entry.pushed_commit],
                allow_fast_forward=bool(entry.pushed_commit) or entry.has_foreign_commits,
                env=destination.env,
            )
        pushed_fields = {"pushed_commit": intent.commit, "unconfirmed_commits": (), "remote": destination.remote}
        if forge is None:
            return await self._finish_intent(entry, state="published", detail="", **pushed_fields)
        entry = self._store.update_entry(entry.batch, entry.agent, **pushed_fields)
        return await self._open_pull_request(entry, intent, forge, destination.workspace)

    async def _open_pull_request(self, entry: Entry, intent: PublishIntent, forge: Forge, workspace: Path) -> Entry:
        pull_request = await ensure_pull_request(
            forge,
            branch=entry.batch,
            base=await to_thread.run_sync(find_target_branch, workspace, entry),
            commit=intent.commit,
            message=await to_thread.run_sync(_read_messages, workspace, entry.base_commit, intent.commit),
            receipt=entry.receipt,
            draft=intent.draft,
            waits=list_waits(self._store, entry),
        )
        is_same_pull_request = pull_request.url == entry.pull_request
        return await self._finish_intent(
            entry,
            state="published" if pull_request.state == "open" else pull_request.state,
            detail="",
            pull_request=pull_request.url,
            pull_request_number=pull_request.number,
            pull_request_state=pull_request.state,
            pull_request_commit=intent.commit,
            feedback_round_count=entry.feedback_round_count if is_same_pull_request else 0,
        )

    async def _finish_intent(self, entry: Entry, **changes: object) -> Entry:
        async with self._store.flush_in_thread():
            return self._store.update_entry(entry.batch, entry.agent, publish_intent=None, **changes)


def require_other_branch(branch: str, base_branch: str) -> None:
    """Raise CONFLICT if `branch` is `base_branch`, since a push to that would be a merge."""
    if branch == base_branch:
        raise YakError(ErrorCode.CONFLICT, f"{branch} is the base branch, to which yakd never pushes.")


def _add_intent(entry: Entry, command: PublishBatch) -> Entry:
    intent = PublishIntent(
        commit=entry.commit, draft=command.draft, push_only=command.push_only, toolchain=command.toolchain
    )
    commits: Sequence[str] = entry.unconfirmed_commits
    if entry.commit not in (*commits, entry.pushed_commit):
        commits = [*commits, entry.commit]
    return structs.replace(entry, publish_intent=intent, unconfirmed_commits=tuple(commits))


def _read_messages(workspace: Path, base_commit: str, commit: str) -> str:
    """Return the messages of the branch's commits, oldest first. Blocks."""
    options = ("--reverse", "--first-parent", f"--max-count={_MAX_MESSAGE_COUNT}", "--no-commit-header", "--format=%B")
    return run_git_checked(workspace, "rev-list", *options, f"{base_commit}..{commit}", "--").decode(errors="replace")
