"""Compares working files that have a clean filter with their blobs, without running the filter."""

import hashlib
import hmac
import os
import re
from collections.abc import Collection, Mapping
from enum import Enum, auto
from pathlib import Path

from yak.actors.changes.git.repository import query_git
from yak.wire.system.git import list_disabled_filters, run_git, run_git_checked
from yak.wire.system.git_blobs import read_blob_sizes, read_blobs

_MAX_POINTER_BYTES = 1024
_LFS_VERSION = b"version https://git-lfs.github.com/spec/v1\n"
_LFS_POINTER = re.compile(re.escape(_LFS_VERSION) + rb"oid sha256:[0-9a-f]{64}\nsize (\d+)\n")
_CRYPT_HEADER = b"\0GITCRYPT\0"
_CRYPT_NONCE_BYTES = 12
_CRYPT_HMAC_KEY_FIELD = re.compile(rb"\0\0\0\x05\0\0\0\x40(.{64})", re.DOTALL)


class Comparison(Enum):
    """How a filtered working file relates to a blob."""

    EQUAL = auto()
    DIFFERENT = auto()
    UNKNOWN = auto()
    """Only the filter's program can tell."""


def get_filter_names(
    root: Path, paths: Collection[bytes], *options: str, env: Mapping[str, str] = {}
) -> dict[bytes, str]:
    """Return the value of the `filter` attribute for each of `paths` that has one. `options` go to `check-attr`."""
    if not paths:
        return {}
    request = b"".join(path + b"\0" for path in paths)
    fields = run_git_checked(root, "check-attr", "-z", "--stdin", *options, "filter", env=env, stdin=request).split(
        b"\0"
    )
    return {
        path: os.fsdecode(name)
        for path, name in zip(fields[::3], fields[2::3], strict=False)
        if name not in (b"unspecified", b"unset", b"set")
    }


def compare_filtered_files(root: Path, blob_ids: Mapping[bytes, str]) -> dict[bytes, Comparison]:
    """Compare the regular files in `blob_ids`, relative to the top level `root`, with their blobs.

    A path without a configured filter is absent from the result. Git LFS and git-crypt store a hash of the content,
    so their files compare exactly.
    """
    filter_names = get_filter_names(root, blob_ids)
    disabled_filters = list_disabled_filters(root) if filter_names else set()
    paths = [path for path, name in filter_names.items() if name in disabled_filters]
    small_blobs = _read_small_blobs(root, {blob_ids[path] for path in paths})
    results = {}
    for path in paths:
        file = root / os.fsdecode(path)
        try:
            if pointer := _LFS_POINTER.fullmatch(small_blobs.get(blob_ids[path], b"")):
                results[path] = _compare_lfs_file(file, pointer)
            elif filter_names[path].startswith("git-crypt"):
                results[path] = _compare_encrypted_file(root, file, blob_ids[path])
            else:
                results[path] = Comparison.UNKNOWN
        except OSError:
            results[path] = Comparison.UNKNOWN
    return results


def build_lfs_pointer(file: Path) -> bytes:
    """Return the blob that Git LFS would store for `file`."""
    with file.open("rb") as reader:
        start = reader.read(_MAX_POINTER_BYTES)
        if not start or _LFS_POINTER.fullmatch(start):
            return start
        reader.seek(0)
        digest = hashlib.file_digest(reader, "sha256").hexdigest()
        return b"%boid sha256:%b\nsize %d\n" % (_LFS_VERSION, digest.encode(), reader.tell())


def is_lfs_pointer(file: Path) -> bool:
    """Return whether `file` holds a Git LFS pointer."""
    with file.open("rb") as reader:
        return bool(_LFS_POINTER.fullmatch(reader.read(_MAX_POINTER_BYTES)))


def _compare_lfs_file(file: Path, pointer: re.Match[bytes]) -> Comparison:
    may_be_equal = file.stat().st_size in (int(pointer[1]), len(pointer[0]))
    return Comparison.EQUAL if may_be_equal and build_lfs_pointer(file) == pointer[0] else Comparison.DIFFERENT


def _compare_encrypted_file(root: Path, file: Path, blob_id: str) -> Comparison:
    """Compare `file` with a git-crypt blob, whose nonce is the start of the plaintext's HMAC-SHA1."""
    blob = run_git(root, "cat-file", "blob", blob_id).stdout
    key_files = (root / query_git(root, "rev-parse", "--git-path", "git-crypt/keys")).iterdir()
    keys = [key for key_file in key_files for key in _CRYPT_HMAC_KEY_FIELD.findall(key_file.read_bytes())]
    if not (keys and blob.startswith(_CRYPT_HEADER)):
        return Comparison.UNKNOWN
    content = file.read_bytes()
    headers = tuple(_CRYPT_HEADER + hmac.digest(key, content, "sha1")[:_CRYPT_NONCE_BYTES] for key in keys)
    return Comparison.EQUAL if blob.startswith(headers) else Comparison.DIFFERENT


def _read_small_blobs(root: Path, blob_ids: Collection[str]) -> dict[str, bytes]:
    """Return the content of those of `blob_ids` that exist and are small enough to be pointers."""
    sizes = read_blob_sizes(root, blob_ids)
    return read_blobs(root, [blob_id for blob_id, size in sizes.items() if size <= _MAX_POINTER_BYTES])
