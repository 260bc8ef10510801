"""Collects the paths that a command's steps write, and dates each write by its position among the slow steps."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from yak.actors.changes.authorship.evidence import UNLIMITED, Evidence, Phase
from yak.actors.changes.file_listing import walk_source_files
from yak.actors.policy.arguments import UNKNOWN
from yak.actors.policy.shell_steps import ControlFlow

MAX_PATH_COUNT = 20_000
MAX_LISTED_FILE_COUNT = 5000
"""The maximum number of files that are listed for all the directories that one command copies or moves."""


class _Extent(Enum):
    """What a claim covers."""

    PATH = auto()
    LISTED_FILE = auto()
    """A file of a copied or moved directory, at its destination."""
    DIRECTORY = auto()
    UNLISTED_FILES = auto()
    """The content of a destination directory, if the source's files cannot all be listed."""


class _Claim(NamedTuple):
    path: bytes
    extent: _Extent
    earlier_slow_step_count: int
    is_instant: bool
    is_conditional: bool


class ClaimCollector:
    """Builds the `Evidence` of one command that runs in `root`, step by step."""

    def __init__(self, root: Path) -> None:
        self.evidence = Evidence()
        self.control_flow = ControlFlow.SEQUENTIAL
        """That of the current step."""
        self.has_loop = False
        """A script has a loop, so the number of writes to a path is unknown."""
        self.slow_step_count = 0
        self._root = os.path.realpath(root)
        self._encoded_root = os.fsencode(self._root) + b"/"
        self._claims: list[_Claim] = []
        self._listed_file_count = 0

    def add_slow_step(self) -> None:
        """Record a step that may run for long, as tests do."""
        self.evidence.has_slow_step = True
        for formatter in self.evidence.formatters:
            formatter.phases.discard(Phase.END)
        self.slow_step_count += 1

    def add_path(self, word: str, directory: Path, *, is_streamed: bool = False, recursive: bool = False) -> None:
        """Record that `word` is written: once and at once, or with `is_streamed` for as long as its step runs.

        A directory that does not exist yet stands for all that appears in it.
        """
        for path in self.resolve_word(word, directory):
            self._add_named_path(path, is_streamed=is_streamed)
            if recursive or not os.path.lexists(self._encoded_root + path):
                self._add_claim(path, _Extent.DIRECTORY, is_streamed=is_streamed)

    def add_copy(self, source: str, target: str, directory: Path) -> None:
        """Record that the file or directory `source` is copied or moved to `target`."""
        source_paths = self.resolve_word(source, directory)
        suffixes = [suffix for path in source_paths for suffix in self._list_suffixes(path)]
        is_listed = (
            not self.slow_step_count
            and self._listed_file_count < MAX_LISTED_FILE_COUNT
            and any(os.path.lexists(self._encoded_root + path) for path in source_paths)
        )
        for path in self.resolve_word(target, directory):
            self._add_named_path(path, is_streamed=False)
            for suffix in suffixes:
                self._add_claim(os.path.join(path, suffix), _Extent.LISTED_FILE, is_streamed=False)
            if not is_listed:
                self._add_claim(path, _Extent.UNLISTED_FILES, is_streamed=False)

    def resolve_word(self, word: str, directory: Path) -> list[bytes]:
        """Return the paths under the root that `word` stands for: each match, and the target of each symlink."""
        if UNKNOWN in word or UNKNOWN in str(directory) or len(self.evidence.paths) > MAX_PATH_COUNT:
            self.evidence.add_unnamed_writes()
            return []
        if glob.has_magic(word):  # an earlier step may create further matches
            self.evidence.add_unnamed_writes()
        paths: dict[bytes, None] = {}
        with suppress(OSError, ValueError):
            for match in expand_glob(word, directory):
                parent, name = os.path.split(os.path.normpath(directory / match))
                link = os.path.join(os.path.realpath(parent), name)
                for path in link, os.path.realpath(link):
                    if f"{path}/".startswith(f"{self._root}/"):
                        paths[os.fsencode(path[len(self._root) + 1 :])] = None
        return list(paths)

    def build_evidence(self) -> Evidence:
        """Return the evidence, with the phases of its paths. Call it once, after the last step."""
        for claim in self._claims:
            phases = self._get_phases(claim)
            if claim.extent in (_Extent.DIRECTORY, _Extent.UNLISTED_FILES):
                self.evidence.directories.add(claim.path)
                self.evidence.directory_phases.setdefault(claim.path, set()).update(phases)
            else:
                self.evidence.path_phases.setdefault(claim.path, set()).update(phases)
            if claim.extent is _Extent.PATH and phases == {Phase.START} and not claim.is_conditional:
                self.evidence.start_paths.add(claim.path)
        return self.evidence

    def _get_phases(self, claim: _Claim) -> set[Phase]:
        phases = set()
        if claim.is_instant and claim.earlier_slow_step_count == 0:
            phases.add(Phase.START)
        if claim.is_instant and claim.earlier_slow_step_count == self.slow_step_count:
            phases.add(Phase.END)
        if claim.is_conditional:
            return phases or {Phase.START, Phase.END}
        if self.slow_step_count == 0:
            return {Phase.ANY}
        if claim.extent is _Extent.UNLISTED_FILES:
            return phases or {Phase.START, Phase.END}
        if claim.extent is _Extent.DIRECTORY and self.evidence.runs_unknown_writer:
            return {Phase.ANY}  # as in `mkdir out && generate`
        return phases or {Phase.ANY}

    def _add_named_path(self, path: bytes, *, is_streamed: bool) -> None:
        write_count = UNLIMITED if is_streamed or self.has_loop else 1
        self.evidence.add_path(path, write_count, phases=())
        self._add_claim(path, _Extent.PATH, is_streamed=is_streamed)

    def _add_claim(self, path: bytes, extent: _Extent, *, is_streamed: bool) -> None:
        claim = _Claim(
            path=path,
            extent=extent,
            earlier_slow_step_count=self.slow_step_count,
            is_instant=not is_streamed and ControlFlow.REPEATED not in self.control_flow,
            is_conditional=ControlFlow.CONDITIONAL in self.control_flow,
        )
        self._claims.append(claim)

    def _list_suffixes(self, source: bytes) -> list[bytes]:
        """Return the files under `source`, relative to it: those on disk, and those that earlier steps write."""
        prefix = source + b"/"
        if not os.path.isdir(self._encoded_root + source) and os.path.lexists(self._encoded_root + source):
            return []

        def iter_files() -> Iterator[bytes]:
            yield from walk_source_files(self._encoded_root, source)
            yield from (claim.path for claim in self._claims)

        files = (path for path in iter_files() if path.startswith(prefix))
        remaining_count = MAX_LISTED_FILE_COUNT - self._listed_file_count
        suffixes = [path.removeprefix(prefix) for path in islice(files, remaining_count)]
        self._listed_file_count += len(suffixes)
        return suffixes


def expand_glob(word: str, directory: Path) -> list[str]:
    """Return the matches of `word` in `directory`, or `word` itself if it has none, as a shell does."""
    if not glob.has_magic(word) or ".." in word.split("/"):
        return [word]
    return list(islice(glob.iglob(word, root_dir=directory), MAX_PATH_COUNT)) or [word]
