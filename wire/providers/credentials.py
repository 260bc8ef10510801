"""Stores the keys that a person typed, in a private file of the host, each under the URL that it is for."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import DecodeError, json

from yak.wire.errors import ErrorCode, YakError
from yak.wire.providers.urls import normalize_base_url
from yak.wire.state.files import write_file_atomically
from yak.wire.state.paths import CREDENTIALS_FILE_VARIABLE

COPILOT_CREDENTIAL = "copilot"
"""The name of a stored GitHub token. Every other name is a URL."""
MAX_KEY_LENGTH = 4000


def get_credential_name(url: str) -> str:
    """Return the name of the key for `url`. It is the same with and without a final `/v1`."""
    try:
        return normalize_base_url(url, "anthropic") if "://" in url else url
    except ValueError:
        return url


def read_credentials(env: Mapping[str, str]) -> dict[str, str]:
    """Return the keys in the file that `env` names, by name. Raise `YakError` if it is unreadable or malformed."""
    if not (path := env.get(CREDENTIALS_FILE_VARIABLE)):
        return {}
    try:
        return json.decode(Path(path).read_text("utf-8-sig"), type=dict[str, str])
    except FileNotFoundError:
        return {}
    except OSError as error:
        cause = error.strerror
    except DecodeError, UnicodeDecodeError:
        cause = "it is not a JSON object of strings"
    message = f"The stored keys in {path} cannot be read: {cause}. Delete it, then run `yakctl models --setup`."
    raise YakError(ErrorCode.MISCONFIGURED, message)


def find_stored_key(url: str, env: Mapping[str, str]) -> str | None:
    """Return the key that is stored for `url`, or for `COPILOT_CREDENTIAL`, or None."""
    return read_credentials(env).get(get_credential_name(url))


def validate_typed_key(key: str) -> None:
    """Raise `YakError` unless `key` can be sent in an HTTP header. The message omits the key."""
    if not (0 < len(key) <= MAX_KEY_LENGTH and key.isascii() and key.isprintable() and " " not in key):
        message = f"A key has 1 to {MAX_KEY_LENGTH} printable ASCII characters, and no space."
        raise YakError(ErrorCode.INVALID_PARAMS, message)


def store_key(url: str, key: str | None, env: Mapping[str, str]) -> None:
    """Store `key` for `url`, or remove the stored one if `key` is None. Raise `YakError` on failure."""
    credentials = read_credentials(env)
    name = get_credential_name(url)
    if key is not None:
        validate_typed_key(key)
        credentials[name] = key
    elif credentials.pop(name, None) is None:
        names = ", ".join(credentials) or "none"
        raise YakError(ErrorCode.NOT_FOUND, f"No key is stored under that name. The stored names are: {names}.")
    path = Path(env[CREDENTIALS_FILE_VARIABLE])
    try:
        write_file_atomically(path, json.encode(credentials))
    except OSError as error:
        raise YakError(ErrorCode.MISCONFIGURED, f"{path} cannot be saved: {error.strerror}.") from error
