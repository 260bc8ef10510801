"""Merges three versions of one entry of a tree."""

from yak.actors.changes.blob_store import BlobStore
from yak.actors.changes.git.filters import get_filter_names
from yak.actors.commits.repository import TreeEntry, UserRepository


class MergeConflictError(Exception):
    """The two changes of a path cannot both apply."""


class EntryMerger:
    """Merges entries of `repository`. `blobs` provides a line merge that no Git setting affects."""

    def __init__(self, repository: UserRepository, blobs: BlobStore) -> None:
        self._repository = repository
        self._blobs = blobs

    def merge_entries(
        self, path: bytes, ours: TreeEntry | None, base: TreeEntry | None, theirs: TreeEntry | None
    ) -> TreeEntry | None:
        """Return `ours` with the change from `base` to `theirs`. Raise `MergeConflictError` if they conflict."""
        if ours in (base, theirs):
            return theirs
        if base == theirs:
            return ours
        if not (ours and base and theirs and all(entry.is_regular_file for entry in (ours, base, theirs))):
            raise MergeConflictError
        mode = ours.mode if base.mode == theirs.mode else theirs.mode
        if ours.object_id in (base.object_id, theirs.object_id):
            return TreeEntry(mode, theirs.object_id)
        if base.object_id == theirs.object_id:
            return TreeEntry(mode, ours.object_id)
        # The blob of a filtered file is a pointer or a ciphertext, whose lines cannot be merged.
        filtered_path = path if get_filter_names(self._repository.root, [path]) else None
        contents = [self._repository.read_blob(entry, smudge_as=filtered_path) for entry in (ours, base, theirs)]
        content = self._blobs.merge_contents(*contents)
        if content is None:
            raise MergeConflictError
        return TreeEntry(mode, self._repository.write_blob(content, clean_as=filtered_path))
