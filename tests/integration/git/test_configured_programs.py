"""No Git call of the host runs a program that the repository configures."""

import asyncio
import os

import pytest

from tests.support.git_versions import isolate_git_config, use_recent_git
from tests.support.host import run_git, write_files
from tests.support.worktrees import WorktreeFixture
from yak.actors.changes.diffs.working_tree_diff import diff_working_tree
from yak.actors.execution.setup.git_pull import pull_branch
from yak.actors.policy.actions import ShellAction
from yak.actors.policy.evaluation import PolicyDecision, evaluate_actions
from yak.actors.search.git_status import GitStatusCache
from yak.wire.system import git
from yak.wire.system.workspace_files import list_files

EVENTS = ("post-index-change", "reference-transaction", "post-checkout", "post-merge", "pre-auto-gc")
PROGRAM_KEYS = (
    *("hook.mark.command", "filter.a=b.clean", "filter.a=b.smudge", "diff.x.textconv", "diff.x.command"),
    *("diff.external", "merge.x.driver", "core.fsmonitor", "core.alternateRefsCommand", "core.pager", "gpg.program"),
)


@pytest.mark.parametrize("version", ["default", "recent"])
def test_configured_programs_never_run(tmp_path, monkeypatch, version):
    isolate_git_config(monkeypatch, tmp_path)
    if version == "recent":
        use_recent_git(monkeypatch)
    repository = WorktreeFixture(tmp_path)
    run_git(tmp_path, "clone", "--shared", "repo", "origin")
    run_git(tmp_path / "origin", "commit", "--allow-empty", "-m", "More")
    run_git(repository.workspace, "remote", "add", "-f", "origin", str(tmp_path / "origin"))
    run_git(repository.workspace, "branch", "-u", "origin/main")
    run_git(tmp_path / "origin", "commit", "--allow-empty", "-m", "Newer")
    write_files(repository.workspace, {"b.txt": "stashed\n"})
    run_git(repository.workspace, "stash")
    marker = tmp_path / "ran"
    write_files(tmp_path, {"mark": f'#!/bin/sh\necho "$@" >> {marker}\n'})
    (tmp_path / "mark").chmod(0o755)
    write_files(repository.workspace, {".git/info/attributes": "a.txt filter=a=b\n*.txt diff=x merge=x\n"})
    for key in PROGRAM_KEYS:
        run_git(repository.workspace, "config", key, str(tmp_path / "mark"))
    for event in EVENTS:
        run_git(repository.workspace, "config", "--add", "hook.mark.event", event)
        (repository.workspace / ".git/hooks" / event).symlink_to(tmp_path / "mark")
    os.utime(repository.workspace / "a.txt", (1, 1))

    assert asyncio.run(pull_branch(repository.workspace)) == "Pulled 2 commits from origin/main."
    write_files(repository.workspace, {"b.txt": "user\n"})
    assert "+user" in diff_working_tree(repository.workspace).patch
    assert "uncommitted changes: 1" in GitStatusCache(repository.workspace).get_summary({})
    for options in ["-p"], ["--diff-merges=first-parent"], ["--raw", "--diff-merges=first-parent"]:
        git.run_git(repository.workspace, "log", "--format=%H", *options, "stash")
    assert "b.txt" in list_files(repository.workspace)
    assert (
        evaluate_actions([ShellAction("git stash; git stash pop")], "guarded", repository.workspace).decision
        is PolicyDecision.ALLOW
    )
    write_files(repository.create_worktree().tree, {"a.txt": "agent\n", "kept.log": ""})
    assert "+agent" in repository.diff_worktree().patch
    applied = repository.apply_worktree()
    repository.workspace_journal.undo(applied.checkpoint)
    repository.manager.discard_worktree(applied.kept_as, repository.worktree_journal, confirmed=True)
    assert not marker.exists()

    run_git(repository.workspace, "-c", "core.hooksPath=/dev/null", "branch", "control")
    assert version == "default" or "committed" in marker.read_text()
