"""Builds the message of `yakctl reply`, and refuses an answer that may be meant for another question."""

import re

from msgspec import convert

from yak.cli.app.group import GlobalOptions
from yak.cli.client.displayed_requests import record_displayed, was_displayed
from yak.cli.output import prompts
from yak.cli.output.inbox import format_reply_hint
from yak.wire.a2a.types import TERMINAL_STATES, Role, Task
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.input_requests import InputRequest, split_approval_answer
from yak.wire.protocol.follow_ups import create_follow_up
from yak.wire.protocol.operations import SendMessage

_DECISION_PATTERN = re.compile(r"(approve|deny)\b", re.IGNORECASE)


def create_reply(options: GlobalOptions, agent: str, task: Task, text: str, request_suffix: str | None) -> SendMessage:
    """Return `text` as the answer to the current question of `task`, or as a follow-up if it has none.

    `task` must include its history, and `request_suffix` is the value of `--request`. Raise `YakError` with the
    current question if the answer is not bound to it.
    """
    input_request = InputRequest.from_status(task.status)
    questions = _list_questions(task)
    if not input_request:
        reason = f"The task no longer waits on that question: it is {task.status.state.label}. Nothing was sent."
        if request_suffix:
            raise YakError(ErrorCode.CONFLICT, f"{reason} `yakctl inbox` shows what waits.")
        is_late_decision = questions and questions[-1].kind == "approval" and _is_decision(text)
        if is_late_decision and task.status.state not in TERMINAL_STATES:
            raise YakError(ErrorCode.CONFLICT, f"{reason} To send a follow-up, start it with another word.")
        return create_follow_up(text, task.id)
    if request_suffix:
        is_bound = input_request.request_id.endswith(request_suffix.lower())
        reason = "The task no longer waits on that question"
    else:
        is_consent = _is_consent(input_request, text)
        is_first_question = all(question.request_id == input_request.request_id for question in questions)
        is_bound = (is_first_question and not is_consent) or was_displayed(
            options.paths,
            task.id,
            input_request.request_id,
            is_first_question=is_first_question,
            require_complete=is_consent,
        )
        reason = "This terminal has not shown the whole of the task's current question"
    if is_bound:
        return SendMessage.from_answer(text, task.id, input_request.request_id)
    record_displayed(options.paths, [task])
    question_text = prompts.format_input_request(input_request)
    hint = format_reply_hint(options, agent, task.id, input_request)
    raise YakError(ErrorCode.CONFLICT, f"{reason}, so nothing was sent. It now asks:\n{question_text}\n{hint}")


def _is_consent(input_request: InputRequest, text: str) -> bool:
    """Return whether `text` may grant an approval or accept a form."""
    if input_request.kind == "approval":
        choice, _ = split_approval_answer(text)
        return choice != "deny"
    return input_request.kind == "elicitation" and text.strip().lower() not in ("decline", "cancel")


def _is_decision(text: str) -> bool:
    """Return whether `text` can only be the answer to an approval. "Always use tabs" is a follow-up."""
    choice, remainder = split_approval_answer(text)
    return bool(choice and not remainder) or bool(_DECISION_PATTERN.match(text.strip()))


def _list_questions(task: Task) -> list[InputRequest]:
    """Return every question that `task` has asked, oldest first."""
    parts = (part for message in task.history if message.role is Role.AGENT for part in message.parts)
    return [
        convert(part.data, InputRequest) for part in parts if isinstance(part.data, dict) and "requestId" in part.data
    ]
