"""Detects an overflow in a provider's HTTP response, and leaves the response readable."""

import re
from collections.abc import AsyncIterator

import httpx

from yak.actors.backends.context_window.overflow import Overflow, parse_overflow

_ERROR_EVENT = re.compile(rb'^(?:event: ?error|(?:data: ?)?\{.{0,400}"error": ?[{"])', re.MULTILINE)
_BODY_HEADERS = ("content-encoding", "content-length")


class _ReplayedStream(httpx.AsyncByteStream):
    """Yields `first_chunk`, then the remaining `chunks` of `response`."""

    def __init__(self, response: httpx.Response, first_chunk: bytes, chunks: AsyncIterator[bytes]) -> None:
        self._response = response
        self._first_chunk = first_chunk
        self._chunks = chunks

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._first_chunk
        async for chunk in self._chunks:
            yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


async def detect_overflow(response: httpx.Response) -> tuple[httpx.Response, Overflow | None]:
    """Return a response to use in place of `response`, and the overflow that it reports.

    LM Studio and OpenRouter may send the error with status 200, as the first event of the stream.
    """
    headers = [(name, value) for name, value in response.headers.multi_items() if name not in _BODY_HEADERS]
    try:
        if not response.is_success:
            content = await response.aread()
            overflow = None if response.status_code == 429 else parse_overflow(content.decode(errors="replace"))
            return httpx.Response(response.status_code, headers=headers, content=content), overflow
        chunks = response.aiter_bytes()
        first_chunk = await anext(chunks, b"")
    except BaseException:
        await response.aclose()
        raise
    overflow = parse_overflow(first_chunk.decode(errors="replace")) if _ERROR_EVENT.search(first_chunk) else None
    stream = _ReplayedStream(response, first_chunk, chunks)
    return httpx.Response(response.status_code, headers=headers, stream=stream), overflow
