"""Adjusts how Hypercorn ends a request whose client has left, or whose connection cannot be reused."""

from collections.abc import Callable
from typing import Any, override

import h11
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.events import Closed
from hypercorn.protocol.events import Event, StreamClosed
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.typing import ASGIReceiveCallable, ASGISendCallable, ASGISendEvent, Scope
from hypercorn.utils import ClientDisconnectedError


class DiscardingAppWrapper(ASGIWrapper):
    """Discards what the application sends to a client that has left. The application learns that from `receive`."""

    @override
    async def __call__(
        self,
        scope: Scope,
        receive: ASGIReceiveCallable,
        send: ASGISendCallable,
        sync_spawn: Callable[..., Any],
        call_soon: Callable[..., Any],
    ) -> None:
        async def send_if_connected(message: ASGISendEvent) -> None:
            try:
                await send(message)
            except ClientDisconnectedError:
                return

        await self.app(scope, receive, send_if_connected)


class ClosingH11Protocol(H11Protocol):
    """Closes the connection after an incomplete request or response, where Hypercorn would keep it with no timeout."""

    @override
    async def stream_send(self, event: Event) -> None:
        await super().stream_send(event)
        if isinstance(event, StreamClosed) and self.connection.our_state is not h11.IDLE:
            await self.can_read.set()
            await self.send(Closed())
