"""Sends one model request, and tells an outage from a failure that a retry cannot fix."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial

import httpx
from msgspec import DecodeError, json

from yak.actors.backends.outages import OutageKind, ProviderOutage
from yak.actors.redaction.redactor import get_redactor
from yak.wire.errors import ErrorCode, YakError
from yak.wire.providers.provider import Provider
from yak.wire.text import truncate_end

type Sender = Callable[[httpx.Request], Awaitable[httpx.Response]]

REJECTION_STATUSES = (401, 403, 404)
"""The runtime reports these without the provider's message."""
_OUTAGE_STATUSES = (429, 502, 503, 504, 529)
_QUOTA = re.compile(r"insufficient_quota|quota_exceeded|billing|credits?\b|balance|spend(ing)? limit", re.IGNORECASE)
_OVERSIZED_REQUEST = re.compile(r"request too large", re.IGNORECASE)
_PERMANENT_CONNECT_FAILURE = re.compile(
    r"certificate|\[SSL(?!: UNEXPECTED_EOF)|HTTP 4\d\d|\(40[37] |_PROXY is not", re.IGNORECASE
)
_MAX_BODY_BYTES = 1 << 16
_MAX_DETAIL_LENGTH = 300
_BODY_TIMEOUT_SECONDS = 5
_PROBE_TIMEOUT_SECONDS = 30
_PROBE_TOKEN_COUNT = 16


async def attempt_request(
    request: httpx.Request, send: Sender, *, probe_sender: Sender
) -> httpx.Response | ProviderOutage:
    """Return the response to `request`, or the outage that prevents one. Raise `YakError` if waiting cannot help."""
    probe = partial(_probe_provider, request, probe_sender)
    provider = f"The provider at {get_origin(request)}"
    try:
        response = await send(request)
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        reason = f"{provider} cannot be reached: {error}."
        if _PERMANENT_CONNECT_FAILURE.search(str(error)):
            raise YakError(ErrorCode.WORK_FAILED, f"{reason} Check --provider-url.") from error
        return ProviderOutage(kind="unreachable", reason=f"{reason} Start it, or correct --provider-url.", probe=probe)
    if response.status_code not in _OUTAGE_STATUSES:
        return response
    detail = extract_error_detail(await _read_body(response))
    kind: OutageKind = "unavailable"
    predicate = "is unavailable"
    if response.status_code == 429:
        kind, predicate = ("quota", "has no quota left") if _QUOTA.search(detail) else ("rate_limit", "limits requests")
    reason = f"{provider} {predicate} ({_summarize_error(response.status_code, detail)})."
    if _OVERSIZED_REQUEST.search(detail):
        raise YakError(ErrorCode.WORK_FAILED, f"{reason} Lower --context-size, or send /new-session.")
    return ProviderOutage(
        kind=kind, reason=reason, retry_after_seconds=parse_retry_after(response.headers), probe=probe
    )


def get_origin(request: httpx.Request) -> str:
    """Return the scheme, host and port of `request`."""
    return f"{request.url.scheme}://{request.url.netloc.decode()}"


def parse_retry_after(headers: httpx.Headers) -> float | None:
    """Return the seconds of `Retry-After`, a number or a date; None if it is missing, invalid or past."""
    value = headers.get("retry-after", "")
    with suppress(ValueError, OverflowError):
        is_number = re.fullmatch(r"\d+(\.\d+)?", value)
        seconds = float(value) if is_number else math.ceil(parsedate_to_datetime(value).timestamp() - time.time())
        return seconds if seconds > 0 else None
    return None


def extract_error_detail(body: bytes) -> str:
    """Return the provider's error code and message on one line; empty for an HTML page."""
    try:
        error = json.decode(body)
    except DecodeError, UnicodeDecodeError:
        error = "" if body.lstrip().startswith(b"<") else body.decode(errors="replace")
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    if isinstance(error, dict):
        code = next((error[key] for key in ("code", "type") if isinstance(error.get(key), str)), "")
        message = error.get("message") or error.get("detail")
        error = ": ".join(str(part) for part in (code if code != "error" else "", message) if part)
    return " ".join(str(error).split())


def describe_rejection(response: httpx.Response, provider: Provider) -> str:
    """Return the cause of a `response` whose status is in `REJECTION_STATUSES`. Its body has been read."""
    subject = f"The provider at {provider.base_url}"
    summary = _summarize_error(response.status_code, extract_error_detail(response.content))
    if response.status_code == 404:
        return f"{subject} has no such path or model ({summary}). Check --provider-url and --model."
    if not provider.credential:
        return f"{subject} denies access without a key ({summary}). Name a key's variable with --provider-key-env."
    key = f"the key from {provider.key_variable}" if provider.key_variable else "the stored key"
    if response.status_code == 401:
        hint = "Correct it and restart yakd" if provider.key_variable else "Replace it with `yakctl models --setup`"
        return f"{subject} refuses {key} ({summary}). {hint}."
    return f"{subject} denies access ({summary}). Check what {key} may use."


def _summarize_error(status: int, detail: str) -> str:
    return f"HTTP {status}: {truncate_end(get_redactor().redact(detail), _MAX_DETAIL_LENGTH)}".rstrip(":. ")


async def _read_body(response: httpx.Response) -> bytes:
    """Return the start of the body, as far as it arrives in time, and close `response`."""
    body = b""
    try:
        with suppress(TimeoutError, httpx.HTTPError):
            async with asyncio.timeout(_BODY_TIMEOUT_SECONDS):
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _MAX_BODY_BYTES:
                        break
    finally:
        await response.aclose()
    return body


async def _probe_provider(request: httpx.Request, send: Sender) -> ProviderOutage | None:
    """Send a one-word prompt in place of `request`. Any other failure than an outage is left to the turn."""
    body = json.decode(request.content)
    probe_body = {key: body[key] for key in ("model", "stream") if key in body}
    probe_body["input" if "input" in body else "messages"] = [{"role": "user", "content": "Hi"}]
    if "max_tokens" in body:
        probe_body["max_tokens"] = _PROBE_TOKEN_COUNT
    headers = {name: value for name, value in request.headers.items() if name != "content-length"}
    probe_request = httpx.Request("POST", request.url, headers=headers, content=json.encode(probe_body))
    with suppress(TimeoutError, YakError, httpx.HTTPError):
        async with asyncio.timeout(_PROBE_TIMEOUT_SECONDS):
            result = await attempt_request(probe_request, send, probe_sender=send)
        if isinstance(result, ProviderOutage):
            return result
        await result.aclose()
    return None
