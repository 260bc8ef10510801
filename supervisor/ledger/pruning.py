"""Deletes ended requests and their text, while the host keeps answering."""

import anyio

from yak.supervisor.ledger.prune_selection import RequestScope, select_requests
from yak.supervisor.ledger.store import LedgerStore
from yak.wire.errors import YakError
from yak.wire.models.pruning import RequestPruneResult

_PAUSE_SECONDS = 0.005
"""Between two steps: enough for the many event loop iterations of one call."""


async def prune_requests(store: LedgerStore, scope: RequestScope, *, dry_run: bool) -> RequestPruneResult:
    """Delete the ended requests in `scope` that nothing needs. A failure is returned in the result.

    Calls must not overlap.
    """
    result = RequestPruneResult()
    if not store.exists:
        return result
    try:
        if dry_run:
            with store.open_transaction():
                requests, result.kept = select_requests(store, scope)
            result.deleted = len(requests)
            return result
        await _delete_requests(store, scope, result)
        if result.deleted:
            await anyio.sleep(_PAUSE_SECONDS)
            with store.open_transaction():
                result.freed_bytes = store.compact_file()
    except YakError as error:
        result.error = "They are deleted, but the ledger was not compacted." if result.deleted else error.message
    return result


async def _delete_requests(store: LedgerStore, scope: RequestScope, result: RequestPruneResult) -> None:
    """Index the other requests, and then delete the selected ones and replace the index in one transaction."""
    with store.open_transaction():
        requests, result.kept = select_requests(store, scope)
    while requests:
        with store.open_transaction():
            replacement = store.start_index_replacement(requests)
        is_indexed = False
        while not is_indexed:
            await anyio.sleep(_PAUSE_SECONDS)
            with store.open_transaction():
                is_indexed = replacement.index_entries()
        with store.open_transaction():
            current_requests, result.kept = select_requests(store, scope)
            current_by_id = {request.id: request for request in current_requests}
            changed_trees = {request.tree for request in requests if current_by_id.get(request.id) != request}
            if not changed_trees:
                store.delete_requests(requests)
                replacement.replace_index()
        if not changed_trees:
            result.deleted = len(requests)
            return
        requests = [request for request in requests if request.tree not in changed_trees]
    with store.open_transaction():
        store.drop_index_replacement()
