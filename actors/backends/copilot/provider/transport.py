"""The HTTP transport of the runtime's model requests: it chooses the proxy, and authenticates to a custom provider."""

import asyncio
from collections.abc import Mapping

import httpx
from msgspec import json

from yak.actors.redaction.extraction import Secret
from yak.actors.redaction.heuristics import consists_of_words, is_secret_assignment
from yak.actors.redaction.redactor import get_redactor
from yak.wire.errors import YakError
from yak.wire.providers.network import create_ssl_context, describe_proxy_response, describe_request_failure, find_proxy
from yak.wire.providers.provider import KEY_HEADERS, Provider, mask_header_values
from yak.wire.settings import KEY_COMMAND_VARIABLE


class ProviderTransport(httpx.AsyncBaseTransport):
    """Sends requests to `provider` or, if it is None, to Copilot. A proxy's failure raises `httpx.ConnectError`."""

    def __init__(self, provider: Provider | None) -> None:
        self._provider = provider
        self._transports: dict[httpx.URL | None, httpx.AsyncHTTPTransport] = {}
        """By the URL of their proxy."""
        self._needs_version_path = False

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Send `request`. The body of an error response from the provider has the credentials masked."""
        provider = self._provider
        if not provider or request.url.netloc != httpx.URL(provider.base_url).netloc:
            return await self._send_request(request)
        try:
            headers = await _build_headers(provider)
        except YakError as error:
            body = json.encode({"error": {"type": "invalid_request_error", "message": error.message}})
            return httpx.Response(400, headers={"content-type": "application/json"}, stream=httpx.ByteStream(body))
        if provider.credential:
            for name in KEY_HEADERS.values():
                request.headers.pop(name, None)
        request.headers.update(headers)
        response = await self._send_with_version_fallback(request, provider)
        return await _mask_error_response(response, headers) if response.is_error else response

    async def aclose(self) -> None:
        """Close every connection."""
        for transport in self._transports.values():
            await transport.aclose()

    async def _send_with_version_fallback(self, request: httpx.Request, provider: Provider) -> httpx.Response:
        """Send `request`, below `/v1` if the provider's URL turns out to lack that."""
        if not provider.may_lack_version_path:
            return await self._send_request(request)
        if not self._needs_version_path:
            response = await self._send_request(request)
            if response.status_code != 404:
                return response
            await response.aclose()
        base_path = httpx.URL(provider.base_url).path.rstrip("/")
        url = request.url.copy_with(path=f"{base_path}/v1{request.url.path.removeprefix(base_path)}")
        # `request` keeps its URL, because a retry after an outage sends it again.
        versioned_request = httpx.Request(
            request.method, url, headers=request.headers, stream=request.stream, extensions=request.extensions
        )
        response = await self._send_request(versioned_request)
        self._needs_version_path = response.status_code != 404
        return response

    async def _send_request(self, request: httpx.Request) -> httpx.Response:
        proxy = None
        try:
            proxy = find_proxy(request.url)
            response = await self._get_transport(proxy).handle_async_request(request)
        except (httpx.ProxyError, httpx.ConnectError, httpx.ConnectTimeout) as error:
            failure: str | None = describe_request_failure(error, proxy)
        else:
            if not (failure := describe_proxy_response(response, request.url, proxy)):
                return response
            await response.aclose()
        raise httpx.ConnectError(failure or "")

    def _get_transport(self, proxy: httpx.Proxy | None) -> httpx.AsyncHTTPTransport:
        key = proxy.url if proxy else None
        if key not in self._transports:
            self._transports[key] = httpx.AsyncHTTPTransport(verify=create_ssl_context(), proxy=proxy)
        return self._transports[key]


async def _build_headers(provider: Provider) -> dict[str, str]:
    """Return the headers of one request, and have their secrets masked in everything that the actor sends or logs."""
    if provider.key_variable == KEY_COMMAND_VARIABLE:
        headers = await asyncio.to_thread(provider.build_headers)
    else:
        headers = provider.build_headers()
    secrets = [Secret(name, value.removeprefix("Bearer ")) for name, value in headers.items()]
    # A local server's placeholder key, such as `lm-studio`, also occurs in ordinary text.
    get_redactor().add_secrets(
        secret for secret in secrets if is_secret_assignment(*secret) and not consists_of_words(secret.value)
    )
    return headers


async def _mask_error_response(response: httpx.Response, request_headers: Mapping[str, str]) -> httpx.Response:
    text = mask_header_values((await response.aread()).decode(errors="replace"), request_headers)
    headers = response.headers.copy()
    for name in ("content-encoding", "content-length", "transfer-encoding"):
        headers.pop(name, None)
    return httpx.Response(response.status_code, headers=headers, stream=httpx.ByteStream(text.encode()))
