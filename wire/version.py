"""Identifies the code that this process runs, so that processes of different builds refuse to communicate."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
lazy import zlib

VERSION = "0.2.0"
_ROOT = os.path.dirname(os.path.dirname(__file__))
_PACKAGES = ("actors", "cli", "supervisor", "wire")
_MIN_CACHED_AGE_NS = 3_000_000_000
"""A second write to a newer file could leave its timestamps unchanged."""


def read_installed_build_id(root: str = _ROOT) -> str:
    """Return the id of the code that is now on disk under `root`. After an upgrade, it differs from BUILD_ID.

    It is a checksum of the content, because an upgrade from a Git URL changes the code and not the version. Like
    bytecode, it is cached in `__pycache__` while the files' metadata is unchanged.
    """
    start_ns = time.time_ns()
    entries = [entry for package in _PACKAGES for entry in _iter_source_files(os.path.join(root, package))]
    stat_results = [entry.stat() for entry in entries]
    signature = hash(tuple((item.st_ctime_ns, item.st_mtime_ns, item.st_size, item.st_ino) for item in stat_results))
    cache_path = os.path.join(root, "wire", "__pycache__", "build-id")
    with suppress(OSError, ValueError), open(cache_path, "rb") as cache:
        cached_checksum, cached_signature = cache.read().decode().split()
        if cached_signature == str(signature):
            return f"{VERSION}+{cached_checksum}"
    checksum = 0
    for entry in entries:
        with open(entry, "rb", buffering=0) as source:
            checksum ^= zlib.crc32(source.read())
    if not sys.dont_write_bytecode and all(item.st_ctime_ns + _MIN_CACHED_AGE_NS < start_ns for item in stat_results):
        with suppress(OSError), open(cache_path, "wb") as cache:
            cache.write(f"{checksum:08x} {signature}".encode())  # a partial write has no matching signature
    return f"{VERSION}+{checksum:08x}"


def _iter_source_files(directory: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(directory) as entries:  # an upgrade may be replacing the directory
        for entry in entries:
            if entry.name.endswith(".py"):
                yield entry
            elif entry.name != "__pycache__" and entry.is_dir(follow_symlinks=False):
                yield from _iter_source_files(entry.path)


BUILD_ID = read_installed_build_id()
