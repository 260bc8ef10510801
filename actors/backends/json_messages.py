"""Decodes the JSON messages of agents that are written in JavaScript, whose strings may have lone surrogates."""

import re

import msgspec

_ESCAPE = re.compile(rb"(?i)\\ud[89ab]..\\ud[c-f]..|(?P<lone_surrogate>\\ud[89a-f]..)|\\.")


def decode_message[T](line: bytes, message_type: type[T]) -> T:
    """Decode `line` with U+FFFD for each lone surrogate, as the agent writes it to a file. Raise as `msgspec` does."""
    try:
        return msgspec.json.decode(line, type=message_type)
    except msgspec.DecodeError:
        repaired_line = _ESCAPE.sub(lambda match: rb"\ufffd" if match["lone_surrogate"] else match[0], line)
        return msgspec.json.decode(repaired_line, type=message_type)
