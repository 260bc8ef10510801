"""When the batch store flushes its writes to disk."""

import errno
from contextlib import closing

import pytest

from yak.supervisor.batches import store as store_module
from yak.supervisor.batches.records import Attempt, Batch, Entry
from yak.supervisor.batches.store import BatchStore
from yak.supervisor.change_notifier import ChangeNotifier
from yak.wire.errors import YakError
from yak.wire.models.batches import BatchChange
from yak.wire.protocol.operations import CallerOrigin

pytestmark = pytest.mark.anyio

SYNCHRONOUS_FULL = 2


@pytest.fixture
def store(tmp_path):
    fields = {"change": BatchChange(script="true"), "origin": CallerOrigin("terminal")}
    entry = Entry(batch="fix", agent="app", workspace="/app", attempt=Attempt(id="1", **fields))
    with closing(BatchStore(tmp_path / "batches.sqlite3", ChangeNotifier())) as store:
        store.save_batch(Batch(name="fix", jobs=1, created=0, **fields), [entry])
        yield store


async def test_deferred_writes_are_flushed_once_and_later_ones_at_their_commit(store, tmp_path, monkeypatch):
    flushed_contents = []
    monkeypatch.setattr(store_module, "sync_file", lambda path: flushed_contents.append(path.read_bytes()))
    with store.defer_flush():
        store.update_entry("fix", "app", detail="first-write")
    assert flushed_contents == []
    async with store.flush_in_thread():
        store.update_entry("fix", "app", detail="second-write")
    await store.flush_writes()
    (content,) = flushed_contents
    assert b"first-write" in content
    assert b"second-write" in content
    with pytest.raises(YakError, match="cannot become"):
        async with store.flush_in_thread():
            store.update_entry("fix", "app", state="merged")
    assert store._connection.execute("PRAGMA synchronous").fetchone() == (SYNCHRONOUS_FULL,)  # noqa: SLF001


async def test_failed_flush_is_an_error(store, monkeypatch):
    def fail_flush(_path):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(store_module, "sync_file", fail_flush)
    with pytest.raises(YakError, match="Input/output error"):
        async with store.flush_in_thread():
            store.update_entry("fix", "app", state="working")
