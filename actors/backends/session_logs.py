"""Masks the secrets in the logs that a runtime keeps of this agent's conversations, once it has closed them.

A runtime logs a tool's result before any hook can redact it. Each log's masked length is stored, so a later pass reads
only what was appended, and the next actor completes the work of one that was killed.
"""

import logging
import os
import shutil
import threading
from pathlib import Path
from typing import BinaryIO

import psutil
from msgspec import DecodeError, json

from yak.actors.backends.codex_history import mask_rollout
from yak.actors.backends.copilot_history import trim_event_log
from yak.actors.redaction.documents import redact_document
from yak.actors.redaction.redactor import get_redactor
from yak.wire.backends.conversation_logs import LOG_OFFSETS_FILE, ROLLOUT_PREFIX, find_log, read_log_offsets
from yak.wire.errors import YakError
from yak.wire.state.disk_space import require_free_space
from yak.wire.state.files import sync_descriptor, write_file_atomically
from yak.wire.state.paths import UNMASKED_LOGS_MARKER

log = logging.getLogger(__name__)

_OPAQUE_KEY_PREFIXES = ("reasoning", "encrypted", "thinking", "signature")
"""The keys of text that a provider accepts only unchanged."""

_lock = threading.Lock()
_open_patterns: set[str] = set()
"""The logs that a runtime of this actor may write."""
_unmasked_patterns: set[str] = set()
"""The closed logs that were in use or could not be masked. They keep the marker file, and each pass retries them."""


class SessionLogMasker:
    """The JSON Lines logs of one agent, each named by a glob pattern. Methods block, and are thread-safe."""

    def __init__(self, agent_directory: Path) -> None:
        self._agent_directory = agent_directory
        self._offsets_path = agent_directory / LOG_OFFSETS_FILE
        self._marker_path = agent_directory / UNMASKED_LOGS_MARKER
        self._patterns: set[str] = set()
        self._trimmed_patterns: set[str] = set()

    @property
    def has_logs(self) -> bool:
        """Whether a log has ever been opened."""
        return self._offsets_path.exists()

    def open_log(self, pattern: str, *, should_trim: bool = False) -> None:
        """Call it before a runtime writes the log. What an unknown log already holds is left as it is.

        With `should_trim`, it is a Copilot log that `trim_event_log` shortens once it is masked.
        Raise `OSError` if the log cannot be recorded, since no actor would then mask it.
        """
        with _lock:
            if should_trim:
                self._trimmed_patterns.add(pattern)
            self._patterns.add(pattern)
            _open_patterns.add(pattern)
            offsets = read_log_offsets(self._agent_directory)
            size = path.stat().st_size if (path := find_log(pattern)) else 0
            if pattern not in offsets:
                self._write_offsets(offsets | {pattern: size})
            elif offsets[pattern] > size:  # It was trimmed, and the actor was killed before it stored the new size.
                self._write_offsets(offsets | {pattern: 0})
            self._marker_path.touch()

    def close_logs(self) -> None:
        """Mask the logs that this instance has opened, whose runtime has exited."""
        with _lock:
            _open_patterns.difference_update(self._patterns)
            # A tool that printed history has had it read, unless an earlier actor ran that tool.
            self._mask_logs(self._patterns | _unmasked_patterns, include_history=bool(_unmasked_patterns))

    def mask_abandoned_logs(self) -> None:
        """Mask the logs that an earlier actor has left unmasked."""
        with _lock:
            self._mask_logs(None, include_history=True)

    def _mask_logs(self, patterns: set[str] | None, *, include_history: bool) -> None:
        """Mask the closed logs among `patterns`, or all. Delete the marker only if no log can hold a secret."""
        try:
            stored_offsets = read_log_offsets(self._agent_directory)
            offsets = dict(stored_offsets)
            selected_patterns = (set(offsets) if patterns is None else patterns) - _open_patterns
            _unmasked_patterns.difference_update(selected_patterns)
            for pattern in offsets.keys() & selected_patterns:
                if not self._try_mask_log(pattern, offsets, include_history=include_history):
                    _unmasked_patterns.add(pattern)
            if _unmasked_patterns:
                self._marker_path.touch()
            if offsets != stored_offsets:
                self._write_offsets(offsets)
            if not (_open_patterns or _unmasked_patterns):
                self._marker_path.unlink(missing_ok=True)
        except OSError as error:
            _unmasked_patterns.update(self._patterns)
            log.warning("%s or its marker was not updated: %s", self._offsets_path, error)

    def _try_mask_log(self, pattern: str, offsets: dict[str, int], *, include_history: bool) -> bool:
        """Return whether all of the log is masked, and update its entry in `offsets`."""
        try:
            if not (path := find_log(pattern)):
                del offsets[pattern]
                return True
            if path.stat().st_size == offsets[pattern]:
                return True
            if _is_in_use(path):
                return False
            get_redactor().refresh(include_history=include_history)
            mask_file = mask_rollout if path.name.startswith(ROLLOUT_PREFIX) else mask_log
            offsets[pattern] = mask_file(path, offsets[pattern])
        except (OSError, YakError) as error:
            log.warning("The log %s was not masked: %s", pattern, error)
            return False
        if pattern in self._trimmed_patterns:
            try:
                offsets[pattern] = trim_event_log(path)
            except OSError as error:
                log.warning("The log %s was not trimmed: %s", pattern, error)
        return True

    def _write_offsets(self, offsets: dict[str, int]) -> None:
        write_file_atomically(self._offsets_path, json.encode(offsets), sync=False)


def is_log_open(pattern: str) -> bool:
    """Return whether a runtime of this actor may write the log `pattern`."""
    return pattern in _open_patterns


def mask_log(path: Path, offset: int) -> int:
    """Mask the lines of `path` from `offset` on, atomically, and return its new size. Raise `OSError` on failure.

    A line without a secret keeps its bytes, and a file without one is not written.
    """
    with path.open("rb") as source:
        if offset > path.stat().st_size:  # the runtime has truncated it
            offset = 0
        source.seek(offset)
        for line in source:
            if _mask_line(line) != line:
                return _rewrite_log(path, source, offset)
            offset += len(line)
    return offset


def _rewrite_log(path: Path, source: BinaryIO, offset: int) -> int:
    require_free_space(path.parent, path.stat().st_size)
    temporary_path = path.with_name(f".{path.name}.masked")
    try:
        with open(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as target:
            source.seek(0)
            shutil.copyfileobj(source, target)
            source.seek(offset)
            target.seek(offset)
            target.writelines(map(_mask_line, source))
            byte_count = target.truncate()
            sync_descriptor(target.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    return byte_count


def _mask_line(line: bytes) -> bytes:
    try:
        event = json.decode(line)
        masked_event = redact_document(event, _OPAQUE_KEY_PREFIXES)
    except DecodeError, UnicodeDecodeError, RecursionError:  # truncated, deeply nested, or with a lone surrogate
        return os.fsencode(get_redactor().redact_known_values(os.fsdecode(line)))
    return line if masked_event == event else json.encode(masked_event) + b"\n"


def _is_in_use(path: Path) -> bool:
    """Return whether another Copilot program has the session open, and would go on writing to a replaced file."""
    for lock_path in path.parent.glob("inuse.*.lock"):
        try:
            process = psutil.Process(int(lock_path.name.split(".")[1]))
            if process.status() != psutil.STATUS_ZOMBIE:
                return True
        except ValueError, psutil.Error:
            continue
    return False
