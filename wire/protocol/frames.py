"""The protocol between the supervisor and an actor. A ZeroMQ message is a msgpack list of these frames."""

from typing import Literal

from msgspec import Struct, field

from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.input_requests import InboxEntry
from yak.wire.protocol.ledger_messages import CallerContext, CreateAssignedTask, HostQuery, LedgerResult, NotifyTask
from yak.wire.protocol.operations import CallerOrigin, Operation
from yak.wire.settings import ActorConfig


class Frame(Struct, tag=True, array_like=True):
    """The base of all frames. Fields are encoded by position, so their order is part of the protocol."""


class Call(Frame):
    """Invokes an operation. It ends with `CallResult` or `CallError`; a streamed call gets `StreamItem`s first."""

    id: int
    operation: Operation | CreateAssignedTask | NotifyTask
    origin: CallerOrigin
    streamed: bool
    key: str
    """Unique to the call, and the id of any task that it creates, which makes a repeated call idempotent."""
    repeats: int = 0
    """The number of earlier actors that received this call and exited without completing it."""
    begun: bool = False
    """An earlier actor has sent this stream's first item."""


class CancelCall(Frame):
    """The caller has disconnected. Its task continues."""

    id: int


class StreamItem(Frame):
    """One JSON event of a streamed call."""

    id: int
    body: bytes


class CallResult(Frame, tag="Done"):
    """The successful end of a call, with its JSON result."""

    id: int
    body: bytes = b""


class CallError(Frame, tag="Failed"):
    """The failure of a call. `error_code` is the name of an `ErrorCode`."""

    id: int
    error_code: str
    message: str

    @classmethod
    def from_error(cls, id: int, error: YakError) -> CallError:
        """Return the frame that fails the call `id` with `error`."""
        return cls(id, error.error_code.name, error.message)

    def to_error(self) -> YakError:
        """Return the error to raise. A code that this build does not know becomes `INTERNAL_ERROR`."""
        return YakError(ErrorCode.__members__.get(self.error_code, ErrorCode.INTERNAL_ERROR), self.message)


CallReply = StreamItem | CallResult | CallError


class Configure(Frame):
    """New settings, which apply from the next turn."""

    config: ActorConfig


class Ping(Frame):
    """A liveness probe. The actor's event loop replies with `ActorStatus`."""


class Shutdown(Frame):
    """Asks the actor to exit.

    `sleep`: only if it is idle; otherwise it replies `ShutdownRejected`. `drain`: once its running turns have ended.
    `stop`: now, failing running turns as interrupted. `remove`: now, cancelling every active task.
    """

    mode: Literal["sleep", "drain", "stop", "remove"]


class ShutdownRejected(Frame):
    """The actor is not idle, and keeps running."""


class ShutdownComplete(Frame):
    """The actor's last frame. It exits only when its liveness socket closes, so that no earlier frame is lost."""


class ActorStatus(Frame, tag="Summary"):
    """The counts of an actor's tasks. The first one signals that the actor is ready."""

    queued: int = 0
    running: int = 0
    undelivered: int = 0
    """Pending push notifications. They keep an actor awake and wake it after a restart, but never delay a shutdown."""
    suspended: int = 0
    """Live turns that wait for a person or for the provider. None counts as running, and only the latter as queued."""
    outage: str = ""
    """Why tasks wait for the provider; empty if none does."""

    @property
    def is_busy(self) -> bool:
        """Whether the actor has work, and so must not sleep."""
        return bool(self.queued or self.running or self.undelivered or self.suspended)


ACTOR_STATUS_FILE = "summary.json"
"""In the agent's directory. It is busy before work is acknowledged, so that a new host knows which actors to wake."""


class InboxUpdate(Frame, tag="Inbox"):
    """The tasks that wait for a person, oldest first. Sent whenever they change."""

    entries: list[InboxEntry] = []


INBOX_FILE = "inbox.json"
"""In the agent's directory, while a task is paused."""


class TaskEnded(Frame):
    """A task that is not a batch's has ended, after running for at least `ActorConfig.notify_after`."""

    id: str
    title: str
    """Redacted."""
    state: str
    verdict: str | None


class RuntimeStateChanged(Frame):
    """The actor requests a runtime slot (`wanted`), has stopped using it (`idle`) or has ended its runtime (`gone`)."""

    state: Literal["wanted", "idle", "gone"]


class GrantRuntime(Frame):
    """The actor may use a runtime until it next reports `idle`."""


class EvictRuntime(Frame):
    """The actor must end its idle runtime, and report `gone`."""


class PauseSuspendedTurns(Frame):
    """Another agent needs a runtime slot. The actor must end its suspended turns, so that its runtime becomes idle."""


class LedgerCall(Frame):
    """A task's query to the ledger, or about its consumers. The supervisor replies with `LedgerReply`."""

    id: int
    caller: CallerContext
    query: HostQuery


class LedgerReply(Frame):
    """The result of the `LedgerCall` with the same `id`."""

    id: int
    result: LedgerResult


ToActor = (
    Call | LedgerReply | CancelCall | Configure | Ping | Shutdown | GrantRuntime | EvictRuntime | PauseSuspendedTurns
)
FromActor = (
    CallReply
    | ActorStatus
    | InboxUpdate
    | ShutdownRejected
    | ShutdownComplete
    | RuntimeStateChanged
    | LedgerCall
    | TaskEnded
)


class LaunchConfig(Struct):
    """A new actor's parameters, written as a line of JSON to its liveness socket.

    The closing of that socket tells either side that the other has exited. The actor writes back a line with its pid
    and, after an error that a restart would not fix, the error message.
    """

    config: ActorConfig = field(name="spec")
    address: str
    process_tag: str = field(name="marker")
    """Unique to this actor process: its ZeroMQ identity, and the tag of every process that it starts."""
    build: str
    has_runtime_slot: bool = False
    """Whether the actor starts as if it had received `GrantRuntime`, because a prompt is waiting for it."""
