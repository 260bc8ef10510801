"""Loads the instruction files that the runtime drops or garbles, and names those that cannot be used."""

import codecs
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from yak.actors.backends.instructions.files import list_instruction_files
from yak.actors.backends.instructions.paths import UNSAFE_REASON, is_unsafe_path
from yak.wire.providers.prompt_profiles import ResolvedProfile
from yak.wire.text import quote_json

MAX_INSTRUCTION_LENGTHS: dict[ResolvedProfile, int] = {"full": 100_000, "compact": 12_000}
"""The characters of one file, with its imports, that go into the system prompt."""
_MAX_READ_BYTES = 1 << 20
_WIDE_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark is a prefix of this one
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class LoadedInstructions(Struct):
    """What the host adds to the instructions that the runtime has loaded."""

    texts: dict[str, str] = {}
    """The system prompt's text for each file, by path. It replaces the runtime's text for that file."""
    warnings: list[str] = []
    """For the user: each names a file and the cause."""


def load_instructions(directory: Path, runtime_texts: Mapping[str, str], max_length: int) -> LoadedInstructions:
    """Complete `runtime_texts`, the instructions that the runtime will send, by path. Blocks."""
    loaded = LoadedInstructions()
    known_texts = {normalize_text(text) for text in runtime_texts.values()}
    # The runtime's text of a file differs from that of a copy, since it has the imports expanded.
    known_texts.update(read_instruction_text(directory, name, []) for name, text in runtime_texts.items() if text)
    for name in dict.fromkeys([*runtime_texts, *list_instruction_files(directory)]):
        text = runtime_texts.get(name)
        if text is None or _is_garbled(text):
            text = read_instruction_text(directory, name, loaded.warnings)
            if name not in runtime_texts and (not text or text in known_texts):
                continue
            known_texts.add(text)
        elif len(text) <= max_length:
            continue
        loaded.texts[name] = format_instructions(name, text, max_length, loaded.warnings) if text else ""
    return loaded


def format_instructions(name: str, text: str, max_length: int, warnings: list[str]) -> str:
    """Return the system prompt's section for the file `name`. If `text` exceeds `max_length`, add to `warnings`."""
    if len(text) > max_length:
        warnings.append(f"{name} is too long: the model gets its first {max_length:,} characters.")
        text = f"{text[:max_length]}\n(Truncated. Read the rest of the file if you need it.)"
    return f"The repository's instructions in {quote_json(name)}:\n{text}"


def list_encoding_warnings(directory: Path, names: Iterable[str]) -> list[str]:
    """Return a warning for each of the files `names` that the runtime, which reads them itself, cannot read. Blocks."""
    warnings = []
    for name in names:
        if os.path.isfile(path := directory / name) and not is_unsafe_path(directory, name):
            try:
                encoding = _detect_encoding(_read_bytes(path))
            except OSError as error:
                warnings.append(f"{name} is not loaded: {error.strerror}.")
                continue
            if encoding != "utf-8":
                warnings.append(f"{name} is not UTF-8, so the model may not get it intact. Save it as UTF-8.")
    return warnings


def normalize_text(text: str) -> str:
    """Return `text` without byte order marks, CRLF line endings or surrounding white space."""
    return text.replace("\ufeff", "").replace("\r\n", "\n").strip()


def _is_garbled(text: str) -> bool:
    return "\0" in text or "\ufffd" in text


def read_instruction_text(directory: Path, name: str, warnings: list[str]) -> str:
    """Return the text of the file `name`. If it cannot be read, add to `warnings` and return the empty string."""
    path = directory / name
    try:
        if is_unsafe_path(directory, name):
            cause = f"it {UNSAFE_REASON}"
        elif not os.path.isfile(path):
            cause = "it is not a regular file" if os.path.exists(path) else "it is a broken link"
        else:
            content = _read_bytes(path)
            encoding = _detect_encoding(content)
            if "\0" not in (text := content.decode(encoding, "replace")):
                if encoding == "cp1252":
                    warnings.append(f"{name} is not UTF-8, and is read as Windows-1252. Save it as UTF-8.")
                return normalize_text(text)
            cause = "it is not text"
    except OSError as error:
        cause = str(error.strerror)
    warnings.append(f"{name} is not loaded: {cause}.")
    return ""


def _read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_READ_BYTES)


def _detect_encoding(content: bytes) -> str:
    for mark, encoding in _WIDE_ENCODINGS:
        if content.startswith(mark):
            return encoding
    even_null_count = content[::2].count(0)
    odd_null_count = content[1::2].count(0)
    if abs(even_null_count - odd_null_count) > len(content) / 8:  # UTF-16 with no mark
        return "utf-16-be" if even_null_count > odd_null_count else "utf-16-le"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(content, final=len(content) < _MAX_READ_BYTES)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"
