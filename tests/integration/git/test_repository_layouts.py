"""Repositories that another user owns, that Jujutsu shares, or that move."""

import asyncio
import os
import shlex

import pytest

from tests.support.host import create_repository, run_git, write_files
from yak.actors.changes.diffs.working_tree_diff import diff_working_tree
from yak.actors.changes.journal import ChangeJournal
from yak.actors.execution.setup.git_pull import pull_branch
from yak.actors.worktrees.manager import WorktreeManager
from yak.supervisor.registry.validation import WorkspaceValidator
from yak.wire.errors import YakError
from yak.wire.system.workspace_files import list_files

OWNERSHIP_MESSAGE = "because another user owns it"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return create_repository(tmp_path / "my app")


def test_refused_owner_is_named_with_a_fix_that_works(repository, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert OWNERSHIP_MESSAGE in asyncio.run(pull_branch(repository, {}))
    for function in (diff_working_tree, list_files):
        with pytest.raises(YakError, match=OWNERSHIP_MESSAGE) as caught:
            function(repository)
    run_git(repository.parent, *shlex.split(caught.value.message.split("`")[1])[1:])
    assert list_files(repository) == ["README.md"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change the owner of a directory")
def test_workspace_of_another_owner_is_invalid_until_it_is_trusted(repository, tmp_path):
    validator = WorkspaceValidator(tmp_path / "state", {})
    os.chown(repository, 12345, -1)
    with pytest.raises(YakError, match=OWNERSHIP_MESSAGE):
        validator.validate(repository)
    run_git(tmp_path, "config", "--global", "safe.directory", repository)
    assert validator.validate(repository).st_uid == 12345


@pytest.mark.parametrize("ignore_file", [{}, {".jj/.gitignore": "/*\n"}])
def test_jujutsu_directory_is_in_no_patch_listing_or_worktree(repository, tmp_path, ignore_file):
    write_files(repository, {".jj/repo/op_heads": "1", "nested/.jj/checkout": "1"} | ignore_file)
    journal = ChangeJournal(tmp_path / "journal", repository, is_shared=False)
    journal.begin_write("task", None)
    write_files(repository, {".jj/repo/op_heads": "22", ".jj/repo/new": "2", "code.py": "x = 1\n"})
    assert journal.flush_changes("task") == ["code.py"]
    assert ".jj" not in repr(diff_working_tree(repository))
    assert list_files(repository) == ["README.md", "code.py"]
    worktrees = WorktreeManager(tmp_path / "worktrees", repository)
    worktrees.create_worktree("copy")
    assert {path.name for path in worktrees.get_path("copy").rglob("*")} == {".git", "README.md", "code.py"}
    worktrees.record_baseline("copy")
    write_files(worktrees.get_path("copy"), {".jj/repo/op_heads": "3"})
    info = worktrees.get_info("copy", ChangeJournal(tmp_path / "copy-journal", worktrees.get_path("copy")))
    assert (info.changed_files, info.ignored_files) == (0, 0)


def test_move_during_a_write_is_not_recorded_as_deletions(repository, tmp_path):
    journal = ChangeJournal(tmp_path / "journal", repository, is_shared=False)
    journal.begin_write("task", None)
    repository.rename(tmp_path / "renamed")
    assert journal.flush_changes("task") == []
