"""The messages between the ledger and an actor. No client can send any of them."""

from typing import Literal

from msgspec import Struct, field

from yak.wire.a2a.types import TaskState
from yak.wire.models.receipts import ConsumerReport, Receipt
from yak.wire.models.work_requests import RequestStep, WorkRequestDraft
from yak.wire.protocol.consumer_queries import ConsumerQuery
from yak.wire.protocol.operations import TaggedStruct


class RequestRevision(Struct, frozen=True):
    """The revision of a work request on which a task must submit a step."""

    request: str
    move: int


class Assignment(Struct, omit_defaults=True):
    """What a task must do for a work request."""

    revision: RequestRevision = field(name="duty")
    kind: Literal["work", "think", "measure", "accept"]
    """`think` is read-only. `measure` checks a person's delivery and `accept` runs `command`, with no model."""
    delivery: str = ""
    """The directory of the delivered copy of the tree: `accept` reads it, and the other kinds write it."""
    command: str = ""
    vetted: bool = False
    """A person typed the command at a terminal, which counts as its approval."""
    follows: str = ""
    """An earlier task's id: `work` is checked against its baseline, and `accept` runs in its working directory."""
    topic: str = ""
    """What to search the workspace for."""
    tokens: int = 0
    """The remaining token budget of the request's tree."""


class CreateAssignedTask(TaggedStruct, tag="Assign"):
    """Creates the task with the id `task`, unless it exists."""

    task: str
    sender: str
    text: str
    assignment: Assignment
    provider_workspace: str = ""
    """The workspace of the agent whose delivery the task may use."""


class NotifyTask(TaggedStruct, tag="Notify"):
    """Sends an update of a request to an active task, at most once for each `key`."""

    task: str
    key: str
    request: str
    text: str
    move: int | None = None
    """The revision on which the task must submit a step."""
    ended: bool = False
    provider_workspace: str = ""
    """The workspace of the agent whose delivery the task may use."""


class ListReachableAgents(TaggedStruct):
    """Lists the agents that the caller may contact."""


class CountOtherAgents(TaggedStruct):
    """Counts the agents that the caller may contact, with or without an approval."""


class SearchAgent(TaggedStruct):
    """Searches another agent's workspace."""

    agent: str
    text: str


class OpenRequest(TaggedStruct):
    """Opens a work request."""

    draft: WorkRequestDraft


class ApplyStep(TaggedStruct):
    """Applies a step to a work request."""

    request: str
    step: RequestStep | None
    """None only reads the request."""


class TaskReport(TaggedStruct):
    """A task has ended, or waits for other requests. It may be sent more than once."""

    revisions: list[RequestRevision]
    state: TaskState
    text: str
    """The task's result, or the reason for its failure."""
    interrupted: bool = False
    receipt: Receipt | None = None
    patch: str = ""
    tokens: int = 0
    passed: bool | None = None
    """Whether the acceptance command exited with 0; None if it did not run."""


LedgerQuery = CountOtherAgents | ListReachableAgents | SearchAgent | OpenRequest | ApplyStep | TaskReport
HostQuery = LedgerQuery | ConsumerQuery


class CallerContext(Struct, frozen=True):
    """The task that sends a query. The supervisor takes the agent's id from the socket."""

    task: str
    read_only: bool
    serves: str = ""
    """The id of the work request to which the task is assigned."""
    approved: str = ""
    """The `contact` of an earlier `LedgerResult`, once a person has approved it."""


class LedgerResult(Struct):
    """The ledger's response to a query."""

    text: str
    """The tool result for the model."""
    waits: str = ""
    """A request that the task now waits for."""
    contact: str = ""
    """Nothing was done: a person must first approve this contact."""
    agent_count: int = 0
    """The answer to `CountOtherAgents`."""
    consumer_ids: list[str] = []
    consumer_reports: list[ConsumerReport] = []
    """With `consumer_ids`, the answer to a `ConsumerQuery`. If that failed, `text` has the cause."""
