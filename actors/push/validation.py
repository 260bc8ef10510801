"""Validates the URL, addresses and headers of a webhook. Nothing here does I/O."""

import re
import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from yak.wire.a2a.types import TaskPushNotificationConfig
from yak.wire.errors import ErrorCode, YakError

_METADATA_NETWORKS = (
    *("100.100.100.200", "168.63.129.16", "192.0.0.192"),
    *("fd00:ec2::/32", "fd20:ce::254", "fd00:c1::a9fe:a9fe", "fd00:a9fe:a9fe::1", "fd00:42::42"),
)
"""The cloud metadata services that are outside the link-local ranges."""
_BLOCKED_NETWORKS = tuple(map(ip_network, ("0.0.0.0/8", "240.0.0.0/4", "64:ff9b:1::/48", *_METADATA_NETWORKS)))
_IPV4_EMBEDDING_NETWORKS = tuple(map(ip_network, ("::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96")))
"""The IPv6 networks whose last four bytes are an IPv4 address."""

_ID_PATTERN = re.compile(r"[^/\x00-\x1f]{0,256}")
_URL_PATTERN = re.compile(r"[!-\[\]-~]{1,2048}")
_AUTH_SCHEME_PATTERN = re.compile(r"[\w!#$%&'*+.^`|~-]{1,64}", re.ASCII)
_HEADER_VALUE_PATTERN = re.compile(r"(?! )[ -~]{0,8192}(?<! )")


def is_blocked_address(address: IPv4Address | IPv6Address) -> bool:
    """Return whether `address`, or an IPv4 address in it, is link-local, metadata, multicast or reserved."""
    if isinstance(address, IPv6Address) and int(address) != 1:  # ::1 is loopback, not the IPv4 address 0.0.0.1
        if any(address in network for network in _IPV4_EMBEDDING_NETWORKS):
            return is_blocked_address(IPv4Address(address.packed[-4:]))
        tunneled_addresses = filter(None, (address.sixtofour, *(address.teredo or ())))
        if any(map(is_blocked_address, tunneled_addresses)):
            return True
    return address.is_link_local or address.is_multicast or any(address in network for network in _BLOCKED_NETWORKS)


def validate_addresses(addresses: list[str]) -> None:
    """Raise `YakError` if any of a host's `addresses` is blocked."""
    for address in addresses:
        if is_blocked_address(ip_address(address)):
            raise _create_field_error(
                "url", f"leads to {address}, a link-local, metadata, multicast or reserved address. Use another host"
            )


def validate_config(config: TaskPushNotificationConfig) -> None:
    """Raise `YakError` if `config` is invalid. A host name is not resolved here, but at each delivery."""
    if not _ID_PATTERN.fullmatch(config.id):
        raise _create_field_error("id", "must have at most 256 characters, and no slash or control character")
    _validate_url(config.url)
    header_values = {"token": config.token}
    if authentication := config.authentication:
        if not _AUTH_SCHEME_PATTERN.fullmatch(authentication.scheme):
            raise _create_field_error("authentication.scheme", "must be a word, such as Bearer")
        header_values["authentication.credentials"] = authentication.credentials
    for field, value in header_values.items():
        if not _HEADER_VALUE_PATTERN.fullmatch(value):
            raise _create_field_error(
                field, "must be at most 8192 printable ASCII characters, with no space at either end"
            )


def _validate_url(url: str) -> None:
    if not _URL_PATTERN.fullmatch(url):
        raise _create_field_error("url", "must be 1 to 2048 ASCII characters. Percent-encode any others")
    host = ""
    with suppress(ValueError):
        url_parts = urlsplit(url)
        if url_parts.scheme in ("http", "https") and url_parts.port != 0:
            host = url_parts.hostname or ""
            if url_parts.username is not None:
                raise _create_field_error("url", "must hold no user or password. Put them in `authentication`")
    if not host or "%" in host:
        raise _create_field_error("url", "must be like http://HOST[:PORT]/PATH, or the same with https")
    if address := _parse_address_literal(host.rstrip(".")):
        validate_addresses([address])


def _parse_address_literal(host: str) -> str | None:
    """Return the address in `host` as a resolver reads it (decimal, octal or hex, with any dots); None for a name."""
    with suppress(OSError):
        return socket.inet_ntoa(socket.inet_aton(host))
    with suppress(ValueError):
        return str(ip_address(host))
    return None


def _create_field_error(field: str, reason: str) -> YakError:
    return YakError(ErrorCode.INVALID_PARAMS, f"The push config's `{field}` {reason}.")
