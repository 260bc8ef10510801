"""Repairs the lone surrogates in a provider's event stream, which the runtime's JSON parser refuses."""

import re
from collections.abc import AsyncIterator

import httpx

_ESCAPE = re.compile(
    rb"(?i)\\ud[89ab]..\\ud[c-f]..|(?P<high>\\ud[89ab]..)(?P<string_end>(?=\"))?|(?P<low>\\ud[c-f]..)|\\."
)
_SURROGATE = re.compile(rb"\\u[dD]")


def repair_surrogates(response: httpx.Response) -> httpx.Response:
    """Return a response to use in place of `response`, whose events have only complete surrogate pairs.

    A pair that is split across two events moves into the second. Any other lone surrogate becomes U+FFFD.
    """
    if not response.is_success or "text/event-stream" not in response.headers.get("content-type", ""):
        return response
    headers = response.headers.copy()
    for name in "content-encoding", "content-length":
        headers.pop(name, None)
    return httpx.Response(response.status_code, headers=headers, stream=_RepairedStream(response))


class _RepairedStream(httpx.AsyncByteStream):
    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self._high_surrogate = b""
        """The latest one that ended a string."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        partial_line = bytearray()
        async for chunk in self._response.aiter_bytes():
            if end_index := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1:
                yield self._repair_lines(bytes(partial_line) + chunk[:end_index])
                partial_line.clear()
            partial_line += chunk[end_index:]
        if partial_line:
            yield self._repair_lines(bytes(partial_line))

    async def aclose(self) -> None:
        await self._response.aclose()

    def _repair_lines(self, lines: bytes) -> bytes:
        return _ESCAPE.sub(self._repair_escape, lines) if _SURROGATE.search(lines) else lines

    def _repair_escape(self, escape: re.Match[bytes]) -> bytes:
        if escape["string_end"] is not None:
            self._high_surrogate = escape["high"]
            return b""
        if escape["low"] and self._high_surrogate and escape.string.endswith(b'"', 0, escape.start()):
            return self._high_surrogate + escape["low"]
        return rb"\ufffd" if escape["high"] or escape["low"] else escape[0]
