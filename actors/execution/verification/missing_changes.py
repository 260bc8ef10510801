"""Detects a task that asked for a change and made none, so that it does not pass for a success."""

import re

from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.execution_state import TerminalStatus
from yak.wire.a2a.types import TaskState, join_text_parts
from yak.wire.models.receipts import Receipt
from yak.wire.providers.prompt_profiles import ResolvedProfile

_NO_CHANGE_STATUS = "No file was changed."
_NO_CHANGE_REMINDER = (
    "You have changed no file. If the task needs a change, make it now by calling a tool: text in a reply changes "
    "nothing. If it needs none, give your whole answer again, and say why."
)

_MAX_EXAMINED_LENGTH = 2000
_CHANGE_REQUEST = re.compile(
    r"(?:^|[.;:,!?]\s+|\b(?:please|and|then|(?:can|could) you)\s+)"
    r"(?:add|bump|change|convert|correct|create|delete|edit|fix|implement|insert|make|migrate|modify|move|refactor"
    r"|remove|rename|repair|replace|rewrite|set|update|upgrade|write)\s+(?!me\b|sure\b|no\b|nothing\b)",
    re.IGNORECASE | re.MULTILINE,
)
_QUESTION_OR_PROHIBITION = re.compile(
    r"\A\s*(?:how|why|what|where|when|which|who|is|are|does|do|should|explain|describe)\b"
    r"|\b(?:do not|don['\u2019]t|without) (?:chang|edit|modify|touch)\w* any",
    re.IGNORECASE,
)


def remind_of_missing_change(task: ActiveTask, profile: ResolvedProfile, *, needs_review: bool) -> None:
    """Add a second turn if the first should have changed a file, and ran nothing that can write.

    Only the compact profile does so: a small model describes a change and stops, where a large one has a reason.
    """
    turn = task.execution.turn
    is_idle_first_turn = turn.count == 1 and not (turn.has_pending_input or needs_review)
    if profile == "compact" and is_idle_first_turn and _expects_change(task):
        turn.add_instruction(_NO_CHANGE_REMINDER)


def note_missing_change(task: ActiveTask, status: TerminalStatus, receipt: Receipt | None) -> TerminalStatus:
    """Return `status`, with a warning if `task` completes without the change that it asked for."""
    if status.state is not TaskState.COMPLETED or not is_change_missing(task, receipt):
        return status
    return status._replace(text=f"{status.text} {_NO_CHANGE_STATUS}".strip())


def is_change_missing(task: ActiveTask, receipt: Receipt | None) -> bool:
    """Return whether `task` asked for a change, and `receipt` lists none."""
    has_changes = receipt and (receipt.files or receipt.uncertain)
    return not has_changes and _expects_change(task)


def asks_for_change(text: str) -> bool:
    """Return whether `text` has an English imperative that changes files, and is not a question."""
    text = text[:_MAX_EXAMINED_LENGTH]
    return bool(_CHANGE_REQUEST.search(text)) and not _QUESTION_OR_PROHIBITION.search(text)


def _expects_change(task: ActiveTask) -> bool:
    """Return whether `task` should change its own files. A task with work requests reports to the ledger instead."""
    execution = task.execution
    if execution.read_only or execution.verification.is_checks_only or execution.delegation.must_report:
        return False
    return bool(execution.script) or asks_for_change(join_text_parts(task.get_message(0).parts))
