"""Finds the repository's MCP servers that Claude Code could not use, in the message with which it starts a turn."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from yak.actors.backends.mcp_failures import describe_failed_server

NOTIFICATION_METHOD = "_claude/sdkMessage"
MESSAGE_FILTER = [{"type": "system", "subtype": "init"}]
"""The value of `emitRawSDKMessages` that makes the adapter forward that message."""
_HINTS_BY_STATUS = {
    "failed": "Check its entry in .mcp.json.",
    "needs-auth": "It needs a sign-in, which yakd does not offer for Claude Code. Set its `headers` in .mcp.json.",
}


class _Server(Struct):
    name: str
    status: str


class _InitMessage(Struct):
    mcp_servers: list[_Server] = []


class _Notification(Struct):
    message: _InitMessage


def report_failed_servers(report_problem: Callable[[str], None], params: Any) -> None:
    """Pass `report_problem` a line for each unusable server in the `params` of `NOTIFICATION_METHOD`."""
    for server in msgspec.convert(params, _Notification).message.mcp_servers:
        if hint := _HINTS_BY_STATUS.get(server.status):
            report_problem(describe_failed_server(server.name, hint))
