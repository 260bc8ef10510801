"""The entries of one active task. While they are small, they are also cached in memory."""

from msgspec import json

from yak.actors.tasks.store import Entry, EntryKind, TaskStore
from yak.wire.a2a.types import Message

MAX_CACHED_BYTES = 8192
_ENTRY_OVERHEAD_BYTES = 160
"""The memory of a cached entry's objects, apart from its body."""
_decode_message = json.Decoder(Message).decode


class TaskEntries:
    """Appends to and reads the entries of the task in the row `row_id`."""

    def __init__(self, store: TaskStore, row_id: int) -> None:
        self.next_index = 0
        self.cached_entries: dict[int, Entry] | None = {}
        """Every stored entry, by index. None if they are only in the store."""
        self._cached_bytes = 0
        self._store = store
        self._row_id = row_id

    def restore_position(self) -> int:
        """Continue after the entries that an earlier actor stored, and return the number of result chunks in them."""
        self.cached_entries = None
        self.next_index, chunk_count = self._store.get_entry_counts(self._row_id)
        return chunk_count

    def append_entry(self, kind: EntryKind, body: bytes) -> None:
        """Store an entry at `next_index`."""
        self._store.append_entry(self._row_id, self.next_index, kind, body)
        self._cached_bytes += len(body) + _ENTRY_OVERHEAD_BYTES
        if self._cached_bytes > MAX_CACHED_BYTES:
            self.cached_entries = None
        if self.cached_entries is not None:
            self.cached_entries[self.next_index] = (kind, body)
        self.next_index += 1

    def get_message(self, index: int) -> Message:
        """Return the message in the entry `index`."""
        if self.cached_entries is None:
            return self._store.get_message(self._row_id, index)
        _, body = self.cached_entries[index]
        return _decode_message(body)

    def pop_result_text(self, start_index: int) -> str:
        """Delete the result chunks from the entry `start_index` on, and return their text."""
        if self.cached_entries is not None:
            self.cached_entries = {
                index: (kind, body)
                for index, (kind, body) in self.cached_entries.items()
                if index < start_index or kind != EntryKind.RESULT_TEXT
            }
        return self._store.pop_result_text(self._row_id, start_index)
