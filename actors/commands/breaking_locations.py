"""Follows each breaking change through undo, apply, discard and commit, so that its inbox entry stays true."""

import asyncio
import logging
import shutil
import subprocess

from msgspec import structs

from yak.actors.context import ActorContext
from yak.actors.execution.verification.library_exports import get_library_exports
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.tasks.breaking_changes import BreakingRecord, ChangeLocation
from yak.actors.worktrees.manager import APPLY_LABEL_PREFIX
from yak.wire.errors import YakError
from yak.wire.models.commits import list_task_commits
from yak.wire.models.receipts import Receipt
from yak.wire.system.git_branches import get_current_branch

log = logging.getLogger(__name__)

MAX_CLOSED_RECORD_COUNT = 5
"""The number of undone or fixed changes that are kept, with their exports, because an undo can bring them back."""


async def update_breaking_changes(actor: ActorContext) -> None:
    """Update where each breaking change is and whether it is undone, and delete those that cannot return."""
    breaking_changes = actor.task_manager.breaking_changes
    if not breaking_changes.records:
        return
    try:
        async with breaking_changes.update_lock:
            await _update_records(actor)
    except (OSError, YakError, subprocess.TimeoutExpired) as error:  # The command before it has still succeeded.
        log.warning("The breaking changes were not updated: %s", error)


async def _update_records(actor: ActorContext) -> None:
    breaking_changes = actor.task_manager.breaking_changes
    gone_records = []
    for record in list(breaking_changes.records):
        if record.is_decided or not await _update_record(actor, record):
            gone_records.append(record)
    closed_records = [
        record
        for record in breaking_changes.records
        if not (record in gone_records or breaking_changes.is_being_fixed(record))
        and breaking_changes.find_change(record) is None
    ]
    for record in gone_records + closed_records[:-MAX_CLOSED_RECORD_COUNT]:
        breaking_changes.records.remove(record)
        for task_id in (record.task_id, *record.fix_task_ids):
            exports = get_library_exports(actor.resources.agent_directory, task_id)
            await asyncio.to_thread(shutil.rmtree, exports.directory, ignore_errors=True)
    breaking_changes.save_records()


async def _update_record(actor: ActorContext, record: BreakingRecord) -> bool:
    """Update the location and the reverted tasks of `record`, and return whether its change still exists."""
    location = await _find_location(actor, record.task_id, record.location)
    if location is None:
        return False
    record.location = location
    reverted_ids = [record.task_id] if location.is_undone else []
    for task_id in record.fix_task_ids:
        if actor.store.find_row(task_id) and task_id not in actor.task_manager.active_tasks:
            receipt = Receipt.from_artifacts(actor.store.get_task(task_id, history_length=0).artifacts)
            initial_location = ChangeLocation(receipt.worktree if receipt else "", task_id)
            fix_location = await _find_location(actor, task_id, record.fix_locations.get(task_id, initial_location))
            if fix_location:
                record.fix_locations[task_id] = fix_location
            if fix_location is None or fix_location.is_undone:
                reverted_ids.append(task_id)
    record.reverted_ids = reverted_ids
    return True


async def _find_location(actor: ActorContext, task_id: str, location: ChangeLocation) -> ChangeLocation | None:
    commits = list_task_commits(actor.store.get_task(task_id, history_length=0).artifacts)
    branch = commits[-1].branch if commits else ""
    return await asyncio.to_thread(_follow_change, actor.resources, location, branch)


def _follow_change(resources: WorkspaceResources, location: ChangeLocation, branch: str) -> ChangeLocation | None:
    """Return where the change that was at `location` is now, or None. `branch` has its commit, if any. Blocks."""
    if location.worktree:
        apply_ids = [
            checkpoint.id
            for checkpoint in resources.get_journal("").list_checkpoints()
            # Ids are ordered by time, and the standing worktree's name is reused.
            if checkpoint.label == APPLY_LABEL_PREFIX + location.worktree and checkpoint.id > location.checkpoint_id
        ]
        if apply_ids:
            location = ChangeLocation("", apply_ids[0])
        elif location.worktree not in resources.worktrees.list_names():
            if not branch:
                return None
            is_checked_out = branch == get_current_branch(resources.workspace)
            return ChangeLocation("", location.checkpoint_id, branch="" if is_checked_out else branch)
    checkpoints = resources.get_journal(location.worktree).list_checkpoints()
    is_undone = any(checkpoint.id == location.checkpoint_id and checkpoint.undone for checkpoint in checkpoints)
    return structs.replace(location, is_undone=is_undone)
