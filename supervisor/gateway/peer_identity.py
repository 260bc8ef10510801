"""Finds the user and the origin of each new HTTP connection. Connections that arrive together share one search."""

import asyncio

from yak.supervisor.gateway.peer_credentials import Address, get_peer_credentials
from yak.supervisor.processes.caller_origin import HTTP_ORIGIN, OriginResolver
from yak.wire.protocol.operations import CallerOrigin

_MAX_BURST_SIZE = 64


class PeerIdentifier:
    """Identifies clients with `origin_resolver`, whose search of the agents' processes is slow."""

    def __init__(self, origin_resolver: OriginResolver) -> None:
        self._origin_resolver = origin_resolver
        self._next_search: asyncio.Task[dict[int, CallerOrigin]] | None = None
        self._burst_size = 0

    async def identify_peer(self, client_address: Address, server_address: Address) -> tuple[int | None, CallerOrigin]:
        """Return the uid of an accepted connection's client, or None if it is unknown, and the client's origin.

        Raise `PeerClosedError` if the client has closed its socket: it may have been an agent's process.
        """
        self._burst_size += 1
        self._next_search = self._next_search or asyncio.create_task(self._search_after_burst())
        agent_sockets = await self._next_search
        # A socket that has credentials now was open throughout the search, which therefore did not miss it.
        if credentials := get_peer_credentials(client_address, server_address):
            return credentials.uid, agent_sockets.get(credentials.inode, HTTP_ORIGIN)
        return None, HTTP_ORIGIN

    async def _search_after_burst(self) -> dict[int, CallerOrigin]:
        previous_size = 0
        while previous_size < self._burst_size < _MAX_BURST_SIZE:  # The event loop accepts one in each iteration.
            previous_size = self._burst_size
            await asyncio.sleep(0)
        self._next_search = None
        self._burst_size = 0
        return self._origin_resolver.list_agent_sockets()
