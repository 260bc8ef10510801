"""The start commit of a batch's attempt, and the branches that it refuses to write."""

import pytest
from msgspec import structs

from tests.support.batches import add_remote, commit_files, resolve_ref
from tests.support.host import create_repository, run_git
from yak.supervisor.batches.outcomes import settle_commit
from yak.supervisor.batches.planning import plan_attempt
from yak.supervisor.batches.records import Attempt, AttemptResult, Entry
from yak.wire.errors import YakError
from yak.wire.models.batches import BatchChange
from yak.wire.protocol.operations import CallerOrigin
from yak.wire.system.git_settings import read_settings_listing


@pytest.fixture
def workspace(tmp_path):
    return create_repository(tmp_path / "app")


def build_entry(workspace, base=None, **fields):
    attempt = Attempt(id="1", change=BatchChange(script="true", base=base), origin=CallerOrigin("terminal"))
    fields = {"committed_change": BatchChange(script="true")} | fields
    return Entry(batch="fix/api", agent="app", workspace=str(workspace), attempt=attempt, **fields)


def build_plan(workspace, base=None, **fields):
    return plan_attempt(build_entry(workspace, base, **fields), read_settings_listing(workspace))


def commit_on_branch(workspace, name):
    run_git(workspace, "switch", "-q", *([] if resolve_ref(workspace, "fix/api") else ["-c"]), "fix/api")
    commit = commit_files(workspace, {name: "x\n"})
    run_git(workspace, "switch", "-q", "main")
    return commit


def test_base_is_the_remotes_branch_and_offline_the_last_fetched_one(workspace):
    clone = add_remote(workspace)
    remote_commit = commit_files(clone, {"remote.txt": "x\n"})
    run_git(clone, "push", "-q")
    assert build_plan(workspace, "main").start_commit == remote_commit

    local_commit = commit_files(workspace, {"unpushed.txt": "x\n"})
    plan = build_plan(workspace)
    assert (plan.start_commit, plan.base_branch, plan.remote, plan.note) == (remote_commit, "main", "origin", "")
    assert build_plan(workspace, "origin/main").start_commit == remote_commit
    assert build_plan(workspace, "main").start_commit == local_commit

    run_git(workspace, "remote", "set-url", "origin", str(workspace / "missing"))
    plan = build_plan(workspace)
    assert plan.start_commit == remote_commit
    assert "could not be reached" in plan.note


def test_base_may_be_a_tag_and_must_exist(workspace):
    run_git(workspace, "tag", "v1")
    commit_files(workspace, {"later.txt": "x\n"})
    plan = build_plan(workspace, "v1")
    assert (plan.start_commit, plan.base_branch) == (resolve_ref(workspace, "v1"), "")
    with pytest.raises(YakError, match="is no branch, tag or commit"):
        build_plan(workspace, "--all")


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(
    ("branch", "message"),
    [("fix/api", "did not make"), ("fix", "collides"), ("fix/api/v2", "collides"), ("Fix/API", "collides")],
)
def test_foreign_or_colliding_branch_is_refused(workspace, branch, message, is_remote):
    if is_remote:
        run_git(add_remote(workspace), "push", "-q", "origin", f"main:{branch}")
    else:
        run_git(workspace, "branch", branch)
    with pytest.raises(YakError, match=message):
        build_plan(workspace)


def test_own_commit_is_replaced_and_a_persons_is_extended(workspace):
    own_commit = commit_on_branch(workspace, "own.txt")
    plan = build_plan(workspace, commit=own_commit)
    assert (plan.start_commit, plan.expected_tip) == (resolve_ref(workspace, "main"), own_commit)

    foreign_commit = commit_on_branch(workspace, "person.txt")
    plan = build_plan(workspace, commit=own_commit)
    assert (plan.start_commit, plan.expected_tip, plan.has_foreign_commits) == (foreign_commit, foreign_commit, True)


def test_checked_out_or_rewritten_branch_is_refused(workspace):
    own_commit = commit_on_branch(workspace, "own.txt")
    run_git(workspace, "switch", "-q", "fix/api")
    with pytest.raises(YakError, match="is checked out"):
        build_plan(workspace, commit=own_commit)
    run_git(workspace, "commit", "-q", "--amend", "-m", "Reworded")
    run_git(workspace, "switch", "-q", "main")
    with pytest.raises(YakError, match="rewrote the branch"):
        build_plan(workspace, commit=own_commit)


def test_persons_commit_that_a_merged_pull_request_lacks_is_kept(workspace):
    merged_commit = commit_on_branch(workspace, "own.txt")
    commit_on_branch(workspace, "person.txt")
    tip = commit_on_branch(workspace, "later.txt")
    fields = {"commit": tip, "settled_state": "merged", "has_foreign_commits": True}
    assert build_plan(workspace, pull_request_commit=merged_commit, **fields).start_commit == tip
    assert build_plan(workspace, pull_request_commit=tip, **fields).start_commit == resolve_ref(workspace, "main")


def test_open_pull_request_refuses_another_base(workspace):
    run_git(workspace, "branch", "release")
    fields = {"commit": commit_on_branch(workspace, "own.txt"), "base_branch": "main", "pull_request_state": "open"}
    assert build_plan(workspace, "main", **fields).base_branch == "main"
    with pytest.raises(YakError, match="has another base"):
        build_plan(workspace, "release", **fields)


def test_identical_result_can_be_published_where_the_earlier_commit_is_not(workspace):
    add_remote(workspace)
    run_git(workspace, "branch", "release")
    commit = commit_on_branch(workspace, "own.txt")
    common_fields = {"commit": commit, "base_commit": resolve_ref(workspace, "main"), "base_branch": "main"}

    def settle_repetition(base=None, remote="origin", **fields):
        entry = build_entry(workspace, base, remote=remote, **common_fields, **fields)
        plan = plan_attempt(entry, read_settings_listing(workspace))
        attempt = structs.replace(entry.attempt, plan=plan, result=AttemptResult(), commit=commit)
        return structs.replace(entry, **settle_commit(structs.replace(entry, attempt=attempt)))

    assert settle_repetition(settled_state="merged", pull_request_commit=commit).state == "merged"
    assert settle_repetition(settled_state="merged", pull_request_commit="earlier").state == "committed"
    assert settle_repetition("release", settled_state="committed").base_branch == "release"
    assert settle_repetition(remote="fork", settled_state="committed").remote == "origin"
