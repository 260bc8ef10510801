"""The chat's prompt history: the latest messages, in an owner-only file that all chats share."""

from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import FileHistory

from yak.wire.state.files import write_file_atomically

_MAX_FILE_BYTES = 2**20
_MAX_MESSAGE_BYTES = _MAX_FILE_BYTES // 16
"""A longer message is not stored, so that one paste cannot evict all the others."""
_ENTRY_PREFIX = b"\n# "


class PromptHistory(FileHistory):
    """A size-limited history file. I/O errors are ignored, so that they never prevent sending a message."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._path = path

    def load_history_strings(self) -> list[str]:
        """Return the stored messages, newest first, or none if the file is unreadable."""
        try:
            return list(super().load_history_strings())
        except OSError:
            return []

    def store_string(self, string: str) -> None:
        """Append `string`, and drop the older half of the file if it exceeds `_MAX_FILE_BYTES`."""
        with suppress(OSError, UnicodeEncodeError):
            if len(string.encode()) > _MAX_MESSAGE_BYTES:
                return
            self._path.touch(0o600)
            super().store_string(string)
            if self._path.stat().st_size > _MAX_FILE_BYTES:
                newer_half = self._path.read_bytes()[-_MAX_FILE_BYTES // 2 :]
                complete_entries = _ENTRY_PREFIX + newer_half.partition(_ENTRY_PREFIX)[2]
                write_file_atomically(self._path, complete_entries, sync=False)
