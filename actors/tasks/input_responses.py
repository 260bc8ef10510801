"""Parses and validates the response to an input request."""

from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Struct
lazy import jsonschema  # slow to load, and rarely needed
lazy import referencing.exceptions

from yak.actors.backends.base import ElicitationResponse
from yak.actors.tasks.input_requests import describe_approval_answers
from yak.wire.a2a.types import Message, join_text_parts
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.input_requests import InputRequest, split_approval_answer
from yak.wire.protocol.follow_ups import is_follow_up
from yak.wire.protocol.operations import CallerOrigin
from yak.wire.text import truncate_end

_MAX_QUOTED_QUESTION_LENGTH = 16_000
_BOOLEAN_WORDS = {"yes": True, "true": True, "no": False, "false": False}


class InputResponse(Struct, rename="camel"):
    """The data part of a response. `answer` defaults to the message's text."""

    request_id: str | None = None
    answer: str | None = None
    action: str | None = None
    content: dict[str, Any] | None = None


class AnswerRecord(Struct, frozen=True):
    """How a task's previous question was answered."""

    origin: CallerOrigin
    message_id: str
    has_request_id: bool


class ApprovalDecision(NamedTuple):
    """The response to an approval request."""

    is_approved: bool
    denial_reason: str = ""
    rules: tuple[str, ...] = ()
    """The rules to store, if the answer is `always`."""


def is_input_response(message: Message) -> bool:
    """Return whether `message` answers an input request. Other data, such as a log line, may have a `requestId` too."""
    candidates = [part.data for part in message.parts if isinstance(part.data, dict) and "requestId" in part.data]
    return any(len(data) == 1 or data.keys() & {"answer", "action", "content"} for data in candidates)


def parse_response(request: InputRequest, message: Message) -> InputResponse:
    """Return the response in `message`. Raise `YakError` if it is malformed or is not meant for `request`."""
    if request.kind == "local_mcp_oauth":
        raise YakError(
            ErrorCode.UNSUPPORTED_OPERATION, "This task waits for a sign-in. Open its link, or cancel the task."
        )
    if is_follow_up(message):
        raise YakError(
            ErrorCode.CONFLICT, "The task has just asked a question, so the follow-up was not sent. Read it."
        )
    if any(part.text is None and part.data is UNSET for part in message.parts):
        raise _create_response_error("An answer is text or a data part, with no files.")
    data_parts = [part.data for part in message.parts if part.data is not UNSET]
    if len(data_parts) > 1:
        raise _create_response_error("An answer has at most one data part.")
    try:
        response = msgspec.convert(data_parts[0] if data_parts else {}, InputResponse)
    except msgspec.ValidationError as error:
        raise _create_response_error(f"The answer's data part cannot be used: {error}.") from None
    if response.request_id not in (None, request.request_id):
        raise _create_response_error(
            f"That answer is to an earlier question. This one has the requestId {request.request_id}."
        )
    answer = join_text_parts(message.parts) if response.answer is None else response.answer
    response.answer = answer.strip()
    if response.action not in (None, "accept", "decline", "cancel"):
        raise _create_response_error("`action` must be accept, decline or cancel.")
    if not (response.answer or response.action or response.content is not None):
        raise _create_response_error("The answer is empty. Send text, or a data part with `answer` or `action`.")
    return response


def require_unambiguous_answer(request: InputRequest, answer: AnswerRecord, previous: AnswerRecord | None) -> None:
    """Raise `YakError` if `answer` may be meant for an earlier question than `request`.

    An answer without `requestId` is unambiguous for a task's first question, and when it continues a series of such
    answers from one origin. `yakctl` and the dashboard always send `requestId`, so their answers end the series.
    """
    if answer.has_request_id or previous is None:
        return
    if previous.message_id == answer.message_id:
        reason = "This messageId has already answered an earlier question."
    elif previous.has_request_id or previous.origin != answer.origin:
        reason = "Another client may have answered the question that this answer is for."
    else:
        return
    raise YakError(
        ErrorCode.INVALID_PARAMS,
        f"{reason} To answer the current one, send the requestId (over MCP, the question_id) {request.request_id}. "
        f"The current question:\n{truncate_end(request.question, _MAX_QUOTED_QUESTION_LENGTH)}",
    )


def parse_approval(response: InputResponse, request: InputRequest, origin: CallerOrigin) -> ApprovalDecision:
    """Return the decision in `response`.

    Raise `YakError` if it has none, if `request` does not offer it, or if it approves and `origin` is no person.
    """
    answer = response.answer or ""
    choice, remainder = split_approval_answer(answer)
    if choice == "deny":
        return ApprovalDecision(is_approved=False, denial_reason=remainder)
    if response.action in ("decline", "cancel"):
        return ApprovalDecision(is_approved=False, denial_reason=answer)
    if not answer and response.action == "accept":
        choice = "approve"
    # Text after `approve` would be a condition, which a grant cannot express.
    if remainder or not choice:
        raise _create_response_error(f"An approval takes {describe_approval_answers(request)}.")
    if not origin.is_person:
        raise YakError(ErrorCode.FORBIDDEN, "Only a person can approve, with `yakctl reply` or an A2A client.")
    if choice == "approve":
        return ApprovalDecision(is_approved=True)
    if not request.rules:
        reason = request.no_rule_reason or "This approval displays no rule."
        raise _create_response_error(f"`always` is not offered. {reason} Answer `approve` or `deny`.")
    return ApprovalDecision(is_approved=True, rules=tuple(request.rules))


def parse_answer(response: InputResponse, request: InputRequest) -> str | None:
    """Return the answer to the model's question, or None if it was declined. Raise `YakError` if it is invalid."""
    if response.action in ("decline", "cancel"):
        return None
    answer = response.answer
    if not answer and response.content:
        answer = msgspec.json.encode(response.content).decode()
    if not answer:
        raise _create_response_error("The answer is empty.")
    if answer in request.choices:
        return answer
    for choice in request.choices:
        if choice.casefold() == answer.casefold():
            return choice
    if request.choices and not request.allow_freeform:
        raise _create_response_error(f"The answer must be one of: {' | '.join(request.choices)}.")
    return answer


def parse_elicitation(response: InputResponse, request: InputRequest) -> ElicitationResponse:
    """Return the response to an MCP server's form. Raise `YakError` if it does not match the form's schema.

    Text is `decline`, `cancel`, a JSON object, or the value of the form's only field.
    """
    action = response.action or (response.answer or "").lower()
    if action == "decline":
        return ElicitationResponse("decline")
    if action == "cancel":
        return ElicitationResponse("cancel")
    schema = request.requested_schema or {}
    content = response.content
    if content is None:
        content = _parse_form_text(response.answer or "", schema)
    # With the default registry, a `$ref` in the server's schema would be fetched.
    validator = jsonschema.Draft202012Validator(schema, registry=referencing.Registry())
    try:
        validator.validate(content)
    except jsonschema.ValidationError as error:
        raise _create_response_error(
            f"The answer does not fit the form, at {error.json_path}: {error.message[:300]}."
        ) from None
    except referencing.exceptions.Unresolvable:
        raise _create_response_error("The form refers to a schema elsewhere, so it can only be declined.") from None
    return ElicitationResponse("accept", content)


def _parse_form_text(text: str, schema: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = schema.get("properties") or {}
    if not text or (not fields and text.lower() == "accept"):
        return {}
    try:
        if len(fields) != 1 or (text.startswith("{") and f'"{next(iter(fields))}"' in text):
            return msgspec.json.decode(text, type=dict[str, Any])
        ((name, field_schema),) = fields.items()
        if field_schema.get("type", "string") == "string":
            return {name: text}
        if text.lower() in _BOOLEAN_WORDS:
            return {name: _BOOLEAN_WORDS[text.lower()]}
        return {name: msgspec.json.decode(text)}
    except msgspec.DecodeError:
        expected = f"a JSON object with the fields {', '.join(fields)}" if fields else "`accept`"
        raise _create_response_error(f"Answer with {expected}, or with `decline`.") from None


def _create_response_error(reason: str) -> YakError:
    return YakError(ErrorCode.INVALID_PARAMS, f"{reason} The question stands.")
