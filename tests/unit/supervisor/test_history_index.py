"""The history index pages, filters and totals the summaries that it stores."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from msgspec import UNSET

from yak.supervisor.history.index import HistoryIndex
from yak.wire.errors import YakError
from yak.wire.models.history import TaskSummary, parse_start_time
from yak.wire.models.receipts import TaskUsage
from yak.wire.protocol.history_commands import GetHistoryTotals, ListHistory
from yak.wire.protocol.history_feed import SummaryPage, SummaryRecord

NOON = datetime(2026, 5, 2, 12).astimezone()
AGENT_IDS = ["app", "lib"]


def store_task(index, agent_id, task_id, *, title="", state="completed", updated=NOON, usage=None, verdict=None):
    summary = TaskSummary(
        id=task_id, title=title, state=state, verdict=verdict, usage=usage or TaskUsage(), updated=updated
    )
    index.store_page(agent_id, agent_id, SummaryPage([SummaryRecord(summary, title)], task_count=None))


def list_ids(index, agent_ids=AGENT_IDS, **filters):
    return [task.id for task in index.list_tasks(ListHistory(**filters), agent_ids).tasks]


@pytest.fixture
def index():
    with closing(HistoryIndex(None)) as index:
        store_task(index, "app", "a1", usage=TaskUsage(10, 1, cost_usd=0.1), updated=NOON - timedelta(days=1))
        store_task(index, "app", "a2", usage=TaskUsage(20, 2, cost_usd=0.2), verdict="broken", state="failed")
        store_task(index, "lib", "b1", usage=TaskUsage(40, 4))
        yield index


def test_totals_sum_by_agent_and_day_and_omit_an_unreported_cost(index):
    totals = index.compute_totals(GetHistoryTotals(), AGENT_IDS)
    rows = [totals.total, *totals.agents, *totals.days]
    assert [(row.key, row.tasks, row.input_tokens, row.output_tokens, row.cost_usd) for row in rows] == [
        ("", 3, 70, 7, 0.3),
        ("app", 2, 30, 3, 0.3),
        ("lib", 1, 40, 4, UNSET),
        ("2026-05-02", 2, 60, 6, 0.2),
        ("2026-05-01", 1, 10, 1, 0.1),
    ]
    assert index.compute_totals(GetHistoryTotals(text="absent"), AGENT_IDS).total.tasks == 0


def test_pages_keep_tasks_with_equal_times(index):
    first_page = index.list_tasks(ListHistory(limit=1), AGENT_IDS)
    assert [first_page.tasks[0].id, *list_ids(index, page_token=first_page.next_page_token)] == ["b1", "a2", "a1"]
    with pytest.raises(YakError, match="page_token"):
        list_ids(index, page_token="1 OR 1")


def test_filters_and_id_lookup_cover_only_the_given_agents(index):
    assert list_ids(index, verdict="broken") == list_ids(index, state="failed") == ["a2"]
    assert list_ids(index, ["app"], since=NOON) == ["a2"]
    assert list_ids(index, []) == []
    assert [task.id for task in index.find_tasks("1", ["lib"]).tasks] == ["b1"]


def test_text_is_replaced_only_until_the_task_has_ended(index):
    store_task(index, "app", "a3", title="open", state="working")
    store_task(index, "app", "a3", title="masked")
    store_task(index, "app", "a3", title="unmasked")
    assert index.find_tasks("a3", AGENT_IDS).tasks[0].title == "masked"
    assert list_ids(index, text="unmasked") == []


def test_start_time_is_an_age_or_a_local_time():
    assert parse_start_time("2026-05-02T12:00") == NOON
    assert round((datetime.now(UTC) - parse_start_time("2d")) / timedelta(hours=1)) == 48
    assert round((datetime.now(UTC) - parse_start_time("1y")) / timedelta(days=1)) == 365


@pytest.mark.parametrize("text", ["", "1", "-1d", "1x", "99999999999999d"])
def test_invalid_start_time_is_refused(text):
    with pytest.raises(YakError, match="is not an age"):
        parse_start_time(text)


def test_pruned_task_is_deleted_even_if_it_was_indexed_while_it_ran(index):
    store_task(index, "app", "a3", state="working")
    store_task(index, "app", "a4", state="working")
    index.delete_tasks("app", NOON + timedelta(seconds=1), kept_ids=["a4"])
    assert list_ids(index, ["app"]) == ["a4"]
