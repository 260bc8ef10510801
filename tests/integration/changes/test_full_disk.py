"""Snapshots on a disk that is nearly full, or whose reads and writes fail or overlap."""

import os
import resource
import shutil
from types import SimpleNamespace

import pytest

from yak.actors.changes import blob_store
from yak.actors.changes.snapshots import SnapshotStore
from yak.wire.errors import YakError

FILE_BYTES = 100_000


@pytest.fixture
def store(tmp_path):
    """Return a store that holds the file `kept`. The files `0` to `4` are not stored yet."""
    (tmp_path / "tree").mkdir()
    for name in ("kept", *"01234"):
        (tmp_path / "tree" / name).write_bytes(os.urandom(FILE_BYTES))
    store = SnapshotStore(tmp_path / "state", tmp_path / "tree")
    store.capture_versions([b"kept"])
    return store


def list_state_files(tmp_path):
    return {path for path in (tmp_path / "state").rglob("*") if path.is_file()}


def assert_snapshot_is_complete(store, tmp_path):
    snapshot = store.capture_versions([b"kept", b"0", b"1", b"2", b"3", b"4"])
    expected_contents = [(tmp_path / "tree" / name.decode()).read_bytes() for name in snapshot]
    assert list(store.read_contents(snapshot.values())) == expected_contents


def test_failed_write_leaves_no_temporary_pack(store, tmp_path):
    earlier_files = list_state_files(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    run_git = store.blobs.run

    def run_with_size_limit(*arguments, **options):
        resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_BYTES // 2, limits[1]))
        try:
            return run_git(*arguments, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(store.blobs, "run", run_with_size_limit)
        with pytest.raises(YakError, match="Git failed"):
            store.capture_versions([b"0"])
        assert list_state_files(tmp_path) == earlier_files
        with pytest.raises(YakError, match="Git failed"):
            store.collect_garbage([])
    assert list_state_files(tmp_path) - {tmp_path / "state/seen"} == earlier_files
    assert_snapshot_is_complete(store, tmp_path)


def test_snapshot_that_would_fill_the_disk_is_refused_and_rolled_back(store, tmp_path):
    earlier_files = list_state_files(tmp_path)

    def get_disk_usage(_):
        used_bytes = sum(path.stat().st_size for path in list_state_files(tmp_path) - earlier_files)
        return SimpleNamespace(free=blob_store.MIN_FREE_BYTES + 3 * FILE_BYTES - used_bytes)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(blob_store, "_PACK_BYTES", 1)
        monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)
        with pytest.raises(YakError, match="too full for a snapshot"):
            store.capture_versions([b"0", b"1", b"2", b"3", b"4"])
    assert list_state_files(tmp_path) == earlier_files
    assert_snapshot_is_complete(store, tmp_path)


def test_parallel_packs_store_each_content_once(store, tmp_path, monkeypatch):
    monkeypatch.setattr(blob_store, "_PACK_BYTES", 1)
    shutil.copy(tmp_path / "tree/0", tmp_path / "tree/1")
    assert_snapshot_is_complete(store, tmp_path)
    assert len(list(tmp_path.glob("state/git/objects/pack/*.pack"))) == 5


def test_failure_of_one_parallel_pack_deletes_the_others(store, tmp_path):
    earlier_files = list_state_files(tmp_path)
    failing_content = (tmp_path / "tree/2").read_bytes()
    write_pack = store.blobs.write_pack

    def write_or_truncate_pack(stream):
        write_pack(stream[:-100] if failing_content in stream else stream)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(blob_store, "_PACK_BYTES", 1)
        monkeypatch.setattr(store.blobs, "write_pack", write_or_truncate_pack)
        with pytest.raises(YakError, match="Git failed"):
            store.capture_versions([b"0", b"1", b"2", b"3", b"4"])
    assert list_state_files(tmp_path) == earlier_files
    assert_snapshot_is_complete(store, tmp_path)


@pytest.mark.parametrize("new_size", [0, FILE_BYTES - 1, FILE_BYTES + 1, 3 * FILE_BYTES])
def test_file_that_is_resized_after_its_lstat_is_stored_whole(store, tmp_path, monkeypatch, new_size):
    stat_results = list(store.stat_paths([b"0"]))
    content = os.urandom(new_size)
    (tmp_path / "tree/0").write_bytes(content)
    monkeypatch.setattr(store, "stat_paths", lambda _: stat_results)
    assert list(store.read_contents(store.capture_versions([b"0"]).values())) == [content]
