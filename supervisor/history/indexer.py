"""Brings the history index up to date with the task stores, without waking an actor."""

import logging
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from pathlib import Path

import anyio
from msgspec import DecodeError, json

from yak.supervisor.change_notifier import ChangeNotifier
from yak.supervisor.history.index import HistoryIndex, SourceState, delete_index_files
from yak.supervisor.history.reader_client import ReaderClient
from yak.supervisor.processes.actor_handle import ActorHandle
from yak.supervisor.processes.lifecycle import Phase
from yak.supervisor.processes.pool import ActorPool
from yak.supervisor.router import Router
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.history_feed import FeedCursor, ReaderRequest, SummaryPage, read_store_signature
from yak.wire.protocol.operations import HOST_ORIGIN, ReadSummaries
from yak.wire.state.files import measure_size

log = logging.getLogger(__name__)

_PAGE_TIMEOUT_SECONDS = 60.0
_RETRY_SECONDS = 0.02


class IndexResetError(Exception):
    """The index has failed, and its file has been deleted. The next update rebuilds it."""


class HistoryIndexer:
    """Owns the index at `path`, or in memory if it is None. The file is created on first use."""

    def __init__(self, path: Path | None, pool: ActorPool, router: Router, change_notifier: ChangeNotifier) -> None:
        self.version = 0
        """Increases when the indexed tasks change."""
        self.reset_count = 0
        self._path = path
        self._pool = pool
        self._router = router
        self._change_notifier = change_notifier
        self._index: HistoryIndex | None = None
        self._thread_limiter = anyio.CapacityLimiter(1)
        self._agent_locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)

    def close(self) -> None:
        """Close the index."""
        if index := self._index:
            self._index = None
            index.close()

    async def run_on_index[T](self, function: Callable[[HistoryIndex], T]) -> T:
        """Return the result of `function`, on a worker thread. Raise `IndexResetError` if the index is damaged."""
        return await anyio.to_thread.run_sync(self._call_with_index, function, limiter=self._thread_limiter)

    async def update_agents(self, agent_ids: Collection[str], errors: dict[str, str], *, yields: bool = False) -> None:
        """Index the changes of `agent_ids`. Remove each updated agent from `errors`, and put each failure there.

        With `yields`, an agent's update ends early when the agent gets new work. Cancellation loses at most one page
        for each agent. Raise `IndexResetError` if the index is damaged.
        """
        directories = {agent_id: handle.config.state_directory for agent_id, handle in self._pool.handles.items()}
        if await self.run_on_index(lambda index: index.retain_agents(directories)):
            self._record_change()

        async def update_in_order(handles: list[ActorHandle]) -> None:
            with closing(ReaderClient(self._pool.launcher)) as reader:
                for handle in handles:
                    try:
                        await self._update_agent(handle, reader, yields=yields)
                        errors.pop(handle.config.agent, None)
                    except (YakError, IndexResetError) as error:
                        errors[handle.config.agent] = str(error)

        handles = [handle for agent_id in agent_ids if (handle := self._pool.handles.get(agent_id))]
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(update_in_order, [handle for handle in handles if not handle.process])
            for handle in handles:
                if handle.process:
                    task_group.start_soon(update_in_order, [handle])

    def suspend_updates(self, agent_id: str) -> anyio.Lock:
        """Return a context in which `agent_id` is not updated, so that a deletion does not make it be read again."""
        return self._agent_locks[agent_id]

    async def delete_tasks(self, agent_id: str, before: datetime, kept_ids: Collection[str]) -> None:
        """Delete the tasks of `agent_id` that were indexed before `before`, except `kept_ids`."""
        with suppress(IndexResetError):
            await self.run_on_index(lambda index: index.delete_tasks(agent_id, before, kept_ids))
        self._record_change()

    async def compact_index(self) -> int:
        """Shrink the index's files, and return the number of bytes freed."""
        paths = [self._path, Path(f"{self._path}-wal")] if self._path else []
        initial_size = measure_size(paths)
        with suppress(IndexResetError):
            await self.run_on_index(HistoryIndex.compact_file)
        return max(0, initial_size - measure_size(paths))

    async def _update_agent(self, handle: ActorHandle, reader: ReaderClient, *, yields: bool) -> None:
        agent_id = handle.config.agent
        if not handle.process and self._get_source(agent_id).signature == _read_signature(handle):
            return
        activity_count = handle.activity_count
        async with self._agent_locks[agent_id]:
            has_restarted = False
            while not (yields and handle.activity_count != activity_count):
                page = await self._read_page(handle, self._get_source(agent_id).cursor, reader)
                is_consistent = await self.run_on_index(partial(_store_page, handle, page))
                if page.records or not is_consistent:
                    self._record_change()
                if is_consistent and page.task_count is not None:
                    return
                if has_restarted and not is_consistent:
                    raise YakError(ErrorCode.UNAVAILABLE, "Its tasks were deleted while they were read.")
                has_restarted |= not is_consistent

    def _get_source(self, agent_id: str) -> SourceState:
        index = self._index
        return index.sources.get(agent_id, SourceState()) if index else SourceState()

    async def _read_page(self, handle: ActorHandle, cursor: FeedCursor, reader: ReaderClient) -> SummaryPage:
        """Read from the actor if it is running, and otherwise from the reader, once no process holds the store."""
        config = handle.config
        with anyio.move_on_after(_PAGE_TIMEOUT_SECONDS):
            while True:
                if handle.state.phase is Phase.RUNNING and handle.state.accepts_calls:
                    body = await self._router.call(config.agent, ReadSummaries(cursor), HOST_ORIGIN)
                    return json.decode(body, type=SummaryPage)
                if not _read_signature(handle):
                    return SummaryPage(signature="")
                if not handle.process:
                    page = await reader.read_page(ReaderRequest(config.state_directory, config.workspace, cursor))
                    if page.signature is not None:
                        return page
                await anyio.sleep(_RETRY_SECONDS)
        raise YakError(ErrorCode.UNAVAILABLE, "The process that holds its task store does not reply.")

    def _call_with_index[T](self, function: Callable[[HistoryIndex], T]) -> T:
        try:
            self._index = self._index or HistoryIndex(self._path)
            return function(self._index)
        except (sqlite3.DatabaseError, DecodeError, UnicodeDecodeError) as error:
            log.warning("The history index is deleted, to be rebuilt: %s", error)
            self.reset_count += 1
            self.close()
            if self._path:
                delete_index_files(self._path)
            raise IndexResetError(f"The history index cannot be used: {error}.") from error

    def _record_change(self) -> None:
        self.version += 1
        self._change_notifier.notify_waiters()


def _store_page(handle: ActorHandle, page: SummaryPage, index: HistoryIndex) -> bool:
    return index.store_page(handle.config.agent, handle.config.state_directory, page)


def _read_signature(handle: ActorHandle) -> str:
    return read_store_signature(Path(handle.config.state_directory)) if handle.config.persistent else ""
