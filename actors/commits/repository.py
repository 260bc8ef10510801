"""Reads and writes the objects and indexes of the user's repository, with its filters and settings."""

import os
import subprocess
from collections.abc import Collection, Mapping
from itertools import count
from pathlib import Path
from typing import NamedTuple

from yak.wire.errors import ErrorCode, YakError
from yak.wire.system.git import build_no_hook_options
from yak.wire.system.user_git import run_user_git
from yak.wire.text import strip_control_characters, truncate_middle

_MAX_OUTPUT_LENGTH = 4000
_PRIVATE_INDEX_SETTINGS = ("core.splitIndex", "core.sparseCheckout", "core.fsmonitor", "core.ignoreStat")
_PRIVATE_INDEX_OPTIONS = tuple(word for setting in _PRIVATE_INDEX_SETTINGS for word in ("-c", f"{setting}=false"))


class TreeEntry(NamedTuple):
    """A file, symlink or submodule in a tree or an index."""

    mode: str
    object_id: str

    @property
    def is_regular_file(self) -> bool:
        """Whether it is neither a symlink nor a submodule."""
        return self.mode.startswith("100")


type Entries = dict[bytes, TreeEntry | None]
"""By path from the top level. None stands for no file."""


class UserRepository:
    """The repository that contains `workspace`. Git runs with the environment `env`.

    Methods block, and raise `YakError` if Git fails. The caller deletes `temporary_directory`.
    """

    def __init__(
        self, workspace: Path, env: Mapping[str, str], temporary_directory: Path, *, runs_hooks: bool = True
    ) -> None:
        options = ("--show-toplevel", "--git-dir", "--git-common-dir", "--git-path", "index", "--git-path", "hooks")
        process = run_user_git(workspace, "rev-parse", "--path-format=absolute", *options, env=env)
        if process.returncode:
            raise YakError(ErrorCode.MISCONFIGURED, f"Git cannot commit in {workspace}: {format_output(process)}")
        paths = [Path(os.fsdecode(line)) for line in process.stdout.splitlines()]
        self.root, self.git_directory, self.common_directory, self.index, self.hooks_directory = paths
        self.env = env
        self.runs_hooks = runs_hooks
        self._hook_options = [] if runs_hooks else build_no_hook_options(self.root)
        self._temporary_directory = temporary_directory
        self._counter = count()

    def allocate_path(self) -> Path:
        """Return an unused path in the temporary directory."""
        return self._temporary_directory / str(next(self._counter))

    def run_git(
        self, *arguments: str, index: Path | None = None, work_tree: Path | None = None, stdin: bytes = b""
    ) -> bytes:
        """Return the stdout of Git, run with a private `index` and another `work_tree` if they are given."""
        env = {**self.env, "LANGUAGE": "en"}
        if index:
            env["GIT_INDEX_FILE"] = str(index)
        if work_tree:
            env |= {"GIT_DIR": str(self.git_directory), "GIT_WORK_TREE": str(work_tree)}
        options = (*self._hook_options, *(_PRIVATE_INDEX_OPTIONS if index else ()))
        process = run_user_git(work_tree or self.root, *options, *arguments, env=env, stdin=stdin)
        # If a filter that is not `required` fails, Git succeeds with the unfiltered content.
        if process.returncode or b"error: external filter" in process.stderr:
            raise YakError(ErrorCode.WORK_FAILED, f"git {arguments[0]} failed: {format_output(process)}")
        return process.stdout

    def query_git(self, *arguments: str, index: Path | None = None, stdin: bytes = b"") -> str:
        """Return the stdout of `run_git` as stripped text."""
        return self.run_git(*arguments, index=index, stdin=stdin).decode(errors="replace").strip()

    def create_index(self, commit: str) -> Path:
        """Return a private index with the tree of `commit`, or an empty one if `commit` is empty."""
        index = self.allocate_path()
        self.run_git("read-tree", commit or "--empty", index=index)
        return index

    def read_index(self, index: Path | None = None) -> Entries:
        """Return the entries of `index`, or of the user's. Raise `YakError` if it has an unmerged path."""
        entries: Entries = {}
        for line in self.run_git("ls-files", "--stage", "-z", index=index).split(b"\0")[:-1]:
            header, _, path = line.partition(b"\t")
            mode, object_id, stage = header.decode().split()
            if stage != "0":
                raise YakError(ErrorCode.CONFLICT, f"{os.fsdecode(path)!r} has a merge conflict. Resolve it first.")
            entries[path] = TreeEntry(mode, object_id)
        return entries

    def update_index(self, index: Path | None, entries: Entries) -> None:
        """Set `entries` in `index`, or in the user's. Deletions come first, so that a file can replace a directory."""
        if deleted_paths := [path for path, entry in entries.items() if not entry]:
            self.run_git(
                "update-index", "--force-remove", "-z", "--stdin", index=index, stdin=join_paths(deleted_paths)
            )
        lines = [b"%b\t%b" % (" ".join(entry).encode(), path) for path, entry in entries.items() if entry]
        if lines:
            self.run_git("update-index", "-z", "--index-info", index=index, stdin=join_paths(lines))

    def hash_files(self, directory: Path, paths: Collection[bytes], base_index: Path) -> Entries:
        """Store the files at `paths` in `directory` as `git add` would on top of `base_index`, and return them."""
        root = os.fsencode(directory) + b"/"
        files = [path for path in paths if os.path.islink(root + path) or os.path.isfile(root + path)]
        if not files:
            return dict.fromkeys(paths)
        index = base_index.copy(self.allocate_path())
        arguments = ("update-index", "--add", "--replace", "-z", "--stdin")
        self.run_git(*arguments, index=index, work_tree=directory, stdin=join_paths(files))
        entries = self.read_index(index)
        return dict.fromkeys(paths) | {path: entries.get(path) for path in files}

    def read_blob(self, entry: TreeEntry, *, smudge_as: bytes | None = None) -> bytes:
        """Return the content of `entry`; with `smudge_as`, as a checkout would write it to that path."""
        if smudge_as is None or not entry.is_regular_file:
            return self.run_git("cat-file", "blob", entry.object_id)
        return self.run_git("cat-file", "--filters", f"--path={os.fsdecode(smudge_as)}", entry.object_id)

    def write_blob(self, content: bytes, *, clean_as: bytes | None = None) -> str:
        """Store `content` and return its id; with `clean_as`, after the conversions that apply to that path."""
        option = "--no-filters" if clean_as is None else f"--path={os.fsdecode(clean_as)}"
        return self.query_git("hash-object", "-w", "--stdin", option, stdin=content)


def join_paths(paths: Collection[bytes]) -> bytes:
    """Return `paths` as the input of a Git command with `-z`."""
    return b"".join(path + b"\0" for path in paths)


def format_output(process: subprocess.CompletedProcess[bytes]) -> str:
    """Return the stderr of a Git command, which includes its hooks' output, for an error message."""
    text = strip_control_characters(process.stderr.decode(errors="replace")).strip()
    return truncate_middle(text, _MAX_OUTPUT_LENGTH)
