"""Builds the redacted summaries of the tasks that have changed after a cursor."""

from msgspec import structs

from yak.actors.redaction.redactor import Redactor
from yak.actors.tasks.execution_state import decode_execution_state
from yak.actors.tasks.store import TaskRow, TaskStore
from yak.wire.a2a.types import get_result_text, join_text_parts
from yak.wire.models.history import TaskSummary
from yak.wire.models.receipts import Receipt
from yak.wire.protocol.history_feed import FeedCursor, SummaryPage, SummaryRecord
from yak.wire.text import strip_control_characters, truncate_end

PAGE_SIZE = 200
MAX_TITLE_LENGTH = 200
MAX_SEARCH_LENGTH = 2000
"""Applies to each of the request, the answer and the list of changed paths."""
MAX_FILE_COUNT = 50
_MAX_READ_LENGTH = 16_000
"""More text is redacted than is kept, so that a secret that spans the truncation point is recognised."""


def read_summary_page(store: TaskStore, cursor: FeedCursor) -> SummaryPage:
    """Return the next page after `cursor`. Its text must pass through `redact_summary_page`."""
    rows, sort_key = store.list_rows_after(cursor.status_sort_key, PAGE_SIZE)
    task_ids, change_sequence = store.change_states.list_tasks_after(cursor.change_sequence, PAGE_SIZE)
    is_last = max(len(rows), len(task_ids)) < PAGE_SIZE
    unique_rows = dict.fromkeys([*rows, *filter(None, map(store.find_row, task_ids))])
    return SummaryPage(
        records=[_read_record(store, row) for row in unique_rows],
        cursor=FeedCursor(sort_key, change_sequence),
        task_count=store.count_tasks() if is_last else None,
    )


def redact_summary_page(page: SummaryPage, redactor: Redactor) -> SummaryPage:
    """Return `page` with its text redacted, and then truncated. Blocks."""
    if page.records:
        redactor.refresh()
    return structs.replace(page, records=[_redact_record(record, redactor) for record in page.records])


def _read_record(store: TaskStore, row: TaskRow) -> SummaryRecord:
    """Return a record whose title is the request, and whose search text is the answer."""
    task = store.get_task(row.task_id, history_length=0)
    execution = decode_execution_state(row.execution_json)
    receipt = Receipt.from_artifacts(task.artifacts)
    summary = TaskSummary(
        id=task.id,
        title=join_text_parts(store.get_message(row.row_id, 0).parts)[:_MAX_READ_LENGTH],
        state=task.status.state.label,
        worktree=execution.worktree,
        usage=execution.turn.usage,
        updated=task.status.timestamp,
    )
    if receipt:
        summary.verdict = receipt.verdict
        summary.files = receipt.files
        summary.file_count = len(receipt.files)
        summary.usage = receipt.usage
    if change_state := store.change_states.get_state(task.id):
        summary.changes = change_state.label
        summary.undone = change_state.undo != "none"
        summary.committed = bool(change_state.commit)
        summary.commit = change_state.commit
        summary.branch = change_state.branch
    return SummaryRecord(summary, get_result_text(task)[:_MAX_READ_LENGTH])


def _redact_record(record: SummaryRecord, redactor: Redactor) -> SummaryRecord:
    """Redact the request. The answer and the receipt were redacted when stored, but more secrets may be known now."""
    summary = record.summary
    request = strip_control_characters(redactor.redact(summary.title))[:MAX_SEARCH_LENGTH]
    answer = redactor.redact_known_values(record.search_text)[:MAX_SEARCH_LENGTH]
    paths = "\n".join(change.path for change in summary.files)[:MAX_SEARCH_LENGTH]
    title = truncate_end(" ".join(request.split()), MAX_TITLE_LENGTH)
    return SummaryRecord(
        structs.replace(summary, title=title, files=summary.files[:MAX_FILE_COUNT]),
        "\n".join([request, answer, paths]),
    )
