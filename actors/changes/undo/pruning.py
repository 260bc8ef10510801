"""Chooses the checkpoints to delete with old tasks, so that every remaining one still undoes correctly."""

from collections.abc import Collection, Sequence

from yak.actors.changes.records import JournalRecord


def select_obsolete_records(
    history: Sequence[JournalRecord], before_ns: int, needed_ids: Collection[str]
) -> list[JournalRecord]:
    """Return the records of `history` that ended before `before_ns`, oldest first, except `needed_ids` and their undos.

    A named checkpoint is included only if a later record is, because an undo to it would then omit that record.
    """
    retained_ids = set(needed_ids)
    obsolete_records: list[JournalRecord] = []
    named_records: list[JournalRecord] = []
    for record in history:
        if record.kind == "named":
            named_records.append(record)
        elif record.end_time_ns >= before_ns or retained_ids.intersection([record.id, *record.reverted_ids]):
            retained_ids.add(record.id)
        else:
            obsolete_records += [*named_records, record]
            named_records = []
    return obsolete_records
