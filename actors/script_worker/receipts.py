"""Builds the receipt of a script that ran with no checks."""

import os

from yak.actors.changes.diffs.patches import format_path_note
from yak.actors.changes.file_listing import format_path
from yak.actors.checks.tampering import find_tampering, is_tampering_candidate
from yak.actors.checks.verdict import CHECKS_SKIPPED_REASON
from yak.actors.commits.tree import UNTRACKED_CREDENTIALS_NOTE
from yak.actors.redaction.credentials import is_credential
from yak.actors.script_worker.checkout import StagedChange, run_checkout_git
from yak.wire.models.receipts import FileChange, Receipt, TaskUsage
from yak.wire.state.script_checkouts import CheckoutPaths


def build_receipt(paths: CheckoutPaths, changes: list[StagedChange], base: str, seconds: float) -> Receipt:
    """Return the receipt of `changes`, which says if they weaken a test or a check. Blocks."""
    findings = _find_tampering(paths, changes)
    credential_paths = [change.path for change in changes if change.is_new_credential]
    return Receipt(
        files=[_build_file_change(change) for change in changes],
        checks=[],
        repairs=0,
        usage=TaskUsage(seconds=round(seconds, 3)),
        verdict="unverified",
        reasons=[*findings, CHECKS_SKIPPED_REASON, *format_path_note(UNTRACKED_CREDENTIALS_NOTE, credential_paths)],
        base=base,
    )


def list_omission_notes(receipt: Receipt) -> list[str]:
    """Return the reasons of `receipt` that name files which are not staged."""
    return [reason for reason in receipt.reasons if reason.startswith(UNTRACKED_CREDENTIALS_NOTE)]


def list_omitted_paths(receipt: Receipt) -> list[str]:
    """Return the files of `receipt` that are not staged."""
    return [file.path for file in receipt.files if file.change in ("added", "renamed") and is_credential(file.path)]


def describe_committed_files(receipt: Receipt) -> list[str]:
    """Return the commit message's line for each staged file of `receipt`."""
    suffixes = {file.old_path: " (deleted)" for file in receipt.files if file.old_path}
    for file in receipt.files:
        if file.change in ("modified", "deleted"):
            suffixes[file.path] = " (deleted)" if file.change == "deleted" else ""
        elif not is_credential(file.path):
            suffixes[file.path] = " (added)"
    return [path + suffix for path, suffix in sorted(suffixes.items())]


def _build_file_change(change: StagedChange) -> FileChange:
    path = format_path(change.path)
    if change.old_path != change.path:
        return FileChange(path, "renamed", format_path(change.old_path))
    if not change.new_blob:
        return FileChange(path, "deleted")
    return FileChange(path, "modified" if change.old_blob else "added")


def _find_tampering(paths: CheckoutPaths, changes: list[StagedChange]) -> list[str]:
    old_blobs = {os.fsdecode(change.old_path): change.old_blob for change in changes}
    new_blobs = {os.fsdecode(change.path): change.new_blob for change in changes}

    def read_blob(blob: str | None) -> bytes | None:
        return run_checkout_git(paths, "cat-file", "blob", blob) if blob else None

    candidates = sorted(filter(is_tampering_candidate, old_blobs | new_blobs))
    return find_tampering(
        [(path, read_blob(old_blobs.get(path)), read_blob(new_blobs.get(path))) for path in candidates]
    )
