"""Serves the tools over streamable HTTP. It has no sessions, so a restart of the host does not affect clients."""

from collections.abc import Callable
from typing import override

from msgspec import json
from starlette.types import ASGIApp

from yak.supervisor.control.service import ControlService
from yak.supervisor.mcp.host_client import HostClient
from yak.supervisor.mcp.sdk_compat import build_stateless_app
from yak.supervisor.mcp.server import build_server
from yak.wire.a2a.types import StreamResponse
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.control import CallAgent, ControlCommand
from yak.wire.protocol.operations import CallerOrigin, Operation

_decode_event = json.Decoder(StreamResponse).decode


class _InProcessHostClient(HostClient):
    """Calls the control service of the current process as `origin`."""

    def __init__(self, control_service: ControlService, origin: CallerOrigin) -> None:
        self._control_service = control_service
        self._origin = origin

    @override
    async def ensure_host_running(self) -> None:
        pass

    @override
    async def get_default_agent_id(self) -> str:
        raise YakError(ErrorCode.INVALID_PARAMS, "Name the `agent`: HTTP has no current repository. See `list_agents`.")

    @override
    async def call[T](self, command: ControlCommand, result_type: type[T], /) -> T:
        return json.decode(await self._control_service.execute_command(command, self._origin), type=result_type)

    @override
    async def wait_for_event(
        self, agent_id: str, operation: Operation, predicate: Callable[[StreamResponse], bool], /
    ) -> StreamResponse | None:
        command = CallAgent(agent_id, operation, streamed=True)
        async with self._control_service.stream_call(command, self._origin) as batches:
            async for batch in batches:
                for event in map(_decode_event, batch):
                    if predicate(event):
                        return event
        return None


def build_app(control_service: ControlService, origin: CallerOrigin) -> ASGIApp:
    """Return an ASGI application that runs tools as `origin`. The caller must authenticate each request."""
    return build_stateless_app(build_server(_InProcessHostClient(control_service, origin)))
