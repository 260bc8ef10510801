"""A batch's commit, after a person has changed its branch, its base or the remote."""

import pytest
from msgspec import structs

from tests.support.batches import add_remote, commit_files, resolve_ref
from tests.support.host import create_repository, run_git
from yak.supervisor.batches.publishing.checks import check_entry, find_target_branch
from yak.supervisor.batches.records import Attempt, Entry
from yak.wire.errors import YakError
from yak.wire.models.batches import BatchChange
from yak.wire.protocol.operations import CallerOrigin


@pytest.fixture
def workspace(tmp_path):
    """Return a repository that has checked out the batch's branch, one commit after `origin/main`."""
    directory = create_repository(tmp_path / "app")
    commit_files(directory, {"key.txt": "private\n"})
    add_remote(directory)
    run_git(directory, "switch", "-qc", "change")
    commit_files(directory, {"new.txt": "new\n"})
    return directory


@pytest.fixture
def entry(workspace):
    return Entry(
        batch="change",
        agent="app",
        workspace=str(workspace),
        attempt=Attempt(id="1", change=BatchChange(script="true"), origin=CallerOrigin("terminal")),
        state="committed",
        commit=resolve_ref(workspace, "change"),
        base_commit=resolve_ref(workspace, "main"),
        base_branch="main",
        remote="origin",
    )


def test_commit_that_left_its_branch_is_refused_unless_already_pushed(workspace, entry):
    assert check_entry(workspace, entry, "origin") == []
    commit_files(workspace, {"more.txt": "more\n"})
    assert "are not pushed" in check_entry(workspace, entry, "origin")[0]

    run_git(workspace, "reset", "-q", "--soft", "main")
    run_git(workspace, "commit", "-qm", "Squashed")
    with pytest.raises(YakError, match="change was rewritten"):
        check_entry(workspace, entry, "origin")

    run_git(workspace, "branch", "-m", "other")
    with pytest.raises(YakError, match="deleted or renamed"):
        check_entry(workspace, entry, "origin")
    assert check_entry(workspace, structs.replace(entry, pushed_commit=entry.commit), "origin") == []


def test_history_that_the_remote_dropped_is_not_restored(workspace, entry):
    run_git(workspace, "push", "-qf", "origin", "main~:refs/heads/main")
    with pytest.raises(YakError, match="origin/main was rewritten"):
        check_entry(workspace, entry, "origin")

    attempt = structs.replace(entry.attempt, change=BatchChange(script="true", base="main"))
    warnings = check_entry(workspace, structs.replace(entry, attempt=attempt), "origin")
    assert warnings == ["Also pushes 1 earlier commit that origin does not have."]


def test_renamed_default_branch_is_left_to_the_forge(workspace, entry):
    assert find_target_branch(workspace, entry) == "main"
    run_git(workspace.with_name("app.git"), "branch", "-m", "main", "next")
    run_git(workspace, "fetch", "-q", "--prune")
    assert check_entry(workspace, entry, "origin") == []
    assert find_target_branch(workspace, entry) == ""


def test_hints_quote_the_batch_name(workspace, entry):
    entry = structs.replace(entry, batch="a;b")
    assert entry.retry_command == "yakctl batch retry 'a;b' -a app"
    with pytest.raises(YakError, match="git branch 'a;b' "):
        check_entry(workspace, entry, "origin")
