"""Replaces known secret values and token formats by masks."""

import base64
import hashlib
import json
import os
import re
import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote, unquote

from msgspec import Struct, structs

from yak.actors.redaction.extraction import Secret, extract_diff_secrets
from yak.actors.redaction.formats import Span, find_formatted_secrets
from yak.actors.redaction.heuristics import MIN_SECRET_LENGTH, is_ordinary
from yak.actors.redaction.sources import SecretSource

MASK_PATTERN = re.compile(r"\[yakd-redacted:[\w.-]+\]")
_MAX_SOURCE_COUNT = 16
_MAX_NAME_LENGTH = 40
_DIGEST_BYTES = 3
_ELLIPSIS = re.compile(r"\.{3,}|…")
_MIN_FRAGMENT_LENGTH = 8


class Redactor:
    """Masks the secrets of one workspace, including values since removed from their file. Thread-safe."""

    def __init__(self, workspace: Path | None = None) -> None:
        self._workspace = workspace
        self._digest_key = _derive_digest_key(workspace)
        self._sources: dict[Path, SecretSource] = {}
        self._unread_providers: deque[Path] = deque()
        self._refresh_lock = threading.Lock()
        self._update_lock = threading.Lock()
        # These three are replaced, never mutated, so that readers need no lock.
        self._names_by_value: dict[str, str] = {}
        self._sorted_values: list[str] = []
        self._reversed_values: list[str] = []
        self.max_value_length = 0

    @property
    def version(self) -> int:
        """A number that changes whenever `redact` may give a different result."""
        return len(self._names_by_value)

    def refresh(self, directory: Path | None = None, *, include_history: bool = True) -> None:
        """Read what changed in the credential files and Git settings of the workspace and of `directory`. Blocks.

        `include_history` also reads the committed versions of those files, which takes up to seconds the first time.
        """
        with self._refresh_lock:
            providers = [self._unread_providers.popleft() for _ in range(len(self._unread_providers))]
            workspace_history = None
            for root in dict.fromkeys(filter(None, (*providers, self._workspace, directory))):
                source = self._sources.pop(root, None) or SecretSource(root)
                self._sources[root] = source
                self.add_secrets(source.read_changed_secrets())
                if include_history or root in providers:
                    self.add_secrets(source.history.read_new_secrets(workspace_history))
                if root == self._workspace:
                    workspace_history = source.history
            for root in list(self._sources)[:-_MAX_SOURCE_COUNT]:
                del self._sources[root]

    def add_provider_workspaces(self, workspaces: Iterable[str]) -> None:
        """Make the next `refresh` also read the secrets of `workspaces`, whose code this agent uses.

        The code itself is not masked, since that would change what its checks find.
        """
        self._unread_providers.extend(map(Path, workspaces))

    def add_secrets(self, secrets: Iterable[Secret]) -> None:
        """Mask `secrets` from now on, in their common encodings too."""
        added_names = {form: name for name, value in secrets for form in _list_encodings(value)}
        with self._update_lock:
            if added_names.keys() - self._names_by_value.keys():
                names = added_names | self._names_by_value
                self._sorted_values = sorted(names)
                self._reversed_values = sorted(value[::-1] for value in names)
                self.max_value_length = max(map(len, names))
                self._names_by_value = names

    def find_spans(self, text: str) -> list[Span]:
        """Return the spans of the secrets in `text`, in order and without overlaps. Each value has its own name."""
        spans = [*self._find_values(text), *self._find_truncated_values(text), *find_formatted_secrets(text)]
        return self._merge_spans(text, spans)

    def redact(self, text: str) -> str:
        """Return `text` with a mask in place of each secret. Redacting the result again changes nothing."""
        if len(text) < MIN_SECRET_LENGTH:
            return text
        if quoted_secrets := extract_diff_secrets(text):
            self.add_secrets(quoted_secrets)
        return apply_masks(text, self.find_spans(text))

    def redact_known_values(self, text: str) -> str:
        """Return `text` with a mask in place of each known value. It skips the slower search for token formats."""
        return apply_masks(text, self._merge_spans(text, list(self._find_values(text))))

    def find_known_values(self, text: str) -> set[str]:
        """Return the known values that `text` contains, each in the encoding that it has there."""
        return {text[span.start : span.end] for span in self._find_values(text)}

    def redact_data[T](self, data: T) -> T:
        """Return a copy of `data` with every string redacted, through structs, dicts, lists, sets and tuples."""
        return cast(T, self._redact_node(data))

    def is_value_prefix(self, text: str) -> bool:
        """Return whether a known value starts with `text`."""
        return _has_prefix(self._sorted_values, text)

    def _merge_spans(self, text: str, spans: list[Span]) -> list[Span]:
        """Return `spans` sorted and merged, without those inside a mask, and with a digest in each name."""
        if spans and (masks := [match.span() for match in MASK_PATTERN.finditer(text)]):
            masked_offsets = {offset for start, end in masks for offset in range(start, end)}
            spans = [span for span in spans if span.start not in masked_offsets]
        merged: list[Span] = []
        for span in sorted(spans, key=lambda span: span.start):
            if merged and span.start < merged[-1].end:
                merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
            else:
                merged.append(span)
        return [span._replace(name=self._append_digest(span.name, text[span.start : span.end])) for span in merged]

    def _append_digest(self, name: str, value: str) -> str:
        """Return `name` with a digest of `value`, so that a mask is never restored to another value of that name."""
        digest = hashlib.blake2s(value.encode(errors="replace"), key=self._digest_key, digest_size=_DIGEST_BYTES)
        return f"{re.sub(r'[^\w.-]', '_', name[:_MAX_NAME_LENGTH])}.{digest.hexdigest()}"

    def _redact_node(self, node: Any) -> Any:
        if type(node) is str:
            return self.redact(node)
        if isinstance(node, Struct):
            fields = structs.asdict(node)
            return structs.replace(node, **{name: self._redact_node(value) for name, value in fields.items()})
        if type(node) is dict:
            return {self._redact_node(key): self._redact_node(value) for key, value in node.items()}
        if type(node) in (list, tuple, set, frozenset):
            return type(node)(map(self._redact_node, node))
        return node

    def _find_values(self, text: str) -> Iterator[Span]:
        for value, name in self._names_by_value.items():
            start = text.find(value)
            while start >= 0:
                end = start + len(value)
                if not _is_inside_word(text, start, end):
                    yield Span(start, end, name)
                start = text.find(value, end)

    def _find_truncated_values(self, text: str) -> Iterator[Span]:
        """Find the head or tail of a value beside an ellipsis, which is how pytest prints a long string."""
        if not self._names_by_value:
            return
        for ellipsis in _ELLIPSIS.finditer(text):
            start, end = ellipsis.span()
            before = text[max(0, start - self.max_value_length) : start]
            after = text[end : end + self.max_value_length]
            if length := _get_fragment_length(self._sorted_values, before.rpartition("\n")[2]):
                yield Span(start - length, start, "truncated")
            if length := _get_fragment_length(self._reversed_values, after.partition("\n")[0][::-1]):
                yield Span(end, end + length, "truncated")


def format_mask(name: str) -> str:
    """Return the text that stands for the secret called `name`."""
    return f"[yakd-redacted:{name}]"


def apply_masks(text: str, spans: Iterable[Span]) -> str:
    """Return `text` with a mask in place of each of `spans`, which are in order."""
    pieces = []
    offset = 0
    for span in spans:
        pieces += [text[offset : span.start], format_mask(span.name)]
        offset = span.end
    return "".join([*pieces, text[offset:]])


def _derive_digest_key(workspace: Path | None) -> bytes:
    """Return a key that survives a restart, as conversations do, and that the reader of a mask does not have.

    With an unkeyed digest, that reader could test guesses of a weak password.
    """
    if workspace is None:
        return os.urandom(32)
    parts = [os.uname().nodename]
    for directory in (workspace.resolve(), *workspace.resolve().parents):
        with suppress(OSError):
            parts.append(str(directory.stat().st_ino))
    return hashlib.blake2s(" ".join(parts).encode(errors="replace")).digest()


def _list_encodings(value: str) -> set[str]:
    content = value.encode(errors="replace")
    forms = {value, unquote(value), quote(content, safe=""), json.dumps(value)[1:-1], repr(value)[1:-1]}
    forms.add(json.dumps(value, ensure_ascii=False)[1:-1])
    forms.add(base64.b64encode(content).decode()[: len(content) * 4 // 3])
    return {form for form in forms if not is_ordinary(form)}


def _is_inside_word(text: str, start: int, end: int) -> bool:
    """Return whether a short all-letter or all-digit value is only part of a longer word or number."""
    value = text[start:end]
    if len(value) >= 12 or not (value.isalpha() or value.isdigit()):
        return False
    follows_word = text[start - 1 : start].isalnum() and not re.search(r"(?:\\n|\dm)$", text[max(0, start - 2) : start])
    return follows_word or text[end : end + 1].isalnum()


def _has_prefix(sorted_values: list[str], prefix: str) -> bool:
    index = bisect_left(sorted_values, prefix)
    return index < len(sorted_values) and sorted_values[index].startswith(prefix)


def _get_fragment_length(sorted_values: list[str], text: str) -> int:
    """Return the length of the longest suffix of `text` that starts a value, or 0 if it is too short."""
    for start in range(len(text) - _MIN_FRAGMENT_LENGTH + 1):
        if _has_prefix(sorted_values, text[start:]):
            return len(text) - start
    return 0


_redactor = Redactor()


def get_redactor() -> Redactor:
    """Return this process's redactor. An actor is one process, with one workspace."""
    return _redactor


def install_redactor(redactor: Redactor) -> None:
    """Make `redactor` the one that `get_redactor` returns."""
    global _redactor
    _redactor = redactor
