import subprocess

import pytest

from tests.support.host import run_git, write_files
from yak.actors.execution.directory_environment import build_directory_environment
from yak.actors.tasks.toolchain_state import ToolchainState
from yak.actors.worktrees import manager
from yak.actors.worktrees.manager import STANDING_WORKTREE
from yak.wire.errors import YakError
from yak.wire.settings import ActorConfig, AgentSettings, ModelSettings


def stash_edit(directory, text):
    write_files(directory, {"b.txt": text})
    run_git(directory, "stash")
    return resolve_revision(directory, "stash")


def commit_file(directory, name):
    write_files(directory, {name: name})
    run_git(directory, "add", name)
    run_git(directory, "commit", "-m", name)
    return resolve_revision(directory, "HEAD")


def resolve_revision(directory, revision):
    return run_git(directory, "rev-parse", "--revs-only", revision).strip()


def discard_worktree(repository, name=STANDING_WORKTREE, confirmed=False):
    repository.manager.discard_worktree(name, repository.worktree_journal, confirmed=confirmed)


@pytest.mark.parametrize("created_by", ["current", "released"])
def test_worktree_stash_commands_leave_user_stash_intact(repository, monkeypatch, created_by):
    entry = stash_edit(repository.workspace, "user\n")
    run_git(repository.workspace, "pack-refs", "--all")
    with monkeypatch.context() as patch:
        if created_by == "released":
            patch.setattr(manager, "isolate_refs", lambda *_: None)
        repository.create_worktree()
    assert repository.manager.get_info(STANDING_WORKTREE, repository.worktree_journal).summary == "0 changed"
    assert not repository.manager.create_worktree(STANDING_WORKTREE)
    script = "git stash && ls; git stash pop; git stash drop; git stash clear; git gc --prune=now; git prune"
    subprocess.run(["sh", "-c", script], cwd=repository.tree, capture_output=True)
    assert (repository.tree / "b.txt").read_text() == "b\n"
    discard_worktree(repository)
    assert resolve_revision(repository.workspace, "stash@{0}") == entry
    run_git(repository.workspace, "stash", "pop")
    assert (repository.workspace / "b.txt").read_text() == "user\n"


def test_apply_private_stash_entry_retains_worktree(repository):
    user_entry = stash_edit(repository.workspace, "user\n")
    tree = repository.create_worktree().tree
    stash_edit(tree, "first\n")
    run_git(tree, "stash", "pop")
    assert (tree / "b.txt").read_text() == "first\n"
    entry = stash_edit(tree, "agent\n")
    write_files(tree, {"a.txt": "applied\n"})
    applied = repository.apply_worktree()
    assert (applied.files, applied.left_stashes, applied.left_commits) == (["a.txt"], [entry], [])
    run_git(repository.workspace, "gc", "--prune=now")
    run_git(repository.workspace, "fsck")
    assert run_git(repository.workspace, "stash", "list", "--format=%H").split() == [user_entry]
    with pytest.raises(YakError, match=f"stashed work in {entry[:12]}"):
        discard_worktree(repository, applied.kept_as)
    run_git(repository.workspace, "stash", "apply", entry)
    assert (repository.workspace / "b.txt").read_text() == "agent\n"
    discard_worktree(repository, applied.kept_as, confirmed=True)
    assert run_git(repository.workspace, "for-each-ref", "--format=%(refname)").split() == [
        "refs/heads/main",
        "refs/stash",
    ]
    assert list(repository.workspace.glob(".git/yakd/*")) == []


def test_sync_refs_copies_branches_and_tags_both_ways(repository):
    run_git(repository.workspace, "branch", "old")
    run_git(repository.workspace, "branch", "precious")
    run_git(repository.workspace, "config", "user.email", "ada@example.invalid")
    run_git(repository.workspace, "update-ref", "refs/remotes/origin/main", "HEAD")
    run_git(repository.workspace, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")
    tree = repository.create_worktree().tree
    assert subprocess.check_output(["git", "config", "user.email"], cwd=tree) == b"ada@example.invalid\n"
    assert (
        resolve_revision(tree, "origin/HEAD")
        == resolve_revision(tree, "old")
        == resolve_revision(repository.workspace, "HEAD")
    )
    with pytest.raises(subprocess.CalledProcessError):
        run_git(tree, "switch", "main")
    run_git(tree, "switch", "-c", "feature")
    run_git(tree, "branch", "-D", "precious")
    agent_commit = commit_file(tree, "agent")
    run_git(repository.workspace, "gc", "--prune=now")  # the user's repository has no ref for that commit yet
    run_git(tree, "tag", "-am", "Release", "v1")
    user_commit = commit_file(repository.workspace, "user")
    run_git(repository.workspace, "branch", "-m", "old", "old/renamed")
    repository.manager.sync_refs(STANDING_WORKTREE)
    assert (
        resolve_revision(repository.workspace, "feature")
        == resolve_revision(repository.workspace, "v1^{}")
        == agent_commit
    )
    assert resolve_revision(tree, "main") == user_commit
    assert run_git(tree, "branch", "--format=%(refname:short)").split() == ["feature", "main", "old/renamed"]
    later_commit = commit_file(tree, "later")
    discard_worktree(repository, confirmed=True)
    assert resolve_revision(repository.workspace, "feature") == later_commit
    assert resolve_revision(repository.workspace, "precious")


def test_sync_refs_checked_out_or_conflicting_branch_does_not_move(repository):
    tree = repository.create_worktree().tree
    head = resolve_revision(repository.workspace, "HEAD")
    commit = commit_file(tree, "agent")
    run_git(tree, "update-ref", "refs/heads/main", commit)
    run_git(tree, "branch", "both")
    run_git(tree, "checkout", head)
    run_git(repository.workspace, "branch", "both")
    assert repository.apply_worktree().left_commits == [commit]
    assert resolve_revision(repository.workspace, "main") == resolve_revision(repository.workspace, "both") == head


@pytest.mark.parametrize("repository", ["files"], indirect=True)
def test_sync_refs_branch_that_the_user_rebases_does_not_move(repository):
    run_git(repository.workspace, "switch", "-c", "topic")
    run_git(repository.workspace, "-c", "sequence.editor=echo break >>", "rebase", "--interactive", "--root")
    tree = repository.create_worktree().tree
    run_git(tree, "switch", "topic")
    commit = commit_file(tree, "agent")
    assert repository.manager.get_info(STANDING_WORKTREE, repository.worktree_journal).commits == [commit]
    run_git(repository.workspace, "rebase", "--continue")


@pytest.mark.parametrize(
    "command", ["switch --detach HEAD~", "reset --hard HEAD~", "rebase --onto HEAD~ HEAD", "switch --orphan new"]
)
def test_apply_unreachable_commit_is_retained_and_reported(repository, command):
    run_git(repository.workspace, "config", "core.logAllRefUpdates", "false")
    tree = repository.create_worktree().tree
    commit = commit_file(tree, "work")
    run_git(tree, *command.split())
    write_files(tree, {"other": ""})
    applied = repository.apply_worktree()
    assert applied.left_commits == [commit]
    run_git(repository.workspace, "gc", "--prune=now")
    assert run_git(repository.workspace, "show", f"{commit}:work") == "work"


def test_apply_rebased_commits_do_not_retain_worktree(repository):
    tree = repository.create_worktree().tree
    commit_file(tree, "work")
    commit_file(repository.workspace, "user")
    repository.manager.sync_refs(STANDING_WORKTREE)
    run_git(tree, "rebase", "main")
    applied = repository.apply_worktree()
    assert (applied.files, applied.kept_as) == (["work"], "")


def test_fetch_succeeds_after_the_user_has_pruned_a_deleted_branch(repository, tmp_path):
    workspace = repository.workspace
    run_git(workspace, "clone", ".", tmp_path / "remote")
    run_git(tmp_path / "remote", "commit", "--allow-empty", "-m", "New")
    run_git(workspace, "branch", "old", run_git(workspace, "commit-tree", "-m", "Old", "HEAD^{tree}").strip())
    tree = repository.create_worktree().tree
    run_git(workspace, "branch", "-D", "old")
    run_git(workspace, "gc", "--prune=now")
    config = ActorConfig("app", str(workspace), str(tmp_path), AgentSettings(), ModelSettings())
    environment, _ = build_directory_environment(ToolchainState(), config, tree)
    subprocess.run(["git", "fetch", tmp_path / "remote"], cwd=tree, env=environment.variables, check=True)
    assert repository.manager.get_info(STANDING_WORKTREE, repository.worktree_journal).summary == "0 changed"
    assert run_git(tree, "branch", "--list", "old") == ""
