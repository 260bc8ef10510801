"""Finds why access to a path needs approval."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from yak.actors.policy.findings import Finding, format_path_rule
from yak.actors.policy.paths.created_files import (
    CLAIMS_FILE,
    CreatedFiles,
    find_temporary_entry,
    list_temporary_directories,
)
from yak.actors.redaction.credentials import is_credential
lazy from yak.actors.policy.paths.data_loss import DataLossDetector
lazy from yak.actors.policy.paths.dependency_paths import is_dependency_path

_DEVICES = re.compile(r"/dev/(?:null|zero|u?random|stdin|stdout|stderr|fd/\d+)")
_RUNTIME_CONFIG_FILES = re.compile(
    r"(?:^|/)(?:\.mcp\.json|\.(?:github|vscode)/(?:mcp|lsp)\.json|\.claude/settings[^/]*"
    r"|\.claude\.json|\.claude/(?:hooks|plugins|workflows)(?:/.*)?|\.(?:claude-plugin|codex)(?:/.*)?"
    r"|\.github/(?:hooks|extensions|copilot)(?:/.*)?)$"
)
_POLICY_FILES = ("policy_rules.json", CLAIMS_FILE)
"""No rule allows a write to these, since it would allow anything else."""
_STATE_DIRECTORY_ENTRIES = ("agents", "token")
_SOCKET_DIRECTORY = re.compile(r"yakd-\d+-")
_CREDENTIAL_REASON = "A path names a credential file."


class PathChecker:
    """Checks the absolute paths of one tool call in the workspace `root`, which has no symlinks."""

    def __init__(self, root: Path, created_files: CreatedFiles) -> None:
        self.root = root
        self.created_files = created_files

    @cached_property
    def data_loss(self) -> DataLossDetector:
        """The detector for the call's writes."""
        return DataLossDetector(self.root, self.created_files)

    def check_access(self, path: Path, *, is_write: bool, opens_file: bool = True) -> Iterator[Finding]:
        """Yield the finding on access to `path`, if any. `opens_file` is false if only names and sizes are read."""
        if reason := self._find_access_reason(path, is_write=is_write, opens_file=opens_file):
            is_policy_file = is_write and self._is_host_state(Path(os.path.realpath(path)))
            yield Finding(reason, None if is_policy_file else format_path_rule(path, self.root, is_write=is_write))

    def check_file_write(self, path: Path, content: str = "") -> Iterator[Finding]:
        """Yield the finding on a file tool or a redirection that writes `content` to `path`, if any."""
        if findings := list(self.check_access(path, is_write=True)):
            yield from findings
        elif reason := self.data_loss.find_overwrite_reason([path]):
            yield Finding(reason, format_path_rule(path, self.root, is_write=True))
        elif self.is_scratch_path(path):
            self.claim_mentioned_paths(content)
        else:
            self.claim_workspace_path(path)

    def is_scratch_path(self, path: Path) -> bool:
        """Return whether `path` is outside the workspace, in a temporary entry that is the agent's or is absent."""
        path = Path(os.path.realpath(path))
        entry = find_temporary_entry(path)
        if entry is None or _SOCKET_DIRECTORY.match(entry.name) or self.root.is_relative_to(entry):
            return False
        return not os.path.lexists(entry) or self.created_files.contains(entry)

    def claim_workspace_path(self, path: Path) -> None:
        """Claim the file `path` if it is the agent's, or else the first of its components that does not exist."""
        path = Path(os.path.realpath(path))
        if not path.is_relative_to(self.root):
            return
        if not os.path.lexists(path):
            while not os.path.lexists(path.parent):
                path = path.parent
            self.created_files.claim_path(path)
        elif not os.path.isdir(path) and self.created_files.contains(path):
            self.created_files.claim_path(path)

    def claim_mentioned_paths(self, text: str) -> None:
        """Claim the absent temporary entries that `text` mentions, which a program with that source may create."""
        directories = {"/tmp", *map(str, list_temporary_directories())}
        for mention in set(re.findall(rf"(?<![\w./])(?:{'|'.join(map(re.escape, directories))})/[\w./-]+", text)):
            if self.is_scratch_path(Path(mention)):
                self._claim_temporary_entry(Path(os.path.realpath(mention)), is_write=True)

    def _is_host_state(self, path: Path) -> bool:
        """Return whether `path` is in a host's state directory, and not in this workspace, which may be a worktree."""
        return path.name in _POLICY_FILES or (not path.is_relative_to(self.root) and is_in_state_directory(path))

    def _claim_temporary_entry(self, path: Path, *, is_write: bool) -> None:
        entry = find_temporary_entry(path)
        if entry and (is_write or os.path.lexists(entry)):
            self.created_files.claim_path(entry)

    def _find_access_reason(self, path: Path, *, is_write: bool, opens_file: bool) -> str | None:
        if _DEVICES.fullmatch(str(path)):
            return None
        resolved_path = Path(os.path.realpath(path))
        resolved_name = _get_relative_name(resolved_path, self.root)
        if resolved_name is None:
            if self.is_scratch_path(resolved_path):
                self._claim_temporary_entry(resolved_path, is_write=is_write)
                return None
            if is_write or not is_dependency_path(resolved_path):
                return "A path is outside the workspace."
            return _CREDENTIAL_REASON if opens_file and is_credential(str(resolved_path)) else None
        for name in (resolved_name, _get_relative_name(Path(os.path.normpath(path)), self.root) or resolved_name):
            if opens_file and is_credential(name) and not (path / "pyvenv.cfg").exists():
                return _CREDENTIAL_REASON
            if opens_file and ".git" in name.casefold().split("/"):
                return "A path is inside .git."
            if is_write and _RUNTIME_CONFIG_FILES.search(name.casefold()):
                return "The file tells the agent's runtime which programs to start."
        return None


def is_in_state_directory(path: Path) -> bool:
    """Return whether `path` is in a host's state directory, as a task's worktree is. Blocks."""
    return any(
        all(os.path.exists(directory / name) for name in _STATE_DIRECTORY_ENTRIES)
        for directory in (path, *path.parents)
    )


def is_directory_write_rule(rule: str, root: Path) -> bool:
    """Return whether `rule` is `write DIRECTORY`, which would allow moving it or copying any file into it. Blocks."""
    return rule.startswith("write ") and os.path.isdir(root / rule.removeprefix("write "))


def _get_relative_name(path: Path, root: Path) -> str | None:
    """Return `path` relative to `root`, which it may spell in another letter case, or None if it is outside."""
    prefix = Path(*path.parts[: len(root.parts)])
    if prefix != root:
        is_respelled_root = str(prefix).casefold() == str(root).casefold() and prefix.exists() and prefix.samefile(root)
        if not is_respelled_root:
            return None
    return path.relative_to(prefix).as_posix()
