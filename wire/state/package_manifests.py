"""Detects that a cleaner of caches has deleted part of a downloaded package. Functions block."""

import os
from pathlib import Path

from msgspec import DecodeError, json

from yak.wire.state.files import write_file_atomically

MANIFEST_FILE = ".yakd-files.json"


def write_package_manifest(directory: Path) -> None:
    """Record the size of each file under `directory`. Raise `OSError` on failure."""
    paths = (parent / name for parent, _, names in directory.walk() for name in names)
    sizes = {str(path.relative_to(directory)): path.lstat().st_size for path in paths}
    write_file_atomically(directory / MANIFEST_FILE, json.encode(sizes))


def is_package_damaged(directory: Path) -> bool:
    """Return whether a recorded file of `directory` is missing or has another size. False without a manifest."""
    try:
        content = (directory / MANIFEST_FILE).read_bytes()
    except OSError:
        return False
    try:
        sizes = json.decode(content, type=dict[str, int])
        return any(os.lstat(f"{directory}/{name}").st_size != size for name, size in sizes.items())
    except OSError, DecodeError:
        return True
