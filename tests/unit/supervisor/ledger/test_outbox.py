"""Delivery of the ledger's messages to an agent that has failed."""

from contextlib import closing

import anyio
import pytest

from tests.support.ledger import LedgerFixture
from yak.supervisor.ledger.outbox import OutboxRelay
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.ledger_messages import NotifyTask

pytestmark = pytest.mark.anyio


class FailedAgent:
    """The transport and monitor of an agent that refuses every call while `is_failed`."""

    def __init__(self):
        self.is_failed = True
        self.call_refused = anyio.Event()
        self.received_messages = []

    def has_failed(self, _agent_id):
        return self.is_failed

    async def call(self, _agent_id, message, _origin):
        if self.is_failed:
            self.call_refused.set()
            raise YakError(ErrorCode.UNAVAILABLE, "It has failed.")
        self.received_messages.append(message)


async def test_waiting_notification_does_not_delay_the_escalation_of_a_later_request(tmp_path):
    with closing(LedgerFixture(tmp_path)) as ledger:
        ledger.add_agent("app")
        ledger.add_agent("lib")
        notification = NotifyTask(task="task", key="key", request="r-9", text="It has ended.")
        with ledger.store.open_transaction():
            ledger.store.enqueue_message("lib", notification)
        request_id = ledger.open_request()
        agent = FailedAgent()
        async with anyio.create_task_group() as task_group:
            relay = OutboxRelay(
                store=ledger.store,
                workflow=ledger.workflow,
                transport=agent,
                monitor=agent,
                write_transaction=ledger.store.open_transaction,
                task_group=task_group,
            )
            relay.start_delivery(["lib"])
            await agent.call_refused.wait()
            agent.is_failed = False
        assert ledger.store.get_request(request_id).block.question == "lib cannot take it up. It has failed."
        assert agent.received_messages == [notification]
