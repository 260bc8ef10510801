"""Decides which entries of a batch a publish takes, and describes them."""

from anyio import to_thread
from msgspec import structs

from yak.supervisor.batches.libraries import is_held, list_unresolved_consumers, list_waits
from yak.supervisor.batches.ordering import sort_by_providers
from yak.supervisor.batches.publishing.checks import check_entry
from yak.supervisor.batches.publishing.remote_access import RemoteAccess, find_push_remote
from yak.supervisor.batches.records import AttemptPlan, Entry
from yak.supervisor.batches.store import BatchStore
from yak.wire.errors import YakError
from yak.wire.models.publishing import PublishItem, PublishStatus, describe_secret_paths
from yak.wire.protocol.publish_commands import PreviewPublish
from yak.wire.text import format_list

_MAX_LISTED_CONSUMER_COUNT = 5


def find_revision(entry: Entry, *, push_only: bool) -> str:
    """Return what a confirmation binds to if `entry` has something to publish, and otherwise an empty string."""
    if entry.has_held_result:
        return f"attempt:{entry.attempt.id}"
    lacks_pull_request = not push_only and entry.pull_request_commit != entry.commit
    if entry.state == "committed" or (entry.state == "published" and lacks_pull_request):
        return entry.commit
    return ""


def build_item(entry: Entry, status: PublishStatus, detail: str = "") -> PublishItem:
    """Return the item of `entry`, without a revision or a destination."""
    entry_status = entry.to_status()
    return PublishItem(
        agent=entry.agent,
        status=status,
        task=entry_status.task,
        commit=None if entry.has_held_result else entry_status.commit,
        verdict=entry.verdict,
        changed_files=entry_status.changed_files,
        pull_request=entry_status.pull_request,
        detail=detail,
    )


def add_waits(store: BatchStore, name: str, items: list[PublishItem]) -> list[PublishItem]:
    """Set the libraries that each of `items` of the batch `name` waits for, and return `items`."""
    for item in items:
        item.waits_for = list_waits(store, store.get_entry(name, item.agent))
    return items


async def preview_entries(access: RemoteAccess, store: BatchStore, command: PreviewPublish) -> list[PublishItem]:
    """Return an item for each entry that is named, or that has something to publish. `limit` takes libraries first."""
    entries = sort_by_providers(store.list_entries(command.name, command.agents))
    items = []
    ready_count = 0
    for entry in entries:
        revision = find_revision(entry, push_only=command.push_only)
        if not revision:
            if command.agents:
                items.append(build_item(entry, "skipped", f"It is {entry.state}, with nothing to publish."))
        elif entry.secret_paths and not (command.allow_secrets or entry.has_held_result):
            items.append(_build_secret_item(entry, list(entry.secret_paths)))
        elif not command.agents and _has_failed_commit(entry):
            detail = f"It could not be committed: {entry.detail}\nTo try the commit again, name it: -a {entry.agent}"
            items.append(build_item(entry, "failed", detail))
        elif not command.agents and is_held(store, entry):
            detail = f"To publish it anyway, name it: -a {entry.agent}"
            if consumers := [report.agent for report in list_unresolved_consumers(store, entry)]:
                detail = f"It breaks {format_list(consumers, _MAX_LISTED_CONSUMER_COUNT)}. {detail}"
            items.append(structs.replace(build_item(entry, "held", detail), breaks=consumers))
        elif command.limit is not None and ready_count >= command.limit:
            items.append(build_item(entry, "deferred"))
        else:
            items.append(await _preview_entry(access, entry, command, revision))
            ready_count += items[-1].status == "ready"
    return add_waits(store, command.name, sorted(items, key=lambda item: item.agent))


def _has_failed_commit(entry: Entry) -> bool:
    """Return whether `entry` has a finished result, and its failure is not that of its work."""
    result = entry.attempt.result
    return entry.has_held_result and result is not None and entry.detail != result.error


def _build_secret_item(entry: Entry, secret_paths: list[str]) -> PublishItem:
    return structs.replace(build_item(entry, "held", describe_secret_paths(secret_paths)), secret_paths=secret_paths)


def _get_parent(source: Entry | AttemptPlan) -> str:
    """Return the revision on which the commit of `source` is, or will be, made."""
    if isinstance(source, AttemptPlan):
        return source.start_commit
    return f"{source.commit}^" if source.is_extended else source.base_commit


async def _preview_entry(access: RemoteAccess, entry: Entry, command: PreviewPublish, revision: str) -> PublishItem:
    item = build_item(entry, "ready")
    source = entry.attempt.plan if entry.has_held_result and entry.attempt.plan else entry
    try:
        workspace = access.get_workspace(entry.agent)
        remote = item.destination = await find_push_remote(workspace, source.remote)
        warnings = await to_thread.run_sync(check_entry, workspace, entry, remote)
        if not command.push_only:
            destination = await access.open_destination(entry.agent, remote, command.toolchain, push_only=False)
            item.destination = destination.label
        if not command.allow_secrets:  # those of the entry's own commit are already in its record
            secret_paths = await access.list_secret_paths(entry.agent, remote, _get_parent(source), source.base_branch)
            if secret_paths:
                return _build_secret_item(entry, secret_paths)
    except YakError as error:
        return build_item(entry, "failed", error.message)
    item.revision = revision
    item.detail = " ".join(warnings)
    return item
