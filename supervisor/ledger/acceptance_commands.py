"""Lists the acceptance commands that a changed library must still satisfy."""

from yak.supervisor.ledger.store import LedgerStore
from yak.wire.models.libraries import AcceptanceCommand


def list_acceptance_commands(ledger_store: LedgerStore, consumer_id: str, library_id: str) -> list[AcceptanceCommand]:
    """Return the distinct acceptance commands of the closed requests from `consumer_id` to `library_id`.

    A request that the owner closed although its command failed is omitted.
    """
    with ledger_store.open_transaction():
        requests = ledger_store.list_closed_requests(consumer_id, library_id)
    commands = {
        request.accept: AcceptanceCommand(request.id, request.accept, is_vetted=request.is_vetted)
        for request in requests
        if request.accept and not request.overridden
    }
    return list(commands.values())
