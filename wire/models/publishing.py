"""The preview and the result of publishing, and the result of reading pull requests back."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from yak.wire.models.batches import EntryState, LibraryWait
from yak.wire.models.receipts import Verdict
from yak.wire.text import format_list

MAX_FEEDBACK_ROUNDS = 2
_MAX_LISTED_PATH_COUNT = 5

PublishStatus = Literal["ready", "held", "deferred", "skipped", "published", "failed"]
"""`held` is for its verdict or a secret, and `deferred` is past the limit."""


def describe_secret_paths(paths: Sequence[str]) -> str:
    """Return the sentences that say why a commit with a secret in `paths` is held back; empty without `paths`."""
    if not paths:
        return ""
    names = format_list(paths, _MAX_LISTED_PATH_COUNT)
    return f"It commits a known secret in {names}. To publish it anyway, add --allow-secrets."


def describe_omitted_paths(paths: Sequence[str]) -> str:
    """Return the warning that a commit leaves out the changed files `paths`; empty without `paths`."""
    return f"The commit leaves out {format_list(paths, _MAX_LISTED_PATH_COUNT)}." if paths else ""


class PublishItem(Struct, rename="camel", kw_only=True):
    """What publishing does or did in one repository."""

    agent: str
    status: PublishStatus
    revision: str = ""
    """What a confirmation binds to: the commit, or the attempt of a result that is not committed yet."""
    task: str | None = None
    commit: str | None = None
    verdict: Verdict | None = None
    changed_files: int = 0
    destination: str = ""
    """The forge's host and project, or the name of the remote."""
    pull_request: str | None = None
    detail: str = ""
    waits_for: list[LibraryWait] = []
    breaks: list[str] = []
    """For a `held` result of a batch: the consumers that it breaks."""
    secret_paths: list[str] = []
    """For a `held` result of a batch: the files to which it adds a known secret."""


class PublishReport(Struct, rename="camel"):
    """A preview or a result, sorted by agent."""

    branch: str
    agents: list[PublishItem]


class SyncItem(Struct, rename="camel", kw_only=True):
    """What a sync found on one pull request."""

    agent: str
    state: EntryState
    pull_request: str
    failed_jobs: int = 0
    """The number of failed CI jobs that the agent had not been given."""
    comments: int = 0
    """The number of review comments that the agent had not been given."""
    ignored_comments: int = 0
    """The number of review comments whose authors have no write access."""
    started_round: int | None = None
    detail: str = ""
    error: str | None = None


class SyncReport(Struct, rename="camel"):
    """The entries of a batch that have a pull request, sorted by agent."""

    name: str
    agents: list[SyncItem]
