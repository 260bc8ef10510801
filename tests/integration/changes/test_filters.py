"""Files that Git converts, in `diff`, the search's status, `--pull` and worktrees."""

import asyncio
import os

import pytest

from tests.support.git_versions import isolate_git_config, require_program
from tests.support.host import create_repository, run_git, write_files
from tests.support.worktrees import WorktreeFixture
from yak.actors.changes import snapshots
from yak.actors.changes.diffs.working_tree_diff import diff_working_tree
from yak.actors.execution.setup.git_pull import pull_branch
from yak.actors.search.git_status import GitStatusCache


@pytest.fixture(autouse=True)
def git_config(tmp_path, monkeypatch):
    isolate_git_config(monkeypatch, tmp_path)


def create_filtered_repository(directory, attributes, content, setup=None):
    create_repository(directory)
    if setup:
        run_git(directory, *setup.split())
    write_files(directory, {".gitattributes": f"*.dat {attributes}\n", "sub/a.dat": content})
    run_git(directory, "add", "-A")
    run_git(directory, "commit", "-m", "Data")
    os.utime(directory / "sub/a.dat", (1, 1))
    return directory


def count_changes(directory):
    return int(GitStatusCache(directory).get_summary({}).split("uncommitted changes: ")[1].split(".")[0])


@pytest.mark.parametrize(
    ("attributes", "content", "setup"),
    [
        ("filter=lfs -text", b"one\n", "lfs install --local"),
        ("filter=git-crypt", b"one\n", "crypt init"),
        ("ident", b"$Id$\none\n", None),
        ("working-tree-encoding=UTF-16", b"\xfe\xff" + "one\n".encode("utf-16-be"), None),
        ("", b"one\n", "config core.autocrlf true"),
        ("text eol=lf", b"one\r\n", None),
    ],
)
def test_diff_converted_file_ignores_touch_and_reports_equal_size_edit(tmp_path, attributes, content, setup):
    if attributes.startswith("filter"):
        require_program(f"git-{setup.split()[0]}")
    directory = create_filtered_repository(tmp_path / "repo", attributes, content, setup)
    for start in directory, directory / "sub":
        change_set = diff_working_tree(start)
        assert (change_set.files, change_set.patch, change_set.notes, count_changes(start)) == ([], "", [], 0)
    write_files(directory, {"sub/a.dat": content.replace(b"n", b"N")})
    assert [file.path for file in diff_working_tree(directory / "sub").files] == ["a.dat"]
    assert count_changes(directory / "sub") == 1


@pytest.mark.parametrize(("attributes", "newline"), [("eol=crlf", "\n"), ("eol=lf", "\r\n"), ("text", "\r\n")])
def test_diff_converted_line_endings_shows_only_edited_line(tmp_path, attributes, newline):
    directory = create_filtered_repository(tmp_path / "repo", attributes, f"one{newline}two{newline}")
    write_files(directory, {"sub/a.dat": f"one{newline}2{newline}"})
    assert diff_working_tree(directory).patch.endswith(f" one{newline}-two{newline}+2{newline}")


def test_diff_changed_lfs_file_shows_both_pointers(tmp_path):
    require_program("git-lfs")
    directory = create_filtered_repository(tmp_path / "repo", "filter=lfs -text", b"one\n", "lfs install --local")
    (directory / "sub/a.dat").chmod(0o755)
    assert diff_working_tree(directory).patch.endswith("old mode 100644\nnew mode 100755\n")
    write_files(directory, {"sub/a.dat": b"\0changed"})
    assert diff_working_tree(directory).patch.partition("@@")[2] == run_git(directory, "diff").partition("@@")[2]


def test_diff_unknown_filter_lists_file_without_patch(tmp_path):
    directory = create_filtered_repository(tmp_path / "repo", "filter=x", b"cba\n", "config filter.x.clean rev")
    change_set = diff_working_tree(directory)
    assert ([file.path for file in change_set.files], change_set.patch) == (["sub/a.dat"], "")
    assert "may be unchanged" in change_set.notes[-1]


@pytest.mark.parametrize("scope", ["--local", "--skip-repo"])
def test_pull_smudges_lfs_files_beside_a_touched_one(tmp_path, scope):
    require_program("git-lfs")
    origin = create_filtered_repository(tmp_path / "origin", "filter=lfs -text", b"one\n", f"lfs install {scope}")
    clone = tmp_path / "clone"
    run_git(tmp_path, "clone", "--no-checkout", origin.as_uri(), "clone")
    run_git(clone, "lfs", "install", scope)
    run_git(clone, "reset", "--hard")
    os.utime(clone / "sub/a.dat", (1, 1))
    write_files(origin, {"sub/a.dat": "two\n"})
    run_git(origin, "commit", "-am", "More")
    assert asyncio.run(pull_branch(clone)) == "Pulled 1 commit from origin/main."
    assert (clone / "sub/a.dat").read_text() == "two\n"


def test_pull_refuses_a_file_that_needs_the_repository_filter(tmp_path):
    origin = create_repository(tmp_path / "origin")
    clone = tmp_path / "clone"
    run_git(tmp_path, "clone", "--config", f"filter.x.smudge=touch {tmp_path}/ran; cat", "origin", "clone")
    write_files(origin, {".gitattributes": "*.dat filter=x\n", "a.dat": ""})
    run_git(origin, "add", "-A")
    run_git(origin, "commit", "-m", "More")
    assert asyncio.run(pull_branch(clone)).startswith("Not pulled: a.dat needs the repository's filter x")
    assert not (tmp_path / "ran").exists()


def test_worktree_shares_lfs_objects_and_ignores_a_touched_large_file(tmp_path, monkeypatch):
    require_program("git-lfs")
    monkeypatch.setattr(snapshots, "MAX_FILE_BYTES", 1000)
    repository = WorktreeFixture(tmp_path)
    run_git(repository.workspace, "lfs", "install", "--local")
    write_files(repository.workspace, {".gitattributes": "*.dat filter=lfs -text\n", "large.dat": "x" * 2000})
    run_git(repository.workspace, "add", "-A")
    run_git(repository.workspace, "commit", "-m", "Data")
    tree = repository.create_worktree().tree
    os.utime(tree / "large.dat", (1, 1))
    assert (repository.diff_worktree().files, run_git(tree, "status", "--short")) == ([], "")
    write_files(tree, {"large.dat": "y" * 2000})
    assert [file.path for file in repository.diff_worktree().files] == ["large.dat"]
    run_git(tree, "switch", "-c", "data")
    run_git(tree, "commit", "-am", "Change")
    repository.manager.discard_worktree("standing", repository.worktree_journal, confirmed=True)
    run_git(repository.workspace, "switch", "data")
    assert (repository.workspace / "large.dat").read_text() == "y" * 2000
