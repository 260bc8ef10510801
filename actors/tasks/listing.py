"""Translates a `ListTasks` query to conditions on the table `tasks`, whose column `updated` is the paging cursor."""

from datetime import UTC, datetime

from yak.wire.a2a.types import TaskState
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.operations import ListTasks

ANY_STATE = f"state IN {tuple(state.value for state in TaskState)}"
"""Always true. With it, SQLite reads `by_state` in order of time for each state, and stops at the query's limit."""
STATUS_TIME = "updated - clock_offset"
DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 100
_FIRST_PAGE_CURSOR = 1 << 62


def to_microseconds(timestamp: datetime) -> int:
    """Return `timestamp` in microseconds since the epoch. Without a time zone it is in UTC."""
    if not timestamp.tzinfo:
        timestamp = timestamp.replace(tzinfo=UTC)
    return round(timestamp.timestamp() * 1_000_000)  # exact until the year 2106


def build_condition(query: ListTasks) -> tuple[str, list[str | int]]:
    """Return an index clause and a WHERE clause for the filters of `query`, and their parameters."""
    filters: dict[str, str | int] = {}
    if query.status is not TaskState.UNSPECIFIED:
        filters["state = ?"] = query.status.value
    if query.context_id:
        filters["context = ?"] = query.context_id
    if query.status_timestamp_after:
        start_time = to_microseconds(query.status_timestamp_after)
        filters |= {"updated >= ?": start_time, f"{STATUS_TIME} >= ?": start_time}  # the first narrows the index scan
    conditions = list(filters)
    if not query.context_id and query.status is TaskState.UNSPECIFIED:
        conditions.append(ANY_STATE)
    index_name = "by_context" if query.context_id else "by_state"
    return f"INDEXED BY {index_name} WHERE {' AND '.join(conditions)}", list(filters.values())


def get_page_size(query: ListTasks) -> int:
    """Return the page size of `query`. Raise `YakError` if it is out of range."""
    page_size = DEFAULT_PAGE_SIZE if query.page_size is None else query.page_size
    if not 1 <= page_size <= MAX_PAGE_SIZE:
        raise YakError(ErrorCode.INVALID_PARAMS, f"pageSize is {page_size}; it must be from 1 to {MAX_PAGE_SIZE}.")
    return page_size


def parse_page_token(token: str) -> int:
    """Return the value of `updated` before which the page of `token` starts. Raise `YakError` if `token` is invalid."""
    if not token:
        return _FIRST_PAGE_CURSOR
    if not (token.isascii() and token.isdecimal() and len(token) <= 18):
        raise YakError(ErrorCode.INVALID_PARAMS, "pageToken is not one that this agent gave out.")
    return int(token)
