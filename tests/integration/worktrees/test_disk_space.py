"""No copy of a tree takes the last free space of a disk."""

import shutil
import time
from types import SimpleNamespace

import pytest

from tests.support.host import run_git, write_files
from tests.support.worktrees import WorktreeFixture
from yak.actors.changes.commit_export import export_commit
from yak.actors.checks.baselines.tree_copy import TreeCopy
from yak.actors.script_worker.checkout import create_checkout
from yak.wire.errors import YakError
from yak.wire.state.disk_space import MIN_FREE_BYTES, copy_tree
from yak.wire.state.script_checkouts import CheckoutPaths

FILE_BYTES = 100_000
COPIERS = {
    "delivery": lambda worktree_fixture, target: worktree_fixture.workspace_journal.export_tree(target),
    "commit": lambda worktree_fixture, target: export_commit(worktree_fixture.workspace, "HEAD", target),
    "script": lambda worktree_fixture, target: create_checkout(
        CheckoutPaths.locate_checkout(worktree_fixture.workspace, target, "1"), "HEAD"
    ),
    "baseline": lambda worktree_fixture, target: TreeCopy(worktree_fixture.workspace, target).populate(time.time_ns()),
    "directory": lambda worktree_fixture, target: copy_tree(worktree_fixture.workspace, target),
}


@pytest.fixture
def worktree_fixture(tmp_path, monkeypatch):
    worktree_fixture = WorktreeFixture(tmp_path)
    write_files(worktree_fixture.workspace, {"large.txt": "x" * FILE_BYTES})
    run_git(worktree_fixture.workspace, "add", "-A")
    run_git(worktree_fixture.workspace, "commit", "-qm", "Add a large file")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=MIN_FREE_BYTES + FILE_BYTES - 1))
    return worktree_fixture


@pytest.mark.parametrize("base_ref", ["", "HEAD"])
def test_worktree_that_would_fill_the_disk_is_refused_and_removed(worktree_fixture, base_ref):
    with pytest.raises(YakError, match="too full for a copy"):
        worktree_fixture.manager.create_worktree("task", base_ref)
    assert (worktree_fixture.manager.list_names(), worktree_fixture.count_registrations()) == ([], 0)


@pytest.mark.parametrize("kind", COPIERS)
def test_copy_that_would_fill_the_disk_is_refused(worktree_fixture, tmp_path, kind):
    with pytest.raises((OSError, YakError), match="too full for a copy"):
        COPIERS[kind](worktree_fixture, tmp_path / "copy")
    assert list((tmp_path / "copy").rglob("large.txt")) == []
