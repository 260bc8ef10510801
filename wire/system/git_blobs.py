"""Reads many blobs of a repository with one Git process. Functions block, and omit the blobs that do not exist."""

import io
import re
from collections.abc import Collection
from pathlib import Path

from yak.wire.system.git import run_git, run_git_checked

_BLOB_HEADER = re.compile(rb"(\w+) blob (\d+)\n")


def read_blob_sizes(directory: Path, blob_ids: Collection[str]) -> dict[str, int]:
    """Return the size in bytes of each of `blob_ids`."""
    if not blob_ids:
        return {}
    output = run_git(directory, "cat-file", "--batch-check", stdin=_encode_request(blob_ids)).stdout
    return {blob_id.decode(): int(size) for blob_id, size in _BLOB_HEADER.findall(output)}


def read_blobs(directory: Path, blob_ids: Collection[str], *, check: bool = True) -> dict[str, bytes]:
    """Return the content of each of `blob_ids`, which name no other type of object.

    If Git fails, raise `YakError`, or without `check` return what it has printed until then.
    """
    if not blob_ids:
        return {}
    request = _encode_request(blob_ids)
    if check:
        output = io.BytesIO(run_git_checked(directory, "cat-file", "--batch", stdin=request))
    else:
        output = io.BytesIO(run_git(directory, "cat-file", "--batch", stdin=request).stdout)
    headers = filter(None, map(_BLOB_HEADER.fullmatch, output))
    return {header[1].decode(): output.read(int(header[2])) for header in headers}


def _encode_request(blob_ids: Collection[str]) -> bytes:
    return "".join(f"{blob_id}\n" for blob_id in blob_ids).encode()
