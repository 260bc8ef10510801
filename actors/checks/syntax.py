"""Finds the source and configuration files that a task left unparsable, which no check may ever load."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple
lazy import tomllib

lazy import yaml

from yak.actors.checks.definitions.manifests import decode_manifest
from yak.actors.checks.definitions.source_text import parse_python_source
from yak.actors.checks.script_syntax import SCRIPT_SUFFIXES, find_script_errors
from yak.actors.checks.tampering import Edit
from yak.wire.system.workspace_files import NON_PROJECT_PATH

MAX_FILE_COUNT = 500
MAX_TOTAL_BYTES = 2 << 20
"""Files are parsed, smallest first, up to this size in all."""

_TEST_DATA_PATH = re.compile(r"(?:^|/)(?:tests?|__tests__|specs?|templates?)/")
_JSONC_PATH = re.compile(r"(?:^|/)(?:\.vscode/|\.?devcontainer[./]|[jt]sconfig[^/]*$)")
"""JSON that may have comments and trailing commas."""
_DECLARATION_PATH = re.compile(r"\.d(?:\.\w+)?\.[cm]?ts$")
"""TypeScript whose declarations need no initializer."""
_TEMPLATE_MARKER = re.compile(r"(?<!\$)\{\{|\{%|<%|\s@[\w.-]++@")
_LIBYAML_LIMITATIONS = ("found invalid Unicode character escape code", "found unexpected ':'")
"""Its errors for an escaped surrogate pair and for `{a:, b}`, which other parsers accept."""


class InvalidFile(NamedTuple):
    """A file that the task left with a syntax error."""

    path: str
    error: str
    was_valid: bool
    """False for a new file, which may be in another dialect than its name suggests."""


def select_parsable_paths(directory: Path, paths: Iterable[str]) -> set[str]:
    """Return up to `MAX_FILE_COUNT` of the `paths` in `directory` that have a parser. Blocks.

    Symbolic links, and files that may be invalid on purpose, are omitted.
    """
    parsable_paths = sorted(
        path
        for path in paths
        if _get_suffix(path) in (*_PARSERS, *SCRIPT_SUFFIXES)
        and not any(
            pattern.search(path) for pattern in (NON_PROJECT_PATH, _TEST_DATA_PATH, _JSONC_PATH, _DECLARATION_PATH)
        )
    )
    return {path for path in parsable_paths[:MAX_FILE_COUNT] if not os.path.islink(directory / path)}


def find_invalid_files(edits: list[Edit], directory: Path, node_env: Mapping[str, str] | None) -> list[InvalidFile]:
    """Return the files of `edits`, whose paths are parsable, that do not parse and did or are new. Blocks.

    Node.js runs in `directory` with `node_env`. If that is None, JavaScript and TypeScript are not parsed.
    """
    old_contents = {}
    new_contents = {}
    remaining_bytes = MAX_TOTAL_BYTES
    for path, before, after in sorted(edits, key=lambda edit: len(edit[2] or b"")):
        remaining_bytes -= len(after or b"")
        if after and remaining_bytes >= 0 and len(before or b"") <= MAX_TOTAL_BYTES:
            old_contents[path] = before or b""
            new_contents[path] = after
    errors = _find_errors(new_contents, directory, node_env)
    old_errors = _find_errors({path: old_contents[path] for path in errors}, directory, node_env)
    return [
        InvalidFile(path, errors[path], was_valid=bool(old_contents[path]))
        for path in sorted(errors.keys() - old_errors.keys())
    ]


def _get_suffix(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


def _find_errors(contents: dict[str, bytes], directory: Path, node_env: Mapping[str, str] | None) -> dict[str, str]:
    """Return the first syntax error of each invalid file, by path. A template or a deep nesting is no error."""
    errors = {}
    scripts = {}
    for path, content in contents.items():
        suffix = _get_suffix(path)
        text = decode_manifest(content)
        if not text or (suffix != ".py" and _TEMPLATE_MARKER.search(text)):
            continue
        if suffix in SCRIPT_SUFFIXES:
            scripts[path] = text
        else:
            with suppress(RecursionError, MemoryError):
                errors[path] = _PARSERS[suffix](text)
    if node_env is not None:
        errors |= find_script_errors(scripts, directory, node_env)
    return {path: error for path, error in errors.items() if error}


def _find_python_error(text: str) -> str:
    try:
        parse_python_source(text)
    except SyntaxError as error:
        return f"line {error.lineno}: {error.msg}"
    return ""


def _find_json_error(text: str) -> str:
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        has_comment = text.startswith(("//", "/*"), error.pos)
        return "" if has_comment else f"line {error.lineno}: {error.msg}"
    return ""


def _find_toml_error(text: str) -> str:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        return f"line {error.lineno}: {error.msg}"
    return ""


def _find_yaml_error(text: str) -> str:
    try:
        # Unlike PyYAML's own parser, that of libyaml accepts every tab that the specification allows.
        for _ in yaml.parse(text, yaml.CBaseLoader):
            pass
    except yaml.MarkedYAMLError as error:
        if error.problem in _LIBYAML_LIMITATIONS:
            return ""
        return f"line {error.problem_mark.line + 1}: {error.problem}" if error.problem_mark else str(error.problem)
    except yaml.YAMLError:
        return "it has a control character"
    return ""


_PARSERS: dict[str, Callable[[str], str]] = {
    ".py": _find_python_error,
    ".json": _find_json_error,
    ".toml": _find_toml_error,
    ".yaml": _find_yaml_error,
    ".yml": _find_yaml_error,
}
