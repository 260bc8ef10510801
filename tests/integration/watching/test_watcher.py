"""With the watcher on, every reader gives the result of a full scan."""

import errno
import mmap
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.host import wait_until
from tests.support.journal import JournalFixture
from yak.actors.changes import file_listing
from yak.actors.changes.file_listing import list_directory
from yak.actors.changes.snapshots import SnapshotStore
from yak.actors.changes.undo import restore
from yak.actors.checks.discovery.python_tests import find_tests
from yak.actors.redaction.sources import SecretSource
from yak.actors.search.file_list import FileListCache
from yak.actors.search.git_status import GitStatusCache
from yak.actors.watching import change_log
from yak.actors.watching.change_log import read_tree_update, watch_large_tree
from yak.wire.errors import YakError
from yak.wire.system import file_signatures

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")

FILES = {".gitignore": "*.log\nout/\n", "a.txt": "a\n", "src/b.txt": "b\n", "src/deep/c.txt": "c\n", "old.log": "x\n"}
SCRIPTS = {
    "files": [
        "echo 1 >> a.txt; chmod +x src/b.txt",
        "echo 2 > .tmp; mv .tmp a.txt; echo new > 'src/:n*ew.txt'; ln -s a.txt link; echo x > AGENTS.md",
        "echo 3 > src/new.log; rm old.log src/b.txt AGENTS.md",
        "echo b > src/b.txt; rm link; mv src/new.log src/new.txt",
    ],
    "directories": [
        "mkdir -p x/y out; echo 1 > x/y/f.txt",
        "echo 1 > out/f.txt; echo 2 >> x/y/f.txt",
        "mv src swap; mv x src; mv swap x",
        "echo 3 >> src/y/f.txt; echo 4 > x/deep/new.txt",
        "mv src ../outside; ln -s x src",
        "echo 5 >> ../outside/y/f.txt; rm src; mv ../outside src",
        "echo 6 >> src/y/f.txt",
    ],
    "ignore rules and the index": [
        "echo 1 > src/u.txt",
        "echo u.txt >> .git/info/exclude",
        "git add -f old.log",
        "echo '!u.txt' > src/.gitignore",
        "echo '' > src/.gitignore",
        "echo 1 > v.txt; touch ../rules ../config; git config include.path $PWD/../config",
        "git config -f ../config core.excludesFile $PWD/../rules",
        "echo v.txt > ../rules",
    ],
    "tracked files that are ignored": ["git add -f old.log", "rm old.log", "echo 1 > old.log", "echo 2 > new.log"],
    "sparse checkout": [
        "git sparse-checkout set --no-cone /src/; test ! -e .gitignore",
        "echo 1 > src/new.log; echo 2 > src/new.txt",
        "rm src/new.txt",
    ],
    "nested repositories": [
        "git init -q lib; echo 1 > lib/f.txt; git -C lib add .; git -C lib commit -qm One; git add lib 2>&1",
        "touch .gitmodules",
        "echo 2 > lib/g.txt; echo 3 >> lib/f.txt",
        "echo g.txt >> lib/.git/info/exclude",
    ],
    "unwatched directories": [
        "mkdir node_modules; echo 1 > node_modules/f.js; git add -f node_modules",
        "echo 2 >> node_modules/f.js; echo 3 > node_modules/g.js",
    ],
    "hard links": ["ln a.txt src/same.txt; ln src/b.txt ../b", "echo 1 >> src/same.txt", "echo 2 >> ../b"],
    "replaced root": ["cp -a ../work ../copy; mv ../work ../old; mv ../copy ../work", "echo 1 >> a.txt"],
}


@pytest.fixture(autouse=True)
def watch_every_tree(monkeypatch):
    monkeypatch.setenv(change_log.MODE_VARIABLE, "always")
    yield
    change_log.close_watchers()


@pytest.fixture
def workspace(tmp_path):
    workspace = JournalFixture(tmp_path)
    workspace.write_files(FILES)
    workspace.run_shell("git add -A; git commit -qm Start")
    return workspace


class TreeReaders:
    def __init__(self, workspace):
        self._directory = workspace.directory
        self._snapshots = SnapshotStore(workspace.state_directory, workspace.directory)
        self._file_list = FileListCache(workspace.directory)
        self._git_status = GitStatusCache(workspace.directory)

    def read_results(self):
        listing = list_directory(self._directory, with_ignored=True)
        signatures = self._file_list.read_signatures()
        summary = self._git_status.get_summary(signatures)
        return (
            listing,
            self._snapshots.capture_tree(listing.paths),
            signatures,
            summary,
            self._file_list.instruction_files,
        )


def start_watching(directory):
    watch_large_tree(directory, 1)
    return read_tree_update(directory, 0).cursor


def wait_for_clock_tick(directory):
    """Wait until a write gets a later timestamp than every earlier one."""
    probe = directory / "clock"
    probe.touch()
    start_ns = probe.stat().st_ctime_ns
    wait_until(lambda: probe.touch() or probe.stat().st_ctime_ns > start_ns)


@pytest.mark.parametrize("name", SCRIPTS)
def test_readers_after_each_change_match_full_scan(workspace, monkeypatch, name):
    # Otherwise each recent file is polled, which would hide a missed event.
    monkeypatch.setattr(file_signatures, "_FINE_TICK_NS", -(10**9))
    assert start_watching(workspace.directory)
    readers = TreeReaders(workspace)
    readers.read_results()
    for script in SCRIPTS[name]:
        wait_for_clock_tick(workspace.root)
        workspace.run_shell(script)
        results = readers.read_results()
        with monkeypatch.context() as patch:
            patch.setenv(change_log.MODE_VARIABLE, "off")
            patch.setattr(change_log, "_change_logs", {})
            assert results == TreeReaders(workspace).read_results(), script


def test_snapshot_after_edit_examines_only_that_file(workspace, monkeypatch):
    monkeypatch.setattr(file_signatures, "_FINE_TICK_NS", -(10**9))
    start_watching(workspace.directory)
    snapshots = SnapshotStore(workspace.state_directory, workspace.directory)
    snapshots.capture_tree(list_directory(workspace.directory).paths)
    examined_paths = []
    stat_paths = snapshots.stat_paths
    monkeypatch.setattr(snapshots, "stat_paths", lambda paths: examined_paths.extend(paths) or stat_paths(paths))
    monkeypatch.setattr(file_listing, "iter_git_entries", lambda *_: pytest.fail("Git listed the files again."))
    workspace.write_files({"a.txt": "longer\n"})
    assert snapshots.capture_tree(list_directory(workspace.directory).paths)[b"a.txt"].size == 7
    assert examined_paths == [b"a.txt"]


def test_tree_hash_and_search_find_a_write_through_a_new_outside_link(workspace, monkeypatch):
    monkeypatch.setattr(file_signatures, "_FINE_TICK_NS", -(10**9))
    monkeypatch.setattr("yak.actors.search.file_list.MAX_SIGNATURE_AGE_SECONDS", 0)
    start_watching(workspace.directory)
    file_list = FileListCache(workspace.directory)
    signature = file_list.read_signatures()["a.txt"]
    tree_hash = workspace.journal.compute_tree_hash()
    workspace.run_shell("ln a.txt ../link; echo more >> ../link; rm ../link")
    assert workspace.journal.compute_tree_hash() != tree_hash
    assert file_list.read_signatures()["a.txt"] != signature


def test_journal_attributes_and_undoes_in_watched_tree(workspace):
    start_watching(workspace.directory)
    workspace.run_task({"a.txt": "first\n"})
    workspace.run_command("task", "echo task > a.txt; mv src/deep moved")
    workspace.write_files({"src/b.txt": "user\n", "user.txt": "user\n"})
    workspace.run_command("task", "echo task > new.txt")
    attribution = workspace.journal.get_attribution("task")
    assert attribution.task_paths == ["a.txt", "moved/c.txt", "new.txt", "src/deep/c.txt"]
    assert attribution.changed_by_others == ["src/b.txt", "user.txt"]
    workspace.journal.finish_task("task", "task")
    workspace.write_files({"new.txt": "user\n"})
    assert workspace.journal.undo("task").refused == ["new.txt"]
    user_files = dict.fromkeys(["src/b.txt", "user.txt", "new.txt"], "user\n")
    assert workspace.read_files() == FILES | {"a.txt": "first\n"} | user_files


def test_undo_in_batches_with_edit_during_flush_keeps_edit_and_rolls_back(workspace, monkeypatch):
    workspace.run_task(dict.fromkeys(["a.txt", "src/b.txt", "src/deep/c.txt"], "task\n"))
    expected_files = workspace.read_files() | {"src/deep/c.txt": "user\n"}
    sync_file_systems = restore.sync_file_systems

    def edit_and_flush(directories):
        workspace.write_files({"src/deep/c.txt": "user\n"})
        sync_file_systems(directories)

    monkeypatch.setattr(restore, "_MAX_SEPARATE_SYNC_COUNT", 0)
    monkeypatch.setattr(restore, "_MAX_BATCH_BYTES", 10_000)
    monkeypatch.setattr(restore, "sync_file_systems", edit_and_flush)
    with pytest.raises(YakError, match=r"src/deep/c\.txt changed meanwhile"):
        workspace.journal.undo(None)
    assert workspace.read_files() == expected_files


def test_find_tests_sees_new_tests_and_environments(workspace):
    directory = workspace.directory
    (directory / "src/.venv/bin").mkdir(parents=True)
    start_watching(directory)
    assert find_tests(directory) == ([], [])
    workspace.write_files({"src/test_new.py": ""})
    assert find_tests(directory) == ([directory / "src/test_new.py"], [])
    workspace.write_files({"src/.venv/bin/python": ""})
    assert find_tests(directory) == ([], [directory / "src"])


def test_secret_source_finds_new_credential_files(workspace):
    start_watching(workspace.directory)
    source = SecretSource(workspace.directory)
    assert source.read_changed_secrets() == []
    for index, path in enumerate([".env", "src/deep/.env", "out/new/.env", "out/new/.env.local"]):
        value = f"q8Zr2LmX7vTb4Kw{index}"
        workspace.write_files({path: f"API_TOKEN={value}\n"})
        assert value in [secret.value for secret in source.read_changed_secrets()]


def test_write_through_memory_mapping_is_reported(workspace):
    cursor = start_watching(workspace.directory)
    with open(workspace.directory / "a.txt", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:1] = b"z"
    assert read_tree_update(workspace.directory, cursor).changes.files == {"a.txt"}


def test_queue_overflow_requires_one_full_scan(workspace):
    max_event_count = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if max_event_count > 100_000:
        pytest.skip("the event queue is too long to fill")
    cursor = start_watching(workspace.directory)
    for _ in range(max_event_count):
        os.utime(workspace.directory / "a.txt")
        os.utime(workspace.directory / "old.log")
    workspace.write_files({"new/file.txt": "1"})
    update = read_tree_update(workspace.directory, cursor)
    assert update.changes is None
    workspace.write_files({"new/file.txt": "2"})
    assert read_tree_update(workspace.directory, update.cursor).changes.files == {"new/file.txt"}


def test_watch_limit_reached_later_falls_back_to_scanning(workspace, monkeypatch):
    cursor = start_watching(workspace.directory)

    def refuse_watch(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("inotify_simple.INotify.add_watch", refuse_watch)
    workspace.write_files({"new/file.txt": "1"})
    assert not read_tree_update(workspace.directory, cursor).cursor
    assert b"new/file.txt" in list_directory(workspace.directory).paths


def test_network_mount_in_tree_is_not_watched(workspace, monkeypatch):
    cursor = start_watching(workspace.directory)
    partitions = change_log.psutil.disk_partitions(all=True)
    mount = partitions[0]._replace(mountpoint=str(workspace.directory / "src"), fstype="nfs4")
    monkeypatch.setattr(change_log.psutil, "disk_partitions", lambda **_: [*partitions, mount])
    assert not read_tree_update(workspace.directory, cursor).cursor


def test_small_tree_is_not_watched(workspace, monkeypatch):
    monkeypatch.delenv(change_log.MODE_VARIABLE)
    assert not start_watching(workspace.directory)


def test_deleted_tree_is_not_watched(workspace):
    cursor = start_watching(workspace.directory)
    shutil.rmtree(workspace.directory)
    assert not read_tree_update(workspace.directory, cursor).cursor
