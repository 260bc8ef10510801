"""Decides from its content whether a command explains a change to a file that it does not name.

The kernel does not tell an unprivileged process who wrote a file, and the user can save while a command runs. So the
time of a change is not enough: the text that it adds and the lines that it deletes must follow from the command.
"""

import os
import re
import stat
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from yak.actors.changes.authorship.content_edits import (
    ContentEdit,
    count_tokens,
    find_import_lines,
    find_words,
    read_content_edits,
)
from yak.actors.changes.authorship.evidence import Evidence
from yak.actors.changes.authorship.layout import is_layout_change, keeps_delimiters
from yak.actors.changes.records import FileTransition
from yak.actors.changes.snapshots import SnapshotStore, is_stored
from yak.wire.system.git_blobs import read_blob_sizes

MAX_INPUT_BYTES = 1_000_000
"""The total size of the files that are read as a command's input."""

_ESCAPE = re.compile(rb"\\[a-zA-Z]")
_LITERAL = re.compile(rb"""'[^'"\n]*+(?=')|"[^'"\n]*+(?=")|/[^/'"\n]*+(?=/)""")
"""A string or a regular expression. The closing delimiter may open the next, as in `s/a/b/`."""
_FILE_NAME = re.compile(rb"[\w.@+/-]+")
_QUOTED_FILE_NAME = re.compile(rb"""[/'"]([^/'"\n]++)(?=['"])""")
_WRITTEN_FILE_NAME = re.compile(
    rb"""[/'"]([^/'"\n]++)['"](?:, *(?:mode=)?['"][wax]b?['"]|\)\.write_)"""
    rb"""|\b(?:write|append)File(?:Sync)?\(\s*+['"](?:[^/'"\n]*+/)*+([^/'"\n]++)"""
)
_WRITTEN_VARIABLE = re.compile(
    rb"""\b(\w++)(?:, *(?:mode=)?['"][wax]b?['"]|\.write_)|\b(?:write|append)File(?:Sync)?\(\s*+(\w++),"""
)
_ASSIGNMENT = re.compile(rb"\b(\w++) *+= *+([^;\n]*+)")
_FORMATTER_WORDS = frozenset(b"0 u rb rf".split())
"""Those of normalized literals: `.5` becomes `0.5`, and the prefix `br` becomes `rb`."""
_FIXER_WORDS = _FORMATTER_WORDS.union(
    b"msg pass else continue return none use strict frozen string literal true coding encoding utf 8".split()
)
"""Those of the whole lines that fixers add, apart from imports."""
_REDUNDANT_LINE = re.compile(
    rb"""\W*+(?:(?:pass|else|continue|return(?: None)?|use strict)\W*+$|(?:en)?coding[:=]"""
    rb"""|(?:\w++: ?)?noqa|eslint-|biome-ignore|rubocop:)"""
)
"""A statement, a comment or a lint directive that fixers delete."""
_MIN_PATTERN_LENGTH = 3
_MAX_PATTERN_LENGTH = 30


def find_unexplained_paths(
    snapshots: SnapshotStore, transitions: Mapping[bytes, FileTransition], paths: Collection[bytes], evidence: Evidence
) -> set[bytes]:
    """Return those of `paths` that gained or lost text which the command of `evidence` would not add or delete."""
    if not paths or (evidence.code is None and not evidence.writes_unknown_text):
        return set()
    inputs = list(_read_inputs(snapshots, transitions, evidence.code or b"")) if evidence.writes_unknown_text else []
    command = _Command(evidence, b"\n".join(inputs))
    paths = [path for path in paths if not command.names_output(path, transitions[path])]
    earlier_blobs = {transition.before.blob for transition in transitions.values() if transition.before}
    blobs = {
        path: after.blob for path in paths if (after := transitions[path].after) and after.blob not in earlier_blobs
    }
    edits = read_content_edits(snapshots, transitions, blobs)
    unexplained_blobs = {path: blobs[path] for path, edit in edits if not command.explains_edit(path, edit)}
    git_blobs = {}
    if evidence.has_unnamed_writes:  # a formatter restores nothing from Git, but the user may
        git_blobs = read_blob_sizes(Path(os.fsdecode(snapshots.root)), unexplained_blobs.values())
    unexplained_paths = {path for path, blob in unexplained_blobs.items() if blob not in git_blobs}
    if command.keeps_lines:
        unexplained_paths.update(path for path in paths if not transitions[path].keeps_mode)
    return unexplained_paths


class _Command:
    """What follows from the code of `evidence`, and from the text of the files that it reads."""

    def __init__(self, evidence: Evidence, input_text: bytes) -> None:
        code = evidence.code or b""
        self._evidence = evidence
        self.keeps_lines = not (evidence.writes_unknown_text or evidence.removes_lines)
        """It has only formatters, plain substitutions and tests."""
        self._has_line_patterns = bool(
            evidence.runs_unknown_writer
            or evidence.has_unnamed_writes
            or evidence.writes_unnamed_at_start
            or evidence.globbed_paths
        )
        """A step may take a literal of the code as a pattern. For formatters and checks, literals are only paths."""
        self._code_tokens = set(count_tokens(code + b"\n" + _ESCAPE.sub(b" ", code)))
        self._tokens = self._code_tokens.union(count_tokens(input_text))
        literals = b"\n".join([*_LITERAL.findall(code), input_text])
        self._pattern_words = find_words(literals + b"\n" + _ESCAPE.sub(b" ", literals))
        self._quoted_names = set(_QUOTED_FILE_NAME.findall(code))
        self._written_names = _find_written_names(code)

    def names_output(self, path: bytes, transition: FileTransition) -> bool:
        """Return whether the code quotes the name of `path`, and it cannot be only an input."""
        names = self._written_names if transition.before and transition.after else self._quoted_names
        return os.path.basename(path) in names

    def explains_edit(self, path: bytes, edit: ContentEdit) -> bool:
        known_tokens = (edit.added_tokens & self._tokens).union(count_tokens(path))
        adds_known_tokens = edit.adds_only_tokens(known_tokens, self._code_tokens)
        if not adds_known_tokens and not self._is_formatter_output(path, edit):
            return not edit.old_content and self._is_generated(path, edit)
        return self._explains_removals(path, edit) or self._is_generated(path, edit)

    def _is_generated(self, path: bytes, edit: ContentEdit) -> bool:
        """Return whether all of the new content comes from the code and its input. A new file may have any number."""
        words = find_words(edit.new_content)
        unknown_words = words - self._tokens - find_words(path)
        is_known = not unknown_words or (not edit.old_content and all(map(bytes.isdigit, unknown_words)))
        return self._evidence.writes_unknown_text and bool(words) and is_known

    def _is_formatter_output(self, path: bytes, edit: ContentEdit) -> bool:
        formatters = self._evidence.list_formatters(path)
        if not formatters:
            return is_layout_change(path, edit.old_content, edit.new_content)
        new_words = edit.find_new_words() - self._tokens - find_words(path)
        if any(formatter.is_fixer for formatter in formatters):
            new_words -= _FIXER_WORDS | find_words(b"\n".join(find_import_lines(edit.new_content)))
            return not edit.adds_unrelated_line({word for word in new_words if len(word) > 1})
        old_text = edit.old_content.lower()  # `0XFF` has other words than `0xFF`
        return all(word in old_text for word in new_words - _FORMATTER_WORDS)

    def _explains_removals(self, path: bytes, edit: ContentEdit) -> bool:
        evidence = self._evidence
        if evidence.removes_any_line:
            return True
        if self.keeps_lines and not evidence.formatters:
            return edit.new_content.count(b"\n") >= edit.old_content.count(b"\n")
        formatters = evidence.list_formatters(path)
        if evidence.runs_unknown_writer and not formatters and path not in evidence.globbed_paths:
            lines = [line for line in edit.removed_lines if not edit.removed_words.isdisjoint(find_words(line))]
        else:
            may_fix = not self.keeps_lines or any(formatter.is_fixer for formatter in evidence.formatters)
            lines = _list_required_lines(edit, may_fix=may_fix)
        if self._has_line_patterns:
            return all(map(self._selects_line, lines))
        return not lines and keeps_delimiters(edit.old_content, edit.new_content)

    def _selects_line(self, line: bytes) -> bool:
        """Return whether a word of `line` contains one from the code's literals, as a search pattern's match does."""
        return any(
            word[start:end] in self._pattern_words
            for word in filter(bytes.isalpha, find_words(line))
            for start in range(min(len(word), _MAX_PATTERN_LENGTH))
            for end in range(start + _MIN_PATTERN_LENGTH, min(len(word), _MAX_PATTERN_LENGTH) + 1)
        )


def _find_written_names(code: bytes) -> set[bytes]:
    """Return the quoted file names that `code` opens for writing, directly or through a variable."""
    names = set(map(b"".join, _WRITTEN_FILE_NAME.findall(code)))
    variables = set(map(b"".join, _WRITTEN_VARIABLE.findall(code)))
    for variable, value in _ASSIGNMENT.findall(code):
        if variable in variables:
            names.update(_QUOTED_FILE_NAME.findall(value))
    return names


def _list_required_lines(edit: ContentEdit, *, may_fix: bool) -> list[bytes]:
    """Return the lines that `edit` deletes and a formatter keeps; with `may_fix`, those that a fixer keeps too."""
    import_lines = find_import_lines(edit.old_content)
    return edit.list_deleted_imports(only_if_used=may_fix) + [
        line
        for line in edit.list_deleted_lines()
        if not (
            line in import_lines or find_words(line) <= _FORMATTER_WORDS or (may_fix and _REDUNDANT_LINE.match(line))
        )
    ]


def _read_inputs(snapshots: SnapshotStore, transitions: Mapping[bytes, FileTransition], code: bytes) -> Iterator[bytes]:
    """Yield the content of the unchanged data files that `code` names, and of the files that may have been moved."""
    remaining_size = MAX_INPUT_BYTES
    compact_code = b"".join(code.split())
    for name in sorted({os.path.normpath(name) for name in _FILE_NAME.findall(code)}.difference(transitions)):
        if name.startswith((b"/", b"..")):
            continue
        with suppress(OSError):
            stat_result = os.lstat(snapshots.root + name)
            if stat.S_ISREG(stat_result.st_mode) and stat_result.st_size <= remaining_size:
                remaining_size -= stat_result.st_size
                content = Path(os.fsdecode(snapshots.root + name)).read_bytes()
                is_script = b"".join(content.removeprefix(BOM_UTF8).split()) in compact_code
                if not is_script:  # only the literals of a script are patterns
                    yield content
    deleted_versions = []
    for transition in transitions.values():
        before = transition.before
        if before and not transition.after and is_stored(before) and before.size <= remaining_size:
            remaining_size -= before.size
            deleted_versions.append(before)
    yield from snapshots.read_contents(deleted_versions)
