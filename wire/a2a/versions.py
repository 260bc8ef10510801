"""Negotiates the A2A version of a request."""

import re
from enum import Enum

from yak.wire.errors import ErrorCode, YakError

_CURRENT = re.compile(r"1(\.0(\.\d+)?)?")
_LEGACY = re.compile(r"0\.3(\.\d+)?")


class ProtocolVersion(Enum):
    """An A2A version that the host supports."""

    CURRENT = "1.0"
    LEGACY = "0.3"


def parse_version(name: str) -> ProtocolVersion | None:
    """Return the supported version that `name` denotes, or None."""
    if _CURRENT.fullmatch(name):
        return ProtocolVersion.CURRENT
    return ProtocolVersion.LEGACY if _LEGACY.fullmatch(name) else None


def is_legacy(name: str, *, looks_legacy: bool) -> bool:
    """Return whether a call with the version `name` uses A2A 0.3. Raise `YakError` for an unsupported version.

    An empty `name` means 0.3, but the versions share no method or path, so `looks_legacy` decides.
    """
    if name == "1.0":  # Nearly every call, so it skips the patterns.
        return False
    if not name:
        return looks_legacy
    if not (version := parse_version(name)):
        cause = f"This agent speaks A2A 1.0 and 0.3, not {name[:20]}. Name one of them in `A2A-Version`."
        raise YakError(ErrorCode.VERSION_NOT_SUPPORTED, cause)
    return version is ProtocolVersion.LEGACY
