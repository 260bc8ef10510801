"""Builds the patch that a sleeping actor would build, without the cost of waking it."""

import subprocess
from pathlib import Path

from yak.actors.changes.diffs.commit_diff import diff_commits
from yak.actors.script_worker.eligibility import needs_actor, read_workspace_settings
from yak.actors.script_worker.secrets import JobRedactor
from yak.wire.errors import YakError
from yak.wire.models.batches import MAX_PATCH_LENGTH
from yak.wire.protocol.script_worker import ReadPatch, WorkerReply


def read_patch(operation: ReadPatch) -> WorkerReply:
    """Return the redacted patch. After a failure the reply has `needs_actor`, so that the actor reports it. Blocks."""
    workspace = Path(operation.workspace)
    try:
        settings = read_workspace_settings(workspace)
        if needs_actor(workspace, settings):
            return WorkerReply(needs_actor=True)
        redactors = JobRedactor(workspace, settings).redactors
        patch = diff_commits(workspace, operation.base, operation.commit, redactors)
        return WorkerReply(patch=patch[: MAX_PATCH_LENGTH + 1])
    except YakError, OSError, subprocess.TimeoutExpired:
        return WorkerReply(needs_actor=True)
