"""Worktrees that are a clean checkout of a ref."""

import shutil
import subprocess

import pytest

from tests.support.git_versions import isolate_git_config
from tests.support.host import run_git, write_files
from tests.support.worktrees import WorktreeFixture
from yak.actors.worktrees.manager import STANDING_WORKTREE


@pytest.fixture
def fixture(tmp_path, monkeypatch):
    isolate_git_config(monkeypatch, tmp_path)
    return WorktreeFixture(tmp_path)


def commit_and_check_out(fixture, files):
    write_files(fixture.workspace, files)
    run_git(fixture.workspace, "add", "-A")
    run_git(fixture.workspace, "commit", "-m", "Add files")
    write_files(fixture.workspace, dict.fromkeys([*files, "draft.txt"], "unfinished\n"))
    fixture.manager.create_worktree("clean", "HEAD")
    return fixture.manager.get_path("clean")


@pytest.mark.parametrize(
    ("filter_name", "command"), [("lfs", ["git-lfs", "install", "--local"]), ("git-crypt", ["git-crypt", "init"])]
)
def test_filtered_file_has_its_content(fixture, filter_name, command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    subprocess.run(command, cwd=fixture.workspace, check=True, capture_output=True)
    tree = commit_and_check_out(fixture, {".gitattributes": f"*.dat filter={filter_name}\n", "a.dat": "content\n"})
    assert run_git(tree, "cat-file", "-s", "HEAD:a.dat").strip() != "8"
    assert (tree / "a.dat").read_text() == "content\n"
    assert run_git(tree, "status", "--short") == ""


def test_line_endings_and_sparse_patterns_apply(fixture):
    run_git(fixture.workspace, "sparse-checkout", "set", "docs")
    tree = commit_and_check_out(fixture, {".gitattributes": "*.bat eol=crlf\n", "docs/a.bat": "echo\n"})
    assert (tree / "docs/a.bat").read_bytes() == b"echo\r\n"
    assert not (tree / "src").exists()
    assert run_git(tree, "status", "--short") == ""


def test_filter_of_the_repository_does_not_run(fixture):
    run_git(fixture.workspace, "config", "filter.upper.smudge", "tr a-z A-Z")
    tree = commit_and_check_out(fixture, {".gitattributes": "*.dat filter=upper\n", "a.dat": "content\n"})
    assert (tree / "a.dat").read_text() == "content\n"


def test_permissions_from_another_umask_cause_no_conflict(fixture):
    fixture.manager.create_worktree(STANDING_WORKTREE, "HEAD")
    fixture.manager.record_baseline(STANDING_WORKTREE)
    (fixture.tree / "b.txt").unlink()
    for directory in (fixture.tree, fixture.workspace):
        write_files(directory, {"new.txt": "same\n"})
    for name in ("b.txt", "new.txt"):
        (fixture.workspace / name).chmod(0o660)
    assert fixture.apply_worktree().files == ["b.txt"]
    assert not (fixture.workspace / "b.txt").exists()
