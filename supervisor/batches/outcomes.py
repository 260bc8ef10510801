"""Settles an entry's branch after a successful attempt, and when its batch is discarded. Functions block."""

from pathlib import Path
from typing import Any

from msgspec import structs

from yak.supervisor.batches.records import Entry
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.batches import HELD_VERDICTS
from yak.wire.models.breaking_changes import has_rechecked_consumers
from yak.wire.models.publishing import describe_omitted_paths, describe_secret_paths
from yak.wire.models.receipts import Receipt
from yak.wire.system import git_branches
from yak.wire.system.git import run_git

type EntryChanges = dict[str, Any]
"""New values of the fields of an `Entry`."""
NO_PULL_REQUEST: EntryChanges = {
    "pull_request": "",
    "pull_request_number": 0,
    "pull_request_state": "",
    "pull_request_commit": "",
    "feedback_round_count": 0,
    "seen_feedback_keys": (),
}


def require_commit(workspace: Path, entry: Entry) -> None:
    """Raise NOT_FOUND if the repository has lost the commit of `entry`, as after a new clone or `git gc`."""
    if not git_branches.has_commit(workspace, entry.commit):
        hint = f"`{entry.retry_command}` makes the change again."
        raise YakError(ErrorCode.NOT_FOUND, f"The commit {entry.commit[:8]} is no longer in the repository. {hint}")


def settle_commit(entry: Entry) -> EntryChanges:
    """Return the changes that record the attempt's commit. If it equals the earlier one, restore that. Idempotent."""
    attempt = entry.attempt
    plan = attempt.plan
    assert plan
    assert attempt.result
    # A later commit that removes a secret leaves it in the history.
    secret_paths = sorted({*attempt.secret_paths, *(entry.secret_paths if plan.extends_branch else ())})
    omitted_paths = sorted({*attempt.omitted_paths, *(entry.omitted_paths if plan.extends_branch else ())})
    notes = [plan.note, describe_secret_paths(secret_paths), describe_omitted_paths(omitted_paths)]
    receipt = attempt.result.receipt and attempt.result.receipt.exclude_paths(attempt.omitted_paths)
    changes: EntryChanges = {
        "detail": " ".join(filter(None, notes)),
        "omitted_paths": tuple(omitted_paths),
        "secret_paths": tuple(secret_paths),
        "committed_change": entry.committed_change if attempt.is_follow_up else attempt.change,
        "receipt": _merge_receipts(entry.receipt if plan.extends_branch else None, receipt),
        "summary": entry.summary if attempt.is_follow_up else attempt.result.summary,
        "pushed_commit": plan.pushed_commit,
        "libraries": plan.libraries,
    }
    if _repeats_earlier_commit(entry) and git_branches.update_branch(
        Path(entry.workspace), entry.batch, entry.commit, expected_tip=attempt.commit
    ):
        is_missing_on_remote = entry.settled_state == "published" and not plan.pushed_commit
        return changes | {"state": "committed" if is_missing_on_remote else entry.settled_state}
    if entry.settled_state == "merged":
        changes |= NO_PULL_REQUEST
    return changes | {
        "state": "committed",
        "commit": attempt.commit,
        "base_commit": plan.base_commit,
        "base_branch": plan.base_branch,
        "remote": plan.remote,
        "has_foreign_commits": plan.has_foreign_commits,
        "is_extended": plan.extends_branch,
    }


def settle_empty_result(entry: Entry) -> EntryChanges:
    """Return the changes after an attempt with no diff, which deletes an earlier, unpublished commit. Idempotent."""
    plan = entry.attempt.plan
    result = entry.attempt.result
    assert plan
    assert result
    detail = plan.note
    if entry.commit:
        is_in_use = plan.extends_branch or plan.pushed_commit or entry.settled_state != "committed"
        if is_in_use or delete_own_branch(entry):
            detail = " ".join(["The latest run changed nothing. The branch is kept.", *result.notes])
            return {"state": entry.settled_state, "detail": detail}
        detail = f"The latest run changed nothing, so the branch was deleted. It was at {entry.commit[:12]}."
    detail = " ".join([detail, *result.notes]).strip()
    return {"state": "unchanged", "detail": detail, "commit": "", "receipt": result.receipt, "summary": result.summary}


def delete_own_branch(entry: Entry) -> str | None:
    """Delete the local branch if it has only the batch's commits. Return why it is kept, or None if it is gone."""
    directory = Path(entry.workspace)
    tip = git_branches.get_branch_tip(directory, entry.batch)
    if not tip:
        return None
    if checkout := git_branches.find_checkout(directory, entry.batch):
        return f"The branch is checked out in {checkout}."
    if entry.has_foreign_commits or not git_branches.update_branch(
        directory, entry.batch, "", expected_tip=entry.commit
    ):
        return "The branch has someone else's commits."
    return None


def _repeats_earlier_commit(entry: Entry) -> bool:
    """Return whether the attempt's commit has the content and the destination of the earlier one."""
    attempt = entry.attempt
    plan = attempt.plan
    if not (entry.committed_change and entry.commit and plan) or plan.extends_branch:
        return False
    if entry.settled_state == "merged" and not entry.is_commit_published:  # it needs a new pull request
        return False
    if (plan.base_commit, plan.base_branch, plan.remote) != (entry.base_commit, entry.base_branch, entry.remote):
        return False
    if attempt.change.message != entry.committed_change.message:
        return False
    trees = (f"{commit}^{{tree}}" for commit in (entry.commit, attempt.commit))
    process = run_git(Path(entry.workspace), "rev-parse", *trees)
    return process.returncode == 0 and len(set(process.stdout.split())) == 1


def _merge_receipts(earlier: Receipt | None, latest: Receipt | None) -> Receipt | None:
    """Return the receipt of a branch that `latest` extends.

    The baseline of `latest` includes the earlier change, so its checks cannot clear a verdict that holds that back.
    Its consumers were compared with the branch's base, so their reports replace the earlier ones.
    """
    if not (earlier and latest):
        return latest
    files = list({file.path: file for file in (*latest.files, *earlier.files)}.values())
    if not has_rechecked_consumers(latest, earlier.broken_consumers):
        own_verdict = latest.verdict if latest.verdict in ("broken", "suspect") else earlier.own_verdict
        return structs.replace(earlier, files=files, own_verdict=own_verdict)
    earlier_verdict = earlier.own_verdict if earlier.verdict == "breaking" else earlier.verdict
    if earlier_verdict in HELD_VERDICTS:
        return structs.replace(earlier, files=files, verdict=earlier_verdict, consumers=latest.consumers)
    return structs.replace(latest, files=files)
