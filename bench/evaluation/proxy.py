"""A loopback proxy that forwards every request to the provider, and records it with its response."""

import asyncio
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import uvicorn
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from bench.evaluation.model_calls import ModelCall, parse_json_object, parse_reply, write_call

KEEP_ALIVE_SECONDS = 60
_UNFORWARDED_HEADERS = {b"host", b"connection", b"content-length", b"transfer-encoding", b"accept-encoding"}
_SESSION_LINE = re.compile(rb"(Session folder: [^\\\"]*/session-state/)[\w-]+")
_CONSTANT_SESSION_ID = b"00000000-0000-4000-8000-000000000000"


def check_provider(provider_url: str) -> None:
    """Raise `ValueError` unless `provider_url` gives an HTTP response, with any status."""
    try:
        httpx.get(provider_url, timeout=30, trust_env=not _is_loopback(httpx.URL(provider_url)))
    except (httpx.TransportError, httpx.InvalidURL) as error:
        raise ValueError(f"--provider-url {provider_url} cannot be reached: {error}") from error


def _is_loopback(url: httpx.URL) -> bool:
    return url.host in ("localhost", "127.0.0.1", "::1")


class RecordingProxy:
    """An ASGI application that appends to `calls`, and writes each call to `output_directory`.

    With `sends_keep_alive`, a streaming call whose provider is silent gets a comment every `KEEP_ALIVE_SECONDS`.
    """

    def __init__(self, provider_url: str, output_directory: Path, *, sends_keep_alive: bool = False) -> None:
        self.calls: list[ModelCall] = []
        self._provider_url = httpx.URL(provider_url)
        self._output_directory = output_directory
        self._sends_keep_alive = sends_keep_alive
        self._ssl_context = httpx.create_ssl_context()

    @contextmanager
    def serve(self) -> Iterator[str]:
        """Serve in a thread, and yield the URL that replaces the provider's. Open calls are aborted on exit."""
        config = uvicorn.Config(self, lifespan="off", log_level="error", timeout_graceful_shutdown=1, ws="none")
        server = uvicorn.Server(config)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}{self._provider_url.path.rstrip('/')}"
            thread.start()
            try:
                yield url
            finally:
                server.should_exit = True
                thread.join()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Forward one request. If the client disconnects, so does the proxy, which frees the server's slot."""
        # The runtime's system prompt names its random session id, which would defeat the provider's prompt cache.
        body = _SESSION_LINE.sub(rb"\g<1>" + _CONSTANT_SESSION_ID, await Request(scope, receive).body())
        call = ModelCall(scope["method"], scope["path"], body, time.monotonic())
        self.calls.append(call)
        path_stem = self._output_directory / f"{len(self.calls):03}"
        write_call(call, path_stem)
        response = _ClientResponse(send)
        try:
            async with asyncio.TaskGroup() as group:
                ending_tasks = [
                    group.create_task(self._forward_request(scope, call, response)),
                    group.create_task(receive()),
                ]
                keep_alive_tasks = []
                if self._sends_keep_alive and parse_json_object(body).get("stream"):
                    keep_alive_tasks.append(group.create_task(_send_keep_alives(call, response)))
                await asyncio.wait(ending_tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in ending_tasks + keep_alive_tasks:
                    task.cancel()
        finally:
            write_call(call, path_stem)

    async def _forward_request(self, scope: Scope, call: ModelCall, response: _ClientResponse) -> None:
        target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
        headers = [(name, value) for name, value in scope["headers"] if name not in _UNFORWARDED_HEADERS]
        trust_env = not _is_loopback(self._provider_url)
        try:
            async with (
                httpx.AsyncClient(timeout=None, trust_env=trust_env, verify=self._ssl_context) as client,
                client.stream(
                    call.method,
                    self._provider_url.copy_with(raw_path=target),
                    headers=headers,
                    content=call.request_body,
                ) as upstream,
            ):
                call.status = upstream.status_code
                await response.start(upstream.status_code, upstream.headers)
                async for chunk in upstream.aiter_bytes():
                    _record_chunk(call, chunk)
                    await response.write(chunk)
                call.end_time = call.end_time or time.monotonic()
        except httpx.TransportError as error:
            message = f"The proxy's connection to the provider failed: {error!r}".encode()
            call.response_body += b"\n" + message
            if response.has_started:
                return  # an unfinished response aborts the client's connection too
            await response.start(502, httpx.Headers({"content-type": "text/plain"}))
            await response.write(message)
        await response.write(b"", is_last=True)


class _ClientResponse:
    def __init__(self, send: Send) -> None:
        self.has_started = False
        self._send = send

    async def start(self, status: int, headers: httpx.Headers) -> None:
        if not self.has_started:
            self.has_started = True
            excluded_names = _UNFORWARDED_HEADERS | {b"content-encoding", b"date", b"server"}
            pairs = [(name, value) for name, value in headers.raw if name.lower() not in excluded_names]
            await self._send({"type": "http.response.start", "status": status, "headers": pairs})

    async def write(self, chunk: bytes, *, is_last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": chunk, "more_body": not is_last})


def _record_chunk(call: ModelCall, chunk: bytes) -> None:
    call.response_body += chunk
    if call.first_token_time is None and parse_reply(call.response_body).has_output:
        call.first_token_time = time.monotonic()
    # A client may disconnect at the last event, before the provider has ended the response.
    if re.search(rb"^(data: ?\[DONE]|event: ?(message_stop|response\.completed))", chunk, re.MULTILINE):
        call.end_time = time.monotonic()


async def _send_keep_alives(call: ModelCall, response: _ClientResponse) -> None:
    while True:
        await asyncio.sleep(KEEP_ALIVE_SECONDS)
        if call.first_token_time is None and (not call.response_body or call.response_body.endswith(b"\n\n")):
            await response.start(200, httpx.Headers({"content-type": "text/event-stream"}))
            await response.write(b": waiting\n\n")
