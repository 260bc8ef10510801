"""Reports a model request that receives nothing, and ends it if the provider is remote or its turn is aborted."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable

import httpx
from anyio.abc import AsyncResource

from yak.actors.backends.copilot.provider.failures import Sender, get_origin
from yak.wire.providers.urls import is_local_url

FIRST_REPORT_SECONDS = 20.0
MAX_REPORT_INTERVAL_SECONDS = 120.0
REMOTE_TIMEOUT_SECONDS = 600.0
"""A reasoning model may be silent for minutes. A local server is limited only by the turn's timeout."""
KEEP_ALIVE_INTERVAL_SECONDS = 60.0
"""The runtime restarts a request whose body is silent for 700 s, unless it gets an SSE comment."""
_KEEP_ALIVE = re.compile(rb'(?::[^\n]*+|event: ping|data: \{"type": ?"ping"\}|\s)*+')


class StallMonitor:
    """Watches the attempts of one `request`, and passes a line to `report_progress` while one receives nothing."""

    def __init__(self, request: httpx.Request, report_progress: Callable[[str], None]) -> None:
        self._origin = get_origin(request)
        self._is_local = is_local_url(self._origin)
        self._report_progress = report_progress
        self._loop = asyncio.get_running_loop()
        self._activity_time = self._loop.time()
        self._report_after_seconds = FIRST_REPORT_SECONDS
        self._has_data = False
        self._timeout: asyncio.Timeout | None = None
        self._open_stream: AsyncResource | None = None
        """The connection of the response. None once its body has ended, when another request may reuse it."""

    async def send_request(self, send: Sender, request: httpx.Request) -> httpx.Response:
        """Return the response of `send`, whose body is watched too. Raise `httpx.ReadTimeout` for a dead provider."""
        self._record_activity()
        response = await self._wait_for(send(request))
        if response.is_success and isinstance(response.stream, httpx.AsyncByteStream):
            self._open_stream = response.extensions.get("network_stream")
            chunks = self._iter_chunks(aiter(response.stream))
            is_event_stream = "text/event-stream" in response.headers.get("content-type", "")
            if self._is_local and is_event_stream and "content-encoding" not in response.headers:
                chunks = _insert_keep_alives(chunks)
            response.stream = _Stream(chunks, response.stream.aclose)
        return response

    async def abort_request(self) -> None:
        """Make a pending read time out, and close the connection of an incomplete response, even if nobody reads it."""
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(self._loop.time())
        if self._open_stream:
            await self._open_stream.aclose()

    async def _iter_chunks(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        while (chunk := await self._wait_for(anext(chunks, None))) is not None:
            if not _KEEP_ALIVE.fullmatch(chunk):
                self._has_data = True
                self._record_activity()
            yield chunk
        self._open_stream = None

    def _record_activity(self) -> None:
        self._activity_time = self._loop.time()
        self._report_after_seconds = FIRST_REPORT_SECONDS

    async def _wait_for[T](self, operation: Awaitable[T]) -> T:
        self._schedule_report()
        deadline = None if self._is_local else self._activity_time + REMOTE_TIMEOUT_SECONDS
        try:
            async with asyncio.timeout_at(deadline) as self._timeout:
                return await operation
        except TimeoutError:
            raise httpx.ReadTimeout(f"{self._origin} sent nothing for {REMOTE_TIMEOUT_SECONDS:g} s") from None
        finally:
            self._timeout = None
            self._timer.cancel()

    def _schedule_report(self) -> None:
        self._timer = self._loop.call_at(self._activity_time + self._report_after_seconds, self._report_stall)

    def _report_stall(self) -> None:
        silent_seconds = self._report_after_seconds
        self._report_after_seconds += min(silent_seconds, MAX_REPORT_INTERVAL_SECONDS)
        self._schedule_report()
        step = "continue" if self._has_data else "start"
        outlook = "A local server may need minutes to read a prompt"
        if not self._is_local:
            outlook = f"The request is sent again after {REMOTE_TIMEOUT_SECONDS:g} s"
        self._report_progress(
            f"Waiting for the model at {self._origin} to {step} its reply: nothing for {silent_seconds:g} s. {outlook}"
        )


async def _insert_keep_alives(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield `chunks`, and a comment whenever the stream is silent between two events."""
    tail = b"\n\n"
    while True:
        read_task = asyncio.ensure_future(anext(chunks, None))
        try:
            while not (await asyncio.wait([read_task], timeout=KEEP_ALIVE_INTERVAL_SECONDS))[0]:
                if tail.endswith((b"\n\n", b"\n\r\n")):
                    yield b": keep-alive\n\n"
        finally:
            read_task.cancel()
        if (chunk := read_task.result()) is None:
            return
        tail = (tail + chunk[-3:])[-3:]
        yield chunk


class _Stream(httpx.AsyncByteStream):
    def __init__(self, chunks: AsyncIterator[bytes], close: Callable[[], Awaitable[None]]) -> None:
        self._chunks = chunks
        self._close = close

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks

    async def aclose(self) -> None:
        await self._close()
