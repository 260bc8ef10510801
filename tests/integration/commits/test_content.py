"""What a task's commit contains, and what it leaves in the index and the working tree."""

import shutil
import subprocess

import pytest

from tests.support.commits import CommitFixture, build_lines
from yak.actors.changes.authorship import decision
from yak.actors.changes.journal import ChangeJournal
from yak.wire.errors import YakError


def test_user_edits_in_the_same_file_stay_staged_and_unstaged(repository):
    repository.write_files({"a.txt": build_lines(line1="staged"), "b.txt": "staged\n"})
    repository.run_git("add", "-A")
    repository.write_files({"a.txt": build_lines(line1="staged", line5="before"), "notes.txt": "untracked\n"})
    task = repository.run_task({"a.txt": build_lines(line1="staged", line5="before", line10="task"), "new.txt": "x\n"})
    repository.write_files({"a.txt": build_lines(line1="staged", line5="before", line10="task", line20="after")})
    files = repository.read_tree()

    assert repository.commit_task(task).files == ["a.txt", "new.txt"]
    assert repository.query_git("show", "HEAD:a.txt") == build_lines(line10="task")
    assert repository.query_git("show", ":a.txt") == build_lines(line1="staged", line10="task")
    assert repository.get_status() == ["MM a.txt", "M  b.txt", "?? notes.txt"]
    assert repository.read_tree() == files


def test_user_edit_between_two_writes_of_the_task_is_not_committed(repository):
    with repository.track_writes("task", ["a.txt"]):
        repository.write_files({"a.txt": build_lines(line1="task")})
    repository.write_files({"a.txt": build_lines(line1="task", line10="user")})
    with repository.track_writes("task", ["a.txt"]):
        repository.write_files({"a.txt": build_lines(line1="task", line10="user", line20="task")})
    repository.commit_task("task")
    assert repository.query_git("show", "HEAD:a.txt") == build_lines(line1="task", line20="task")


@pytest.mark.parametrize(
    ("user_files", "task_files"),
    [
        ({"a.txt": build_lines(line3="user")}, {"a.txt": build_lines(line3="user and task")}),
        ({"draft.txt": "user\n"}, {"draft.txt": "user\ntask\n"}),
        ({"draft.txt": "user\n"}, {"draft.txt": None, "moved.txt": "user\n"}),
        ({"a.txt": "user\n"}, {"a.txt": None, "moved.txt": "user\n"}),
        ({"a.txt": None}, {"a.txt/child": "task\n"}),
    ],
)
def test_change_that_depends_on_a_user_edit_is_refused(repository, user_files, task_files):
    repository.write_files(user_files)
    task = repository.run_task(task_files)
    status = repository.get_status()
    with pytest.raises(YakError, match=r"depends on edits .*\.txt"):
        repository.commit_task(task)
    assert repository.get_status() == status
    assert repository.query_git("rev-list", "--count", "HEAD") == "1\n"


def test_modes_symlinks_renames_binaries_and_unusual_names(repository):
    repository.commit_files({"run.sh": "true\n", "directory/file": "x\n", "file": "y\n"})
    with repository.track_writes("task"):
        repository.run_shell("chmod +x run.sh; ln -s a.txt link; mv b.txt c.txt")
        repository.write_files({"image.bin": b"\0\xff", ":(é) *\n-x": "x", "directory": "x\n", "file/child": "y\n"})
    repository.commit_task("task")
    assert repository.get_status() == []
    assert repository.query_git("diff-files") == ""
    assert repository.query_git("ls-tree", "--format=%(objectmode)", "HEAD", "link", "run.sh") == "120000\n100755\n"


@pytest.mark.parametrize(
    ("autocrlf", "committed_newline"), [("true", "\n"), ("input", "\n"), ("false", "\r\n"), ("true", "\r\n")]
)
def test_line_endings_follow_git(repository, autocrlf, committed_newline):
    repository.commit_files({"a.txt": build_lines().replace("\n", committed_newline)} | {"other": autocrlf})
    repository.run_git("config", "core.autocrlf", autocrlf)
    repository.write_files({"a.txt": build_lines(line1="user").replace("\n", "\r\n")})
    repository.commit_task(repository.run_task({"a.txt": build_lines(line1="user", line9="x").replace("\n", "\r\n")}))
    assert repository.query_git("show", "HEAD:a.txt") == build_lines(line9="x").replace("\n", committed_newline)


@pytest.mark.parametrize(
    ("program", "setup", "name", "signature"),
    [
        ("git-lfs", "git lfs install --local", "lfs", b"version https://git-lfs"),
        ("git-crypt", "git-crypt init", "git-crypt", b"\0GITCRYPT"),
    ],
)
def test_filtered_files_are_merged_and_stored_through_their_filter(repository, program, setup, name, signature):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    repository.run_shell(setup)
    repository.commit_files({".gitattributes": f"*.dat filter={name}\n", "old.dat": build_lines()})
    repository.write_files({"old.dat": build_lines(line1="user"), "sub/.gitattributes": f"*.new filter={name}\n"})
    task = repository.run_task({"old.dat": build_lines(line1="user", line9="task"), "sub/x.new": "content\n"})
    repository.commit_task(task)
    assert repository.run_git("cat-file", "blob", "HEAD:old.dat").startswith(signature)
    assert repository.run_git("cat-file", "blob", "HEAD:sub/x.new").startswith(signature)
    assert repository.query_git("cat-file", "--filters", "HEAD:old.dat") == build_lines(line9="task")
    assert repository.get_status() == [" M old.dat", "?? sub/.gitattributes"]


def test_failing_filter_never_commits_unfiltered_content(repository):
    repository.commit_files({".gitattributes": "*.dat filter=encrypt\n"})
    repository.run_git("config", "filter.encrypt.clean", "false")
    with pytest.raises(YakError, match="external filter"):
        repository.commit_task(repository.run_task({"x.dat": "plain text\n"}))


def test_ignored_credential_and_nested_files_are_omitted(repository):
    repository.commit_files({".gitignore": "*.log\n", "tracked.log": "old\n"})
    repository.run_git("init", "-q", "nested")
    files = dict.fromkeys(["a.txt", "tracked.log", "new.log", ".env", "nested/file"], "new\n")
    with repository.track_writes("task", list(files)):
        repository.write_files(files)
    result = repository.commit_task("task")
    assert result.files == ["a.txt", "tracked.log"]
    assert [note.rpartition(": ")[2] for note in result.notes] == [".env.", "new.log.", "nested/file."]


def test_uncertain_change_is_omitted(repository, monkeypatch):
    monkeypatch.setattr(decision, "MAX_QUICK_COMMAND_SECONDS", 0)
    with repository.track_writes("task", ["a.txt"]):
        repository.write_files({"a.txt": "task\n"})
    repository.run_command("task", "pytest", "echo user > b.txt")
    result = repository.commit_task("task")
    assert result.notes == ["Not committed, since the author of the change is unknown: b.txt."]
    assert repository.get_status() == [" M b.txt"]


def test_ignored_source_file_that_a_command_names_is_reported_and_build_output_is_not(repository):
    repository.commit_files({".gitignore": "lib/\ndist/\n*.log\n*.ini\n"})
    repository.write_files({"local.ini": "user\n", "lib/old.py": "old\n"})
    outputs = "lib/new.py lib/deleted.py dist/app.js test.log local.ini"
    repository.run_command("task", f"mkdir dist; echo task | tee a.txt {outputs}")
    repository.run_command("task", "rm lib/deleted.py; true lib/old.py")
    result = repository.commit_task("task")
    assert (result.files, result.omitted) == (["a.txt"], ["lib/new.py"])
    assert result.notes == ["Ignored files are not committed: lib/new.py."]


@pytest.mark.parametrize(
    "commands",
    [
        ["echo 1 > a.txt; echo 1 > new.txt", "git add -A; git commit -m 1", "echo 2 > a.txt; echo 2 > new.txt"],
        ["echo 1 > a.txt; git commit -am 1", "echo 2 > a.txt; git commit -am 2; echo 3 > a.txt"],
        ["echo 1 > new.txt; git add -A; git commit -m 1; mv new.txt moved.txt"],
        ["echo 1 > a.txt; git commit -am 1", "seq 20 > a.txt; echo 2 > b.txt"],
        ["mv a.txt moved.txt; git commit -am 1"],
    ],
    ids=["edited", "two-commits", "renamed", "reverted", "half-of-a-move"],
)
def test_rest_of_a_task_that_made_its_own_commits(repository, commands):
    for command in commands:
        repository.run_command("task", command)
    files = repository.read_tree()
    assert repository.commit_task("task").commit
    assert (repository.get_status(), repository.read_tree()) == ([], files)


@pytest.mark.parametrize("is_edited_first", [True, False])
def test_user_edit_that_the_task_has_committed_stays_on_the_branch(repository, is_edited_first):
    steps = [
        lambda: repository.run_shell("sed -i 's/^1$/user/' a.txt"),
        lambda: repository.run_command("task", "sed -i 's/^9$/first/' a.txt"),
    ]
    for step in steps if is_edited_first else reversed(steps):
        step()
    repository.run_command("task", "git commit -am 1")
    repository.run_command("task", "sed -i 's/^20$/second/' a.txt")
    repository.commit_task("task")
    assert repository.query_git("show", "HEAD:a.txt") == build_lines(line1="user", line9="first", line20="second")


def test_rest_of_a_task_that_made_the_first_commit(tmp_path):
    repository = CommitFixture(tmp_path)
    repository.run_command("task", "echo 1 > a.txt; git add -A; git commit -m 1; echo 2 > a.txt")
    assert (repository.commit_task("task").files, repository.get_status()) == (["a.txt"], [])


def test_file_that_the_task_has_untracked_is_not_added_again(repository):
    repository.run_command("task", "git rm --cached a.txt; git commit -m 1; echo task > b.txt")
    assert repository.commit_task("task").files == ["b.txt"]


def test_commit_goes_on_top_of_a_head_that_has_moved(repository):
    task = repository.run_task({"a.txt": build_lines(line1="task")})
    repository.commit_files({"a.txt": build_lines(line20="user")})
    with pytest.raises(YakError, match=r"no longer in: a\.txt"):
        repository.commit_task(task)
    repository.write_files({"a.txt": build_lines(line1="task", line20="user")})
    repository.commit_task(task)
    assert repository.get_status() == []


def test_change_that_the_user_has_committed_is_not_committed_again(repository):
    task = repository.run_task({"a.txt": "task\n"})
    repository.commit_files({})
    assert repository.commit_task(task).commit == ""


@pytest.mark.parametrize(
    ("script", "expected_status"),
    [("git add -A", []), ("git add -N new.txt", []), ("echo user > new.txt; git add -A", ["M  new.txt"])],
)
def test_task_files_that_the_user_has_staged(repository, script, expected_status):
    task = repository.run_task({"new.txt": "task\n"})
    repository.run_shell(script)
    repository.commit_task(task)
    assert repository.query_git("show", "HEAD:new.txt") == "task\n"
    assert repository.get_status() == expected_status


def test_conflicting_staged_change_is_refused(repository):
    repository.run_shell("echo staged > a.txt; git add a.txt; git show HEAD:a.txt > a.txt")
    with pytest.raises(YakError, match="staged changes conflict"):
        repository.commit_task(repository.run_task({"a.txt": "task\n"}))
    assert repository.query_git("show", ":a.txt") == "staged\n"


def test_first_commit_of_an_unborn_branch(tmp_path):
    repository = CommitFixture(tmp_path)
    repository.install_hook("pre-commit", "git diff --cached --name-only | grep -qx a.txt")
    repository.run_shell("echo user > staged.txt; git add staged.txt")
    assert repository.commit_task(repository.run_task({"a.txt": "task\n"})).parent == ""
    assert repository.get_status() == ["A  staged.txt"]


def test_workspace_that_is_a_subdirectory(repository):
    repository.commit_files({"package/a.txt": "old\n"})
    repository.directory /= "package"
    repository.journal = ChangeJournal(repository.state_directory, repository.directory)
    assert repository.commit_task(repository.run_task({"a.txt": "task\n"})).files == ["package/a.txt"]
    assert repository.get_status() == []


def test_commit_is_signed_as_configured(repository):
    if not shutil.which("ssh-keygen"):
        pytest.skip("ssh-keygen is not installed")
    key = repository.root / "key"
    for name, value in {"commit.gpgSign": "yes", "gpg.format": "ssh", "user.signingKey": key}.items():
        repository.run_git("config", name, value)
    task = repository.run_task({"a.txt": "task\n"})
    with pytest.raises(YakError, match="could not be signed"):
        repository.commit_task(task)
    assert repository.get_status() == [" M a.txt"]
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    repository.commit_task(task)
    assert "BEGIN SSH SIGNATURE" in repository.query_git("cat-file", "commit", "HEAD")


def test_missing_identity_is_named(repository):
    repository.run_git("config", "--remove-section", "user")
    repository.run_git("config", "user.useConfigOnly", "true")
    with pytest.raises(YakError, match=r"git config --global user\.name"):
        repository.commit_task(repository.run_task({"a.txt": "task\n"}))


def test_index_flags_keep_hiding_the_local_edits(repository):
    repository.run_shell("git update-index --skip-worktree a.txt; git update-index --assume-unchanged b.txt")
    names = ["a.txt", "b.txt"]
    repository.write_files(dict.fromkeys(names, build_lines(line1="private")))
    repository.commit_task(repository.run_task(dict.fromkeys(names, build_lines(line1="private", line9="task"))))
    assert repository.query_git("ls-files", "-v") == "S a.txt\nh b.txt\n"
    assert repository.query_git("show", "HEAD:a.txt") == build_lines(line9="task")
    assert repository.get_status() == []
