"""Host, Origin and bearer token checks. An agent can run shell commands, so access is denied by default."""

import hmac
import re
import secrets
from collections.abc import Mapping
from urllib.parse import urlsplit

from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import HostOptions
from yak.wire.state.files import write_file_atomically
from yak.wire.state.paths import HostPaths

type Headers = Mapping[bytes, bytes]

_LOOPBACK_HOSTNAMES = (b"127.0.0.1", b"localhost", b"[::1]")
_PROXY_HEADERS = (b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip", b"via")
_TOKEN_PATTERN = re.compile(r"[A-Za-z0-9._~+/=-]{16,}")


def load_token(paths: HostPaths) -> str:
    """Return the host's bearer token, creating its file if there is none.

    Raise `YakError` if other users can access the file or if it contains no valid token.
    """
    path = paths.token_file
    if not path.exists():
        write_file_atomically(path, f"{secrets.token_urlsafe(32)}\n".encode())
    if path.stat().st_mode & 0o077:
        raise YakError(ErrorCode.MISCONFIGURED, f"Other users have access to {path}. Delete it to get a new token.")
    token = path.read_text("utf-8-sig", errors="replace").strip()
    if not _TOKEN_PATTERN.fullmatch(token):
        message = f"{path} contains no token of 16 or more characters. Delete it to get a new token."
        raise YakError(ErrorCode.MISCONFIGURED, message)
    return token


class Authenticator:
    """Checks a request's headers and the uid of its peer. It performs no I/O."""

    def __init__(self, options: HostOptions, port: int, token: str, owner_uid: int) -> None:
        self._token = token.encode()
        self._owner_uid = owner_uid
        self._always_requires_token = options.requires_token
        self._allowed_hostnames = set(_LOOPBACK_HOSTNAMES)
        self._allowed_origins = {b"http://%b:%d" % (hostname, port) for hostname in _LOOPBACK_HOSTNAMES}
        if options.public_url:
            public_url = urlsplit(options.public_url.lower().encode())
            default_port = b":443" if public_url.scheme == b"https" else b":80"
            self._allowed_hostnames.add(_strip_port(public_url.netloc))
            self._allowed_origins.add(b"%b://%b" % (public_url.scheme, public_url.netloc.removesuffix(default_port)))

    def check_same_origin(self, headers: Headers) -> None:
        """Raise `YakError` if `Host` or `Origin` names another site.

        The uid check does not stop web pages, because a browser runs as the owner for every site.
        """
        if _strip_port(headers.get(b"host", b"").lower()) not in self._allowed_hostnames:
            message = "The Host header names another site. Use 127.0.0.1, or start yakd with --public-url."
            raise YakError(ErrorCode.FORBIDDEN, message)
        origin = headers.get(b"origin")
        if origin is None:
            # An image or script tag sends no Origin.
            is_subresource = headers.get(b"sec-fetch-dest") != b"document"
            is_cross_origin = is_subresource and headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
        else:
            is_cross_origin = origin.lower() not in self._allowed_origins
        if is_cross_origin:
            message = "The request's Origin is another site. Web pages may not call this host."
            raise YakError(ErrorCode.FORBIDDEN, message)

    def requires_token(self, headers: Headers, peer_uid: int | None) -> bool:
        """Return whether the request must carry the token. Only a direct call by the owner may omit it.

        Behind a proxy, `peer_uid` identifies the proxy and not the caller.
        """
        return (
            self._always_requires_token or peer_uid != self._owner_uid or not headers.keys().isdisjoint(_PROXY_HEADERS)
        )

    def check_token(self, headers: Headers) -> None:
        """Raise `YakError` unless `headers` carry the host's bearer token."""
        if not hmac.compare_digest(parse_bearer_token(headers), self._token):
            message = "The token is missing or wrong. Send `Authorization: Bearer TOKEN`; `yakctl token` prints it."
            raise YakError(ErrorCode.UNAUTHENTICATED, message)


def parse_bearer_token(headers: Headers) -> bytes:
    """Return the bearer token of the `Authorization` header, or empty bytes if there is none."""
    scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    return credentials.strip() if scheme.lower() == b"bearer" else b""


def _strip_port(authority: bytes) -> bytes:
    hostname, _, port = authority.rpartition(b":")
    return hostname if port.isdigit() else authority
