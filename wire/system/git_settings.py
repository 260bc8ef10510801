"""Lists all Git settings of a repository with one process, for callers that need several of them."""

import os
from pathlib import Path

from yak.wire.system.git import run_git

type GitSetting = tuple[str, str, str]
"""A scope, a key and a value."""


def read_settings_listing(directory: Path) -> bytes:
    """Return Git's listing of the settings that apply in `directory`. It may contain secrets. Blocks."""
    return run_git(directory, "config", "-z", "--show-scope", "--list").stdout


def parse_settings_listing(listing: bytes) -> list[GitSetting]:
    """Return the settings in `listing`, in Git's order. The scope `command` includes those of `run_git`."""
    fields = os.fsdecode(listing).split("\0")
    entries = zip(fields[::2], (field.partition("\n") for field in fields[1::2]), strict=False)
    return [(scope, key, value) for scope, (key, _, value) in entries]
