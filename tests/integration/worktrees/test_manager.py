import os
import shutil

import pytest

from tests.support.git_versions import use_recent_git
from tests.support.host import create_repository, run_git, write_files
from tests.support.journal import read_tree
from tests.support.worktrees import FILES, LINES, WorktreeFixture
from yak.actors.changes import snapshots
from yak.actors.changes.journal import ChangeJournal
from yak.actors.changes.undo import restore
from yak.actors.worktrees.manager import STANDING_WORKTREE, WorktreeManager
from yak.wire.errors import YakError


@pytest.fixture
def repository(tmp_path):
    return WorktreeFixture(tmp_path)


def read_git_state(directory):
    return (directory / ".git/index").read_bytes(), run_git(directory, "show-ref", "--head")


def test_create_copies_workspace_and_runs_no_hook_or_filter(repository, tmp_path):
    write_files(repository.workspace, {"b.txt": "staged\n", ".gitattributes": "*.txt text eol=lf filter=mark\n"})
    run_git(repository.workspace, "add", "b.txt")
    (repository.workspace / "b.txt").write_bytes(b"unstaged\r\n")
    (repository.workspace / "src/c.txt").unlink()
    (repository.workspace / "link").symlink_to("a.txt")
    status = run_git(repository.workspace, "--no-optional-locks", "status", "--short")
    run_git(repository.workspace, "config", "filter.mark.smudge", f"touch {tmp_path}/ran; cat")
    write_files(
        repository.workspace, {".git/hooks/post-checkout": f"#!/bin/sh\ntouch {tmp_path}/ran\n", "x.log": "ignored"}
    )
    (repository.workspace / ".git/hooks/post-checkout").chmod(0o755)
    before = read_git_state(repository.workspace)
    repository.create_worktree()
    assert read_tree(repository.tree) == {
        name: file for name, file in read_tree(repository.workspace).items() if name != "x.log"
    }
    assert run_git(repository.tree, "status", "--short") == status
    assert not (tmp_path / "ran").exists()
    assert read_git_state(repository.workspace) == before
    assert repository.diff_worktree().files == []
    assert not repository.manager.create_worktree(STANDING_WORKTREE)


def test_create_incomplete_worktree_is_recreated(repository):
    repository.manager.create_worktree(STANDING_WORKTREE)
    write_files(repository.tree, {"half": ""})
    repository.create_worktree()
    assert read_tree(repository.tree) == read_tree(repository.workspace)
    assert repository.count_registrations() == 1


def test_apply_manually_deleted_worktree_deletes_nothing(repository):
    shutil.rmtree(repository.create_worktree().tree)
    with pytest.raises(YakError, match="holds no work"):
        repository.apply_worktree()
    assert read_tree(repository.create_worktree().tree).keys() == FILES.keys()


def test_create_without_repository_or_commit_raises(tmp_path):
    (directory := tmp_path / "plain").mkdir()
    worktrees = WorktreeManager(tmp_path / "home", directory)
    with pytest.raises(YakError, match="not the top of a Git repository"):
        worktrees.create_worktree("x")
    run_git(directory, "init")
    with pytest.raises(YakError, match="has no commit"):
        worktrees.create_worktree("x")
    assert worktrees.list_names() == []


def test_apply_every_kind_of_change_is_written_and_undone(repository):
    tree = repository.create_worktree().tree
    before = read_tree(repository.workspace)
    run_git(tree, "mv", "a.txt", "moved.txt")
    run_git(tree, "commit", "-m", "Move")
    shutil.rmtree(tree / "src")
    (tree / "src").write_bytes(b"\0\xff\r\n")
    (tree / "b.txt").chmod(0o755)
    (tree / os.fsdecode(b"link \xe9")).symlink_to("b.txt")
    expected = read_tree(tree)
    git_state = read_git_state(repository.workspace)
    applied = repository.apply_worktree()
    assert read_tree(repository.workspace) == expected
    assert read_git_state(repository.workspace) == git_state
    assert "Move" in run_git(repository.workspace, "log", "-1", applied.commit)
    assert (repository.manager.list_names(), repository.count_registrations()) == ([], 0)
    repository.workspace_journal.undo(applied.checkpoint)
    assert read_tree(repository.workspace) == before


@pytest.mark.parametrize("name", ["a.txt", "renamed.txt"])
def test_apply_later_user_edits_are_merged(repository, name):
    (repository.create_worktree().tree / "a.txt").unlink()
    write_files(repository.tree, {name: LINES.replace("line 2\n", "agent\n")})
    write_files(repository.workspace, {"a.txt": LINES.replace("line 18", "user"), "b.txt": "mine\n"})
    (repository.workspace / "a.txt").chmod(0o755)
    repository.apply_worktree()
    assert (repository.workspace / name).read_text() == LINES.replace("line 2\n", "agent\n").replace("line 18", "user")
    assert os.access(repository.workspace / name, os.X_OK)
    assert (repository.workspace / "a.txt").exists() == (name == "a.txt")
    assert (repository.workspace / "b.txt").read_text() == "mine\n"


def test_apply_conflict_changes_nothing_and_names_each_file(repository, tmp_path):
    write_files(repository.create_worktree().tree, {"a.txt": "agent\n", "new": "agent\n", "out/x": "", "fine": ""})
    (repository.tree / "b.txt").unlink()
    write_files(repository.tree, {"src/c.txt": "agent\n"})
    write_files(repository.workspace, {"a.txt": "user\n", "b.txt": "user\n", "new": "user\n"})
    (repository.workspace / "src/c.txt").unlink()
    (repository.workspace / "out").symlink_to(tmp_path)
    before = read_tree(repository.workspace), read_tree(repository.tree)
    with pytest.raises(YakError, match=r": a\.txt, b\.txt, new, out/x, src/c\.txt\. Deleted, .*: src/c\.txt\."):
        repository.apply_worktree()
    assert (read_tree(repository.workspace), read_tree(repository.tree)) == before


def test_apply_write_fails_is_rolled_back(repository, monkeypatch):
    write_files(repository.create_worktree().tree, {"a.txt": "one\n", "b.txt": "two\n"})
    before = read_tree(repository.workspace)
    write_temporary_file = restore._write_new_file  # noqa: SLF001  the fault is injected between two files
    outcomes = iter([True, False])

    def fail_second_write(*arguments, **options):
        if not next(outcomes, True):
            raise OSError("No space left on device")
        return write_temporary_file(*arguments, **options)

    monkeypatch.setattr(restore, "_write_new_file", fail_second_write)
    with pytest.raises(YakError, match="Nothing was applied: No space"):
        repository.apply_worktree()
    assert read_tree(repository.workspace) == before
    assert repository.apply_worktree().files == ["a.txt", "b.txt"]


def test_apply_oversized_file_is_refused_until_copied(repository, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILE_BYTES", 1000)
    write_files(repository.create_worktree().tree, {"large": "x" * 1001, "b.txt": "two\n"})
    with pytest.raises(YakError, match=r"by hand .*: large\."):
        repository.apply_worktree()
    shutil.copy(repository.tree / "large", repository.workspace)
    assert repository.apply_worktree().files == ["b.txt"]


def test_apply_files_written_by_setup_are_not_changes(repository):
    repository.manager.create_worktree(STANDING_WORKTREE)
    write_files(repository.tree, {"b.txt": "set up\n", "set-up.log": ""})
    repository.manager.record_baseline(STANDING_WORKTREE)
    write_files(repository.tree, {"a.txt": "agent\n", "__pycache__/a.pyc": ""})
    applied = repository.apply_worktree()
    assert (applied.files, applied.kept_as) == (["a.txt"], "")


def test_apply_ignored_file_is_applied_only_if_file_tool_wrote_it(repository):
    repository.create_worktree().worktree_journal.begin_write("task", ["tool.log"])
    write_files(repository.tree, {"tool.log": "tool\n", "shell.log": "shell\n"})
    repository.worktree_journal.finish_task("task", "")
    applied = repository.apply_worktree()
    assert (applied.files, applied.left) == (["tool.log"], ["shell.log"])
    retained_tree = repository.manager.get_path(applied.kept_as)
    assert str(retained_tree) in run_git(repository.workspace, "worktree", "list")
    repository.create_worktree()
    assert repository.diff_worktree().files == []
    with pytest.raises(YakError, match="not applied"):
        repository.manager.discard_worktree(
            applied.kept_as, ChangeJournal(retained_tree.parent / "none", retained_tree), confirmed=False
        )
    assert (retained_tree / "shell.log").read_text() == "shell\n"


def test_relative_path_setting_changes_neither_format_nor_registration(repository, monkeypatch):
    use_recent_git(monkeypatch)
    run_git(repository.workspace, "config", "worktree.useRelativePaths", "true")
    config = (repository.workspace / ".git/config").read_text()
    write_files(repository.create_worktree().tree, {"shell.log": "shell\n"})
    retained_tree = repository.manager.get_path(repository.apply_worktree().kept_as)
    [registration] = repository.workspace.glob(".git/worktrees/*/gitdir")
    assert registration.read_text() == f"{retained_tree}/.git\n"
    assert (repository.workspace / ".git/config").read_text() == config


def test_apply_nested_repository_retains_worktree(repository):
    create_repository(repository.create_worktree().tree / "inner")
    applied = repository.apply_worktree()
    assert (applied.files, applied.left) == (["inner/README.md"], ["inner/.git"])


@pytest.mark.parametrize("setting", ["update-index --split-index", "sparse-checkout set --sparse-index other"])
def test_create_split_or_sparse_index_is_copied(repository, setting):
    run_git(repository.workspace, *setting.split())
    write_files(repository.create_worktree().tree, {"b.txt": "two\n"})
    assert run_git(repository.tree, "status", "--short") == " M b.txt\n"
    assert repository.apply_worktree().files == ["b.txt"]


def test_apply_credential_file_is_written_but_not_in_diff(repository):
    write_files(repository.create_worktree().tree, {".env": "KEY=hunter2\n"})
    assert [file.path for file in repository.diff_worktree().files] == [".env"]
    assert "hunter2" not in repository.diff_worktree().patch
    assert repository.apply_worktree().files == [".env"]


def test_discard_keeps_symlink_targets_and_user_worktrees(repository, tmp_path):
    run_git(repository.workspace, "worktree", "add", "--detach", str(tmp_path / "unplugged"))
    shutil.rmtree(tmp_path / "unplugged")
    (repository.create_worktree().tree / "link").symlink_to(repository.workspace / "src")
    (repository.tree / "src").chmod(0o500)
    before = read_tree(repository.workspace), (repository.workspace / "src").stat().st_mode
    repository.manager.discard_worktree(STANDING_WORKTREE, repository.worktree_journal, confirmed=True)
    assert (repository.manager.list_names(), repository.count_registrations()) == ([], 1)
    assert (read_tree(repository.workspace), (repository.workspace / "src").stat().st_mode) == before


def test_resolve_name_accepts_empty_name_and_task_id(repository):
    assert repository.create_worktree().manager.resolve_name("") == STANDING_WORKTREE
    repository.manager.create_worktree("0123abcd")
    assert repository.manager.resolve_name("0199c0de-0000-7000-8000-ffff0123ABCD") == "0123abcd"
    for name in "", "..", "not-standing":
        with pytest.raises(YakError, match="0123abcd, standing"):
            repository.manager.resolve_name(name)


@pytest.mark.parametrize("git_arguments", [("checkout", "HEAD~"), ("restore", "--source=HEAD~", ".")])
def test_apply_work_only_in_commit_retains_worktree(repository, git_arguments):
    run_git(repository.workspace, "config", "core.logAllRefUpdates", "false")
    (repository.create_worktree().tree / "b.txt").write_text("work\n")
    run_git(repository.tree, "commit", "-am", "Draft")
    run_git(repository.tree, "commit", "--amend", "-m", "Work")
    commit = run_git(repository.tree, "rev-parse", "HEAD").strip()
    run_git(repository.tree, *git_arguments)
    applied = repository.apply_worktree()
    assert (applied.files, applied.left_commits) == ([], [commit])
    with pytest.raises(YakError, match=commit[:12]):
        repository.manager.discard_worktree(applied.kept_as, repository.worktree_journal, confirmed=False)
    run_git(repository.workspace, "branch", "kept", commit)
    repository.manager.discard_worktree(applied.kept_as, repository.worktree_journal, confirmed=False)
    assert repository.manager.list_names() == []


def test_summary_stores_nothing_and_a_later_apply_has_the_content(repository, monkeypatch):
    monkeypatch.setattr(snapshots, "_MAX_UNSAVED_ENTRY_COUNT", 0)
    repository.create_worktree()
    write_files(repository.tree, {"b.txt": "edited\n"})
    stored_files = read_tree(repository.tree.parent / "snapshots")
    assert repository.manager.get_info(STANDING_WORKTREE, repository.worktree_journal).summary == "1 changed"
    assert read_tree(repository.tree.parent / "snapshots") == stored_files
    repository.apply_worktree()
    assert (repository.workspace / "b.txt").read_text() == "edited\n"
