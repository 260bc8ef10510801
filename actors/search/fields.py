"""Extracts the parts of a file that say most about its subject, with patterns that fit most languages."""

import re

from yak.actors.search.file_kinds import is_prose_file
from yak.actors.search.tokenizer import build_definition_key

_DEFINITION = re.compile(
    r"""
    \b(?:def|class|function\*?|func(?:\ \([^()\n]*\))?|fun|fn|struct|interface|enum|trait)\ +(\w+)
    | ^[ \t]*+(?!(?:if|for|while|switch|catch|else|return)\b)(?:[\w<>\[\]]++\ [*&]?){0,4}?\#?(\w++)  # a method
      \ ?\([^()\n]*+\)(?:[:\ ][^\n{]*+|\ )\{$
    | \b(\w++)\ ?[=:]\ (?:async\ )?(?:function\b|\([^()\n]*+\)\ =>)  # a function expression
    | ^(?:(?:export|pub)\ )?type\ (\w+)
    """,
    re.MULTILINE | re.VERBOSE,
)
_TOP_LEVEL_VARIABLE = re.compile(
    r"^(?:(?:export|pub|const|let|var|static) )*+(\w++)(?::[^=\n]++| )= (?!require\()", re.MULTILINE
)
_HEADING = re.compile(r"^#{1,6} .*|^.++(?=\n[=~^*+-]{3,}$)", re.MULTILINE)
_COMMENT_OR_STRING = re.compile(
    r'""".*?(?:"""|\Z)|/\*[\s*].*?(?:\*/|\Z)|(?:#|//)[^\n]*' r"""|"[^"\n]*"|'[^'\n]*'|`[^`\n]*`""", re.DOTALL
)


def extract_definitions(path: str, text: str) -> str:
    """Return the names that `text` defines, or its headings if the file at `path` is prose."""
    if is_prose_file(path):
        return " ".join(_HEADING.findall(text))
    return " ".join(map("".join, _DEFINITION.findall(text)))


def build_definition_keys(path: str, text: str, definitions: str) -> list[str]:
    """Return the key of each top-level variable of `text`, and of each of its extracted `definitions`."""
    if is_prose_file(path):
        return []
    return [build_definition_key(name) for name in definitions.split() + _TOP_LEVEL_VARIABLE.findall(text)]


def extract_prose(path: str, text: str) -> str:
    """Return the comments of `text` and its strings of several words, or all of it if the file at `path` is prose."""
    if is_prose_file(path):
        return text
    return " ".join(match for match in _COMMENT_OR_STRING.findall(text) if " " in match)
