"""The JSON lines between the supervisor and the process that runs the unchecked scripts of batches."""

from msgspec import Struct

from yak.wire.models.receipts import Receipt
from yak.wire.protocol.operations import TaggedStruct
from yak.wire.settings import ActorConfig
from yak.wire.system.toolchain import Toolchain

SCRIPT_WORKER_MODULE = "yak.actors.script_worker.main"


class ScriptJob(Struct, frozen=True, kw_only=True):
    """One run of a script in one repository."""

    id: str
    """Names its checkout."""
    config: ActorConfig
    script: str
    start_commit: str
    toolchain: Toolchain | None
    process_tag: str


class RunScript(TaggedStruct):
    """Creates the checkout of `job`, runs the script there and stages its changes."""

    job: ScriptJob
    settings_listing: bytes | None = None
    """The result of `read_settings_listing` for the workspace, if the supervisor has just read it."""


class CommitScript(TaggedStruct):
    """Commits the staged changes of `job`, and moves `branch` there from `expected_tip`. It is idempotent."""

    job: ScriptJob
    branch: str
    expected_tip: str
    message: str
    """If empty, it is derived from the script and `receipt`."""
    receipt: Receipt


class ReadPatch(TaggedStruct):
    """Returns the redacted patch from `base` to `commit`, or its start if it is longer than MAX_PATCH_LENGTH."""

    workspace: str
    base: str
    commit: str


class CancelRequest(TaggedStruct):
    """Stops the `RunScript` request with the same id, which then gets its reply."""


class WorkerRequest(Struct, array_like=True):
    """An operation, with the id that its reply has."""

    id: int
    operation: RunScript | CommitScript | ReadPatch | CancelRequest


class WorkerReply(Struct, omit_defaults=True):
    """The result of a request."""

    id: int = 0
    needs_actor: bool = False
    """Whether the repository has a feature that only an actor supports. The operation has had no effect."""
    output: str = ""
    """The redacted end of the script's output."""
    receipt: Receipt | None = None
    """None if the script failed or changed nothing."""
    commit: str = ""
    secret_paths: list[str] = []
    """The files to which `commit` adds a known secret."""
    omitted_paths: list[str] = []
    """The changed files that `commit` leaves out."""
    notes: list[str] = []
    """If there is no `commit`: sentences about the changes that a commit omits."""
    patch: str = ""
    error: str = ""
    error_code: str = "WORK_FAILED"
    """The name of an `ErrorCode`."""
