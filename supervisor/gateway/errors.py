"""Converts exceptions to the error bodies that HTTP clients receive."""

import logging

from msgspec import json

from yak.wire.errors import ErrorCode, YakError
from yak.wire.state.disk_space import DISK_FULL_CAUSE, is_disk_full_error

log = logging.getLogger(__name__)


def convert_to_client_error(error: Exception) -> YakError:
    """Return `error` if it is a `YakError`. Otherwise log it, and return an internal error without its details."""
    if isinstance(error, YakError):
        return error
    log.error("A request failed", exc_info=error)
    if is_disk_full_error(error):
        return YakError(ErrorCode.UNAVAILABLE, f"The host failed on this request, because {DISK_FULL_CAUSE}.")
    return YakError(ErrorCode.INTERNAL_ERROR, "The host failed on this request. The cause is in its host.log.")


def build_error_details(error: YakError) -> list[dict[str, str]]:
    """Return the `google.rpc.ErrorInfo` list that names the reason for `error`."""
    type_url = "type.googleapis.com/google.rpc.ErrorInfo"
    return [{"@type": type_url, "reason": error.error_code.name, "domain": "a2a-protocol.org"}]


def encode_error(error: YakError, status_code: int | None = None) -> bytes:
    """Return `error` as the JSON of a `google.rpc.Status`. `status_code` overrides its HTTP status."""
    status = {
        "code": status_code or error.error_code.http_status,
        "status": error.error_code.rpc_status,
        "message": error.message,
        "details": build_error_details(error),
    }
    return json.encode({"error": status})
