"""Reads a project's manifests. A file that cannot be read or parsed counts as empty."""

import json
import os
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

MAX_SCRIPT_BYTES = 200_000
GRADLE_SETTINGS_FILES = ("settings.gradle", "settings.gradle.kts")
GRADLE_BUILD_FILES = ("build.gradle", "build.gradle.kts")


def decode_manifest(data: bytes | None) -> str:
    """Decode `data` as UTF-8, without a byte order mark and with LF line endings."""
    return (data or b"").decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def read_text(file: Path) -> str:
    """Return the text of `file`, or an empty string if it is not a readable regular file."""
    return decode_manifest(file.read_bytes()) if os.path.isfile(file) and os.access(file, os.R_OK) else ""


def read_script(path: Path) -> str:
    """Return the text of the regular file at `path`, or an empty string if it is missing or above MAX_SCRIPT_BYTES."""
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= MAX_SCRIPT_BYTES:
            return decode_manifest(path.read_bytes())
    return ""


def read_first_file(directory: Path, names: tuple[str, ...]) -> str:
    """Return the text of the first of `names` that is a non-empty file in `directory`."""
    return next(filter(None, (read_text(directory / name) for name in names)), "")


def parse_table(file_name: str, text: str, *keys: str) -> dict[str, Any]:
    """Return the table under `keys` in `text`, which is JSON if `file_name` ends in `.json` and otherwise TOML."""
    try:
        value = json.loads(text) if file_name.endswith(".json") else tomllib.loads(text)
    except ValueError, RecursionError:
        return {}
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def read_table(file: Path, *keys: str) -> dict[str, Any]:
    """Return the table under `keys` in the JSON or TOML `file`."""
    return parse_table(file.name, read_text(file), *keys)
