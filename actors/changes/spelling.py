"""Finds how a case-insensitive file system spells a path."""

import os
import unicodedata
from collections.abc import Iterable
from functools import cache


class SpellingResolver:
    """Resolves paths under `root` to their stored spelling. On a case-sensitive file system it costs one probe."""

    def __init__(self, root: bytes) -> None:
        self._root = root
        self._is_case_insensitive: bool | None = None

    def is_case_insensitive(self) -> bool:
        """Return whether an entry of the root is also found under another letter case."""
        if self._is_case_insensitive is None:
            names = _list_names(self._root)
            probe = next((name.swapcase() for name in names if name.swapcase() != name), None)
            if probe is not None:
                self._is_case_insensitive = probe not in names and os.path.lexists(self._root + probe)
        return bool(self._is_case_insensitive)

    def find_respelled_paths(self, paths: Iterable[bytes]) -> dict[bytes, bytes]:
        """Map each of `paths` that the file system stores under another spelling to that spelling."""
        if not self.is_case_insensitive():
            return {}

        @cache
        def index_directory(directory: bytes) -> dict[str, bytes]:
            return {_fold_name(name): name for name in _list_names(self._root + directory)}

        @cache
        def find_stored_path(path: bytes) -> bytes:
            parent, name = os.path.split(path)
            stored_parent = find_stored_path(parent) if parent else b""
            return os.path.join(stored_parent, index_directory(stored_parent).get(_fold_name(name), name))

        return {path: stored for path in paths if (stored := find_stored_path(path)) != path}


def _list_names(directory: bytes) -> list[bytes]:
    try:
        return os.listdir(directory)
    except OSError:
        return []


def _fold_name(name: bytes) -> str:
    return unicodedata.normalize("NFC", os.fsdecode(name)).casefold()
