"""Reads the patches of a batch's entries, and groups identical ones."""

import re
from collections.abc import Mapping
from pathlib import Path

from anyio import to_thread
from msgspec import json

from yak.supervisor.batches.attempts.script_worker import ScriptWorkerClient
from yak.supervisor.batches.outcomes import require_commit
from yak.supervisor.batches.records import Entry
from yak.supervisor.batches.store import BatchStore
from yak.supervisor.processes.pool import ActorPool
from yak.supervisor.router import Router
from yak.wire.a2a.types import Task
from yak.wire.models.batches import MAX_DIFF_LENGTH, MAX_PATCH_LENGTH, DiffGroup
from yak.wire.models.receipts import get_patch
from yak.wire.protocol.operations import HOST_ORIGIN, DiffCommits, GetTask
from yak.wire.protocol.script_worker import ReadPatch

_FILE_START = re.compile(r"(?<=\n)(?=diff --git )")
_HUNK_HEADER = re.compile(r"(?<=\n)@@ [^\n]*\n")
_CONTEXT_LINE = re.compile(r"(?<=\n) [^\n]*\n(?:\\ [^\n]*\n)?")
_BLOB_IDS = re.compile(r"(?<=\n)index [0-9a-f]+\.\.[0-9a-f]+[^\n]*\n")


class PatchReader:
    """Reads redacted patches, and caches them in `store`."""

    def __init__(self, *, store: BatchStore, router: Router, pool: ActorPool, worker: ScriptWorkerClient) -> None:
        self._store = store
        self._router = router
        self._pool = pool
        self._worker = worker

    async def read_patch(self, entry: Entry) -> str:
        """Return the patch of `entry`, or its start if it is longer than MAX_PATCH_LENGTH.

        It is that of a failed attempt if there is one, and otherwise that of the branch.
        """
        result = entry.attempt.result
        task_id = entry.attempt.task_id if entry.state == "failed" and result and result.has_changes else ""
        if not (task_id or entry.commit):
            return ""
        source = task_id or f"{entry.base_commit}..{entry.commit}"
        if (patch := self._store.find_patch(entry, source)) is not None:
            return patch
        if task_id:
            body = await self._router.call(entry.agent, GetTask(task_id, history_length=0), HOST_ORIGIN)
            patch = get_patch(json.decode(body, type=Task))
        else:
            patch = await self._read_branch_patch(entry)
        patch = patch[: MAX_PATCH_LENGTH + 1]
        self._store.save_patch(entry, source, patch)
        return patch

    async def _read_branch_patch(self, entry: Entry) -> str:
        """Prefer the worker to waking the actor. An awake actor may know secrets that no file has any longer."""
        handle = self._pool.get_handle(entry.agent)
        if not handle.state.accepts_frames:
            operation = ReadPatch(handle.config.workspace, entry.base_commit, entry.commit)
            with self._worker.send_request(operation) as request:
                await request.done.wait()
            if (reply := request.reply) and not (reply.needs_actor or reply.error):
                return reply.patch
        await to_thread.run_sync(require_commit, Path(handle.config.workspace), entry)
        body = await self._router.call(entry.agent, DiffCommits(entry.base_commit, entry.commit), HOST_ORIGIN)
        return json.decode(body, type=str)


def group_patches(patches: Mapping[str, str]) -> list[DiffGroup]:
    """Group the non-empty `patches`, given by agent, with the largest group first, and truncate them to the limits."""
    groups: dict[tuple[str, str], DiffGroup] = {}
    for agent, patch in sorted(patches.items()):
        if patch:
            # The end of a truncated patch is unknown, so it equals no other.
            key = (agent, "") if len(patch) > MAX_PATCH_LENGTH else ("", _normalize_patch(patch))
            groups.setdefault(key, DiffGroup([], patch)).agents.append(agent)
    sorted_groups = sorted(groups.values(), key=lambda group: -len(group.agents))
    remaining_length = MAX_DIFF_LENGTH
    for group in sorted_groups:
        max_length = min(MAX_PATCH_LENGTH, remaining_length)
        if len(group.patch) > max_length:
            group.patch = group.patch[: group.patch.rfind("\n", 0, max_length) + 1]
            group.truncated = True
        remaining_length -= len(group.patch)
    return sorted_groups


def _normalize_patch(patch: str) -> str:
    """Remove line numbers, context lines and blob ids. A file with no hunk keeps its ids, which identify its change."""
    sections = []
    for section in _FILE_START.split(patch):
        text, hunk_count = _HUNK_HEADER.subn("", section)
        sections.append(_CONTEXT_LINE.sub("", _BLOB_IDS.sub("", text)) if hunk_count else text)
    return "".join(sections)
