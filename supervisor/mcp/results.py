"""Formats agents, tasks and requests as tool results. The `next` field tells the calling model what to do."""

from collections.abc import Sequence

from msgspec import json

from yak.supervisor.mcp.size_limits import (
    MAX_ANSWER_LENGTH,
    ToolResult,
    format_within_limit,
    omit_empty_fields,
    truncate_with_count,
)
from yak.wire.a2a.types import TERMINAL_STATES, Task, TaskState, get_result_text, get_status_text
from yak.wire.models.change_states import ChangeState
from yak.wire.models.input_requests import InboxEntry, InputRequest
from yak.wire.models.receipts import CheckReport, ConsumerReport, Receipt
from yak.wire.models.search import SearchHit, SearchResult
from yak.wire.models.work_requests import (
    TERMINAL_REQUEST_STATES,
    HistoryEntry,
    WorkRequest,
    WorkRequestTree,
    walk_request_tree,
)
from yak.wire.protocol.control import AgentInfo

_MAX_LINE_LENGTH = 300
_MAX_PERSONA_LENGTH = 200
_MAX_CHECK_OUTPUT_LENGTH = 1000
_MAX_STEP_TEXT_LENGTH = 8000
_MAX_CHOICE_COUNT = 20
_MAX_RECEIPT_LIST_BYTES = 4000
_MAX_DESCENDANT_LIST_BYTES = 2000
_MAX_BLOCKER_LIST_BYTES = 8000


def format_agent(agent: AgentInfo) -> ToolResult:
    """Return one entry of `list_agents`."""
    return omit_empty_fields(
        id=agent.id,
        folder=agent.workspace_path,
        status=agent.status,
        problem=truncate_with_count(agent.error or "", _MAX_LINE_LENGTH),
        policy=agent.settings.policy,
        persona=truncate_with_count(agent.persona or "", _MAX_PERSONA_LENGTH),
        catalogs=agent.catalogs,
        running=agent.running,
        queued=agent.queued,
    )


def format_search_result(agent_id: str, search_result: SearchResult) -> ToolResult:
    """Return the hits that fit in one result, with the number of omitted hits."""
    hits = format_within_limit(search_result.hits, _format_search_hit)
    result = {"agent": agent_id, "hits": hits} | omit_empty_fields(more_hits=len(search_result.hits) - len(hits))
    if search_result.partial:
        result["next"] = "Some files are not indexed yet: search again in a moment."
    return result


def format_message(agent_id: str, text: str) -> ToolResult:
    """Return the result of a send that created no task, such as a slash command."""
    return {"agent": agent_id, "state": "completed", "answer": truncate_with_count(text, MAX_ANSWER_LENGTH)}


def format_task(agent_id: str, task: Task, blockers: Sequence[InboxEntry] = (), offset: int = 0) -> ToolResult:
    """Return the state of `task` with its input request, its progress and `blockers`, or its answer from `offset`."""
    result: ToolResult = {"agent": agent_id, "task": task.id, "state": task.status.state.label}
    if input_request := InputRequest.from_status(task.status):
        return result | _format_input_request(agent_id, task.id, input_request)
    if task.status.state in TERMINAL_STATES:
        return result | _format_terminal_task(task, offset)
    if blockers:
        next_step = "It waits for a request: see `needs`. Afterwards, call follow_task."
    else:
        next_step = "It is not done yet. Call follow_task."
    return result | omit_empty_fields(
        progress=truncate_with_count(get_status_text(task.status)),
        needs=format_within_limit(blockers, format_inbox_entry),
        next=next_step,
    )


def format_inbox_entry(entry: InboxEntry) -> ToolResult:
    """Return one entry of `inbox` or of a result's `needs`."""
    is_work_request = bool(entry.next)
    ids = {"request": entry.id} if is_work_request else {"task": entry.id, "question_id": entry.request_id}
    return omit_empty_fields(
        agent=entry.agent,
        **ids,
        kind=entry.kind,
        question=truncate_with_count(entry.question),
        choices=_format_choices(entry.kind, entry.choices),
        next=_describe_how_to_respond(entry.kind, entry.agent, entry.id, entry.request_id),
    )


def format_request_summary(request: WorkRequest) -> ToolResult:
    """Return one entry of `list_requests`."""
    parties = {"from": request.initiator, "to": request.to}
    return omit_empty_fields(
        id=request.id, **parties, type=request.type, title=request.title, state=request.state, turn_of=request.turn_of
    )


def format_request(request: WorkRequest) -> ToolResult:
    """Return the current state of `request`, without its history or descendants."""
    result = format_request_summary(request)
    result |= omit_empty_fields(
        move=request.move, rounds=request.rounds, options=request.options, chosen=request.chosen
    )
    if request.block:
        result |= omit_empty_fields(question=truncate_with_count(request.block.question), choices=request.block.choices)
    result |= _format_receipt(request.receipt)
    return result | omit_empty_fields(undo=request.undo, next=_describe_next_step(request))


def format_request_tree(tree: WorkRequestTree, blockers: Sequence[InboxEntry]) -> ToolResult:
    """Return the root request of `tree` with its latest history entries, its descendants and its `blockers`."""
    latest_history = format_within_limit(tree.history[::-1], _format_history_entry)[::-1]
    _, *descendants = walk_request_tree(tree)
    other_blockers = [blocker for blocker in blockers if blocker.id != tree.id]
    result = format_request(tree) | omit_empty_fields(
        goal=truncate_with_count(tree.goal),
        constraints=truncate_with_count(tree.constraints),
        acceptance=truncate_with_count(tree.acceptance),
        accept=truncate_with_count(tree.accept),
        delivery=tree.delivery_note,
        earlier_steps=len(tree.history) - len(latest_history),
        history=latest_history,
        below=format_within_limit(descendants, format_request_summary, _MAX_DESCENDANT_LIST_BYTES),
        needs=format_within_limit(other_blockers, format_inbox_entry, _MAX_BLOCKER_LIST_BYTES),
    )
    if other_blockers and tree.mover != "person":
        result["next"] = "See `needs`. Afterwards, call wait_request."
    return result


def _format_search_hit(hit: SearchHit) -> ToolResult:
    return {"path": hit.path, "line": hit.line, "start": hit.start, "text": truncate_with_count(hit.text)}


def _format_history_entry(entry: HistoryEntry) -> ToolResult:
    text = truncate_with_count(entry.text, _MAX_STEP_TEXT_LENGTH)
    return omit_empty_fields(by=entry.by, step=entry.step, option=entry.option, text=text)


def _format_input_request(agent_id: str, task_id: str, input_request: InputRequest) -> ToolResult:
    form_schema = json.encode(input_request.requested_schema).decode() if input_request.requested_schema else ""
    return omit_empty_fields(
        kind=input_request.kind,
        question=truncate_with_count(input_request.question, MAX_ANSWER_LENGTH),
        question_id=input_request.request_id,
        choices=_format_choices(input_request.kind, input_request.choices),
        form=truncate_with_count(form_schema, MAX_ANSWER_LENGTH),
        next=_describe_how_to_respond(input_request.kind, agent_id, task_id, input_request.request_id),
    )


def _format_terminal_task(task: Task, offset: int) -> ToolResult:
    status_text = truncate_with_count(get_status_text(task.status))
    if task.status.state in (TaskState.FAILED, TaskState.REJECTED):
        result = {"error": status_text or "No cause was given."}
    else:
        result = omit_empty_fields(note=status_text)
    answer = get_result_text(task)
    next_offset = offset + MAX_ANSWER_LENGTH
    receipt = Receipt.from_artifacts(task.artifacts)
    next_steps = []
    if len(answer) > next_offset:
        next_steps.append(f"The answer goes on: call follow_task with offset {next_offset}.")
    change_state = ChangeState.from_task(task)
    if change_state:
        result |= {"changes": change_state.label, "changes_note": change_state.summary}
    if change_state and (change_state.undo == "full" or not change_state.checkpoint):
        next_steps.append(f"To see the changes, run `/diff {task.id}`.")
    elif receipt and receipt.files:
        next_steps.append(f"To see the changes, run `/diff {task.id}`; to revert them, `/undo {task.id}`.")
    return result | omit_empty_fields(
        answer=answer[offset:next_offset], **_format_receipt(receipt), next=" ".join(next_steps)
    )


def _describe_next_step(request: WorkRequest) -> str | None:
    if request.state in TERMINAL_REQUEST_STATES:
        return None
    if request.mover != "person":
        return "Call wait_request."
    kind = "decision" if request.block else "request"
    return _describe_how_to_respond(kind, request.turn_of, request.id, str(request.move))


def _describe_how_to_respond(kind: str, agent_id: str, entry_id: str, question_id: str) -> str:
    """Return who can respond to an inbox entry of `kind`, and how. `entry_id` is a task id or a request id."""
    match kind:
        case "approval":
            command = f"yakctl reply {entry_id} approve --request {question_id}"
            return (
                f"Only the user can approve: show them the question. They answer in `yakctl ui`, or type `{command}` "
                "themselves. Afterwards, call follow_task. To refuse, call answer_task with `deny` and a reason."
            )
        case "elicitation":
            command = f"yakctl reply {entry_id} TEXT --request {question_id}"
            return (
                f"Only the user can fill in this form, in `yakctl ui` or by `{command}`. "
                "Afterwards, call follow_task. To refuse, call answer_task with `decline`."
            )
        case "local_mcp_oauth":
            command = f"yakctl show {entry_id} -a {agent_id}"
            return f"The user must sign in, by the link in `{command}`. Then call follow_task."
        case "decision":
            command = f"yakctl reply {entry_id} OPTION --request {question_id}"
            return f"Only the user can decide, in `yakctl ui` or by `{command}`. Tell them."
        case "breaking":
            command = f"yakctl reply {entry_id} CHOICE --request {question_id}"
            return f"Only the user can choose, in `yakctl ui` or by `{command}`. Show them the failures."
        case "request":
            return f"It is the turn of {agent_id}. If you act for it, call request_step."
    return "Answer with answer_task, or ask the user if the choice is theirs."


def _format_choices(kind: str, choices: list[str]) -> list[str]:
    if kind == "approval":
        return []
    return [truncate_with_count(choice, _MAX_LINE_LENGTH) for choice in choices[:_MAX_CHOICE_COUNT]]


def _format_receipt(receipt: Receipt | None) -> ToolResult:
    if not receipt:
        return {}
    files = format_within_limit(
        receipt.files, lambda file: {"path": file.path, "change": file.change}, _MAX_RECEIPT_LIST_BYTES
    )
    checks = format_within_limit(receipt.checks, _format_check, _MAX_RECEIPT_LIST_BYTES)
    broken_first = sorted(receipt.consumers, key=lambda report: report.verdict != "broken")
    consumers = format_within_limit(broken_first, _format_consumer, _MAX_RECEIPT_LIST_BYTES)
    return omit_empty_fields(
        verdict=receipt.verdict,
        reasons=truncate_with_count(" ".join(receipt.reasons)),
        files=files,
        more_files=len(receipt.files) - len(files),
        checks=checks,
        more_checks=len(receipt.checks) - len(checks),
        consumers=consumers,
        more_consumers=len(receipt.consumers) - len(consumers),
        uncertain=truncate_with_count(", ".join(receipt.uncertain)),
        changed_by_others=truncate_with_count(", ".join(receipt.changed_by_others)),
        worktree=receipt.worktree,
    )


def _format_consumer(report: ConsumerReport) -> ToolResult:
    return omit_empty_fields(
        agent=report.agent,
        verdict=report.verdict,
        newly_failing=truncate_with_count(", ".join(report.newly_failing), _MAX_CHECK_OUTPUT_LENGTH),
        reason=truncate_with_count(report.reason, _MAX_CHECK_OUTPUT_LENGTH),
        output=report.output[-_MAX_CHECK_OUTPUT_LENGTH:],
    )


def _format_check(check: CheckReport) -> ToolResult:
    return omit_empty_fields(
        command=truncate_with_count(check.command, _MAX_LINE_LENGTH),
        before=check.before,
        after=check.after,
        output=check.output[-_MAX_CHECK_OUTPUT_LENGTH:],
    )
