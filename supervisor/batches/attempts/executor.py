"""The interface through which a batch does the work of one attempt."""

from typing import NamedTuple, Protocol

from yak.supervisor.batches.records import Attempt, AttemptResult, Entry


class AttemptCommit(NamedTuple):
    """The commit of an attempt; empty if its changes affect no tracked content."""

    commit: str = ""
    secret_paths: tuple[str, ...] = ()
    """The files to which `commit` adds a known secret."""
    omitted_paths: tuple[str, ...] = ()
    """The changed files that `commit` leaves out."""
    notes: tuple[str, ...] = ()
    """If `commit` is empty: sentences about the changes that a commit omits."""


class AttemptExecutor(Protocol):
    """Runs attempts, each in a checkout of its own. Methods raise `YakError` on failure.

    After a kill of the host a method is called again with the same attempt, and must not repeat its effect.
    """

    def supports_attempt(self, entry: Entry, attempt: Attempt) -> bool:
        """Return whether this executor runs `attempt`. The answer must not change once the attempt has a plan."""

    async def run_attempt(self, entry: Entry, settings_listing: bytes | None = None) -> AttemptResult:
        """Make the change of `entry.attempt` on its plan's `start_commit`.

        Return early once the stored attempt has `is_canceled`. Work that a kill interrupted is never continued:
        return a result with `is_interrupted`, and the engine starts a new attempt.
        `settings_listing` is what `read_settings_listing` gave this host's plan. It may hold secrets: never store it.
        """

    async def commit_attempt(self, entry: Entry) -> AttemptCommit:
        """Commit the changes, move the batch's branch there from the plan's `expected_tip`, and return the commit."""

    async def clean_up_attempt(self, entry: Entry, attempt: Attempt) -> None:
        """Remove the checkout of `attempt`, if there is one."""
