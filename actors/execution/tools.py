"""The `yak_*` tools that a model can call. The docstring of an arguments class is the description that it reads."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from yak.actors.backends.base import ToolDefinition
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.ledger_client import LedgerClient
from yak.actors.policy.actions import ToolAction
from yak.actors.redaction.redactor import get_redactor
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.execution_state import VerificationState
from yak.wire.models.work_requests import (
    BoundedLine,
    BoundedText,
    DecisionOptions,
    RequestStep,
    RequestType,
    StepName,
    WorkRequestDraft,
)
from yak.wire.protocol.ledger_messages import (
    ApplyStep,
    CountOtherAgents,
    LedgerQuery,
    ListReachableAgents,
    OpenRequest,
    SearchAgent,
)
from yak.wire.settings import DecisionKind

MAX_NOTE_COUNT = 10
MAX_NOTE_LENGTH = 500
_MAX_TITLE_LENGTH = 80
_FIRST_CONTACT_REASON = (
    "This is a first contact between two agents. "
    "Until `yakctl contacts --revoke`, it could search, question and order work from that repository."
)

_REMEMBER_TOOL = ToolDefinition(
    "yak_remember",
    "Note a lasting fact about this project that took effort to learn and that later tasks will need, such as a "
    "convention, a trap or how to run something. One sentence, no secrets. It is kept if this task's checks pass.",
    {"type": "object", "properties": {"note": {"type": "string"}}, "required": ["note"]},
)


class _ListAgentsArguments(Struct, tag_field="tool", tag="yak_agents"):
    """List the other repositories' agents that you may ask, search or order work from."""

    def to_query(self) -> LedgerQuery:
        return ListReachableAgents()


class _SearchArguments(Struct, tag_field="tool", tag="yak_search"):
    """Search another agent's repository, and get cited passages at once."""

    agent: BoundedLine
    text: BoundedText

    def to_query(self) -> LedgerQuery:
        return SearchAgent(self.agent, self.text)


class _AskArguments(Struct, tag_field="tool", tag="yak_ask"):
    """Ask another repository's agent a read-only question. The answer comes in your next turn."""

    agent: BoundedLine
    question: BoundedText

    def to_query(self) -> LedgerQuery:
        title = " ".join(self.question.split())[:_MAX_TITLE_LENGTH]
        return OpenRequest(WorkRequestDraft(to=self.agent, type="question", title=title, goal=self.question))


class _RequestArguments(Struct, tag_field="tool", tag="yak_request", kw_only=True):
    """Order work from another repository's agent, and never edit its files yourself.

    A notice with no `to` goes to your consumers, and a decision to the owner. The outcome comes in a later turn.
    """

    to: BoundedLine = ""
    type: RequestType
    title: BoundedLine
    goal: BoundedText
    constraints: BoundedText = ""
    acceptance: Annotated[BoundedText, Meta(description="The criteria, in words.")] = ""
    accept: Annotated[
        BoundedText,
        Meta(description="A shell command, run in your workspace, that exits 0 if the tree in $YAK_DELIVERY is right."),
    ] = ""
    options: DecisionOptions = []
    blocking: bool = True

    def to_query(self) -> LedgerQuery:
        return OpenRequest(WorkRequestDraft(**structs.asdict(self)))


class _StepArguments(Struct, tag_field="tool", tag="yak_step"):
    """Take a step on a request, or with no `step` read it. Propose with `breaking` if it would break consumers."""

    request: BoundedLine
    step: StepName | None = None
    text: BoundedText = ""
    passed: bool | None = None
    option: BoundedLine = ""
    options: DecisionOptions = []
    breaking: bool = False
    kind: DecisionKind = "conflict"
    to: BoundedLine = ""

    def to_query(self) -> LedgerQuery:
        _, step_name, *step_fields = structs.astuple(self)
        return ApplyStep(self.request, RequestStep(step_name, *step_fields) if step_name else None)


_LedgerToolArguments = _ListAgentsArguments | _SearchArguments | _AskArguments | _RequestArguments | _StepArguments


def _simplify_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return `schema` without its null variant and length limits, which a refusal names if they are exceeded."""
    if "anyOf" in schema:
        schema = next(variant for variant in schema["anyOf"] if variant.get("type") != "null")
    simplified: dict[str, Any] = {key: schema[key] for key in ("type", "enum", "description") if key in schema}
    if "enum" in schema:
        simplified["type"] = "string"
    if "items" in schema:
        simplified["items"] = _simplify_schema(schema["items"])
    if schema.get("default"):
        simplified["default"] = schema["default"]
    return simplified


def _build_tool_definition(arguments_type: type[Struct]) -> ToolDefinition:
    (schema,) = msgspec.json.schema(arguments_type)["$defs"].values()
    tool_name = schema["properties"].pop("tool")["enum"][0]
    required = [name for name in schema["required"] if name in schema["properties"]]
    properties = {name: _simplify_schema(value) for name, value in schema["properties"].items()}
    input_schema = {"type": "object", "properties": properties, "required": required}
    return ToolDefinition(tool_name, " ".join(schema["description"].split()), input_schema)


HOST_TOOLS = (_REMEMBER_TOOL, *map(_build_tool_definition, _LedgerToolArguments.__args__))


async def list_host_tools(task: ActiveTask, ledger_client: LedgerClient) -> tuple[ToolDefinition, ...]:
    """Return the tools for a turn of `task`. It gets the request tools only if it has somebody to use them with."""
    if task.execution.delegation.must_report or (await ledger_client.send_query(task, CountOtherAgents())).agent_count:
        return HOST_TOOLS
    return (_REMEMBER_TOOL,)


async def call_host_tool(
    name: str, arguments: dict[str, Any], *, task: ActiveTask, authorizer: TaskAuthorizer, ledger_client: LedgerClient
) -> str:
    """Run the tool `name`, and return its result for the model. It may wait for approval."""
    if name == _REMEMBER_TOOL.name:
        return _add_note(task.execution.verification, str(arguments.get("note", "")))
    non_null_arguments = {key: value for key, value in arguments.items() if value is not None}
    try:
        query = msgspec.convert(non_null_arguments | {"tool": name}, _LedgerToolArguments, strict=False).to_query()
    except msgspec.ValidationError as error:
        return f"Refused: {error}."
    delegation = task.execution.delegation
    if isinstance(query, OpenRequest):
        delegation.mark_request_sent()
        task.save()  # committed before the query is sent, so that the task's end is always reported
    read_only = authorizer.is_read_only
    result = await ledger_client.send_query(task, query, read_only=read_only)
    if result.contact:
        actions = (ToolAction("contact", result.contact),)
        if (denial := await authorizer.request_grant(actions, _FIRST_CONTACT_REASON)) is not None:
            return denial
        authorizer.consume_grant(actions)
        result = await ledger_client.send_query(task, query, read_only=read_only, approved_contact=result.contact)
    if result.waits:
        delegation.await_request(result.waits)
    return result.text


def _add_note(verification: VerificationState, text: str) -> str:
    note = " ".join(text.split())
    if not 0 < len(note) <= MAX_NOTE_LENGTH or len(verification.pending_notes) >= MAX_NOTE_COUNT:
        return f"Not noted: a task may make {MAX_NOTE_COUNT} notes of up to {MAX_NOTE_LENGTH} characters."
    verification.add_note(get_redactor().redact(note))
    return "Noted."
