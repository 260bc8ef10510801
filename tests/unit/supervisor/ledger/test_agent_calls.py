"""A task's report is not lost when the ledger cannot store it at once."""

from contextlib import closing, contextmanager

import pytest

from tests.support.ledger import LedgerFixture
from yak.supervisor.ledger import agent_calls
from yak.wire.protocol.ledger_messages import CallerContext

pytestmark = pytest.mark.anyio


async def test_report_is_stored_once_the_disk_has_space(tmp_path, monkeypatch):
    monkeypatch.setattr(agent_calls, "_REPORT_RETRY_SECONDS", 0)
    page_limits = [1 << 30, 1]  # SQLite raises a limit to the current size.

    @contextmanager
    def open_limited_transaction():
        with ledger.store.open_transaction():
            ledger.store._database.execute(f"PRAGMA max_page_count = {page_limits.pop()}")  # noqa: SLF001
            yield

    with closing(LedgerFixture(tmp_path)) as ledger:
        ledger.add_agent("app")
        ledger.add_agent("lib")
        request_id = ledger.open_request(type="question")
        handler = agent_calls.AgentCallHandler(
            store=ledger.store,
            workflow=ledger.workflow,
            access_control=ledger.access_control,
            directory=ledger.registry,
            graph=ledger.graph,
            transport=None,
            write_transaction=open_limited_transaction,
        )
        agent_id, task_id, report = ledger.build_report(request_id)
        report.text = "A long answer. " * 2000
        await handler.handle_call(agent_id, CallerContext(task_id, read_only=False), report)
        assert (ledger.store.get_request(request_id).state, page_limits) == ("closed", [])
