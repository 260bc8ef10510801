"""Stores file contents unconverted in a private Git repository, which ignores the user's Git configuration."""

import hashlib
import os
import shutil
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from yak.wire.errors import ErrorCode, YakError
from yak.wire.state.disk_space import MIN_FREE_BYTES, has_free_space
from yak.wire.state.files import create_directory, sync_directory
from yak.wire.system.git import run_git, run_git_checked

_SETTINGS = {
    "core.attributesFile": os.devnull,
    "core.compression": "1",
    "core.ignoreCase": "false",
    "core.precomposeUnicode": "false",
    "core.protectHFS": "false",
    "core.protectNTFS": "false",
    "fastimport.unpackLimit": "0",  # one pack is one fsync
}
_MAX_BATCH_BYTES = 32 << 20
_PACK_BYTES = 8 << 20
"""The uncompressed size at which a `BlobBatch` starts another pack."""
_MAX_PACK_COUNT = 200
_COLLECTION_INTERVAL_SECONDS = 24 * 3600


def compute_blob_id(content: bytes) -> str:
    """Return the SHA-1 id that Git gives to a blob with `content`."""
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


class BlobStore:
    """A bare repository in `directory`, which is created on first use."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute()
        self._collection_marker = self._directory / "swept"
        """Exists once the repository does. Its mtime is that of the latest garbage collection."""
        self._env = {
            "GIT_DIR": str(self._directory),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_CONFIG_PARAMETERS": " ".join(f"'{name}={value}'" for name, value in _SETTINGS.items()),
            "GIT_CONFIG_COUNT": "0",
            "GIT_DIFF_OPTS": "",
            "MALLOC_TOP_PAD_": str(4 << 20),  # otherwise glibc grows and shrinks Git's heap for each blob
        }

    def run(self, *arguments: str, env: Mapping[str, str] = {}, stdin: bytes = b"") -> bytes:
        """Run Git in the repository and return its stdout. Raise `YakError` if it fails."""
        self.ensure_repository()
        return run_git_checked(self._directory, *arguments, env={**self._env, **env}, stdin=stdin)

    def ensure_repository(self) -> None:
        """Create the repository if it does not exist. Not thread-safe."""
        if not self._collection_marker.exists():
            create_directory(self._directory)
            for name in ("objects/pack", "refs"):  # `git init` would cost a process
                (self._directory / name).mkdir(parents=True, exist_ok=True)
            (self._directory / "HEAD").write_text("ref: refs/heads/main\n")
            (self._directory / "config").write_text("[core]\n\trepositoryFormatVersion = 0\n\tbare = true\n")
            self._collection_marker.touch()

    def require_free_space(self, byte_count: int) -> None:
        """Raise `YakError` if storing `byte_count` bytes would leave less than MIN_FREE_BYTES."""
        if not self._has_free_space(byte_count):
            raise YakError(
                ErrorCode.WORK_FAILED,
                f"The disk of {self._directory} is too full for a snapshot, which must leave {MIN_FREE_BYTES >> 20}"
                " MiB free. Free some space, or add large files to .gitignore.",
            )

    def write_pack(self, import_stream: bytes) -> None:
        """Store the blobs of the `git fast-import` input `import_stream` durably. A failure may leave files behind."""
        self.run("fast-import", "--quiet", "--depth=0", stdin=import_stream)
        sync_directory(self._directory / "objects/pack")  # Git flushes the pack, but not its directory entry

    def read_blobs(self, blobs: Collection[tuple[str, int]]) -> Iterator[bytes]:
        """Yield the content of each (id, size) pair in `blobs`, with a bounded amount in memory."""
        end_offsets = accumulate(size + 64 for _, size in blobs)
        for _, group in groupby(zip(blobs, end_offsets, strict=True), lambda pair: pair[1] // _MAX_BATCH_BYTES):
            batch = [blob for blob, _ in group]
            output = self.run("cat-file", "--batch", stdin="".join(f"{blob}\n" for blob, _ in batch).encode())
            offset = 0
            for blob, size in batch:
                header = f"{blob} blob {size}\n".encode()
                if not output.startswith(header, offset):
                    raise YakError(ErrorCode.WORK_FAILED, f"A snapshot is damaged. Delete {self._directory.parent}.")
                offset += len(header) + size + 1
                yield output[offset - size - 1 : offset - 1]

    def merge_contents(self, ours: bytes, base: bytes, theirs: bytes) -> bytes | None:
        """Return the three-way merge, or None if the two changes conflict or the content is binary."""
        with TemporaryDirectory(dir=self._directory) as temporary_directory:
            names = [os.path.join(temporary_directory, name) for name in ("ours", "base", "theirs")]
            for name, content in zip(names, (ours, base, theirs), strict=True):
                Path(name).write_bytes(content)
            completed_process = run_git(self._directory, "merge-file", "--stdout", *names, env=self._env)
        return None if completed_process.returncode else completed_process.stdout

    def needs_garbage_collection(self) -> bool:
        """Return whether the latest collection is a day old, or there are too many packs."""
        return self._collection_marker.exists() and (
            time.time() - self._collection_marker.stat().st_mtime > _COLLECTION_INTERVAL_SECONDS
            or len(list(self._directory.glob("objects/pack/*.pack"))) > _MAX_PACK_COUNT
        )

    def collect_garbage(self, referenced_ids: Iterable[str]) -> None:
        """Repack the blobs with `referenced_ids`, and delete all other objects. Do nothing if there is no space."""
        request = "".join(f"{blob}\n" for blob in referenced_ids).encode()
        sizes = self.run("cat-file", "--batch-check=%(objectsize:disk)", stdin=request).splitlines()
        if not self._has_free_space(sum(int(size) for size in sizes if size.isdigit())):
            return
        with self._delete_new_packs_on_error():
            output = self.run("pack-objects", "-q", "--window=0", "objects/pack/pack", stdin=request)
        pack_name = output.decode().strip()
        for path in sorted(self._directory.glob("objects/pack/*")):  # an index is deleted before its pack
            if pack_name not in path.name:
                path.unlink()
        for path in self._directory.glob("objects/??"):
            shutil.rmtree(path)
        self._collection_marker.touch()

    def list_pack_files(self) -> set[Path]:
        """Return the packs, their indexes and the files that a failed Git process has left."""
        return {*self._directory.glob("objects/pack/*"), *self._directory.glob("fast_import_crash_*")}

    def delete_new_packs(self, earlier_files: set[Path]) -> None:
        """Delete what has been stored since `list_pack_files` returned `earlier_files`."""
        for path in sorted(self.list_pack_files() - earlier_files):  # an index is deleted before its pack
            path.unlink(missing_ok=True)

    @contextmanager
    def _delete_new_packs_on_error(self) -> Iterator[None]:
        earlier_files = self.list_pack_files()
        try:
            yield
        except BaseException:
            self.delete_new_packs(earlier_files)
            raise

    def _has_free_space(self, byte_count: int) -> bool:
        create_directory(self._directory)
        return has_free_space(self._directory, byte_count)


class BlobBatch:
    """A context manager that stores blobs in `store`. Git compresses full packs in parallel while more are added.

    On any error, all that the batch has stored is deleted. So nothing may refer to a blob, and nothing else may write
    to `store`, until the block has been left.
    """

    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self._blob_ids: set[str] = set()
        self._import_commands: list[bytes] = []
        self._byte_count = 0
        self._earlier_files: set[Path] | None = None
        self._executor = ThreadPoolExecutor(thread_name_prefix="pack")
        self._pending_writes: deque[tuple[Future[None], int]] = deque()
        """Each with its uncompressed size, oldest first."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        is_stored = False
        try:
            if error_type is None:
                if self._import_commands:
                    self._store.write_pack(self._prepare_pack())
                for future, _size in self._pending_writes:
                    future.result()
                is_stored = True
        finally:
            self._executor.shutdown()
            if not is_stored and self._earlier_files is not None:
                self._store.delete_new_packs(self._earlier_files)

    def add_blob(self, blob_id: str, content: bytes) -> None:
        """Add `content`, whose id is `blob_id`. Raise `YakError` if the disk is too full or an earlier pack failed."""
        if blob_id in self._blob_ids:  # two Git processes that write identical packs would conflict
            return
        self._blob_ids.add(blob_id)
        self._import_commands.append(b"blob\ndata %d\n%b\n" % (len(content), content))
        self._byte_count += len(self._import_commands[-1])
        if self._byte_count > _PACK_BYTES:
            stream = self._prepare_pack()
            self._pending_writes.append((self._executor.submit(self._store.write_pack, stream), len(stream)))

    def _prepare_pack(self) -> bytes:
        """Return the buffered commands and clear them, once memory and the disk have space for their pack."""
        while self._pending_writes and self._count_unwritten_bytes() > _MAX_BATCH_BYTES:
            self._pending_writes.popleft()[0].result()
        self._store.require_free_space(self._count_unwritten_bytes())
        if self._earlier_files is None:
            self._store.ensure_repository()
            self._earlier_files = self._store.list_pack_files()
        stream = b"".join(self._import_commands)
        self._import_commands = []
        self._byte_count = 0
        return stream

    def _count_unwritten_bytes(self) -> int:
        return self._byte_count + sum(size for _, size in self._pending_writes)
