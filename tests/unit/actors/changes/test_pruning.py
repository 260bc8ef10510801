"""The checkpoints that remain after a prune still undo correctly."""

import pytest

from yak.actors.changes.records import JournalRecord
from yak.actors.changes.undo.pruning import select_obsolete_records

HISTORY = [
    JournalRecord("early-label", "named", end_time_ns=1),
    JournalRecord("first", end_time_ns=2),
    JournalRecord("undo", "undo", end_time_ns=3, reverted_ids=["first"]),
    JournalRecord("redo", "undo", end_time_ns=4, reverted_ids=["undo"]),
    JournalRecord("second", end_time_ns=5),
    JournalRecord("late-label", "named", end_time_ns=6),
    JournalRecord("third", end_time_ns=7),
]


@pytest.mark.parametrize(
    ("before_ns", "needed_ids", "expected_ids"),
    [
        (2, [], []),
        (7, [], ["early-label", "first", "undo", "redo", "second"]),
        (7, ["first"], ["early-label", "second"]),
        (7, ["first", "second"], []),
        (8, ["first", "second"], ["early-label", "late-label", "third"]),
    ],
)
def test_needed_tasks_keep_their_undos_and_no_label_spans_a_deleted_record(before_ns, needed_ids, expected_ids):
    assert [record.id for record in select_obsolete_records(HISTORY, before_ns, needed_ids)] == expected_ids
