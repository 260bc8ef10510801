"""Classifies provider URLs, and reduces the ways that people write them to the base URL that the runtime expects."""

import ipaddress
import re
from urllib.parse import urlsplit

from yak.wire.settings import ProviderType

_LOCAL_DOMAINS = (".local", ".lan", ".home.arpa", ".docker.internal", ".containers.internal")
_AZURE_DOMAINS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_OPERATION_SUFFIX = re.compile(r"/(chat/completions|responses|messages|(?<=/v1/)(completions|models))$")
_NATIVE_PATHS: dict[int | None, tuple[str, ...]] = {11434: ("", "/api", "/api/chat", "/api/generate"), 1234: ("",)}
"""The paths that stand for `/v1` at the default ports of Ollama and LM Studio."""


def get_hostname(url: str) -> str:
    """Return the host name of `url` in lower case, or an empty string if `url` is malformed."""
    try:
        return (urlsplit(url).hostname or "").removesuffix(".")
    except ValueError:
        return ""


def parse_address(hostname: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Return `hostname` as an IP address, or None if it is a name."""
    try:
        return ipaddress.ip_address(hostname)
    except ValueError:
        return None


def is_loopback_url(url: str) -> bool:
    """Return whether `url` addresses this machine. No name is resolved."""
    hostname = get_hostname(url)
    if address := parse_address(hostname):
        return address.is_loopback or address.is_unspecified
    return hostname == "localhost" or hostname.endswith(".localhost")


def is_local_url(url: str) -> bool:
    """Return whether `url` addresses this machine or a private network. No name is resolved."""
    hostname = get_hostname(url)
    if address := parse_address(hostname):
        return not address.is_global
    return is_loopback_url(url) or hostname.endswith(_LOCAL_DOMAINS) or (bool(hostname) and "." not in hostname)


def is_azure_url(url: str) -> bool:
    """Return whether `url` addresses a resource of Azure OpenAI or Microsoft Foundry."""
    return get_hostname(url).endswith(_AZURE_DOMAINS)


def is_openai_url(url: str) -> bool:
    """Return whether `url` addresses OpenAI's own API, including its regional hosts."""
    return f".{get_hostname(url)}".endswith(".api.openai.com")


def serves_openai_models(url: str, provider_type: ProviderType) -> bool:
    """Return whether the provider at `url` is OpenAI or Azure."""
    return provider_type == "azure" or is_azure_url(url) or is_openai_url(url)


def normalize_base_url(url: str, provider_type: ProviderType) -> str:
    """Return `url` without a trailing slash, a query, or the parts of a path that the runtime appends itself.

    Raise `ValueError` if `url` is malformed.
    """
    parts = urlsplit(url)
    path = _OPERATION_SUFFIX.sub("", parts.path.rstrip("/"))
    if provider_type == "anthropic":
        path = path.removesuffix("/v1")
    elif provider_type == "azure":
        path = re.sub(r"/openai(/v1|/deployments/[^/]+)?$", "", path)
    elif is_azure_url(url) and path in ("", "/openai"):
        path = "/openai/v1"
    elif path in _NATIVE_PATHS.get(parts.port, ()) or (not path and is_openai_url(url)):
        path = "/v1"
    return f"{parts.scheme}://{parts.netloc}{path}"
