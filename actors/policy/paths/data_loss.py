"""Finds the files in the workspace that a write would destroy, and that neither undo nor a build can restore."""

import os
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from yak.actors.policy.paths.created_files import CreatedFiles
from yak.actors.policy.paths.regenerable import is_regenerable
from yak.wire.system.git import run_git

MAX_ENTRY_COUNT = 100_000
"""The most directory entries that are listed for one tool call."""
_MAX_UNDO_FILE_BYTES = 32 * 2**20
_PLACEHOLDER_FILES = (".gitkeep", ".keep", ".gitignore")
_GIT_TIMEOUT_SECONDS = 10


class DataLossDetector:
    """Classifies paths in the workspace `root`, and skips any others. Methods raise `OSError` if they cannot."""

    def __init__(self, root: Path, created_files: CreatedFiles) -> None:
        self._root = root
        self._created_files = created_files
        self._entry_count = 0

    def find_overwrite_reason(self, paths: Iterable[Path]) -> str | None:
        """Return why deleting or overwriting the files at or below `paths` needs approval, or None."""
        files = [file for path in self._resolve_paths(paths) for file in self._iter_user_files(path)]
        if file := next(self._iter_ignored_files(files), None):
            return f"Git ignores {self._format_path(file)}, so it can't be restored from the repository."
        if file := next((file for file in files if file.lstat().st_size > _MAX_UNDO_FILE_BYTES), None):
            return f"{self._format_path(file)} is too large for undo."
        return None

    def is_disposable(self, paths: Iterable[Path]) -> bool:
        """Return whether all that is at or below `paths` is untracked, and is regenerable or the agent's own."""
        paths = self._resolve_paths(paths)
        if self._root in paths or any(next(self._iter_user_files(path), None) for path in paths):
            return False
        return not self.has_tracked_file(paths)

    def has_tracked_file(self, paths: Iterable[Path]) -> bool:
        """Return whether Git tracks a file at or below one of `paths`, other than a placeholder such as .gitkeep."""
        for repository, names in self._group_by_repository(self._resolve_paths(paths)).items():
            for start in range(0, len(names), 1000):
                pathspecs = (f":(literal){name}" for name in names[start : start + 1000])
                tracked_names = _query_git(repository, "ls-files", "-z", "--", *pathspecs)
                if any(os.path.basename(name) not in _PLACEHOLDER_FILES for name in tracked_names):
                    return True
        return False

    def iter_entries(self, path: Path, is_leaf: Callable[[Path], bool]) -> Iterator[Path]:
        """Yield `path` and what is below it, without following symlinks or entering a directory that `is_leaf`."""
        pending_paths = [path]
        while pending_paths:
            path = pending_paths.pop()
            yield path
            if os.path.isdir(path) and not path.is_symlink() and not is_leaf(path):
                children = list(path.iterdir())
                self._entry_count += len(children)
                if self._entry_count > MAX_ENTRY_COUNT:
                    raise OSError(f"The call covers more than {MAX_ENTRY_COUNT} directory entries.")
                pending_paths += children

    def _resolve_paths(self, paths: Iterable[Path]) -> list[Path]:
        """Return those of `paths` that exist in the workspace, without symlinks."""
        resolved_paths = dict.fromkeys(Path(os.path.realpath(path)) for path in paths)
        return [path for path in resolved_paths if path.is_relative_to(self._root) and os.path.lexists(path)]

    def _iter_user_files(self, path: Path) -> Iterator[Path]:
        """Yield the files at or below `path` that are neither regenerable nor the agent's own."""
        if is_regenerable(path, self._root):
            return
        for entry in self.iter_entries(path, lambda entry: entry != path and is_regenerable(entry, entry.parent)):
            is_file = entry.is_symlink() or not os.path.isdir(entry)
            if is_file and not is_regenerable(entry, entry.parent) and not self._created_files.contains(entry):
                yield entry

    def _iter_ignored_files(self, files: list[Path]) -> Iterator[Path]:
        for repository, names in self._group_by_repository(files).items():
            if repository in self._root.parents and _query_git(self._root, "check-ignore", "."):
                continue  # undo treats a workspace that is ignored as a whole as one outside Git
            query = os.fsencode("".join(f"./{name}\0" for name in names))
            yield from (
                repository / name for name in _query_git(repository, "check-ignore", "-z", "--stdin", stdin=query)
            )

    def _group_by_repository(self, paths: list[Path]) -> dict[Path, list[str]]:
        """Return `paths` relative to the innermost repository above each. Those outside Git are omitted."""
        repositories = {directory: find_repository(directory) for directory in {path.parent for path in paths}}
        names = defaultdict(list)
        for path in paths:
            if repository := repositories[path.parent]:
                names[repository].append(str(path.relative_to(repository)))
        return names

    def _format_path(self, path: Path) -> str:
        return repr(str(path.relative_to(self._root)))


def find_repository(directory: Path) -> Path | None:
    """Return the top level of the working tree that holds `directory`, without starting Git."""
    for candidate in (directory, *directory.parents):
        if os.path.isfile(candidate / ".git") or os.path.exists(candidate / ".git/HEAD"):
            return candidate
    return None


def _query_git(directory: Path, *arguments: str, stdin: bytes = b"") -> list[str]:
    """Return the NUL-separated output of Git. The exit code 1 means that nothing matched."""
    try:
        completed_process = run_git(directory, *arguments, stdin=stdin, timeout=_GIT_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise TimeoutError(f"git {arguments[0]} timed out in {directory}.") from error
    if completed_process.returncode not in (0, 1):
        raise OSError(f"git {arguments[0]} exited with {completed_process.returncode} in {directory}.")
    return [name for name in os.fsdecode(completed_process.stdout).split("\0") if name]
