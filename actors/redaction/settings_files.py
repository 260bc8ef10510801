"""Extracts the secrets of settings files that Git ignores, such as `local_settings.py` or `config/database.yml`.

These are not credential files: most of their content is ordinary, and the same names are usually tracked.
"""

import logging
import os
import re
import subprocess
from pathlib import Path

from yak.actors.redaction.extraction import Secret, decode_text, extract_secrets
from yak.actors.redaction.heuristics import consists_of_words, is_credential_name
from yak.wire.system.git_listing import select_ignored_paths

log = logging.getLogger(__name__)

MAX_SETTINGS_BYTES = 64 << 10
"""The number of bytes that are read from the start of a settings file."""

_SOURCE_SUFFIX = r"\.(?:py|php|rb|exs|[cm]?[jt]s)"
_SETTINGS_FILE_NAME = re.compile(
    rf"""
    (?:.*[._-])?
    (?:config|(?:app)?settings|local|override|secrets?|private|env|dev|development|prod|production
      |application|database|compose|gradle|mcp|rclone|sentry|sftp|yarnrc)
    (?:[._-].*)?\.(?:json|ya?ml|toml|ini|cfg|conf|properties|xcconfig)
    | (?:(?:.*[_-])?config|(?:.*[._-])?(?:settings|local|secrets?|credentials))(?:[._-]local)?{_SOURCE_SUFFIX}
    """,
    re.VERBOSE,
)
_SOURCE_FILE = re.compile(f"{_SOURCE_SUFFIX}$")
_BUILD_OUTPUT_PATH = re.compile(r"(?:^|/)(?:_?build|dist|target|out|bin|obj|vendor)/")
"""An ignored file below such a directory is a copy of a tracked file, or part of a dependency."""
_CREDENTIAL_HINT = re.compile(r"pass|pw|secret|token|key|credential|salt|bearer|://[^\s/]*@", re.IGNORECASE)


def is_settings_file(relative_path: str) -> bool:
    """Return whether `relative_path`, in any letter case, names a file that often holds a user's own settings."""
    path = relative_path.casefold()
    return bool(_SETTINGS_FILE_NAME.fullmatch(path.rpartition("/")[2])) and not _BUILD_OUTPUT_PATH.search(path)


def extract_ignored_secrets(root: Path, contents: dict[str, bytes]) -> list[Secret]:
    """Return the secrets of the files that Git ignores, among `contents`, which is keyed by path below `root`.

    It starts no Git process unless a file mentions a credential. Blocks.
    """
    texts = {path: text for path, content in contents.items() if _CREDENTIAL_HINT.search(text := decode_text(content))}
    ignored_paths = _select_ignored_files(root, list(texts))
    return [secret for path in ignored_paths for secret in _extract_settings_secrets(path, texts[path])]


def _select_ignored_files(root: Path, paths: list[str]) -> list[str]:
    """Return those of `paths` that the repository or submodule that contains them ignores."""
    paths_by_repository: dict[Path, list[str]] = {}
    for path in paths:
        repository = next((parent for parent in Path(path).parents if (root / parent / ".git").exists()), Path())
        paths_by_repository.setdefault(repository, []).append(str(Path(path).relative_to(repository)))
    ignored_paths: list[str] = []
    for repository, relative_paths in paths_by_repository.items():
        try:
            selected_paths = select_ignored_paths(root / repository, relative_paths)
        except subprocess.TimeoutExpired:
            log.warning("Git timed out listing the ignored settings files of %s.", root / repository)
            selected_paths = relative_paths
        ignored_paths += (str(repository / path) for path in selected_paths)
    return ignored_paths


def _extract_settings_secrets(path: str, text: str) -> list[Secret]:
    """Return the values that have a credential's name, and that are neither words nor expressions."""
    file_name = os.path.basename(path).casefold()
    is_source = _SOURCE_FILE.search(file_name)
    return [
        Secret(name, value)
        for name, value in extract_secrets(text, file_name)
        if is_credential_name(name)
        and not consists_of_words(value)
        and (not is_source or re.search(rf"""["'`:]{re.escape(value)}["'`@]""", text))
    ]
