import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from msgspec import json

from yak.actors.tasks.database import SCHEMA_VERSION
from yak.actors.tasks.deletion import delete_tasks, list_older_tasks
from yak.actors.tasks.store import EntryKind, TaskStore
from yak.wire.a2a.types import Message, Part, Role, TaskState, TaskStatus
from yak.wire.errors import YakError
from yak.wire.protocol.operations import ListTasks


@pytest.fixture
def store():
    with closing(TaskStore(None)) as store:
        yield store


def add_task(store, task_id, context_id="c", state=TaskState.COMPLETED, text="hi"):
    row_id = store.insert_task(task_id, context_id, TaskStatus(TaskState.SUBMITTED, store.next_timestamp()), b"{}")
    store.append_entry(row_id, 0, EntryKind.MESSAGE, json.encode(Message("m", Role.USER, [Part(text=text)])))
    store.update_status(row_id, TaskStatus(state, store.next_timestamp()), b"{}")


def list_all_pages(store, **query):
    pages = [store.list_tasks(ListTasks(**query))]
    while token := pages[-1].next_page_token:
        pages.append(store.list_tasks(ListTasks(page_token=token, **query)))
    return pages


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, "6543210"),
        ({"context_id": "odd"}, "531"),
        ({"status": TaskState.FAILED}, "630"),
        ({"status": TaskState.FAILED, "context_id": "odd"}, "3"),
        ({"status": TaskState.SUBMITTED}, ""),
    ],
)
def test_list_tasks_with_filters_returns_newest_first_and_exact_total(store, query, expected):
    for index in range(7):
        add_task(
            store, str(index), "odd" if index % 2 else "even", TaskState.COMPLETED if index % 3 else TaskState.FAILED
        )
    pages = list_all_pages(store, page_size=2, **query)
    assert "".join(task.id for page in pages for task in page.tasks) == expected
    assert {page.total_size for page in pages} == {len(expected)}


def test_list_tasks_total_counts_active_and_ended_tasks(store):
    for index, state in enumerate(
        [TaskState.WORKING, TaskState.WORKING, TaskState.INPUT_REQUIRED, TaskState.COMPLETED]
    ):
        add_task(store, str(index), state=state)
    states = (TaskState.UNSPECIFIED, TaskState.WORKING, TaskState.COMPLETED)
    assert [store.list_tasks(ListTasks(status=state)).total_size for state in states] == [4, 2, 1]


@pytest.mark.parametrize("state", [TaskState.UNSPECIFIED, TaskState.COMPLETED, TaskState.WORKING])
def test_list_tasks_with_more_rows_takes_constant_steps(store, state):
    store.list_tasks(ListTasks())  # Only the first listing counts the rows.
    step_counts = Counter()
    for task_count in (10, 1000):
        for index in range(task_count):
            add_task(store, f"{task_count}-{index}")
        store.database.connection.set_progress_handler(partial(step_counts.update, [task_count]), 1)
        store.list_tasks(ListTasks(status=state, page_size=5))
        store.database.connection.set_progress_handler(None, 0)
    assert 0 < step_counts[1000] < 2 * step_counts[10]


def test_list_tasks_large_tasks_shorten_page_and_none_is_skipped(store):
    for index in range(5):
        add_task(store, str(index), text="x" * 12_000_000)
    assert [[task.id for task in page.tasks] for page in list_all_pages(store)] == [["4", "3", "2"], ["1", "0"]]


@pytest.mark.parametrize(("suffix", "expected_count"), [("a1", 1), ("1", 2), ("task-b1", 1), ("z", 0), ("", 0)])
def test_find_task_ids_returns_at_most_two_matches(store, suffix, expected_count):
    for task_id in ("task-a1", "task-b1", "task-c1"):
        add_task(store, task_id)
    task_ids = store.find_task_ids(suffix)
    assert len(task_ids) == expected_count
    assert all(task_id.endswith(suffix) for task_id in task_ids)


def test_open_newer_schema_raises_and_leaves_file_unchanged(tmp_path):
    path = tmp_path / "tasks.sqlite3"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION + 1}")
    original_content = path.read_bytes()
    with pytest.raises(YakError, match=f"has format {SCHEMA_VERSION + 1}"):
        TaskStore(path)
    assert path.read_bytes() == original_content


def test_list_tasks_total_follows_later_ends_and_deletions(store):
    add_task(store, "a")
    add_task(store, "b", state=TaskState.WORKING)
    query = ListTasks(status=TaskState.COMPLETED)
    assert store.list_tasks(query).total_size == 1
    store.update_status(store.get_row("b").row_id, TaskStatus(TaskState.COMPLETED, store.next_timestamp()), b"{}")
    assert store.list_tasks(query).total_size == store.list_tasks(ListTasks()).total_size == 2
    delete_tasks(store.database, ["a"])
    assert store.list_tasks(query).total_size == 1


def test_list_rows_after_orders_all_states_by_time_in_constant_steps(store):
    step_counts = Counter()
    for task_count in (30, 1000):
        for index in range(task_count):
            add_task(store, f"{task_count}-{index}", state=(TaskState.FAILED, TaskState.COMPLETED)[index % 2])
        store.database.connection.set_progress_handler(partial(step_counts.update, [task_count]), 1)
        rows, _ = store.list_rows_after(0, 3)
        store.database.connection.set_progress_handler(None, 0)
        assert [row.task_id for row in rows] == ["30-0", "30-1", "30-2"]
    assert step_counts[1000] < 2 * step_counts[30]


def test_next_timestamp_ignores_a_small_step_back(tmp_path):
    stored_time = datetime.now(UTC) + timedelta(seconds=59)
    with closing(TaskStore(tmp_path / "tasks.sqlite3")) as store:
        store.insert_task("a", "c", TaskStatus(TaskState.WORKING, stored_time), b"{}")
        store.database.commit()
    with closing(TaskStore(tmp_path / "tasks.sqlite3")) as store:
        assert store.next_timestamp() == stored_time + timedelta(microseconds=1)


def test_tasks_after_a_corrected_clock_have_its_time_and_keep_their_order(tmp_path):
    with closing(TaskStore(tmp_path / "tasks.sqlite3")) as store:
        add_task(store, "a")
        store.insert_task("b", "c", TaskStatus(TaskState.WORKING, datetime(2100, 1, 1, tzinfo=UTC)), b"{}")
        _, feed_cursor = store.list_rows_after(0, 9)
        add_task(store, "c")
        store.database.commit()
    with closing(TaskStore(tmp_path / "tasks.sqlite3")) as store:
        start_time = store.next_timestamp()
        add_task(store, "d")
        end_time = store.next_timestamp()
        assert start_time < store.get_task("d").status.timestamp < end_time < datetime.now(UTC) + timedelta(minutes=1)
        assert [page.tasks[0].id for page in list_all_pages(store, page_size=1)] == list("dcba")
        pages = list_all_pages(store, page_size=1, status_timestamp_after=start_time)
        assert [page.tasks[0].id for page in pages] == list("db")
        assert list(list_older_tasks(store.database, start_time)) == ["a", "c"]
        assert [row.task_id for row in store.list_rows_after(feed_cursor, 9)[0]] == ["c", "d"]
