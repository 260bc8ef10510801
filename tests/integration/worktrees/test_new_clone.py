"""Worktrees whose repository was deleted and cloned again at the same path, or whose state directory moved."""

import shutil

import pytest

from tests.support.batches import commit_files
from tests.support.host import run_git, write_files
from tests.support.worktrees import WorktreeFixture
from yak.actors.worktrees.manager import STANDING_WORKTREE, WorktreeManager


@pytest.fixture(params=["pushed-base", "lost-base"])
def repository(request, tmp_path):
    """Return a new clone, and a worktree of the deleted repository in which `b.txt` has changed."""
    fixture = WorktreeFixture(tmp_path)
    run_git(tmp_path, "clone", "-q", "--bare", "repo", "origin.git")
    if request.param == "lost-base":
        commit_files(fixture.workspace, {"unpushed.txt": "unpushed\n"})
    fixture.create_worktree()
    write_files(fixture.tree, {"b.txt": "changed\n"})
    shutil.rmtree(fixture.workspace)
    run_git(tmp_path, "clone", "-q", "origin.git", "repo")
    return fixture


def test_worktree_is_applied_to_the_new_clone(repository):
    result = repository.apply_worktree()
    assert (result.files, result.commit, result.kept_as) == (["b.txt"], "", "")
    assert run_git(repository.workspace, "status", "--short") == " M b.txt\n"
    assert repository.count_registrations() == 0


def test_commit_in_a_moved_worktree_survives_a_prune(tmp_path):
    fixture = WorktreeFixture(tmp_path).create_worktree()
    commit = commit_files(fixture.tree, {"b.txt": "changed\n"})
    manager = WorktreeManager((tmp_path / "worktrees").rename(tmp_path / "moved"), fixture.workspace)
    manager.sync_refs(STANDING_WORKTREE)
    run_git(fixture.workspace, "worktree", "prune")
    assert run_git(manager.get_path(STANDING_WORKTREE), "rev-parse", "HEAD").strip() == commit


def test_worktree_does_not_share_the_git_directory_of_a_later_one(repository):
    repository.manager.create_worktree("later")
    later_tree = repository.manager.get_path("later")
    assert (later_tree / ".git").read_text() == (repository.tree / ".git").read_text()
    assert not repository.manager.create_worktree(STANDING_WORKTREE)
    run_git(repository.tree, "commit", "-qam", "Change b")
    assert run_git(later_tree, "rev-parse", "HEAD") == run_git(repository.workspace, "rev-parse", "HEAD")
    assert [file.path for file in repository.diff_worktree().files] == ["b.txt"]
    assert repository.count_registrations() == 2
