"""Which branch a commit moves, and when it may."""

import pytest

from yak.wire.errors import YakError
from yak.wire.system import git_branches


def test_new_branch_leaves_head_index_and_files(repository):
    result = repository.commit_task(repository.run_task({"a.txt": "task\n"}), "topic")
    assert git_branches.get_branch_tip(repository.directory, "topic") == result.commit
    assert git_branches.get_current_branch(repository.directory) == "main"
    assert repository.get_status() == [" M a.txt"]
    assert repository.commit_task(repository.run_task({"b.txt": "task\n"}), "topic").parent == result.commit


def test_symbolic_ref_to_the_current_branch_updates_the_index(repository):
    repository.run_git("symbolic-ref", "refs/heads/master", "refs/heads/main")
    assert repository.commit_task(repository.run_task({"a.txt": "task\n"}), "master").branch == "main"
    assert repository.get_status() == []


def test_expected_tip_is_compared_and_replaced(repository):
    first = repository.commit_task(repository.run_task({"a.txt": "task\n"}), "topic", expected_tip="")
    task = repository.run_task({"b.txt": "task\n"})
    with pytest.raises(YakError, match="expected not to exist"):
        repository.commit_task(task, "topic", expected_tip="")
    with pytest.raises(YakError, match="is checked out"):
        repository.commit_task(task, "main", expected_tip=first.parent)
    assert repository.commit_task(task, "topic", expected_tip=first.commit).parent == first.parent


@pytest.mark.parametrize(
    ("script", "branch", "cause"),
    [
        ("git worktree add -q -b topic ../other", "topic", "checked out in .*other"),
        (
            "git switch -qc topic; git commit -q --allow-empty -m x; git rebase -x false main || true",
            "topic",
            "checked",
        ),
        (
            "git switch -qc x; git commit --allow-empty -m x; git switch main; git merge --no-ff --no-commit x",
            "main",
            "merge",
        ),
    ],
)
def test_branch_that_is_in_use_is_refused(repository, script, branch, cause):
    repository.run_shell(script)
    with pytest.raises(YakError, match=cause):
        repository.commit_task(repository.run_task({"a.txt": "task\n"}), branch)


def test_concurrent_commit_by_the_user_is_kept(repository):
    script = "unset GIT_INDEX_FILE; test -e .git/done || { touch .git/done; git commit -qnm User b.txt; }"
    repository.install_hook("commit-msg", script)
    repository.write_files({"b.txt": "user\n"})
    repository.commit_task(repository.run_task({"a.txt": "task\n"}))
    assert repository.query_git("log", "--format=%s") == "Change the files\nUser\nStart\n"
    assert repository.get_status() == []


def test_index_is_restored_if_the_branch_cannot_move(repository):
    repository.install_hook("reference-transaction", "exit 1")
    with pytest.raises(YakError, match="aborted by hook"):
        repository.commit_task(repository.run_task({"a.txt": "task\n", "new.txt": "task\n"}))
    assert repository.get_status() == [" M a.txt", "?? new.txt"]
    assert repository.intent_file.recover_commit() is None


def test_default_branch_prefers_the_remote_head(repository):
    directory = repository.directory
    commit = git_branches.resolve_base(directory, "main")
    assert git_branches.find_default_branch(directory) == "main"
    assert git_branches.find_remote(directory) == ""
    repository.run_shell("git remote add hub ../hub; git update-ref refs/remotes/hub/develop HEAD")
    repository.run_git("remote", "set-head", "hub", "develop")
    assert git_branches.find_default_branch(directory) == "develop"
    assert git_branches.resolve_base(directory, "develop") == commit
    with pytest.raises(YakError, match="no branch, tag or commit"):
        git_branches.resolve_base(directory, "--all")


def test_update_branch_is_an_idempotent_compare_and_swap(repository):
    directory = repository.directory
    first = git_branches.find_commit(directory, "HEAD")
    repository.commit_files({"a.txt": "x"})
    second = git_branches.find_commit(directory, "HEAD")
    assert git_branches.update_branch(directory, "topic", first, expected_tip="")
    assert git_branches.update_branch(directory, "topic", first, expected_tip="")
    assert not git_branches.update_branch(directory, "topic", second, expected_tip="")
    assert not git_branches.update_branch(directory, "topic", "", expected_tip=second)
    with pytest.raises(YakError, match="could not be updated"):
        git_branches.update_branch(directory, "topic/child", first, expected_tip="")
    assert git_branches.update_branch(directory, "topic", "", expected_tip=first)
    assert git_branches.get_branch_tip(directory, "topic") == ""


@pytest.mark.parametrize("name", ["", "-x", "a b", "a..b", "a/", "a/.b", "a.lock", "HEAD", "@{-1}", "a\n", "x" * 201])
def test_invalid_branch_name_is_refused(name):
    with pytest.raises(YakError, match="branch name"):
        git_branches.validate_branch_name(name)


@pytest.mark.parametrize(
    ("script", "is_checked_out"),
    [
        ("git branch topic", False),
        ("git branch topic; git pack-refs --all", False),
        ("git branch topic; git switch -q --detach", False),
        ("git switch -qc topic", True),
        ("git switch -q --orphan topic", True),
        ("git branch topic; git symbolic-ref refs/heads/main refs/heads/topic", True),
        ("git worktree add -q -b topic ../other", True),
    ],
)
def test_find_checkout_agrees_with_git(repository, script, is_checked_out):
    repository.run_shell(script)
    assert bool(git_branches.find_checkout(repository.directory, "topic")) is is_checked_out
