"""The library's side of consumers' checks: exports a change, and has the supervisor check each direct consumer."""

import asyncio
import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from yak.actors.changes.diffs.working_tree_diff import diff_working_tree, revert_to_head
from yak.actors.checks.baselines.selection import format_names
from yak.actors.checks.consumer_verdicts import qualify_report
from yak.actors.checks.requirements import add_reason
from yak.actors.checks.verdict import VerificationResult
from yak.actors.execution.ledger_client import HostDisconnectedError
from yak.actors.execution.verification.library_exports import LibraryExports, get_library_exports
from yak.actors.execution.verification.review import list_likely_task_paths
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.tasks.active_task import ActiveTask
from yak.wire.errors import YakError
from yak.wire.models.receipts import ConsumerReport
from yak.wire.protocol.consumer_queries import CancelConsumerChecks, CheckConsumer, ListConsumers
from yak.wire.state.disk_space import copy_tree
from yak.wire.state.paths import TEMPORARY_DIRECTORY

type _ReportFilter = Callable[[ConsumerReport], ConsumerReport]


class ConsumerReviewer:
    """Adds the reports of the direct consumers to `result`, the verdict on the library's own checks. Use it once."""

    def __init__(self, task: ActiveTask, resources: WorkspaceResources, result: VerificationResult) -> None:
        self._task = task
        self._verification = task.execution.verification
        self._resources = resources
        self._result = result
        self._directory = resources.get_directory(task.execution.worktree)
        self._journal = resources.get_journal(task.execution.worktree)
        self._exports = LibraryExports(resources.agent_directory / TEMPORARY_DIRECTORY / f"library-{task.id}")
        self._reports = result.consumers

    async def review_task_changes(self) -> None:
        """Compare the tree with the same tree without the changes of the task and of its request's earlier rounds."""
        if consumer_ids := await self._list_consumers():
            await self._check_consumers(consumer_ids, self._export_task_changes)

    async def review_uncommitted_changes(self) -> None:
        """Compare the tree with HEAD."""
        if not (consumer_ids := await self._list_consumers()):
            return
        if await asyncio.to_thread(self._is_tree_clean):
            self._skip_consumers(consumer_ids, "The library has no uncommitted change to compare with HEAD.")
        else:
            await self._check_consumers(consumer_ids, self._export_uncommitted_changes)

    async def _list_consumers(self) -> list[str]:
        """Return the ids of the consumers to check, and record a report for each of the others."""
        listing = await self._resources.ledger_client.send_query(self._task, ListConsumers())
        self._reports |= {report.agent: report for report in listing.consumer_reports}
        if listing.text:
            add_reason(self._result, "unverified", f"The consumers could not be listed. {listing.text}")
        elif self._verification.requires_consumers and not (listing.consumer_ids or self._reports):
            self._result.reasons.append("No registered repository depends on this one.")
        return listing.consumer_ids

    async def _check_consumers(self, consumer_ids: list[str], export_versions: Callable[[], _ReportFilter]) -> None:
        """Record a report for each of `consumer_ids`. `export_versions` blocks, and returns a filter for them."""
        self._skip_consumers(consumer_ids, "The task ended first.")
        self._task.report_progress(f"Checking consumers: {format_names(consumer_ids)}")
        export = asyncio.create_task(asyncio.to_thread(export_versions))
        try:
            await self._collect_reports(consumer_ids, await asyncio.shield(export))
            is_breaking = any(report.verdict == "broken" for report in self._reports.values())
            if is_breaking and not self._verification.is_checks_only:
                self._exports.move_to(get_library_exports(self._resources.agent_directory, self._task.id))
        except asyncio.CancelledError, HostDisconnectedError:
            with suppress(HostDisconnectedError):
                await self._resources.ledger_client.send_query(self._task, CancelConsumerChecks())
            raise
        except (OSError, YakError, subprocess.TimeoutExpired) as error:
            self._skip_consumers(consumer_ids, f"The library could not be exported: {error}")
        finally:
            await asyncio.gather(export, return_exceptions=True)  # a thread cannot be cancelled
            await asyncio.to_thread(self._exports.delete_exports)

    async def _collect_reports(self, consumer_ids: list[str], filter_report: _ReportFilter) -> None:
        finished_count = 0
        worktree_path = str(self._directory) if self._task.execution.worktree else ""

        async def check_consumer(consumer_id: str) -> None:
            nonlocal finished_count
            query = CheckConsumer(consumer_id, str(self._exports.before), str(self._exports.after), worktree_path)
            reply = await self._resources.ledger_client.send_query(self._task, query)
            (report,) = reply.consumer_reports or [ConsumerReport(consumer_id, "unverified", reason=reply.text)]
            report = self._reports[consumer_id] = filter_report(report)
            finished_count += 1
            self._task.report_progress(
                f"Consumer {finished_count} of {len(consumer_ids)}, {consumer_id}: {report.label}"
            )

        await asyncio.gather(*map(check_consumer, consumer_ids))

    def _skip_consumers(self, consumer_ids: list[str], reason: str) -> None:
        self._reports |= {agent: ConsumerReport(agent, "unverified", reason=reason) for agent in consumer_ids}

    def _export_task_changes(self) -> _ReportFilter:
        self._exports.write_after(self._journal, self._directory)
        earlier_task_ids = self._task.execution.delegation.earlier_task_ids
        attribution = self._journal.get_attribution(self._task.id, earlier_task_ids)
        reverted_paths = {*attribution.task_paths, *list_likely_task_paths(attribution)}

        def revert_tasks(copy: Path) -> None:
            self._journal.revert_in_copy(self._task.id, copy, reverted_paths)
            for task_id in earlier_task_ids:
                self._journal.revert_in_copy(task_id, copy)
                reverted_paths.update(map(os.fsdecode, self._journal.get_record(task_id).transitions))

        if baseline := self._verification.library_baseline:
            copy_tree(Path(baseline), self._exports.before)
        else:
            self._exports.derive_before(revert_tasks)
        return partial(qualify_report, attribution=attribution, reverted_paths=reverted_paths)

    def _export_uncommitted_changes(self) -> _ReportFilter:
        self._exports.write_after(self._journal, self._directory)
        self._exports.derive_before(partial(revert_to_head, self._directory))
        return lambda report: report

    def _is_tree_clean(self) -> bool:
        try:
            return not diff_working_tree(self._directory).files
        except YakError, OSError:
            return False  # the export fails too, and reports the cause
