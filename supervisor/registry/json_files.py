"""Parses hand-edited JSON. Every error is a `ValueError` whose message gives its location."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any
lazy from difflib import get_close_matches

import msgspec

_MIN_TYPO_SIMILARITY = 0.83


def parse_object(content: bytes) -> dict[str, Any]:
    """Return the JSON object in `content`. Raise `ValueError` for bad syntax, duplicate keys or non-finite numbers."""
    try:
        document = json.loads(
            content,
            object_pairs_hook=_build_unique_dict,
            parse_constant=_parse_finite_float,
            parse_float=_parse_finite_float,
        )
        msgspec.json.encode(document)  # An escape such as \ud800 parses, but cannot be encoded as UTF-8.
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno}, column {error.colno}: {error.msg}{_get_syntax_hint(error)}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line}: the text is not UTF-8") from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    if not isinstance(document, dict):
        raise ValueError("it must hold one JSON object")
    return document


def split_keys(document: Mapping[str, Any], names: Iterable[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `document` into the entries whose keys match `names`, ignoring case, and all other entries.

    The matching entries get the spelling in `names`, and those with a null value are dropped.
    """
    canonical_names = {name.lower(): name for name in names}
    known_values = _build_unique_dict(
        (canonical_names[key.lower()], document[key]) for key in document if key.lower() in canonical_names
    )
    other_values = {key: value for key, value in document.items() if key.lower() not in canonical_names}
    return {name: value for name, value in known_values.items() if value is not None}, other_values


def find_misspelled_keys(document: Mapping[str, Any], names: Iterable[str]) -> dict[str, str]:
    """Return each key that resembles one of `names` that `document` lacks, with that name.

    A key that does not start with a letter, such as `_policy`, counts as commented out.
    """
    canonical_names = {name.lower(): name for name in names}
    keys = {key.lower(): key for key in document}
    names_by_key = {}
    for lower_key, key in keys.items():
        if lower_key in canonical_names or not key[:1].isalpha():
            continue
        bare_key = lower_key.replace("_", "").replace("-", "")
        for match in get_close_matches(bare_key, canonical_names, n=1, cutoff=_MIN_TYPO_SIMILARITY):
            if match not in keys:
                names_by_key[key] = canonical_names[match]
    return names_by_key


def reject_misspelled_keys(document: Mapping[str, Any], names: Iterable[str], location: str = "") -> None:
    """Raise `ValueError` for the first result of `find_misspelled_keys`, which would otherwise go unnoticed."""
    for key, name in find_misspelled_keys(document, names).items():
        raise ValueError(f"{location}{key}: there is no such key; write {name!r}, or {'_' + key!r} to have it ignored")


def convert_values[T](values: Mapping[str, Any], target_type: type[T], location: str = "") -> T:
    """Convert `values` to `target_type`, or raise `ValueError`.

    `location` is the path of `values` in their document, with a trailing dot, for the error message.
    """
    try:
        return msgspec.convert(values, target_type)
    except msgspec.ValidationError as error:
        message, _, path = str(error).partition(" - at `$.")
        error_location = (location + path.rstrip("`")).rstrip(".")
        raise ValueError(f"{error_location}: {message}" if error_location else message) from error


def _build_unique_dict(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, value in pairs:
        if key in document:
            raise ValueError(f"the key {key!r} is given twice")
        document[key] = value
    return document


def _get_syntax_hint(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return " (the file is empty)"
    if error.doc.startswith(("/", "#"), error.pos):
        return " (JSON has no comments)"
    if error.doc[: error.pos].rstrip().endswith(",") and error.doc.startswith(("}", "]"), error.pos):
        return " (JSON allows no comma after the last item)"
    return ""


def _parse_finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number
