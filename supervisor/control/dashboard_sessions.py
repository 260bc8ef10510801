"""Authenticates a browser without the host's token: it exchanges a one-time login code for a session token."""

import hashlib
import secrets
import time
from collections import deque
from collections.abc import Callable

from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.control import LOGIN_CODE_SECONDS

MAX_SECRET_COUNT = 256
"""Applies separately to login codes and to session tokens. At the limit, a new one invalidates the oldest."""


class DashboardSessions:
    """Login codes and session tokens, valid until the host stops at the latest.

    Only digests are stored, so the duration of a comparison reveals nothing about a secret.
    """

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._code_expiry_times: dict[bytes, float] = {}
        self._token_digests: deque[bytes] = deque(maxlen=MAX_SECRET_COUNT)

    def create_code(self) -> str:
        """Return a login code that can be redeemed once within LOGIN_CODE_SECONDS."""
        code = secrets.token_urlsafe(24)
        self._code_expiry_times[_hash_secret(code.encode())] = self._clock() + LOGIN_CODE_SECONDS
        if len(self._code_expiry_times) > MAX_SECRET_COUNT:
            oldest_digest = next(iter(self._code_expiry_times))
            del self._code_expiry_times[oldest_digest]
        return code

    def redeem_code(self, code: bytes) -> str:
        """Return a new session token for `code`. Raise UNAUTHENTICATED if the code is unknown, used or expired."""
        if self._code_expiry_times.pop(_hash_secret(code), 0) <= self._clock():
            raise YakError(
                ErrorCode.UNAUTHENTICATED, "This link has been used, or has expired. `yakctl ui` makes another."
            )
        token = secrets.token_urlsafe(32)
        self._token_digests.append(_hash_secret(token.encode()))
        return token

    def is_valid_token(self, token: bytes) -> bool:
        """Return whether `token` is a current session token."""
        return _hash_secret(token) in self._token_digests


def _hash_secret(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()
