"""Sends one push notification, to an address that has been validated."""

import asyncio
import socket
import threading
from functools import cache
lazy from ssl import SSLContext

from msgspec import json, to_builtins
lazy import anyio
lazy import httpx

from yak.actors.push.validation import validate_addresses
from yak.wire.a2a.types import StreamResponse, TaskPushNotificationConfig
from yak.wire.a2a.v0_3 import convert_event
from yak.wire.errors import YakError
from yak.wire.system.threads import run_in_daemon_thread

TIMEOUT_SECONDS = 15.0
_CONNECT_TIMEOUT_SECONDS = 5.0
_ssl_context_lock = threading.Lock()


class DeliveryError(Exception):
    """A notification was not delivered. The message never holds the URL's path or a header, so it can be logged."""


async def post_notification(config: TaskPushNotificationConfig, event: StreamResponse, *, v0_3: bool) -> None:
    """POST `event` to the webhook of `config`. Raise `DeliveryError` unless it responds with a 2xx status."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            body = json.encode(convert_event(to_builtins(event)) if v0_3 else event)
            status_code = await _send_request(config, body, "application/json" if v0_3 else "application/a2a+json")
    except YakError as error:
        raise DeliveryError(error.message) from None
    except Exception as error:  # no behaviour of a receiver may end the actor
        raise DeliveryError(type(error).__name__) from None
    if not 200 <= status_code < 300:
        raise DeliveryError(f"HTTP {status_code}")


async def _send_request(config: TaskPushNotificationConfig, body: bytes, media_type: str) -> int:
    """Send `body` to the first address of the webhook that accepts a connection, and return the status code."""
    ssl_context = await run_in_daemon_thread(_get_ssl_context)
    url = httpx.URL(config.url)
    host = url.raw_host.decode()
    address_infos = await run_in_daemon_thread(lambda: socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    addresses = list(dict.fromkeys(str(socket_address[0]) for *_, socket_address in address_infos))
    validate_addresses(addresses)
    headers = {"Host": url.netloc.decode(), "User-Agent": "yakd", "Content-Type": media_type}
    headers |= _build_auth_headers(config)
    extensions = {"sni_hostname": host, "timeout": {"connect": _CONNECT_TIMEOUT_SECONDS}}
    # A bare transport follows no redirect, reads no proxy variable and logs no URL.
    async with httpx.AsyncHTTPTransport(verify=ssl_context) as transport:
        while True:
            resolved_url = url.copy_with(host=addresses.pop(0))
            request = httpx.Request("POST", resolved_url, headers=headers, content=body, extensions=extensions)
            try:
                response = await transport.handle_async_request(request)
            except httpx.ConnectError, httpx.ConnectTimeout:
                if not addresses:
                    raise
            else:
                await response.aclose()  # the body is never read
                return response.status_code


def _build_auth_headers(config: TaskPushNotificationConfig) -> dict[str, str]:
    headers = {"X-A2A-Notification-Token": config.token} if config.token else {}
    if (authentication := config.authentication) and authentication.credentials:
        headers["Authorization"] = f"{authentication.scheme} {authentication.credentials}"
    return headers


def _get_ssl_context() -> SSLContext:
    with _ssl_context_lock:
        return _initialize_http_client()


@cache
def _initialize_http_client() -> SSLContext:
    """Return an SSL context, after doing the imports that a first request would otherwise do on the event loop."""
    ssl_context = httpx.create_ssl_context()
    anyio.run(httpx.AsyncHTTPTransport(verify=ssl_context).aclose)
    return ssl_context
