"""Commands here are evaluated as text against a real repository, and never run."""

import pytest

from tests.support.host import run_git, write_files
from tests.support.worktrees import WorktreeFixture
from yak.actors.policy.actions import ShellAction
from yak.actors.policy.evaluation import PolicyDecision, evaluate_actions

ALLOW, ASK, _ = PolicyDecision


@pytest.fixture
def repository(tmp_path):
    """Return a repository in which the user has one stash entry."""
    repository = WorktreeFixture(tmp_path)
    write_files(repository.workspace, {"b.txt": "user\n"})
    run_git(repository.workspace, "stash")
    return repository


def get_decision(command, directory, task_stashes=()):
    return evaluate_actions([ShellAction(command)], "guarded", directory, task_stashes).decision


@pytest.mark.parametrize(
    ("command", "changed_file", "expected"),
    [
        ("git stash", None, ALLOW),
        ("git stash && ls; git stash pop", None, ASK),
        ("git stash && pytest -q; git stash pop", "a.txt", ALLOW),
        ("cd src && git stash push -q -m 'a message' && make; git stash apply --index stash@{0}", "a.txt", ALLOW),
        ("pytest; git stash && pytest && git stash pop; git stash; make; git stash pop", "a.txt", ALLOW),
        ("pytest || git stash; git stash pop", "a.txt", ASK),
        ("if make; then ls; git stash; fi; git stash pop", "a.txt", ASK),
        ("cp b.txt a.txt; git stash; git stash pop", "a.txt", ASK),
        ("git stash; make; git stash pop; git stash pop", "a.txt", ASK),
        ("git stash; git stash; git stash pop; git stash pop", "a.txt", ASK),
        ("git stash; git stash pop", "untracked", ASK),
        ("git stash -u; git stash pop", "untracked", ALLOW),
        ("git stash push -- a.txt; git stash pop", "a.txt", ALLOW),
        ("git stash push b.txt; git stash pop", "a.txt", ASK),
        ("git stash --staged; git stash pop", "a.txt", ASK),
        ("git commit -am x; git stash; git stash pop", "a.txt", ASK),
        ("grep -q x a.txt && git stash; git stash pop", "a.txt", ASK),
        ("git stash; git stash pop 1", "a.txt", ASK),
        ("git stash; git stash pop $(cat name)", "a.txt", ASK),
        ("git stash apply", "a.txt", ASK),
        ("git stash branch x", None, ASK),
        ("git stash drop", None, ASK),
        ("bash -c 'git -C src stash pop'", None, ASK),
        ("git stash list; git stash show -p", None, ALLOW),
    ],
)
def test_policy_restoring_user_stash_entry_asks(repository, command, changed_file, expected):
    if changed_file:
        write_files(repository.workspace, {changed_file: "changed\n"})
    assert get_decision(command, repository.workspace) is expected


def test_policy_restoring_task_stash_entry_is_allowed(repository):
    write_files(repository.workspace, {"a.txt": "agent\n"})
    run_git(repository.workspace, "stash")
    task_stashes = run_git(repository.workspace, "rev-parse", "stash").split()
    assert get_decision("git stash pop", repository.workspace, task_stashes) is ALLOW
    assert get_decision(f"git stash apply {task_stashes[0][:10]}", repository.workspace, task_stashes) is ALLOW
    assert get_decision("git stash pop; git stash pop", repository.workspace, task_stashes) is ASK
    write_files(repository.workspace, {"a.txt": "user\n"})
    run_git(repository.workspace, "stash")
    assert get_decision("git stash pop", repository.workspace, task_stashes) is ASK


def test_policy_private_or_empty_stash_is_allowed(repository):
    command = "git stash && ls; git stash pop"
    write_files(repository.create_worktree().tree, {"a.txt": "agent\n"})
    run_git(repository.tree, "stash")
    assert get_decision(command, repository.tree) is ALLOW
    run_git(repository.workspace, "stash", "clear")
    assert get_decision(command, repository.workspace) is ALLOW
