"""What is read from a repository's files equals Git's own answer, and a usual repository needs no process."""

import os
import subprocess

import pytest

from tests.support.git_versions import isolate_git_config, use_recent_git
from tests.support.host import create_repository, run_git, write_files
from yak.wire.errors import YakError
from yak.wire.system import git_branches
from yak.wire.system.file_signatures import list_git_metadata_paths
from yak.wire.system.git_refs import Ref, is_ref_known_at, list_refs, may_have_ref


@pytest.fixture
def repository(tmp_path, monkeypatch):
    isolate_git_config(monkeypatch, tmp_path)
    return create_repository(tmp_path / "app")


def list_refs_with_git(directory, *prefixes):
    output = run_git(directory, "for-each-ref", "--format=%(refname) %(objectname) %(symref)", *prefixes)
    rows = (line.split(" ") for line in output.splitlines())
    return {name.encode(): Ref(object_id, target.encode()) for name, object_id, target in rows}


def forbid_processes(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda command, **_: pytest.fail(f"It started {command}."))


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_loose_packed_and_symbolic_refs_are_read_without_a_process(tmp_path, monkeypatch, object_format):
    monkeypatch.setenv("GIT_DEFAULT_HASH", object_format)
    repository = create_repository(tmp_path / "app")
    run_git(repository, "tag", "-am", "Release", "v1.0+b")
    run_git(repository, "update-ref", "refs/remotes/origin/main", "HEAD")
    run_git(repository, "pack-refs", "--all")
    run_git(repository, "commit", "--allow-empty", "-qm", "Newer than the packed ref")
    run_git(repository, "branch", "fix/api")
    run_git(repository, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")
    run_git(repository, "worktree", "add", "-q", "--detach", tmp_path / "linked")
    write_files(repository, {".git/refs/heads/main.lock": ""})
    expected = list_refs_with_git(repository)
    expected_branches = list_refs_with_git(repository, "refs/heads/")
    run_git(repository, "update-ref", "refs/bisect/bad", "HEAD")
    forbid_processes(monkeypatch)
    for directory in repository, tmp_path / "linked":
        assert list_refs(directory) == expected
        assert list_refs(directory, "refs/heads/") == expected_branches
        assert all(may_have_ref(directory, name.decode()) for name in expected)
        assert git_branches.get_branch_tip(directory, "fix/ap") == ""
        assert git_branches.find_checkout(directory, "fix/api") is None
        assert git_branches.has_commit(directory, expected[b"refs/heads/main"].object_id)


@pytest.mark.parametrize(
    "files",
    [
        {"refs/heads/empty": ""},
        {"refs/heads/zero": "0" * 40 + "\n"},
        {"refs/heads/unterminated": "{commit}"},
        {"refs/heads/größe": "{commit}\n"},
        {"refs/heads/main copy": "{commit}\n", "refs/heads/.DS_Store": "x"},
        {"refs/heads/dangling": "ref: refs/heads/missing\n"},
        {"refs/heads/a": "ref: refs/heads/b\n", "refs/heads/b": "ref: refs/heads/main\n"},
        {"packed-refs": "{commit} refs/tags/@scope/name@1\n"},
        {"packed-refs": "".join(f"{{commit}} refs/tags/v{number}\n" for number in range(2000))},
    ],
    ids=lambda files: next(iter(files)),
)
def test_unusual_refs_get_gits_answer(repository, files):
    commit = run_git(repository, "rev-parse", "HEAD").strip()
    write_files(repository / ".git", {name: text.format(commit=commit) for name, text in files.items()})
    expected = list_refs_with_git(repository)
    assert list_refs(repository) == expected
    assert all(may_have_ref(repository, name.decode()) for name in expected)


def test_reftable_gets_gits_answer(tmp_path, monkeypatch):
    use_recent_git(monkeypatch)
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")
    repository = create_repository(tmp_path / "app")
    commit = run_git(repository, "rev-parse", "HEAD").strip()
    assert list_refs(repository) == {b"refs/heads/main": Ref(commit)}
    assert git_branches.get_branch_tip(repository, "main") == commit
    assert git_branches.find_checkout(repository, "main") == repository


def test_branch_of_a_linked_worktree_is_checked_out_also_in_a_rebase(repository, tmp_path):
    linked = tmp_path / "linked"
    run_git(repository, "worktree", "add", "-q", "-b", "topic", linked)
    assert git_branches.find_checkout(repository, "topic") == linked
    assert git_branches.find_checkout(linked, "main") == repository
    with pytest.raises(subprocess.CalledProcessError):
        run_git(linked, "rebase", "--root", "--exec", "false")
    assert git_branches.find_checkout(repository, "topic") == repository / ".git/worktrees/linked"


def test_packed_commit_exists_and_an_empty_object_file_is_an_error(repository):
    commit = run_git(repository, "rev-parse", "HEAD").strip()
    run_git(repository, "gc", "-q")
    write_files(repository, {f".git/objects/ab/{'c' * 38}": ""})
    assert git_branches.has_commit(repository, commit)
    with pytest.raises(YakError, match="is empty"):
        git_branches.has_commit(repository, "ab" + "c" * 38)
    assert not git_branches.has_commit(repository, "ab" + "d" * 38)


def test_metadata_paths_are_gits(repository, tmp_path):
    names = ["HEAD", "index", "logs/HEAD", "packed-refs", "reftable", "refs", "refs/heads", "info/attributes"]
    arguments = [word for name in (*names, "config", "config.worktree") for word in ("--git-path", name)]
    run_git(repository, "worktree", "add", "-q", "--detach", tmp_path / "linked")
    (repository / "src").mkdir()
    for directory in repository, repository / "src", tmp_path / "linked":
        paths = run_git(directory, "rev-parse", *arguments).splitlines()
        expected = [os.path.realpath(directory / path) for path in paths]
        assert list_git_metadata_paths(directory, *names)[1 : len(expected) + 1] == expected


def test_ref_and_remote_in_their_usual_form_are_confirmed_without_a_process(repository, monkeypatch):
    old_commit = run_git(repository, "rev-parse", "HEAD").strip()
    run_git(repository, "remote", "add", "fork", "../fork")
    run_git(repository, "branch", "packed")
    run_git(repository, "pack-refs", "--all")
    run_git(repository, "commit", "--allow-empty", "-qm", "Move main")
    new_commit = run_git(repository, "rev-parse", "HEAD").strip()
    assert git_branches.find_remote(repository, "removed") == "fork"

    forbid_processes(monkeypatch)
    assert git_branches.find_remote(repository, "fork") == "fork"
    confirmed_pairs = [
        (branch, commit)
        for branch in ("main", "packed", "pack", "")
        for commit in (old_commit, new_commit, "")
        if is_ref_known_at(repository, f"refs/heads/{branch}", commit)
    ]
    assert confirmed_pairs == [("main", new_commit), ("packed", old_commit)]
