"""The commands of the control socket that the ledger executes."""

from typing import Annotated

from msgspec import Meta, Struct

from yak.wire.models.work_requests import BoundedText, RequestStep, WorkRequestDraft


class LedgerCommand(Struct, tag=True):
    """The base of the control commands that the ledger executes."""


class CreateRequest(LedgerCommand):
    """Returns the new `WorkRequest`."""

    initiator: str
    draft: WorkRequestDraft
    at_terminal: bool = False


class SubmitStep(LedgerCommand):
    """Returns the `WorkRequest`. `agent` is the caller's repository, which `decide` does not need."""

    id: str
    step: RequestStep
    agent: str = ""
    at_terminal: bool = False
    move: int | None = None
    """Refuse the step unless the request is at this revision."""


class GetRequest(LedgerCommand):
    """Returns a `WorkRequestTree`."""

    id: str


class WaitForRequest(LedgerCommand):
    """Returns a `WorkRequestTree` once the request has ended, or it or a descendant needs a person."""

    id: str
    timeout: float | None = None


class ListRequests(LedgerCommand):
    """Returns a list of `WorkRequest`, most recently changed first."""

    agent: str = ""
    ended: bool = False
    """Include those that have ended."""
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


class SearchRequests(LedgerCommand):
    """Returns each `WorkRequest` that has every word of `text` in one step, most recent match first."""

    text: BoundedText
    limit: Annotated[int, Meta(ge=1, le=1000)] = 20


class ListContacts(LedgerCommand):
    """Returns a list of `Contact`."""


class SetContact(LedgerCommand):
    """Approves or revokes one direction between two agents. Returns the same as `ListContacts`."""

    initiator: str
    to: str
    approved: bool


LedgerRequest = (
    CreateRequest | SubmitStep | GetRequest | WaitForRequest | ListRequests | SearchRequests | ListContacts | SetContact
)
