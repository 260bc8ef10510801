"""Parses configuration text into names and values: dotenv, INI, HCL, JSON, TOML and YAML."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
lazy import tomllib

lazy import yaml

_MAX_DOCUMENT_LENGTH = 256 << 10
"""PyYAML takes about a second for this many characters. A longer file is only matched against the patterns."""

_SINGLE_LINE_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,100}+)["']?[ \t]*+(?::=|=>|[=:](?!//))[ \t]*+
    (?=(?P<value>"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'|`[^`\n]*+`|[^\n]{0,4096}))""",
    re.VERBOSE,
)
_ASSIGNMENT_START = r"^[ \t]*+(?:export[ \t]++)?(?P<name>[\w.-]{1,100}+)[ \t]*+=[ \t]*+"
_MULTILINE_STRINGS = (
    re.compile(_ASSIGNMENT_START + r'"(?P<value>(?:[^"\\]|\\.)*+)"[ \t]*+(?:#|$)', re.MULTILINE),
    re.compile(_ASSIGNMENT_START + r"'(?P<value>[^']*+)'[ \t]*+(?:#|$)", re.MULTILINE),
    re.compile(_ASSIGNMENT_START + r"<<-?(?P<end>\w++)\n(?P<value>(?:.*+\n){0,200}?)[ \t]*+(?P=end)$", re.MULTILINE),
    # A YAML block scalar, for text that is only part of a document, such as a hunk of a diff.
    re.compile(r"^( *+)(?P<name>[\w.-]++): *+[|>][+-]?\n(?P<value>(?:\1 .*+\n?)++)", re.MULTILINE),
)
_PHP_CONSTANT = re.compile(r"""\bdefine\(\s*+["'](?P<name>\w++)["'],\s*+(["'])(?P<value>[^\n]{1,4096}?)\2\s*+\)""")
_MULTILINE_LIST = re.compile(_ASSIGNMENT_START + r'\[(?P<value>(?:"[^"\n]*+"|[^\[\]"])*+)\]', re.MULTILINE)
_LIST_ITEM = re.compile(r'"([^"\n]+)"(?!\s*:)')
_BRACED_WORD = re.compile(r"""\{[^\s"':=]+\}""")


class Assignment(NamedTuple):
    """A single-line value, or one line of a multi-line value, with the name that it is assigned to."""

    name: str
    value: str
    parent_name: str = ""
    """The key of the enclosing mapping, in a structured document."""


def parse_assignments(text: str, file_name: str = "") -> list[Assignment]:
    """Return the assignments in `text`, which may be malformed or incomplete.

    The extension of `file_name` selects a JSON, TOML or YAML parser. The patterns apply in addition, since they also
    find assignments in comments and inside strings, such as a connection string.
    """
    assignments = list(_match_assignments(text))
    if len(text) <= _MAX_DOCUMENT_LENGTH:
        with suppress(ValueError, RecursionError):
            assignments += _walk_document(_parse_document(text, file_name), "", "", set())
    return assignments


def _parse_document(text: str, file_name: str) -> object:
    """Return the document in `text`, or None for an unknown format. Raise `ValueError` if it is malformed."""
    if file_name.endswith((".json", ".tfstate")):
        return json.loads(text, parse_int=str)
    if file_name.endswith(".toml"):
        return tomllib.loads(text)
    if file_name.endswith((".yaml", ".yml", "kubeconfig")):
        try:
            return list(yaml.load_all(text, yaml.BaseLoader))  # constructs only strings, lists and dicts
        except yaml.YAMLError as error:
            raise ValueError(f"{file_name} is not valid YAML.") from error
    return None


def _walk_document(node: object, name: str, parent_name: str, visited_ids: set[int]) -> Iterator[Assignment]:
    if isinstance(node, str):
        for line in _split_value(node):
            yield Assignment(name, line, parent_name)
    if not isinstance(node, list | dict) or id(node) in visited_ids:  # YAML aliases can repeat a node exponentially
        return
    visited_ids.add(id(node))
    if isinstance(node, list):
        for item in node:
            yield from _walk_document(item, name, parent_name, visited_ids)
        return
    for key, child in node.items():
        child_name = node.get("name", key) if key == "value" else key  # as in `{name: DB_PASS, value: ...}`
        yield from _walk_document(child, str(child_name), name, visited_ids)


def _match_assignments(text: str) -> Iterator[Assignment]:
    for match in _SINGLE_LINE_ASSIGNMENT.finditer(text):
        for value in _parse_single_line_value(match["value"]):
            yield Assignment(match["name"], value)
    for pattern in (*_MULTILINE_STRINGS, _PHP_CONSTANT):
        for match in pattern.finditer(text):
            for line in _split_value(match["value"]):
                yield Assignment(match["name"], line)
    for match in _MULTILINE_LIST.finditer(text):
        for item in _LIST_ITEM.findall(match["value"]):
            yield Assignment(match["name"], item)


def _split_value(value: str) -> list[str]:
    """Return the lines of `value`, since `grep` prints each separately. Embedded JSON has its own assignments."""
    if re.match(r'\s*[\[{]\s*["{]', value):
        return []
    return [line.strip() for line in value.split("\n") if "-----" not in line]


def _parse_single_line_value(source: str) -> set[str]:
    """Return each interpretation of `source`, since formats disagree on escapes, comments and separators."""
    if len(source) > 1 and source[0] == source[-1] and source[0] in "\"'`":
        values = {source[1:-1]}
        with suppress(ValueError):
            values.add(json.loads(source))
    elif source.startswith("["):
        values = set(_LIST_ITEM.findall(source))
    elif source.startswith("{") and not _BRACED_WORD.match(source):
        values = set()
    else:
        value = re.split(r"\s#", source)[0].strip()
        values = {value, re.split(r"[;&,\"']| --?\w", value)[0]}
    return {value for value in values if "\n" not in value and "-----" not in value}
