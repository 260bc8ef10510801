"""The operations that a caller can invoke on an actor. Every interface translates to these, and each returns JSON."""

import uuid
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, json

from yak.wire.a2a.types import Message, Part, Role, SendMessageRequest, TaskPushNotificationConfig, TaskState
from yak.wire.models.breaking_changes import BreakingChoice
from yak.wire.models.dependencies import DependencyEdge
from yak.wire.models.libraries import AcceptanceCommand, LibraryVersion
from yak.wire.models.search import DEFAULT_HIT_COUNT
from yak.wire.protocol.history_feed import FeedCursor
from yak.wire.system.toolchain import Toolchain

MAX_REQUEST_BYTES = 16 * 1024 * 1024


class CallerOrigin(Struct, frozen=True, array_like=True):
    """The interface and agent of a caller. The host determines it, and never takes it from the request."""

    via: Literal["terminal", "http", "mcp", "agent", "host"]
    agent: str = ""

    @property
    def is_person(self) -> bool:
        """Whether the caller may give approvals."""
        return self.via in ("terminal", "http")

    def to_mcp_origin(self) -> CallerOrigin:
        """Return the origin of this caller's MCP calls: a person becomes `mcp`, and an agent stays that agent."""
        return CallerOrigin("mcp") if self.is_person else self


HOST_ORIGIN = CallerOrigin("host")


class TaggedStruct(Struct, tag=True, omit_defaults=True):
    """The base of structs that are decoded as members of a union."""


class SendMessage(TaggedStruct):
    """Returns one `StreamResponse` with a task or a message; streamed, it yields every event."""

    request: bytes
    """A `SendMessageRequest` as JSON, because msgpack cannot hold every number that metadata can."""
    key: str = ""
    """The idempotency key. A later send with the same key returns the same task."""
    read_only: bool = False
    """A question, as with `/ask`."""
    v0_3: bool = False
    """Whether a push config in the request gets A2A 0.3 payloads."""
    toolchain: Toolchain | None = None
    """The sender's toolchain. The actor ignores it unless the call's origin is a terminal."""
    libraries: list[LibraryVersion] = []
    """Versions that a new task with a `base` uses in place of the installed ones. Only the host may set it."""
    library_baseline: str = ""
    """A directory with the version that a new task's consumers are compared with. Only the host may set it."""

    @classmethod
    def from_text(
        cls,
        text: str,
        task_id: str = "",
        *,
        context_id: str = "",
        read_only: bool = False,
        worktree: bool = False,
        accept: str | None = None,
        checks: bool = True,
        base: str | None = None,
        script: str | None = None,
    ) -> SendMessage:
        """Build a send of `text`. `worktree`, `accept`, `checks`, `base` and `script` become the message's metadata."""
        metadata: dict[str, Any] = {}
        if worktree:
            metadata["worktree"] = True
        options = {"accept": accept, "base": base, "script": script}
        metadata |= {key: value for key, value in options.items() if value is not None}
        if not checks:
            metadata["checks"] = False
        message = Message(str(uuid.uuid4()), Role.USER, [Part(text=text)], context_id, task_id, metadata or None)
        return cls(json.encode(SendMessageRequest(message)), read_only=read_only)

    @classmethod
    def from_answer(cls, text: str, task_id: str, request_id: str) -> SendMessage:
        """Build the answer to the input request `request_id`. The actor refuses it if that is no longer pending."""
        parts = [Part(text=text), Part(data={"requestId": request_id})]
        return cls(json.encode(SendMessageRequest(Message(str(uuid.uuid4()), Role.USER, parts, task_id=task_id))))


class GetTask(TaggedStruct):
    """Returns a `Task`."""

    id: str
    history_length: int | None = None


class GetTranscript(TaggedStruct):
    """Returns a list of `TranscriptEntry`, oldest first, and only to a person."""

    id: str


class ListTasks(TaggedStruct):
    """Returns a `ListTasksResponse`."""

    context_id: str = ""
    status: TaskState = TaskState.UNSPECIFIED
    page_size: int | None = None
    page_token: str = ""
    history_length: int | None = None
    status_timestamp_after: datetime | None = None
    include_artifacts: bool = False


class CancelTask(TaggedStruct, tag="CancelTask"):
    """Returns the `Task`, once its model and commands have stopped."""

    id: str


class SubscribeToTask(TaggedStruct):
    """Streamed only: yields the current task, then every `StreamResponse` until it ends."""

    id: str


class SearchWorkspace(TaggedStruct):
    """Returns a `SearchResult`, as `/search` does."""

    text: str
    limit: int = DEFAULT_HIT_COUNT


class ResolveTaskId(TaggedStruct):
    """Returns a list of at most two ids of tasks that end in `suffix`."""

    suffix: str


class RedactTexts(TaggedStruct):
    """Returns `texts` with their secrets masked. Only the host sends it, since it would confirm a guessed secret."""

    texts: list[str]


class ListSecretPaths(TaggedStruct):
    """Returns the list of the files to which one of `commits` adds a known secret. Only the host may send it."""

    commits: list[str]


class DiffCommits(TaggedStruct):
    """Returns the redacted patch from `base` to `commit`, as a string. Only the host may send it."""

    base: str
    commit: str


class ExportCommit(TaggedStruct):
    """Writes the files of `commit` to `directory`, except credentials, and returns null. Only the host may send it."""

    commit: str
    directory: str


class GetBreakingChange(TaggedStruct):
    """Returns the `BreakingChange` that waits for the answer to `request_id`. Only the host may send it."""

    task_id: str
    request_id: str


class ResolveBreakingChange(TaggedStruct):
    """Records a person's choice, starts the task for `compatible`, and returns a `BreakingDecision`."""

    task_id: str
    request_id: str
    choice: BreakingChoice
    note: str = ""
    batch: str | None = None
    """For `adapt`: the batch that the host has started."""
    toolchain: Toolchain | None = None


class RemoveTaskWorktree(TaggedStruct):
    """Deletes the worktree of a task that has ended, if it has one, and returns null. Only the host may send it."""

    task_id: str


class CommitTask(TaggedStruct):
    """Commits one task's changes, and returns a `CommitResult`. Only a person or the host may send it.

    It is idempotent: a repeat returns the same commit.
    """

    task_id: str = ""
    """An id or its suffix; empty for the latest task that changed files."""
    branch: str = ""
    """Empty for the workspace's current branch. Any other is created or extended, and is not checked out."""
    message: str = ""
    """Empty for one that is generated from the request and the receipt."""
    expected_tip: str | None = None
    """If set, the commit's parent is the task's base, and it replaces the tip of `branch`, which must be this commit.

    The empty string requires that `branch` does not exist. A different tip or a checked-out branch is a `CONFLICT`.
    """
    remove_worktree: bool = False
    """Remove the task's worktree afterwards, even if it holds files that the commit omits."""
    force: bool = False
    """Commit even if the task did not complete or its verdict is `broken`."""
    no_verify: bool = False
    """Skip the `pre-commit` and `commit-msg` hooks."""
    runs_hooks: bool = True
    """If false, no commit hook runs. A hook may execute the task's code, which only a person may ask for."""
    dry_run: bool = False
    """Return the message and the files, and change nothing."""
    toolchain: Toolchain | None = None
    """The sender's toolchain, for hooks and signing. The actor ignores it unless the call's origin is a terminal."""


class SelectTaskToCommit(TaggedStruct):
    """Returns the id of the task that `CommitTask` selects with the same `task_id`."""

    task_id: str = ""


class RecordPullRequest(TaggedStruct):
    """Adds `url` to the change state of a published task, and returns an empty object. Only a person may send it."""

    task_id: str
    url: str


class CheckAgainstLibrary(TaggedStruct):
    """Returns a `ConsumerReport` on a change to the library of the agent `provider`. Only the host may send it.

    It waits for no task, and cancelling the call stops it. The directories are as in `LibraryVersion`.
    """

    provider: str
    library_path: str
    before_directory: str
    after_directory: str
    edges: list[DependencyEdge]
    acceptance_commands: list[AcceptanceCommand] = []
    worktree_path: str = ""
    """The provider's worktree with the change. Its ignored files take precedence in `after_directory`."""


class ReadSummaries(TaggedStruct):
    """Returns the `SummaryPage` after `cursor`. Only the host may send it."""

    cursor: FeedCursor


class PruneAgentTasks(TaggedStruct):
    """Deletes the tasks that ended before `before`, and returns an `AgentPruneResult`. Only the host may send it."""

    before: datetime
    start_time: datetime
    """When the host received the command."""
    dry_run: bool
    needed_tasks: dict[str, str]
    """Why the host still needs a task, by its id."""
    needed_keys: dict[str, str]
    """The same, by the idempotency key of the send that created the task."""


class CheckCommand(TaggedStruct):
    """Returns a `CommandCheck`. The command does not run."""

    command: str


class ListRules(TaggedStruct):
    """Returns the stored rules of the policy, as a list of strings."""


class AllowRule(TaggedStruct):
    """Returns a `RuleChange`. Only a person may send it."""

    rule: str


class RevokeRule(TaggedStruct):
    """Returns a `RuleChange`. Only a person may send it."""

    rule: str


class CreatePushConfig(TaggedStruct):
    """Returns the config, with its new id."""

    config: TaskPushNotificationConfig
    v0_3: bool = False
    """Whether the webhook gets A2A 0.3 payloads."""


class GetPushConfig(TaggedStruct):
    """Returns a `TaskPushNotificationConfig`."""

    task_id: str
    id: str


class ListPushConfigs(TaggedStruct):
    """Returns all of a task's `configs`, as one page."""

    task_id: str


class DeletePushConfig(TaggedStruct):
    """Returns an empty object, whether or not the config existed."""

    task_id: str
    id: str


BatchOperation = DiffCommits | ExportCommit | ListSecretPaths | RemoveTaskWorktree
PolicyOperation = CheckCommand | ListRules | AllowRule | RevokeRule
PushOperation = CreatePushConfig | GetPushConfig | ListPushConfigs | DeletePushConfig
Operation = (
    SendMessage
    | GetTranscript
    | GetTask
    | ListTasks
    | CancelTask
    | SubscribeToTask
    | SearchWorkspace
    | ResolveTaskId
    | CommitTask
    | SelectTaskToCommit
    | RecordPullRequest
    | RedactTexts
    | ReadSummaries
    | PruneAgentTasks
    | CheckAgainstLibrary
    | GetBreakingChange
    | ResolveBreakingChange
    | BatchOperation
    | PolicyOperation
    | PushOperation
)
