"""The evidence that a task's tool calls wrote a path."""

import os
from collections.abc import Iterable
from enum import Enum

from msgspec import Struct

from yak.actors.changes.file_listing import iter_parents
from yak.actors.redaction.redactor import get_redactor

UNLIMITED = 1 << 30
"""The write count of a path that a program may write any number of times, such as its redirected output."""
MAX_CODE_BYTES = 64_000


class Phase(Enum):
    """When, in the run of a command, one of its steps writes."""

    START = "start"
    END = "end"
    ANY = "any"


class FormatterRun(Struct):
    """One call of a formatter."""

    paths: list[bytes]
    """The files and directories among its operands. The empty path is the root."""
    extensions: list[bytes]
    is_fixer: bool = False
    """It also rewrites expressions and imports, as `eslint --fix` does."""
    phases: set[Phase] = set()
    """`START` if no slow step precedes it, and `END` if none follows it."""

    def covers_path(self, path: bytes) -> bool:
        """Return whether the formatter rewrites `path`."""
        if path in self.paths:
            return True
        if not path.endswith(tuple(self.extensions)):
            return False
        return any(parent in self.paths for parent in (b"", *iter_parents(path)))


class Evidence(Struct):
    """What the tool calls of one write interval are known to write. Paths are relative to the working directory."""

    paths: dict[bytes, int] = {}
    """Each named path, with the number of steps that write it."""
    directories: set[bytes] = set()
    """Directories whose whole content is written."""
    file_names: set[str] = set()
    """Lock files and manifests, in any directory."""
    moved_paths: set[bytes] = set()
    """The sources and destinations of moves. They are tracked even if they are ignored."""
    formatters: list[FormatterRun] = []
    git_verbs: set[str] = set()
    """The Git subcommands that may move HEAD or the stash, as the reflog names them."""
    has_slow_step: bool = False
    """A step other than a formatter may run for long, as tests do."""
    is_complete: bool = True
    """No step writes anything but the named paths."""
    preserves_times: bool = False
    """A step may create files with an old modification time."""
    path_phases: dict[bytes, set[Phase]] = {}
    """When each of `paths`, and each file of a copied or moved directory, is written. The default is `Phase.ANY`."""
    directory_phases: dict[bytes, set[Phase]] = {}
    """When the content of each of `directories` is written. The default is `Phase.ANY`."""
    start_paths: set[bytes] = set()
    """The paths that unconditional steps write before the first slow step. The first such write dates the start."""
    writes_unnamed_at_start: bool = False
    """A file utility with unknown operands runs before the first slow step."""
    runs_unknown_writer: bool = False
    """A step is neither a check nor a known program, so it may write any path at any time."""
    has_unnamed_writes: bool = False
    """A step is expected to write paths that it does not name. Tests and code without a write call are not."""
    code: bytes | None = b""
    """The redacted text of the commands and of their scripts. None if it is unknown, or above `MAX_CODE_BYTES`."""
    writes_unknown_text: bool = False
    """A step may write text that is not in `code`, as a generator does."""
    removes_lines: bool = False
    """A step other than a formatter may delete a line or a file. A plain substitution of `sed` and tests do not."""
    removes_any_line: bool = False
    """A file utility may delete lines that `code` does not select by their text, as `sed 1d` does."""
    updates_snapshots: bool = False
    """A step rewrites the tests' snapshots, as `jest -u` does."""
    globbed_paths: set[bytes] = set()
    """Those of `paths` that `sed` or `perl` gets through a glob. `code` must explain their changes too."""
    edited_paths: set[bytes] = set()
    """Those of `paths` that a file tool writes. `code` lacks its text, so it need not explain their changes."""

    def add_unnamed_writes(self) -> None:
        """Record a step that is expected to write paths that it does not name."""
        self.is_complete = False
        self.has_unnamed_writes = True

    def add_code(self, text: str) -> None:
        """Record the `text` of a command, a script or a tool's arguments. It is redacted, since it is stored."""
        is_too_long = len(text) > MAX_CODE_BYTES
        self._append_code(None if is_too_long else get_redactor().redact(text).encode(errors="replace") + b"\n")

    def add_path(self, path: bytes, write_count: int = 1, phases: Iterable[Phase] = (Phase.ANY,)) -> None:
        """Record `write_count` more writes of `path`, in `phases`."""
        self.paths[path] = self.paths.get(path, 0) + write_count
        self.path_phases.setdefault(path, set()).update(phases)

    def merge(self, other: Evidence, *, is_concurrent: bool) -> None:
        """Add the evidence of another tool call.

        `is_concurrent` is true if the interval already has a command. Then the start of the new command and the end
        of the earlier one are unknown, so their writes count at any time.
        """
        for path, write_count in other.paths.items():
            self.add_path(path, write_count, other.path_phases.get(path, [Phase.ANY]))
        _merge_phases(self.path_phases, other.path_phases, is_concurrent=is_concurrent)
        _merge_phases(self.directory_phases, other.directory_phases, is_concurrent=is_concurrent)
        self.directories |= other.directories
        self.file_names |= other.file_names
        self.moved_paths |= other.moved_paths
        self.formatters += other.formatters
        self.git_verbs |= other.git_verbs
        self.globbed_paths |= other.globbed_paths
        self.start_paths |= other.start_paths
        self.has_slow_step |= other.has_slow_step
        self.is_complete &= other.is_complete
        self.preserves_times |= other.preserves_times
        self.writes_unnamed_at_start |= other.writes_unnamed_at_start
        self.runs_unknown_writer |= other.runs_unknown_writer
        self.has_unnamed_writes |= other.has_unnamed_writes
        self.writes_unknown_text |= other.writes_unknown_text
        self.removes_lines |= other.removes_lines
        self.removes_any_line |= other.removes_any_line
        self.updates_snapshots |= other.updates_snapshots
        self._append_code(other.code)

    def discard_start_writes(self) -> None:
        """Make this the evidence for the rest of a command that started in an earlier interval."""
        for path, phases in list(self.path_phases.items()):
            phases.discard(Phase.START)
            if not phases:
                del self.path_phases[path]
                self.paths.pop(path, None)
        for phases in (*self.directory_phases.values(), *(formatter.phases for formatter in self.formatters)):
            phases.discard(Phase.START)
        self.start_paths = set()
        self.writes_unnamed_at_start = False
        self.is_complete = True  # so that a short interval is not taken for a quick command

    def discard_unnamed_writes(self) -> None:
        """Stop explaining changes to paths that no step names, because a person is likely to be editing."""
        self.formatters = []
        self.runs_unknown_writer = False
        self.updates_snapshots = False

    def get_phases(self, path: bytes) -> set[Phase]:
        """Return when the tool calls write `path`. The set is empty if none names it."""
        phases = set(self.path_phases.get(path, ()))
        if (path in self.paths and not phases) or os.fsdecode(os.path.basename(path)) in self.file_names:
            phases.add(Phase.ANY)
        for directory in self.directories.intersection(iter_parents(path)):
            phases.update(self.directory_phases.get(directory, [Phase.ANY]))
        return phases

    def names_path(self, path: bytes) -> bool:
        """Return whether a tool call names `path`, or is a package manager that writes it."""
        return bool(self.get_phases(path))

    def list_formatters(self, path: bytes) -> list[FormatterRun]:
        """Return the formatter calls that rewrite `path`."""
        return [formatter for formatter in self.formatters if formatter.covers_path(path)]

    def _append_code(self, code: bytes | None) -> None:
        if self.code is None or code is None or len(self.code) + len(code) > MAX_CODE_BYTES:
            self.code = None
        else:
            self.code += code


def _merge_phases(target: dict[bytes, set[Phase]], source: dict[bytes, set[Phase]], *, is_concurrent: bool) -> None:
    for path, phases in source.items():
        target.setdefault(path, set()).update(phases)
    if is_concurrent:
        for path, phases in target.items():
            if Phase.END in phases or path in source:
                phases.add(Phase.ANY)
