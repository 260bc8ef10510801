"""Removes what a batch made in one repository."""

from contextlib import suppress
from typing import NamedTuple

from yak.supervisor.batches.attempts.runner import EntryRunner
from yak.supervisor.batches.outcomes import delete_own_branch
from yak.supervisor.batches.records import Entry
from yak.wire.errors import YakError


class EntryRemoval(NamedTuple):
    """What a discard did in one repository."""

    is_branch_gone: bool
    kept_reasons: list[str]


async def discard_entry(entry: Entry, runner: EntryRunner) -> EntryRemoval:
    """Remove the worktrees of `entry`, which is not active, and its local branch if only the batch wrote to it."""
    with suppress(YakError):  # The branch of a removed agent can still be deleted.
        entry = runner.refresh_workspace(entry)
    reasons = [
        f"The worktree of the attempt {attempt.task_id or attempt.id} was not removed. {cause}"
        for attempt in (*entry.stale_attempts, entry.attempt)
        if (cause := await runner.clean_up_attempt(entry, attempt))
    ]
    branch_reason = None
    if entry.commit:
        try:
            branch_reason = await runner.run_blocking(delete_own_branch, entry)
        except YakError as error:
            branch_reason = f"The branch was not deleted. {error.message}"
    if branch_reason:
        reasons.append(branch_reason)
    if entry.pushed_commit:
        reasons.append(f"The branch was pushed to {entry.remote}.")
    if entry.pull_request:
        reasons.append(f"The pull request {entry.pull_request} is unchanged.")
    return EntryRemoval(is_branch_gone=bool(entry.commit) and not branch_reason, kept_reasons=reasons)
