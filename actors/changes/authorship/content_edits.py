"""Compares two versions of a file by their lines and tokens."""

import re
import stat
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from functools import cached_property

from yak.actors.changes.records import FileTransition
from yak.actors.changes.snapshots import SnapshotStore, is_stored

_MAX_ADDED_TEXT_LENGTH = 10_000
"""Each removed word is searched for in this much of the added words."""
_WORD = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
"""Each part of an identifier is a word, since a command may replace only that part."""
_TOKEN = re.compile(_WORD.pattern + rb"""|[^\s'",;()\\]""")
_IMPORT_STATEMENT = re.compile(
    rb"(?m)^[ \t]*+(?:import|from|(?:pub )?use|using|require|#include)\b(?:[^\n({]*+[({][^(){}]*+)?.*"
)
_IMPORT_SOURCE = re.compile(rb"""\bfrom\s++[\w.'"@/:-]++|(?:#|//).*""")
_IMPORTED_NAME = re.compile(rb"""(?m)^[ \t]*+import (\w++)\.[\w.]++\s*?$|\b(\w++)"?[ \t\r]*+(?=[,;})]|$)""")
_COMMENT_OR_STRING = re.compile(
    rb"""(?s)("{3}|'{3}).*?(?:\1|\Z)|/\*.*?(?:\*/|\Z)|(?:#|//)[^\n]*+|"[^"\n]*+"|'[^'\n]*+\'"""
)
_REFERENCE = re.compile(rb"(?<![\w.])\w++(?! ?=[^=])")
"""An identifier that is neither an attribute, a keyword argument nor the target of an assignment."""
_STRING_BOUNDARY = re.compile(rb"""['"](?:(?:\s|\\\n)++[a-zA-Z]{0,2})?['"]""")
"""What a formatter deletes when it joins adjacent string literals."""


class ContentEdit:
    """The lines and the lowercase tokens by which two versions of a file differ. A new file has empty old content."""

    def __init__(self, old_content: bytes, new_content: bytes) -> None:
        self.old_content = old_content.removeprefix(BOM_UTF8)
        self.new_content = new_content.removeprefix(BOM_UTF8)

    @cached_property
    def added_lines(self) -> list[bytes]:
        """The lines that the new content has more often than the old."""
        return _subtract_lines(self.new_content, self.old_content)

    @cached_property
    def removed_lines(self) -> list[bytes]:
        """The lines that the old content has more often than the new."""
        return _subtract_lines(self.old_content, self.new_content)

    @cached_property
    def added_tokens(self) -> set[bytes]:
        """The tokens that the new content has more often than the old."""
        return set(self._new_tokens - self._old_tokens)

    @cached_property
    def removed_words(self) -> set[bytes]:
        """The words that the old content has more often than the new, and that no added word has absorbed."""
        added_text = b" ".join(sorted(self.added_tokens))[:_MAX_ADDED_TEXT_LENGTH]
        return {word for word in self._old_tokens - self._new_tokens if word.isalnum() and word not in added_text}

    @cached_property
    def _old_tokens(self) -> Counter[bytes]:
        return count_tokens(b"\n".join(self.removed_lines))

    @cached_property
    def _new_tokens(self) -> Counter[bytes]:
        return count_tokens(b"\n".join(self.added_lines))

    def adds_only_tokens(self, tokens: Container[bytes], infixes: Collection[bytes]) -> bool:
        """Return whether the edit adds only `tokens`, and text of the replaced lines, as a back-reference does.

        One of `infixes` may stand between two parts of that text.
        """
        replaced_text = b"\n".join(self.removed_lines).lower().replace(b"_", b"")
        return all(
            token in tokens or token in self._old_tokens or _is_spliced(token, infixes, replaced_text)
            for token in self.added_tokens
        )

    def list_deleted_lines(self) -> list[bytes]:
        """Return the removed lines that have words, all of which are removed. The others may have been rewritten."""
        return [line for line in self.removed_lines if (words := find_words(line)) and words <= self.removed_words]

    def list_deleted_imports(self, *, only_if_used: bool) -> list[bytes]:
        """Return the removed lines that import a name which the new content does not import.

        With `only_if_used`, the new content must still refer to that name.
        """
        lines = find_import_lines(self.old_content).intersection(self.removed_lines)
        names = _find_imported_names(lines)
        if names:
            names -= _find_imported_names(find_import_lines(self.new_content))
        if names and only_if_used:
            code = _COMMENT_OR_STRING.sub(b" ", _IMPORT_STATEMENT.sub(b"", self.new_content))
            names.intersection_update(_REFERENCE.findall(code))
        return [line for line in lines if not names.isdisjoint(_find_imported_names([line]))]

    def find_new_words(self) -> set[bytes]:
        """Return the added words that the old content lacks."""
        old_words = find_words(self.old_content + b"\n" + _STRING_BOUNDARY.sub(b"", self.old_content))
        return set(filter(bytes.isalnum, self.added_tokens)) - old_words

    def adds_unrelated_line(self, words: set[bytes]) -> bool:
        """Return whether an added line has one of `words`, and no word of a replaced line."""
        line_words = map(find_words, self.added_lines)
        return any(not words.isdisjoint(line) and self._old_tokens.keys().isdisjoint(line) for line in line_words)


def read_content_edits(
    snapshots: SnapshotStore, transitions: Mapping[bytes, FileTransition], paths: Iterable[bytes]
) -> Iterator[tuple[bytes, ContentEdit]]:
    """Yield each of `paths` that is now a regular file and whose two versions are stored, with its edit."""
    versions = {}
    for path in paths:
        before = transitions[path].before
        after = transitions[path].after
        if after and stat.S_ISREG(after.mode) and is_stored(before) and is_stored(after):
            versions[path] = before, after
    contents = snapshots.read_contents(side for sides in versions.values() for side in sides if side)
    for path, (before, _) in versions.items():
        yield path, ContentEdit(next(contents) if before else b"", next(contents))


def count_tokens(text: bytes) -> Counter[bytes]:
    """Return the lowercase words and symbols of `text`, without quotes and separators."""
    return Counter(map(bytes.lower, _TOKEN.findall(text)))


def find_words(text: bytes) -> set[bytes]:
    """Return the lowercase words and numbers of `text`."""
    return set(map(bytes.lower, _WORD.findall(text)))


def find_import_lines(content: bytes) -> set[bytes]:
    """Return the lines of the import statements in `content`, with their continuation lines."""
    return {line for statement in _IMPORT_STATEMENT.findall(content) for line in statement.splitlines()}


def _find_imported_names(lines: Iterable[bytes]) -> set[bytes]:
    return set(map(b"".join, _IMPORTED_NAME.findall(_IMPORT_SOURCE.sub(b"", b"\n".join(lines)))))


def _subtract_lines(content: bytes, other_content: bytes) -> list[bytes]:
    return list((Counter(content.splitlines()) - Counter(other_content.splitlines())).elements())


def _is_spliced(token: bytes, infixes: Collection[bytes], text: bytes) -> bool:
    """Return whether `token` is a part of `text`, or one of `infixes` between two parts of it."""
    affixes = (token.split(infix, 1) for infix in infixes if len(infix) > 1 and infix in token)
    return token in text or any(prefix in text and suffix in text for prefix, suffix in affixes)
