"""The control commands that start, read and end batches."""

from yak.wire.models.batches import BatchChange
from yak.wire.models.breaking_changes import BreakingChoice
from yak.wire.protocol.operations import TaggedStruct
from yak.wire.system.toolchain import Toolchain

MAX_WAIT_SECONDS = 30.0


class RunBatch(TaggedStruct):
    """Creates the batch `name`, or runs it again for `agents`. Returns its `BatchStatus` once it is stored."""

    name: str
    agents: list[str]
    change: BatchChange
    jobs: int | None = None
    """If None, the batch's earlier limit, or DEFAULT_JOB_COUNT."""
    toolchain: Toolchain | None = None


class ListBatches(TaggedStruct):
    """Returns a list of `BatchSummary`, newest first."""


class GetBatch(TaggedStruct):
    """Returns a `BatchStatus`. It wakes no actor."""

    name: str


class WaitForBatch(TaggedStruct):
    """Returns the `BatchStatus` once its revision is not `revision`, or after `timeout`, at most MAX_WAIT_SECONDS."""

    name: str
    revision: str
    timeout: float = MAX_WAIT_SECONDS
    min_seconds: float = 0
    """While an entry is active, the reply is delayed this long, so that one reply holds many changes."""


class DiffBatch(TaggedStruct):
    """Returns the `BatchDiff` of `agents`, or of all entries."""

    name: str
    agents: list[str] = []


class RetryBatch(TaggedStruct):
    """Queues the failed entries, or `agents`, again with `text` as a further instruction. Returns a `BatchStatus`."""

    name: str
    text: str = ""
    agents: list[str] = []


class CancelBatch(TaggedStruct):
    """Fails the active entries, or those of `agents`. Returns the `BatchStatus` once their tasks have stopped."""

    name: str
    agents: list[str] = []


class DiscardBatch(TaggedStruct):
    """Cancels the batch, removes its worktrees and local branches, and deletes it. Returns a `DiscardResult`."""

    name: str


class DecideBreakingChange(TaggedStruct):
    """Answers the `breaking` inbox entry with the id `task`, and returns a `BreakingDecision`. Only for a person."""

    agent: str
    task: str
    request_id: str
    choice: BreakingChoice
    note: str = ""
    """A further instruction or, for `accept`, the reason."""
    toolchain: Toolchain | None = None


BatchCommand = RunBatch | ListBatches | GetBatch | WaitForBatch | DiffBatch | RetryBatch | CancelBatch | DiscardBatch
