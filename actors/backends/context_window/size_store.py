"""Stores what is known about the context size of an agent's model."""

import hashlib
import time
from pathlib import Path

from msgspec import DecodeError, Struct, json

from yak.wire.settings import ActorConfig
from yak.wire.state.files import write_file_atomically

_OVERFLOW_SIZE_TTL_SECONDS = 24 * 3600
"""A server that lists no size cannot announce a larger one. Learning it again costs one refused request."""


class SizeRecord(Struct, frozen=True):
    """The context sizes, in tokens, that were learned under the model settings whose hash is `settings_digest`."""

    settings_digest: str
    listed_size: int | None = None
    """From the provider's model list."""
    overflow_size: int | None = None
    """From an overflow error at the Unix time `overflow_time`."""
    overflow_time: float = 0


def read_size_record(config: ActorConfig) -> SizeRecord:
    """Return the stored record, or an empty one if it is missing, damaged or belongs to other model settings."""
    model = config.model
    digest = hashlib.sha256(json.encode([model.provider_url, model.model, model.context_size])).hexdigest()
    try:
        record = json.decode(_get_path(config).read_bytes(), type=SizeRecord)
    except OSError, DecodeError:
        return SizeRecord(digest)
    return record if record.settings_digest == digest else SizeRecord(digest)


def write_size_record(config: ActorConfig, record: SizeRecord) -> None:
    """Store `record` for the agent of `config`."""
    write_file_atomically(_get_path(config), json.encode(record), sync=False)


def get_context_size(config: ActorConfig) -> int | None:
    """Return `--context-size` or else the listed size, lowered by a recent overflow. Return None if it is unknown."""
    record = read_size_record(config)
    sizes = [config.model.context_size or record.listed_size]
    if time.time() - record.overflow_time < _OVERFLOW_SIZE_TTL_SECONDS:
        sizes.append(record.overflow_size)
    return min(filter(None, sizes), default=None)


def _get_path(config: ActorConfig) -> Path:
    return Path(config.state_directory, "context-size.json")
