"""Sends short, blocking requests to a provider, and turns its failures into errors that name the cause."""

import time
from typing import Any, Self

import httpx
from msgspec import DecodeError, json

from yak.wire.errors import ErrorCode, YakError
from yak.wire.providers.network import create_ssl_context, describe_proxy_response, describe_request_failure, find_proxy
from yak.wire.providers.provider import Provider, mask_header_values

_MAX_RESPONSE_BYTES = 16 << 20
_MAX_DETAIL_LENGTH = 300


class ProviderStatusError(YakError):
    """The provider responded, but not with a result. `status` is the HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(ErrorCode.MISCONFIGURED, message)
        self.status = status


class ProviderTimeoutError(YakError):
    """The provider accepted a request, and did not respond in time."""


class ProviderClient:
    """A context manager for requests to one provider. Creating it runs the provider's key command, if there is one."""

    def __init__(self, provider: Provider, timeout_seconds: float) -> None:
        self.provider = provider
        self._timeout_seconds = timeout_seconds
        self._headers = provider.build_headers()
        version_header = {"anthropic-version": "2023-06-01"} if provider.type == "anthropic" else {}
        try:
            self._proxy = find_proxy(httpx.URL(provider.base_url))
        except (httpx.ProxyError, httpx.InvalidURL) as error:
            raise self._create_unreachable_error(str(error)) from None
        self._client = httpx.Client(
            headers=version_header | self._headers,
            verify=create_ssl_context(),
            proxy=self._proxy,
            trust_env=False,
            timeout=timeout_seconds,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def call_api(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """Return the JSON response for `path` below the base URL, or below its `/v1` if the former does not exist.

        Raise `YakError` on failure.
        """
        base_url = self.provider.base_url
        try:
            return self.fetch_json(base_url + path, body)
        except ProviderStatusError as error:
            if error.status != 404 or not self.provider.may_lack_version_path:
                raise
            return self.fetch_json(f"{base_url}/v1{path}", body)

    def fetch_json(self, url: str, body: dict[str, Any] | None = None) -> Any:
        """Return the JSON response to a GET of `url`, or to a POST of `body`. Raise `YakError` on failure."""
        try:
            with self._client.stream("GET" if body is None else "POST", url, json=body) as response:
                if failure := describe_proxy_response(response, response.url, self._proxy):
                    raise self._create_unreachable_error(failure)
                content = self._read_content(response)
        except httpx.ReadTimeout:
            message = f"{url} did not answer within {self._timeout_seconds:g} s. See that server's log."
            raise ProviderTimeoutError(ErrorCode.UNAVAILABLE, message) from None
        except httpx.HTTPError as error:
            raise self._create_unreachable_error(describe_request_failure(error, self._proxy)) from None
        try:
            document = json.decode(content)
        except DecodeError, UnicodeDecodeError:
            document = None
        if response.is_success and document is not None and not _get_error_detail(document, ("error",)):
            return document
        raise ProviderStatusError(response.status_code, self._describe_response(response, document))

    def _read_content(self, response: httpx.Response) -> bytes:
        deadline = time.monotonic() + self._timeout_seconds
        content = bytearray()
        for chunk in response.iter_bytes():
            content += chunk
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("The response is too slow.")
            if len(content) > _MAX_RESPONSE_BYTES:
                message = f"{response.url} answers with more than {_MAX_RESPONSE_BYTES >> 20} MiB. Correct the URL."
                raise ProviderStatusError(response.status_code, message)
        return bytes(content)

    def _create_unreachable_error(self, cause: str) -> YakError:
        hint = "" if "proxy" in cause else " Start that server, or correct the URL."
        return YakError(ErrorCode.UNAVAILABLE, f"{self.provider.base_url} cannot be reached: {cause}.{hint}")

    def _describe_response(self, response: httpx.Response, document: Any) -> str:
        status = response.status_code
        detail = mask_header_values(_get_error_detail(document, ("error", "message", "detail")), self._headers)
        summary = f"HTTP {status}: {detail[:_MAX_DETAIL_LENGTH].rstrip('.')}" if detail else f"HTTP {status}"
        if status in (401, 403):
            hint = "Set COPILOT_PROVIDER_API_KEY or --provider-key-env."
            if self.provider.key_variable:
                hint = f"It refuses the one from {self.provider.key_variable}."
            elif self.provider.credential:
                hint = "It refuses the stored one. Replace that with `yakctl models --setup`."
            return f"{self.provider.base_url} wants a valid key ({summary}). {hint}"
        if status >= 500:
            return f"{response.url} answers with {summary}. See that server's log."
        if status == 429:
            return f"{response.url} answers with {summary}. Check the account's quota."
        if document is None and response.is_success:
            summary = "something other than JSON"
        return f"{response.url} answers with {summary}. Check --provider-url, --provider-type and --model."


def _get_error_detail(document: Any, keys: tuple[str, ...]) -> str:
    """Return the error message under the first of `keys` in `document`, on one line, or an empty string."""
    value = next(filter(None, map(document.get, keys)), "") if isinstance(document, dict) else ""
    if isinstance(value, dict):
        value = value.get("message") or value
    return " ".join(str(value).split())
