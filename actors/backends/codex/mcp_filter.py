"""Redacts what the user's stdio MCP servers send to Codex, which has no hook that can change a tool's result."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from yak.actors.backends.mcp_failures import describe_failed_server
from yak.actors.backends.tool_server.endpoint import MAX_MESSAGE_BYTES, PrivateEndpoint
from yak.actors.redaction.documents import redact_document
from yak.actors.redaction.redactor import get_redactor

log = logging.getLogger(__name__)


@asynccontextmanager
async def open_mcp_filter(directory: Path, report_problem: Callable[[str], None]) -> AsyncIterator[list[str]]:
    """Yield the words that run a server of one Codex process that works in `directory`.

    They are followed by the server's name as JSON, and its command. `report_problem` gets a line about each server
    that exits before its first message.
    """
    endpoint = PrivateEndpoint(partial(_filter_messages, directory, report_problem))
    try:
        yield [*await endpoint.start_listening(), "--"]
    finally:
        await endpoint.close()


async def _filter_messages(
    directory: Path, report_problem: Callable[[str], None], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    try:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            name = json.loads(await reader.readuntil())
            has_started = False
            while line := await reader.readline():
                if message := await asyncio.to_thread(redact_message, line, directory):
                    has_started = True
                    writer.write(message)
                    await writer.drain()
            if not has_started:
                report_problem(describe_failed_server(name, "Check its command in config.toml."))
    except ValueError:
        log.warning("An MCP server sent a message of more than %d bytes, and was disconnected.", MAX_MESSAGE_BYTES)


def redact_message(line: bytes, directory: Path) -> bytes:
    """Return `line` redacted, or nothing if it is not JSON. Blocks."""
    get_redactor().refresh(directory)
    try:
        return json.dumps(redact_document(json.loads(line))).encode() + b"\n"
    except ValueError, RecursionError:
        return b""
