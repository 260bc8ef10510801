"""Owns the tasks that serve the connections of one asyncio server."""

import asyncio
from collections.abc import Awaitable, Callable

type ConnectionHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class ConnectionTasks:
    """Runs `handle_connection` for each connection, and closes the connection when that returns or is cancelled."""

    def __init__(self, handle_connection: ConnectionHandler) -> None:
        self._handle_connection = handle_connection
        self._tasks: set[asyncio.Task[None]] = set()

    def start_task(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve a new connection."""
        task = asyncio.ensure_future(self._handle_connection(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    async def cancel_tasks(self) -> None:
        """Cancel every task, and wait until all have ended."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
