"""Executes the control commands that publish and sync."""

import logging
from collections.abc import Awaitable, Callable
from functools import cached_property, partial

import anyio
import anyio.abc

from yak.supervisor.batches.service import BatchService
from yak.supervisor.processes.pool import ActorPool
from yak.supervisor.router import Router
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.publishing import PublishReport, SyncReport
from yak.wire.protocol import publish_commands as commands
from yak.wire.protocol.operations import CallerOrigin
lazy from yak.supervisor.batches.publishing.feedback import FeedbackReader
lazy from yak.supervisor.batches.publishing.preview import preview_entries
lazy from yak.supervisor.batches.publishing.publisher import BatchPublisher
lazy from yak.supervisor.batches.publishing.remote_access import RemoteAccess
lazy from yak.supervisor.batches.publishing.task_publishing import TaskPublisher

log = logging.getLogger(__name__)


class PublishService:
    """Publishes in `task_group`, so that the work continues if its caller disconnects."""

    def __init__(
        self, *, batches: BatchService, pool: ActorPool, router: Router, task_group: anyio.abc.TaskGroup
    ) -> None:
        self._batches = batches
        self._task_group = task_group
        self._pool = pool
        self._router = router

    # Created on first use, so that a host starts without importing the forges.
    @cached_property
    def _access(self) -> RemoteAccess:
        return RemoteAccess(self._pool, self._router, self._batches)

    @cached_property
    def _publisher(self) -> BatchPublisher:
        return BatchPublisher(self._batches, self._access)

    @cached_property
    def _task_publisher(self) -> TaskPublisher:
        return TaskPublisher(self._router, self._access)

    @cached_property
    def _feedback_reader(self) -> FeedbackReader:
        return FeedbackReader(self._batches, self._access)

    def resume_publishing(self) -> None:
        """Resume the publishing that a stop or a kill of the host interrupted."""
        try:
            names = self._batches.store.list_publishing_names()
        except YakError as error:
            log.warning("Publishing cannot be resumed. %s", error.message)
            return
        for name in names:
            self._task_group.start_soon(self._resume_batch, name)

    async def execute_command(self, command: commands.PublishCommand, origin: CallerOrigin) -> object:
        """Return the result of `command`. Raise `YakError` if `origin` is no person, or if it fails."""
        if not origin.is_person:
            raise YakError(ErrorCode.FORBIDDEN, "Only a person may publish or sync. Ask the user to run the command.")
        if origin.via != "terminal":
            command.toolchain = None
        match command:
            case commands.PreviewPublish():
                return PublishReport(command.name, await preview_entries(self._access, self._batches.store, command))
            case commands.PublishBatch():
                return await self._run_detached(partial(self._publish_batch, command))
            case commands.PreviewTask():
                return await self._task_publisher.preview_task(command, origin)
            case commands.PublishTask():
                return await self._run_detached(partial(self._task_publisher.publish_task, command, origin))
            case commands.SyncBatch():
                async with self._batches.lock_batch(command.name):
                    return SyncReport(command.name, await self._feedback_reader.sync_batch(command, origin))

    async def _publish_batch(self, command: commands.PublishBatch) -> PublishReport:
        async with self._batches.lock_batch(command.name):
            return PublishReport(command.name, await self._publisher.publish_batch(command))

    async def _resume_batch(self, name: str) -> None:
        try:
            async with self._batches.lock_batch(name):
                await self._publisher.run_intents(name)
        except Exception:  # it must not stop the host
            log.exception("Publishing the batch %s failed.", name)

    async def _run_detached(self, function: Callable[[], Awaitable[PublishReport]]) -> PublishReport:
        """Return the result of `function`, or raise its error. Cancelling the caller does not cancel it."""
        outcomes: list[PublishReport | Exception] = []
        finished = anyio.Event()

        async def run_function() -> None:
            try:
                outcomes.append(await function())
            except Exception as error:
                outcomes.append(error)
            finished.set()

        self._task_group.start_soon(run_function)
        await finished.wait()
        if isinstance(outcomes[0], Exception):
            raise outcomes[0]
        return outcomes[0]
