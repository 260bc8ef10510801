"""Delivers the ledger's queued messages to actors, in order for each agent and at least once."""

import logging

import anyio
from anyio.abc import TaskGroup

from yak.supervisor.ledger.ports import AgentMonitor, AgentTransport
from yak.supervisor.ledger.store import LedgerStore, OutboxMessage, WriteTransaction
from yak.supervisor.ledger.workflow import RequestWorkflow
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.ledger_messages import CreateAssignedTask, NotifyTask, RequestRevision
from yak.wire.protocol.operations import HOST_ORIGIN
from yak.wire.state.disk_space import is_disk_full_error

log = logging.getLogger(__name__)
_INITIAL_RETRY_SECONDS = 0.05
_MAX_RETRY_SECONDS = 10


class OutboxRelay:
    """Runs one async task for each agent that has queued messages."""

    def __init__(
        self,
        *,
        store: LedgerStore,
        workflow: RequestWorkflow,
        transport: AgentTransport,
        monitor: AgentMonitor,
        write_transaction: WriteTransaction,
        task_group: TaskGroup,
    ) -> None:
        self._store = store
        self._workflow = workflow
        self._transport = transport
        self._monitor = monitor
        self._write_transaction = write_transaction
        self._task_group = task_group
        self._active_recipients: set[str] = set()

    def start_delivery(self, agent_ids: list[str]) -> None:
        """Start delivering to each of `agent_ids` for which no delivery is running."""
        for agent_id in set(agent_ids) - self._active_recipients:
            self._active_recipients.add(agent_id)
            self._task_group.start_soon(self._deliver_messages, agent_id)

    async def _deliver_messages(self, agent_id: str) -> None:
        try:
            while queued_messages := self._list_messages(agent_id):
                try:
                    await self._deliver_message(agent_id, *queued_messages[0])
                except YakError as error:
                    if not is_disk_full_error(error, self._store.path):
                        raise
                    await anyio.sleep(_MAX_RETRY_SECONDS)
        except Exception:  # The message stays queued, and the next write transaction retries it.
            log.exception("Delivering the ledger's messages to %s failed.", agent_id)
        finally:
            self._active_recipients.remove(agent_id)

    async def _deliver_message(self, agent_id: str, sequence_number: int, message: OutboxMessage) -> None:
        """Send and dequeue `message`, retrying while the agent is busy or unavailable.

        A failed agent is assigned no new task, but messages for its existing tasks are retried until it is restarted.
        """
        delay = _INITIAL_RETRY_SECONDS
        while True:
            try:
                await self._transport.call(agent_id, message, HOST_ORIGIN)
            except YakError as error:
                if error.error_code not in (ErrorCode.BUSY, ErrorCode.UNAVAILABLE):
                    self._dequeue_message(agent_id, sequence_number, message, error)
                    return
                if self._monitor.has_failed(agent_id):
                    self._reject_assignments(agent_id, error)
                    if isinstance(message, CreateAssignedTask):
                        return
            else:
                self._dequeue_message(agent_id, sequence_number, message)
                return
            await anyio.sleep(delay)
            delay = min(_MAX_RETRY_SECONDS, 2 * delay)

    def _list_messages(self, agent_id: str) -> list[tuple[int, OutboxMessage]]:
        with self._store.open_transaction():
            return self._store.list_messages(agent_id)

    def _reject_assignments(self, agent_id: str, rejection: YakError) -> None:
        """Dequeue every new task of `agent_id`, so that none waits behind a message that cannot be delivered."""
        for sequence_number, message in self._list_messages(agent_id):
            if isinstance(message, CreateAssignedTask):
                self._dequeue_message(agent_id, sequence_number, message, rejection)

    def _dequeue_message(
        self, agent_id: str, sequence_number: int, message: OutboxMessage, rejection: YakError | None = None
    ) -> None:
        """Delete `message`. With a `rejection`, escalate the request that it assigns."""
        with self._write_transaction():
            self._store.delete_message(sequence_number)
            if rejection and (revision := _get_assigned_revision(message)):
                self._workflow.escalate_failure(revision, f"{agent_id} cannot take it up. {rejection.message}")


def _get_assigned_revision(message: OutboxMessage) -> RequestRevision | None:
    """Return the request revision on which `message` asks for a step, if it asks for one."""
    if isinstance(message, CreateAssignedTask):
        return message.assignment.revision
    if isinstance(message, NotifyTask) and message.move is not None:
        return RequestRevision(message.request, message.move)
    return None
