"""Decides whether a repository needs anything that only an actor's worktree or commit provides."""

import os
import re
from pathlib import Path

from yak.wire.system.git_settings import GitSetting, parse_settings_listing, read_settings_listing

_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "post-index-change", "reference-transaction")
_UNSUPPORTED_KEY = re.compile(
    r"hook\..*|core\.(?:hookspath|sparsecheckout|splitindex|ignorestat|worktree)|.*\.promisor"
)
_UNSUPPORTED_LOCAL_KEY = re.compile(r"(?:extensions|filter|lfs|gpg)\..*|core\.fsmonitor")
"""Besides the repository's format, these may name a program that the repository chose."""
_UNSUPPORTED_FILES = (".gitmodules", ".worktreeinclude")


def read_workspace_settings(workspace: Path, listing: bytes | None = None) -> list[GitSetting]:
    """Return the Git settings of `workspace` without those of `run_git`, from `listing` if it is given. Blocks."""
    settings = parse_settings_listing(listing or read_settings_listing(workspace))
    return [(scope, key, value) for scope, key, value in settings if scope != "command"]


def needs_actor(workspace: Path, settings: list[GitSetting]) -> bool:
    """Return whether `workspace`, which has the Git `settings`, is anything but a plain clone without commit hooks."""
    local_keys = [key for scope, key, _ in settings if scope == "local"]
    return (
        not (local_keys and (workspace / ".git").is_dir())
        or any(map(_UNSUPPORTED_LOCAL_KEY.fullmatch, local_keys))
        or any(_UNSUPPORTED_KEY.fullmatch(key) for _, key, _ in settings)
        or any(os.path.lexists(f"{workspace}/.git/hooks/{name}") for name in _HOOKS)
        or has_unsupported_files(workspace)
    )


def has_unsupported_files(tree: Path) -> bool:
    """Return whether `tree` has submodules, or asks for ignored files in its worktrees."""
    return any(os.path.lexists(tree / name) for name in _UNSUPPORTED_FILES)
