"""The task summaries and totals of the history, which covers all agents."""

import re
from datetime import UTC, datetime, timedelta

from msgspec import UNSET, Struct, UnsetType

from yak.wire.a2a.types import TaskState
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.change_states import ChangeLabel
from yak.wire.models.receipts import FileChange, TaskUsage, Verdict

STATE_LABELS = [state.label for state in TaskState if state is not TaskState.UNSPECIFIED]
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


class TaskSummary(Struct, kw_only=True, rename="camel"):
    """One task in the history. Its text is redacted."""

    agent: str = ""
    id: str
    title: str
    """The start of the request, on one line."""
    state: str
    """The label of the task's state, such as `input-required`."""
    verdict: Verdict | None = None
    changes: ChangeLabel | None = None
    """None if the task has changed no file."""
    undone: bool = False
    """Whether all or part of its changes are undone."""
    committed: bool = False
    commit: str = ""
    """The latest commit of the task's changes."""
    branch: str = ""
    worktree: str = ""
    files: list[FileChange] = []
    """The first changed files."""
    file_count: int = 0
    usage: TaskUsage
    updated: datetime
    """The time of the latest status."""


class HistoryPage(Struct, rename="camel"):
    """Task summaries, newest first."""

    tasks: list[TaskSummary]
    next_page_token: str = ""
    """Empty on the last page."""
    incomplete: dict[str, str] = {}
    """By agent id: why its tasks may be missing or out of date."""


class UsageTotal(Struct, rename="camel"):
    """The sums over a group of tasks."""

    key: str = ""
    """The agent's id, or the day as `YYYY-MM-DD` in the host's time zone. Empty for all tasks."""
    tasks: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0
    cost_usd: float | UnsetType = UNSET
    """Set if a backend has reported the cost of any of the tasks."""


class HistoryTotals(Struct, rename="camel"):
    """The totals of the tasks that match a filter."""

    total: UsageTotal
    agents: list[UsageTotal]
    """Sorted by id."""
    days: list[UsageTotal]
    """Newest first."""
    incomplete: dict[str, str] = {}
    """By agent id: why its tasks may be missing or out of date."""


def parse_start_time(text: str) -> datetime:
    """Return the time that `text` names: an age such as `12h`, or an ISO 8601 date or time, which is local by default.

    Raise `YakError` if it is neither.
    """
    try:
        if match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([smhdwy])", text.strip()):
            return datetime.now(UTC) - timedelta(seconds=float(match[1]) * _SECONDS_BY_UNIT[match[2]])
        return datetime.fromisoformat(text.strip()).astimezone(UTC)
    except ValueError, OverflowError:
        message = f"{text[:40]!r} is not an age such as 12h, 90d, 2w or 1y, or a date such as 2026-05-31."
        raise YakError(ErrorCode.INVALID_PARAMS, message) from None
