"""A real SIGKILL before each file-system change and each Git call of an apply or a discard."""

import itertools
import multiprocessing
import os
import signal
import sys

import pytest

from tests.support.host import run_git, write_files
from tests.support.journal import read_tree
from tests.support.worktrees import WorktreeFixture
from yak.actors.changes.journal import ChangeJournal
from yak.actors.worktrees.manager import STANDING_WORKTREE, WorktreeManager

MUTATING_EVENTS = ("os.rename", "os.remove", "os.rmdir", "subprocess.Popen")
READING_COMMANDS = {"rev-parse", "rev-list", "ls-files", "config", "for-each-ref", "cat-file", "symbolic-ref"}


def open_state(root):
    worktrees = WorktreeManager(root / "worktrees", root / "repo")
    return (
        worktrees,
        ChangeJournal(root / "worktree-journal", worktrees.get_path(STANDING_WORKTREE)),
        ChangeJournal(root / "workspace-journal", root / "repo"),
    )


def run_until_killed(root, action, kill_index):
    counter = itertools.count()

    def kill_at_index(event, arguments):
        if event not in MUTATING_EVENTS or (event == "subprocess.Popen" and READING_COMMANDS & set(arguments[1])):
            return
        is_inside_rmtree = event in ("os.remove", "os.rmdir") and arguments[1] != -1
        if (not is_inside_rmtree or arguments[0] == "a.txt") and next(counter) == kill_index:
            os.kill(os.getpid(), signal.SIGKILL)

    worktrees, worktree_journal, journal = open_state(root)
    sys.addaudithook(kill_at_index)
    if action == "discard":
        worktrees.discard_worktree(STANDING_WORKTREE, worktree_journal, confirmed=True)
    else:
        worktrees.apply_worktree(STANDING_WORKTREE, worktree_journal, journal)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("action", ["apply", "apply-and-keep", "discard"])
def test_recover_after_kill_at_any_point_leaves_all_or_nothing(tmp_path, action):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    outcomes = set()
    for kill_index in itertools.count():
        root = tmp_path / str(kill_index)
        repository = WorktreeFixture(root).create_worktree()
        write_files(repository.tree, {"a.txt": "agent\n", "new/file": "new\n"})
        (repository.tree / "b.txt").unlink()
        before = read_tree(repository.workspace)
        after = read_tree(repository.tree)
        if action == "apply-and-keep":
            write_files(repository.tree, {"kept.log": "kept\n"})
        tree_state = read_tree(repository.tree)
        process = context.Process(target=run_until_killed, args=(root, action, kill_index))
        process.start()
        process.join()
        exit_code = process.exitcode
        assert exit_code in (0, -signal.SIGKILL)

        worktrees, worktree_journal, journal = open_state(root)
        journal.recover()
        worktrees.recover_worktrees(journal)
        is_pending = worktrees.list_names() == [STANDING_WORKTREE]
        outcomes.add(is_pending)
        if is_pending:
            assert (read_tree(repository.workspace), read_tree(repository.tree)) == (before, tree_state)
            worktrees.apply_worktree(STANDING_WORKTREE, worktree_journal, journal)
        if is_pending or action != "discard":
            assert read_tree(repository.workspace) == after
            journal.undo(None)
        assert read_tree(repository.workspace) == before
        names = worktrees.list_names()
        assert len(names) == repository.count_registrations() == (action == "apply-and-keep")
        assert sorted(os.listdir(root / "worktrees")) == names
        for name in names:
            assert str(worktrees.get_path(name)) in run_git(repository.workspace, "worktree", "list")
            assert worktrees.get_info(name, worktree_journal).summary == "0 changed, 1 ignored"
        if exit_code == 0:
            break
    assert outcomes == {True, False}
