"""Chooses the proxy and the TLS trust for a request to a provider, and names the cause when the request fails."""

import ipaddress
import os
import ssl
import urllib.request
from contextlib import suppress

import httpx
import truststore

from yak.wire.providers.urls import get_hostname, is_loopback_url, parse_address

_PROXY_FAILURE_STATUSES = (401, 403, 502, 503, 504)


def create_ssl_context() -> ssl.SSLContext:
    """Return a context that trusts the system's certificates and those in `NODE_EXTRA_CA_CERTS`."""
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if extra_certificates := os.environ.get("NODE_EXTRA_CA_CERTS"):
        with suppress(OSError):  # Node.js also ignores a missing or malformed file
            context.load_verify_locations(extra_certificates)
    return context


def find_proxy(url: httpx.URL) -> httpx.Proxy | None:
    """Return the proxy that this process's environment sets for `url`. A loopback URL never has one.

    Raise `httpx.ProxyError` if the proxy's URL is invalid.
    """
    if is_loopback_url(str(url)):
        return None
    proxies = urllib.request.getproxies()
    scheme = next((scheme for scheme in (url.scheme, "all") if proxies.get(scheme)), None)
    if not scheme or _is_exempt(url, proxies.get("no", "")):
        return None
    address = proxies[scheme]
    with suppress(ValueError, httpx.InvalidURL):  # their messages may show a password
        return httpx.Proxy(address if "://" in address else f"http://{address}")
    raise httpx.ProxyError(f"the proxy in {scheme.upper()}_PROXY is not an http, https or socks5 URL")


def describe_request_failure(error: BaseException, proxy: httpx.Proxy | None) -> str:
    """Return why a request through `proxy` got no response, as a clause."""
    cause = _describe_root_cause(error)
    return _describe_proxy_failure(proxy, cause) if proxy else cause


def describe_proxy_response(response: httpx.Response, url: httpx.URL, proxy: httpx.Proxy | None) -> str | None:
    """Return a clause if `response` is a failure of `proxy` itself, which forwards a request to an `http` URL.

    A provider reports its errors in JSON, and a proxy as a page or as plain text.
    """
    if not proxy or url.scheme != "http":
        return None
    is_json = "json" in response.headers.get("content-type", "")
    if response.status_code == 407 or (response.status_code in _PROXY_FAILURE_STATUSES and not is_json):
        return _describe_proxy_failure(proxy, f"HTTP {response.status_code} {response.reason_phrase}")
    return None


def _is_exempt(url: httpx.URL, no_proxy: str) -> bool:
    """Return whether `no_proxy`, a list of domains, addresses and networks, covers `url`."""
    hostname = get_hostname(str(url))
    address = parse_address(hostname)
    port = url.port or (443 if url.scheme == "https" else 80)
    for entry in no_proxy.lower().replace(",", " ").split():
        domain = entry.removesuffix(f":{port}").lstrip("*.")
        if entry == "*" or f".{hostname}".endswith(f".{domain}"):
            return True
        with suppress(ValueError):
            if address and address in ipaddress.ip_network(entry, strict=False):
                return True
    return False


def _describe_proxy_failure(proxy: httpx.Proxy, cause: str) -> str:
    return f"the proxy at {proxy.url} failed ({cause}); check it, or add the provider to NO_PROXY"


def _describe_root_cause(error: BaseException) -> str:
    if isinstance(error, httpx.TimeoutException):
        return "timed out"
    while cause := error.__cause__ or error.__context__:
        error = cause
    if isinstance(error, BaseExceptionGroup):
        return _describe_root_cause(error.exceptions[0])
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__
