"""The stored records of a batch and of its entries. A new field needs a default."""

import shlex
from typing import Any

from msgspec import Struct

from yak.wire.ids import generate_id
from yak.wire.models.batches import ACTIVE_STATES, BatchChange, EntryState, EntryStatus
from yak.wire.models.receipts import Receipt, Verdict
from yak.wire.protocol.operations import CallerOrigin
from yak.wire.system.toolchain import Toolchain


class Batch(Struct, frozen=True, kw_only=True):
    """A batch as its latest run defined it. `name` is also its branch."""

    name: str
    change: BatchChange
    origin: CallerOrigin
    """The caller that created it."""
    jobs: int
    created: float


class LibraryResult(Struct, frozen=True, kw_only=True):
    """The change of the library `provider`: its `commit` in the batch `batch`, or else that of its task `task`."""

    provider: str
    batch: str = ""
    commit: str = ""
    task: str = ""
    failures: tuple[str, ...] = ()
    """The consumer's tests that the change breaks."""
    is_indirect: bool = False
    """Whether the consumer depends on it only through another changed library."""


class EntryDecision(Struct, frozen=True, kw_only=True):
    """A person's answer to the inbox entry of a breaking commit."""

    choice: str
    failures: dict[str, tuple[str, ...]]
    """The failures that it was about, by consumer. Any other needs a new answer."""
    note: str = ""
    batch: str = ""
    """The batch that adapts the consumers."""


class AttemptPlan(Struct, frozen=True, kw_only=True):
    """Where an attempt starts. It is stored before the attempt has any effect."""

    start_commit: str
    """The commit to check out, which is the parent of the result."""
    expected_tip: str
    """The tip of the local branch, or empty if there is no such branch."""
    base_commit: str
    base_branch: str
    remote: str
    extends_branch: bool = False
    """Whether the result is added to the branch's commits, and does not replace them."""
    has_foreign_commits: bool = False
    pushed_commit: str = ""
    """The batch's commit on the remote, corrected for a person's own push or deletion of the branch."""
    note: str = ""
    libraries: tuple[LibraryResult, ...] = ()
    """The changed libraries against which the attempt runs."""


class AttemptResult(Struct, frozen=True, kw_only=True):
    """How the work of an attempt ended."""

    has_changes: bool = False
    receipt: Receipt | None = None
    summary: str = ""
    """The model's answer."""
    error: str = ""
    """Why the work failed, or empty."""
    notes: tuple[str, ...] = ()
    """Why its changes gave no commit."""
    is_interrupted: bool = False
    """Whether a stop or a kill ended it, so that a new attempt may succeed."""


class Attempt(Struct, frozen=True, kw_only=True):
    """One run of a change in one repository. Each step stores its field, and is skipped if that is set."""

    id: str
    """The idempotency key of its effects."""
    change: BatchChange
    origin: CallerOrigin
    """The caller whose rights it has."""
    toolchain: Toolchain | None = None
    instructions: str = ""
    """Appended to the change's text."""
    is_follow_up: bool = False
    """Whether it starts from the branch, and not from the base."""
    interruption_count: int = 0
    is_canceled: bool = False
    plan: AttemptPlan | None = None
    task_id: str = ""
    result: AttemptResult | None = None
    is_committing: bool = False
    """Whether the branch may have moved to this attempt's commit."""
    commit: str = ""
    secret_paths: tuple[str, ...] = ()
    """The files to which `commit` adds a known secret."""
    omitted_paths: tuple[str, ...] = ()
    """The changed files that `commit` leaves out."""
    is_cleaned_up: bool = False

    def copy_request(self) -> Attempt:
        """Return a new attempt at the same change, with no progress."""
        return Attempt(
            id=generate_id(),
            change=self.change,
            origin=self.origin,
            toolchain=self.toolchain,
            instructions=self.instructions,
            is_follow_up=self.is_follow_up,
        )


class PublishIntent(Struct, frozen=True, kw_only=True):
    """A person's confirmation to publish `commit`. It is stored before the push, and until the last step."""

    commit: str
    draft: bool
    push_only: bool
    toolchain: Toolchain | None = None


class Entry(Struct, frozen=True, kw_only=True):
    """One repository of a batch. The fields from `commit` on describe its branch, and outlast failed attempts."""

    batch: str
    agent: str
    workspace: str
    attempt: Attempt
    """The latest attempt."""
    state: EntryState = "queued"
    detail: str = ""
    settled_state: EntryState = "unchanged"
    """The last state other than an active one or `failed`. An attempt that changes nothing returns to it."""
    stale_attempts: tuple[Attempt, ...] = ()
    """Earlier attempts whose worktrees are still to be removed."""
    providers: tuple[str, ...] = ()
    """The agents of this batch that must end before it starts. They form no cycle."""
    adapted_library: LibraryResult | None = None
    """The change outside this batch to which it adapts."""
    decisions: tuple[EntryDecision, ...] = ()
    commit: str = ""
    """The latest commit that the batch put on the branch."""
    secret_paths: tuple[str, ...] = ()
    """The files to which one of the batch's commits on the branch adds a known secret."""
    omitted_paths: tuple[str, ...] = ()
    """The changed files that one of the batch's commits on the branch leaves out."""
    committed_change: BatchChange | None = None
    libraries: tuple[LibraryResult, ...] = ()
    """The changed libraries against which `commit` was made."""
    receipt: Receipt | None = None
    summary: str = ""
    base_commit: str = ""
    base_branch: str = ""
    """The target of a pull request, without the remote's name. Empty if the base is not a branch."""
    remote: str = ""
    has_foreign_commits: bool = False
    """Whether someone else's commits precede `commit`. Such a branch is never replaced or deleted."""
    is_extended: bool = False
    """Whether `commit` was added on top of the branch. A later run then adds to it too."""
    pushed_commit: str = ""
    pull_request: str = ""
    """Its URL."""
    pull_request_number: int = 0
    pull_request_state: str = ""
    """`open`, `merged` or `closed`, as last read from the forge."""
    pull_request_commit: str = ""
    """The commit that the pull request's description is about."""
    publish_intent: PublishIntent | None = None
    unconfirmed_commits: tuple[str, ...] = ()
    """The commits after `pushed_commit` whose push may have reached the remote."""
    feedback_round_count: int = 0
    seen_feedback_keys: tuple[str, ...] = ()
    """The CI failures and review comments that the agent has been given."""

    @property
    def is_active(self) -> bool:
        """Whether an attempt is queued or under way."""
        return self.state in ACTIVE_STATES

    @property
    def retry_command(self) -> str:
        """The shell command that makes the change again."""
        return shlex.join(["yakctl", "batch", "retry", self.batch, "-a", self.agent])

    @property
    def is_commit_published(self) -> bool:
        """Whether `commit` has reached the remote, even if its branch was deleted there since."""
        return self.commit in (self.pushed_commit, self.pull_request_commit)

    @property
    def has_held_result(self) -> bool:
        """Whether a failed attempt left finished changes that are not on the branch, and can still be committed."""
        result = self.attempt.result
        if self.state != "failed" or result is None or self.attempt.is_cleaned_up or self.attempt.is_canceled:
            return False
        return result.has_changes and (self.verdict == "broken" or not result.error)

    @property
    def current_receipt(self) -> Receipt | None:
        """The receipt of the latest attempt if that is active or has failed, and otherwise that of `commit`."""
        if self.is_active or self.state == "failed":
            return self.attempt.result.receipt if self.attempt.result else None
        return self.receipt

    @property
    def verdict(self) -> Verdict | None:
        """The verdict of `current_receipt`."""
        return self.current_receipt.verdict if self.current_receipt else None

    def replace_attempt(self, attempt: Attempt) -> dict[str, Any]:
        """Return the changes of fields that queue `attempt`, and leave the latest one to be cleaned up."""
        stale_attempts = self.stale_attempts
        if self.attempt.plan and not self.attempt.is_cleaned_up:
            stale_attempts += (self.attempt,)
        return {"state": "queued", "detail": "", "attempt": attempt, "stale_attempts": stale_attempts}

    def to_status(self) -> EntryStatus:
        """Return the entry as interfaces show it."""
        return EntryStatus(
            agent=self.agent,
            state=self.state,
            verdict=self.verdict,
            commit=self.commit or None,
            pull_request=self.pull_request or None,
            task=self.attempt.task_id or None,
            detail=self.detail,
            changed_files=len(self.current_receipt.files) if self.current_receipt else 0,
        )
