"""Applies the state that a forge reports for a pull request to its entry."""

from pathlib import Path

from yak.supervisor.batches.outcomes import NO_PULL_REQUEST, EntryChanges
from yak.supervisor.batches.records import Entry
from yak.supervisor.forges.base import PullRequest
from yak.wire.system.git_branches import is_ancestor


def settle_pull_request(workspace: Path, entry: Entry, pull_request: PullRequest) -> EntryChanges:
    """Return the changes of `entry` that record the state of its `pull_request`. Blocks.

    A commit that was made on top of the merge is a new change, which gets a pull request of its own.
    """
    state = pull_request.state
    if state == entry.pull_request_state:
        return {}
    if state == "merged" and is_ancestor(workspace, pull_request.merge_commit, entry.base_commit):
        return NO_PULL_REQUEST
    changes: EntryChanges = {"pull_request_state": state, "detail": ""}
    if state != "open":
        changes["state"] = state
        if not entry.is_commit_published:
            changes["detail"] = f"The pull request was {state} before {entry.commit[:12]} was published."
    elif entry.state == "closed":  # reopened
        changes["state"] = "published" if entry.commit == entry.pushed_commit else "committed"
    return changes
