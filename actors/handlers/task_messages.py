"""Applies a message to an existing task: the response to its input request, or a follow-up."""

from yak.actors.checks.goals import has_test_goal
from yak.actors.context import ActorContext
from yak.actors.execution.conversations.prompts import format_caller_text
from yak.actors.handlers.task_options import require_unchanged_options
from yak.actors.tasks import input_responses
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.execution_state import TerminalStatus
from yak.actors.tasks.input_requests import describe_actions
from yak.actors.tasks.input_responses import AnswerRecord, ApprovalDecision
from yak.wire.a2a.types import PAUSED_STATES, Message, TaskState, join_text_parts
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.input_requests import InputRequest
from yak.wire.protocol.operations import CallerOrigin
from yak.wire.text import quote_json, truncate_end

MAX_PENDING_MESSAGE_COUNT = 32
_MAX_QUOTE_LENGTH = 16_000
"""The model already has its own call, and the diff of a small edit can be longer than its whole context window."""
_DENIAL = "This was denied, and did not run. Do not do it by another way"
_REPEAT_CALL_INSTRUCTION = (
    "Your last tool call has not run, because the host had to ask about its checks. Make the same call again."
)
_NEW_TASK_HINT = "Start a new task: use `yakctl run`, or send a message with no taskId."
_PLAN_DENIED = TerminalStatus(TaskState.CANCELED, "The plan was not approved, and nothing was changed.")


def continue_task(context: ActorContext, message: Message, origin: CallerOrigin) -> None:
    """Apply `message` to the task that it names, and schedule the task. Raise `YakError` if it is refused."""
    task = context.task_manager.get_active_task(message.task_id, ErrorCode.UNSUPPORTED_OPERATION, _NEW_TASK_HINT)
    _validate_message(task, message, origin)
    execution = task.execution
    if task.state in PAUSED_STATES and execution.approval.input_request:
        _apply_response(context, task, execution.approval.input_request, message, origin)
    else:
        _add_follow_up(task, message, origin)
    if execution.terminal_status:
        context.task_runner.end_task(task, execution.terminal_status)
    else:
        context.task_runner.queue_task(task)


def _validate_message(task: ActiveTask, message: Message, origin: CallerOrigin) -> None:
    execution = task.execution
    if message.context_id not in ("", task.context_id):
        raise YakError(
            ErrorCode.INVALID_PARAMS, f"The task {task.id} has the contextId {task.context_id}, not that one."
        )
    if origin.via == "agent" and origin != execution.origin:
        raise YakError(ErrorCode.FORBIDDEN, "An agent may write only to the tasks that it started.")
    require_unchanged_options(execution, message)
    if execution.terminal_status:
        raise YakError(ErrorCode.UNSUPPORTED_OPERATION, f"The task {task.id} is ending. {_NEW_TASK_HINT}")


def _add_follow_up(task: ActiveTask, message: Message, origin: CallerOrigin) -> None:
    if input_responses.is_input_response(message):
        raise YakError(ErrorCode.INVALID_PARAMS, "That question has been answered, and the task has gone on.")
    if task.execution.script:
        raise YakError(ErrorCode.UNSUPPORTED_OPERATION, f"The task {task.id} runs a script, and takes no follow-up.")
    if len(task.execution.turn.pending_messages) >= MAX_PENDING_MESSAGE_COUNT:
        raise YakError(
            ErrorCode.BUSY, f"This task has {MAX_PENDING_MESSAGE_COUNT} messages that it has not yet read. Wait."
        )
    task.execution.verification.record_request(has_test_goal=has_test_goal(join_text_parts(message.parts)))
    task.add_pending_message(message, origin)
    task.save()


def _apply_response(
    context: ActorContext, task: ActiveTask, request: InputRequest, message: Message, origin: CallerOrigin
) -> None:
    execution = task.execution
    response = input_responses.parse_response(request, message)
    answer_record = AnswerRecord(origin, message.message_id, has_request_id=response.request_id is not None)
    input_responses.require_unambiguous_answer(request, answer_record, execution.approval.last_answer)
    if request.kind == "elicitation":
        elicitation_response = input_responses.parse_elicitation(response, request)
        if elicitation_response.action == "accept" and not origin.is_person:  # servers use forms to ask for consent
            raise YakError(ErrorCode.FORBIDDEN, "Only a person can accept a form. It can be answered with `decline`.")
        if not context.task_runner.resume_turn(task.id, elicitation_response):
            raise YakError(ErrorCode.INVALID_PARAMS, "The MCP server no longer waits for that answer.")
    elif request.kind == "approval":
        decision = input_responses.parse_approval(response, request, origin)
        if decision.rules:
            context.resources.rule_store.add_rules(decision.rules)  # first, so that the question stands if it fails
        if not decision.is_approved:
            task.transcript.record_denial(execution.approval.pending_actions, execution.approval.pending_commands)
        _apply_approval(context, task, decision, origin)
    else:
        answer = _format_answer(input_responses.parse_answer(response, request), origin)
        question = quote_json(truncate_end(request.question, _MAX_QUOTE_LENGTH))
        _deliver_result(context, task, answer, instruction=f"You asked {question}. The answer:\n{answer}")
    execution.approval.record_answer(answer_record)
    task.append_history(message)
    task.resume()


def _deliver_result(context: ActorContext, task: ActiveTask, result: str, *, instruction: str) -> None:
    """Pass `result` to the task's suspended call or, if its turn has ended, give the next turn `instruction`."""
    if not context.task_runner.resume_turn(task.id, result):
        task.execution.turn.add_instruction(instruction)


def _format_answer(answer: str | None, origin: CallerOrigin) -> str:
    """Return the `answer` to a question as the model gets it. It is None if the question was declined."""
    text = "None will be given. Use your judgement." if answer is None else format_caller_text(origin, answer)
    if origin.via == "mcp":
        text += "\n(An MCP client answered, not a person.)"
    return text


def _apply_approval(context: ActorContext, task: ActiveTask, decision: ApprovalDecision, origin: CallerOrigin) -> None:
    """Apply `decision` to the pending host commands, the pending tool call or, if there is neither, the plan."""
    execution = task.execution
    approval = execution.approval
    turn = execution.turn
    reason = f"\nThe reason: {format_caller_text(origin, decision.denial_reason)}" if decision.denial_reason else ""
    if approval.pending_commands:
        approval.decide_pending_commands(is_approved=decision.is_approved)
        if turn.pause_notice:  # the commands are the checks before a call's first write
            _deliver_result(context, task, "", instruction=_REPEAT_CALL_INSTRUCTION)
    elif approval.pending_actions:
        tool_call = truncate_end(describe_actions(approval.pending_actions), _MAX_QUOTE_LENGTH)
        if decision.is_approved:
            approval.grant_pending_actions()
            instruction = f"This was approved, but has not run. Make exactly the same call again:\n{tool_call}"
            _deliver_result(context, task, "", instruction=instruction)
        else:
            _deliver_result(context, task, f"{_DENIAL}.{reason}", instruction=f"{_DENIAL}:\n{tool_call}{reason}")
    elif decision.is_approved:
        execution.stage = "work"
        turn.add_instruction("Your plan was approved. Carry it out now.")
    elif reason:
        turn.add_instruction(f"Your plan was not approved. Revise it.{reason}")
    else:
        execution.terminal_status = _PLAN_DENIED
