"""Starts the entries of each batch as its job slots become free."""

import logging
from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup

from yak.supervisor.batches.attempts.runner import EntryRunner
from yak.supervisor.batches.store import BatchStore
from yak.supervisor.batches.transitions import select_next_entries
from yak.supervisor.change_notifier import ChangeNotifier
from yak.wire.errors import YakError

log = logging.getLogger(__name__)
_STORE_RETRY_SECONDS = 5


class BatchScheduler:
    """Runs one async task for each batch that has active entries, and one for each entry that has started."""

    def __init__(
        self, *, store: BatchStore, runner: EntryRunner, change_notifier: ChangeNotifier, task_group: TaskGroup
    ) -> None:
        self.end_listeners: list[Callable[[str], None]] = []
        """Each is called with the name of a batch whose last running entry has ended."""
        self._store = store
        self._runner = runner
        self._change_notifier = change_notifier
        self._task_group = task_group
        self._cancel_scopes: dict[str, anyio.CancelScope] = {}
        self._is_stopped = False

    def resume_batches(self) -> None:
        """Continue the batches that an earlier host left. An unreadable store does not stop the host."""
        try:
            for name in self._store.list_active_names():
                self._store.list_entries(name)
                self.start_batch(name)
        except YakError as error:
            log.error("Batches were not resumed. %s", error.message)

    def start_batch(self, name: str) -> None:
        """Run the active entries of the batch `name`, unless that is under way."""
        if name not in self._cancel_scopes and not self._is_stopped:
            self._cancel_scopes[name] = anyio.CancelScope()
            self._task_group.start_soon(self._run_batch, name)

    def stop_batches(self) -> None:
        """Stop following entries, and start no more. They stay active, and the next host resumes them."""
        self._is_stopped = True
        for cancel_scope in self._cancel_scopes.values():
            cancel_scope.cancel()

    async def _run_batch(self, name: str) -> None:
        running_agents: set[str] = set()
        with self._cancel_scopes[name]:
            async with anyio.create_task_group() as task_group:
                while self._start_entries(name, running_agents, task_group):
                    await self._change_notifier.wait_for_change()
                del self._cancel_scopes[name]
                if self._store.find_batch(name):  # It may have been discarded.
                    for listener in self.end_listeners:
                        listener(name)

    def _start_entries(self, name: str, running_agents: set[str], task_group: TaskGroup) -> bool:
        """Start the entries that can run now, and return whether any is running."""

        def start_entry(agent: str) -> None:
            running_agents.add(agent)
            task_group.start_soon(self._run_entry, name, agent, running_agents)

        if batch := self._store.find_batch(name):
            entries = self._store.list_entries(name)
            for entry in entries:
                if entry.state in ("working", "waiting") and entry.agent not in running_agents:
                    start_entry(entry.agent)
            for entry in select_next_entries(entries, batch.jobs, running_agents):
                start_entry(entry.agent)
        return bool(running_agents)

    async def _run_entry(self, name: str, agent: str, running_agents: set[str]) -> None:
        try:
            await self._runner.run_entry(name, agent)
        except YakError as error:
            log.error("The entry %s of the batch %s was not stored. %s", agent, name, error.message)
            await anyio.sleep(_STORE_RETRY_SECONDS)
        running_agents.remove(agent)
        self._change_notifier.notify_waiters()
