"""Requests between repositories: their record, steps and history."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, ValidationError, convert, field

from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.input_requests import InboxEntry
from yak.wire.models.receipts import Receipt
from yak.wire.settings import DecisionKind

RequestType = Literal["capability", "task", "bug", "change", "question", "review", "notice", "decision"]
RequestState = Literal[
    "open", "discussion", "proposal", "implementation", "evaluation", "blocked", "closed", "declined", "withdrawn"
]
StepName = Literal[
    "discuss", "propose", "accept", "deliver", "evaluate", "decline", "withdraw", "reassign", "escalate", "decide"
]
RequestRole = Literal["initiator", "recipient", "owner"]
Channel = Literal["person", "outside", "agent", "host"]
"""How a step arrived. `person` is a terminal outside any agent; `outside` is a script, MCP or the dashboard."""

TERMINAL_REQUEST_STATES = frozenset({"closed", "declined", "withdrawn"})
CHANGE_REQUEST_TYPES = frozenset({"capability", "task", "bug", "change"})
"""The types that order a change to the recipient's files."""

APPROVING_STEPS: dict[StepName, RequestState] = {"decide": "blocked", "accept": "proposal", "evaluate": "evaluation"}
"""The steps that answer one particular question, proposal or delivery, each with the state in which it applies."""

MAX_TEXT_LENGTH = 64 * 1024
BoundedText = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
BoundedLine = Annotated[str, Meta(max_length=300)]
DecisionOptions = Annotated[list[BoundedLine], Meta(max_length=10)]


class WorkRequestDraft(Struct, rename="camel", kw_only=True):
    """The fields that the initiator gives when it opens a request."""

    to: str = ""
    """Empty for a decision, and for a notice to every consumer."""
    type: RequestType = "task"
    title: BoundedLine
    goal: BoundedText
    constraints: BoundedText = ""
    acceptance: BoundedText = ""
    """The criteria, in words."""
    accept: BoundedText = ""
    """A command that runs in the initiator's workspace, and whose exit code accepts or rejects each delivery."""
    priority: Literal["low", "normal", "high"] = "normal"
    blocking: bool = True
    """The task that opens the request waits for its end."""
    options: DecisionOptions = []
    """The alternatives under discussion."""
    parent: str = ""

    @property
    def is_broadcast(self) -> bool:
        """Whether it is a notice to every consumer."""
        return self.type == "notice" and not self.to


class RequestStep(Struct, omit_defaults=True):
    """One transition of a request, with its arguments."""

    name: StepName
    text: BoundedText = ""
    passed: bool | None = None
    """For `evaluate`."""
    option: BoundedLine = ""
    """For `accept` and `decide`."""
    options: DecisionOptions = []
    """For `propose` and `escalate`."""
    breaking: bool = False
    """For `propose`: it would break consumers, so the owner decides."""
    kind: DecisionKind = "conflict"
    """For `escalate`."""
    to: str = ""
    """For `reassign`."""


class PendingDecision(Struct, rename="camel"):
    """The question that a blocked request puts to the owner."""

    kind: DecisionKind
    question: str
    choices: list[str]
    state: RequestState
    turn: RequestRole
    """With `state`, where the request resumes after the decision."""


class TaskReference(Struct, omit_defaults=True):
    """A task that works on a request."""

    agent: str
    id: str
    files: int | None = None
    """The number of files that it changed or may have changed, if that was measured."""


class WorkRequest(WorkRequestDraft, kw_only=True):
    """A request from one repository to another, as the ledger stores it."""

    id: str = ""
    initiator: str = field(name="from")
    channel: Channel
    state: RequestState = "open"
    turn: RequestRole | None = "recipient"
    rounds: int = 0
    round_limit: int = 3
    proposed: bool = False
    """A proposal has been accepted."""
    chosen: str = ""
    ruled_out: list[str] = []
    """Options that a decision turned down."""
    block: PendingDecision | None = None
    overridden: bool = False
    """The owner closed a stalemate with a delivery that had failed."""
    receipt: Receipt | None = None
    """The receipt of the latest delivery."""
    delivery_note: str = ""
    """For the initiator: where the delivery is, and how to use it before it is released."""
    tasks: list[TaskReference] = []
    undo: list[str] = []
    """If it ended unaccepted: the commands that take its changes back, in order."""

    mover: Literal["agent", "person", "host"] | None = None
    """Who must perform the next step."""
    turn_of: str = ""
    """The agent whose turn it is; empty for a person who decides."""
    next: str = ""

    move: int = 0
    """The revision, which each change of turn increments, so that a step for an earlier one is detected."""
    move_limit: int = 40
    token_limit: int = 0
    """The token budget of the request's whole tree."""
    vetted: bool = False
    """A person typed the acceptance command at a terminal."""
    failures: int = 0
    """The number of failed tasks at the current revision."""
    assignee: TaskReference | None = None
    opener: str = ""
    """The task that opened it."""
    waiter: str = ""
    """The initiator's task, while it waits."""
    unmeasured: bool = False
    """A person has delivered, and the recipient's actor has yet to check and copy the tree."""
    measured_by: str = ""
    """The task that measured and froze the latest delivery."""
    tree: str = ""
    """The task or request at the root."""
    depth: int = 1
    updated: str = ""

    @property
    def remaining_options(self) -> list[str]:
        """The options that no decision has rejected."""
        ruled_out = {option.casefold() for option in self.ruled_out}
        return [option for option in self.options if option.strip().casefold() not in ruled_out]

    @property
    def is_vetted(self) -> bool:
        """Whether the acceptance command needs no approval. A script's request from format 1 may have `vetted`."""
        return self.vetted and self.channel == "person"

    @property
    def last_writer_id(self) -> str:
        """The id of the recipient's latest task that changed files; empty if none has."""
        return next((task.id for task in reversed(self.tasks) if task.agent == self.to and task.files), "")


class HistoryEntry(Struct, omit_defaults=True):
    """One line of a request's history."""

    time: str
    by: str
    channel: Channel
    step: str
    state: RequestState
    text: str = ""
    option: str = ""
    patch: str = ""
    """The patch of a delivery, truncated if it is long."""
    task: str = ""


class WorkRequestTree(WorkRequest, kw_only=True):
    """A request with its history and the requests that were opened to serve it."""

    history: list[HistoryEntry] = []
    children: list[WorkRequestTree] = []
    waiting: list[str] = []
    """The tasks, of this request or one below it, that wait for a person's answer."""


class Contact(Struct):
    """One direction of communication between two agents."""

    initiator: str = field(name="from")
    to: str
    approved: bool
    """Whether a person approved it. Agents that share a named catalog need no approval."""
    requests: int
    """The number of requests that `from` has sent. After one, it gets the notices of `to`."""


def validate_fields[T](struct: type[T], /, **fields: Any) -> T:
    """Build `struct` from the `fields` that are not None. Raise a `YakError` that names an invalid field."""
    try:
        return convert({name: value for name, value in fields.items() if value is not None}, struct)
    except ValidationError as error:
        error_message, _, field = str(error).partition(" - at `$.")
        raise YakError(ErrorCode.INVALID_PARAMS, f"The {field.rstrip('`')} cannot be taken. {error_message}.") from None


def walk_request_tree(tree: WorkRequestTree) -> Iterator[WorkRequestTree]:
    """Yield `tree` and all of its descendants, parents first."""
    yield tree
    for child in tree.children:
        yield from walk_request_tree(child)


def find_blockers(trees: list[WorkRequestTree], inbox: list[InboxEntry]) -> list[InboxEntry]:
    """Return the entries of `inbox` that belong to `trees` or their descendants."""
    ids = {id for tree in trees for request in walk_request_tree(tree) for id in (request.id, *request.waiting)}
    return [entry for entry in inbox if entry.id in ids]
