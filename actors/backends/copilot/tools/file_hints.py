"""Tells a model what to try next when a file tool gets a wrong path or text. Small models give up without it."""

import difflib
import os
import shlex
from pathlib import Path, PurePath
from typing import Any

from yak.actors.redaction.credentials import is_credential
from yak.actors.redaction.redactor import get_redactor
from yak.wire.errors import YakError
from yak.wire.system.workspace_files import list_files
from yak.wire.text import quote_json, truncate_end

_FILE_TOOLS = ("view", "edit", "create")
_RELATIVE_PATH_HINT = "Use a path relative to the repository's root."
_MAX_COMPARED_COUNT = 20_000
"""The limit on the file names or lines that are compared for similarity."""
_MAX_COMPARED_LENGTH = 200
_MAX_EXCERPT_LINE_COUNT = 12
_MAX_EXCERPT_LENGTH = 1500


def describe_missing_outside_path(name: str, arguments: Any, directory: Path) -> str:
    """Return why a call cannot work on its path outside `directory`, or the empty string if it might. Blocks.

    Nobody need be asked to approve such a call.
    """
    path = _get_path(name, arguments, directory)
    if not path or Path(os.path.realpath(path)).is_relative_to(os.path.realpath(directory)):
        return ""
    required_path = path.parent if name == "create" else path
    if os.path.lexists(required_path):
        return ""
    hint = f"{_RELATIVE_PATH_HINT} For example: {quote_json(path.name)}."
    if name != "create":
        hint = _suggest_path(path, directory)
    return f"{required_path} does not exist, and is outside the repository. {hint}"


def explain_failed_call(name: str, arguments: Any, directory: Path) -> str:
    """Return what to try after a file tool has failed, or the empty string. Blocks.

    The runtime fails such a call before it asks for permission, so only files that any policy may read are quoted.
    """
    path = _get_path(name, arguments, directory)
    root = os.path.realpath(directory)
    if not path or not (real_path := Path(os.path.realpath(path))).is_relative_to(root):
        return ""
    relative_path = real_path.relative_to(root)
    if name == "create":
        if os.path.isfile(path):
            return "To change this file, call view, then call edit with its old text as old_str."
        if not os.path.lexists(path.parent):
            return f"Call bash with `mkdir -p -- {shlex.quote(str(relative_path.parent))}`, then call create again."
    elif not os.path.lexists(path):
        return _suggest_path(path, directory) + (" For a new file, call create." if name == "edit" else "")
    elif name == "edit" and os.path.isfile(path) and not is_credential(relative_path.as_posix()):
        return _explain_mismatch(path, arguments.get("old_str"))
    return ""


def _get_path(name: str, arguments: Any, directory: Path) -> Path | None:
    path = arguments.get("path") if name in _FILE_TOOLS and isinstance(arguments, dict) else None
    if not isinstance(path, str) or not path.isprintable():
        return None
    return directory / os.path.expanduser(path)


def _suggest_path(path: Path, directory: Path) -> str:
    """Name the workspace file that is closest to `path`: by name, then by its directories."""
    try:
        candidates = list_files(directory)
    except YakError:
        candidates = []
    paths_by_name: dict[str, list[str]] = {}
    for candidate in candidates:
        paths_by_name.setdefault(candidate.rpartition("/")[2].casefold(), []).append(candidate)
    name = path.name.casefold()[:_MAX_COMPARED_LENGTH]
    names = [name] if name in paths_by_name else list(paths_by_name)[:_MAX_COMPARED_COUNT]
    for close_name in difflib.get_close_matches(name, names, cutoff=0.7):
        if matches := [match for match in paths_by_name[close_name] if os.path.lexists(directory / match)]:
            closest = max(matches, key=lambda match: (len({*PurePath(match).parts} & {*path.parts}), -len(match)))
            return f"The closest existing file is {quote_json(closest)}. Use that path, exactly as written."
    return f'{_RELATIVE_PATH_HINT} To list its files, call view with the path ".".'


def _explain_mismatch(path: Path, old_text: object) -> str:
    if not isinstance(old_text, str) or not old_text.strip():
        return "Set old_str to the exact text to replace. To add text, replace a line by itself and the new text."
    try:
        content = path.read_text("utf-8-sig", "replace")
    except OSError:
        return ""
    if old_text in content:
        return ""  # the runtime names the lines of an ambiguous match
    lines = get_redactor().redact(content).split("\n")  # as a whole, since a secret may span lines
    old_lines = old_text.strip().split("\n")
    keys = [line.strip()[:_MAX_COMPARED_LENGTH] for line in lines[:_MAX_COMPARED_COUNT]]
    anchor = max(old_lines, key=lambda line: len(line.strip()))
    matches = difflib.get_close_matches(anchor.strip()[:_MAX_COMPARED_LENGTH], set(keys), n=1, cutoff=0.5)
    if not matches:
        return "Call view to read the file, and copy old_str from it exactly."
    start = max(0, keys.index(matches[0]) - old_lines.index(anchor) - 1)
    excerpt = "\n".join(lines[start : start + min(len(old_lines) + 2, _MAX_EXCERPT_LINE_COUNT)])
    quoted_excerpt = quote_json(truncate_end(excerpt, _MAX_EXCERPT_LENGTH))
    return f"Copy old_str exactly from the nearest text, at line {start + 1}, as a JSON string: {quoted_excerpt}"
