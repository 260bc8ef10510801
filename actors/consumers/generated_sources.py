"""Detects that a check used ignored source files of a library, which may stem from another version. Methods block."""

import os
import re
from pathlib import Path

from yak.actors.changes.file_listing import list_directory, walk_source_files
from yak.actors.checks.baselines.selection import format_names
from yak.actors.consumers.file_access import is_file_read, mark_file_unread

_SOURCE_SUFFIXES = (".py", ".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx", ".go", ".rs")
_VERSION_NAME = re.compile(r"(?<![a-z])version(?![a-z])")


class GeneratedSources:
    """The ignored source files in the library's copy `root`, except those that only state its version."""

    def __init__(self, root: Path) -> None:
        self._root = root
        files = [
            root / os.fsdecode(path)
            for ignored_path in list_directory(root, with_ignored=True).ignored
            for path in walk_source_files(os.fsencode(root) + b"/", ignored_path)
        ]
        self._modification_times = {
            file: file.stat().st_mtime_ns
            for file in files
            if file.suffix in _SOURCE_SUFFIXES and not _VERSION_NAME.search(file.stem) and not file.is_symlink()
        }

    def mark_unread(self) -> None:
        """Forget the reads so far, such as those of the library's build."""
        for file in self._list_stale_files():
            mark_file_unread(file)

    def describe_stale_reads(self) -> str:
        """Return a sentence with the files that were read since `mark_unread` and not regenerated; empty if none."""
        return self._describe_files(list(filter(is_file_read, self._list_stale_files())))

    def explain_failure(self, output: str) -> str:
        """Return a sentence with the files that were not regenerated and that `output` names; empty if none."""
        return self._describe_files(
            [
                file
                for file in self._list_stale_files()
                if f"{file.parent.name}/{file.name}" in output or f"{file.parent.name}.{file.stem}'" in output
            ]
        )

    def _describe_files(self, files: list[Path]) -> str:
        if not files:
            return ""
        names = sorted(str(file.relative_to(self._root)) for file in files)
        return f"A check used ignored files of the library, which were not regenerated: {format_names(names)}."

    def _list_stale_files(self) -> list[Path]:
        return [
            file
            for file, mtime_ns in self._modification_times.items()
            if file.exists() and file.stat().st_mtime_ns == mtime_ns
        ]
