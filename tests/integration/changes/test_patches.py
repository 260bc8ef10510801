import os
import shutil
import subprocess
import sys
import time

import pytest

from yak.actors.changes import snapshots
from yak.actors.changes.authorship.evidence import Evidence
from yak.actors.changes.authorship.interval_monitor import POLL_SECONDS
from yak.actors.changes.diffs import patches
from yak.actors.changes.diffs.working_tree_diff import diff_working_tree
from yak.actors.changes.journal import ChangeJournal
from yak.wire.errors import YakError

LINES = "".join(f"line {number}\n" for number in range(30))
UNUSUAL_NAMES = ['a "b"\tc\nd', "-rf", ":(top)*", "naïve", os.fsdecode(b"caf\xe9")]


@pytest.mark.parametrize("fixture_name", ["workspace", "plain_workspace"])
def test_change_set_every_kind_of_change_applies_and_is_undone(request, fixture_name):
    workspace = request.getfixturevalue(fixture_name)
    workspace.write_files(
        dict.fromkeys(["gone", "run", "file", "directory/in", "link"], "x\n") | {"old": LINES, "crlf": "a\r\n"}
    )
    workspace.write_files({"latin": b"\xe9\n", "binary": b"\0\1"})
    before = workspace.read_tree()
    copy = workspace.copy_tree()
    with workspace.track_writes("t"):
        workspace.write_files(
            {"gone": None, "old": None, "new": LINES, "crlf": "b\r\n", "latin": b"\xe8\n", "binary": b"\0\2"}
        )
        workspace.write_files(
            {"file/in": "y", "directory": "z", "link": None, "empty": "", "text": "diff --git a/a b/a\n"}
        )
        workspace.write_files({name: ascii(name) for name in UNUSUAL_NAMES})
        (workspace.directory / "run").chmod(0o755)
        (workspace.directory / "link").symlink_to("nowhere")
    after = workspace.read_tree()
    changes = workspace.get_changes("t")
    assert [changes[name] for name in ("gone", "new", "run", "caf\\xe9")] == ["deleted", "renamed", "modified", "added"]
    assert workspace.apply_patch(workspace.journal.get_change_set("t").patch, copy) == after
    workspace.journal.finish_task("t", "")
    undo_result = workspace.journal.undo(None)
    assert (undo_result.refused, workspace.read_tree()) == ([], before)
    workspace.journal.undo(undo_result.checkpoint)
    assert workspace.read_tree() == after


def test_change_set_git_filters_configured_keeps_bytes_and_repository(workspace, monkeypatch):
    workspace.commit_files({"a.txt": "one\r\n", "b.txt": "b\n", ".gitattributes": "* text eol=lf filter=x diff=x\n"})
    for key in ("filter.x.clean", "filter.x.smudge", "diff.x.textconv", "diff.external", "core.fsmonitor"):
        workspace.run_git("config", key, f"touch {workspace.root}/ran")
    workspace.run_git("config", "filter.x.required", "true")
    (workspace.root / "config").write_text("[core]\nautocrlf=true\n[diff]\nnoprefix=true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(workspace.root / "config"))

    def read_git_files():
        return {path: path.read_bytes() for path in (workspace.directory / ".git").rglob("*") if path.is_file()}

    before = read_git_files()
    task = workspace.run_task({"a.txt": "two\r\n"})
    assert "+++ b/a.txt\n@@ -1 +1 @@\n-one\r\n+two\r\n" in workspace.journal.get_change_set(task).patch
    assert [file.path for file in diff_working_tree(workspace.directory).files] == ["a.txt"]
    assert read_git_files() == before
    assert not (workspace.root / "ran").exists()


def test_change_set_ignored_file_counts_only_if_tracked_or_named(workspace, monkeypatch):
    workspace.commit_files({".gitignore": "*.log\n", "tracked.log": "1"})
    workspace.write_files({".git/info/exclude": "local\n", "named.log": "1"})
    (workspace.root / "ignore").write_text("global\n")
    (workspace.root / "config").write_text(f"[core]\nexcludesFile={workspace.root}/ignore\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(workspace.root / "config"))
    with workspace.track_writes("t"):
        workspace.write_files(
            dict.fromkeys(["tracked.log", "other.log", "local", "global", "__pycache__/a", "src/build/a"], "2")
        )
        workspace.journal.begin_write("t", ["named.log", "src/build/a"])
        workspace.write_files({"named.log": "2"})
    assert workspace.get_changes("t") == {"tracked.log": "modified", "named.log": "modified", "src/build/a": "added"}


def test_change_set_edited_ignore_rules_neither_add_nor_delete(workspace):
    workspace.write_files(
        {".gitignore": "*.log\nout/\n", "logs/a.log": "1", "logs/b.log": "1", "out/a": "1", "notes": "1"}
    )
    time.sleep(0.02)  # one tick of the file system's clock
    task = workspace.run_task({".gitignore": "notes\n", "logs/b.log": "2", "logs/new": "1"})
    assert workspace.get_changes(task) == {".gitignore": "modified", "logs/b.log": "modified", "logs/new": "added"}
    assert workspace.journal.undo(task).refused == ["logs/b.log"]


def test_change_set_nested_repository_uses_its_ignore_rules(workspace):
    workspace.write_files({"sub/a": "1", "sub/.gitignore": "out\n", "later/a": "1"})
    for arguments in ("init", "-q"), ("add", "."), ("commit", "-qm", "Start"):
        workspace.run_git("-C", "sub", *arguments)
    workspace.run_git("add", "--no-warn-embedded-repo", "sub")
    with workspace.track_writes("t"):
        workspace.run_git("-C", "later", "init", "-q")
        workspace.write_files({"sub/a": "2", "sub/out": "2", "later/b": "2"})
    assert workspace.get_changes("t") == {"sub/a": "modified", "later/b": "added"}


def test_change_set_outside_git_skips_dependencies(plain_workspace):
    task = plain_workspace.run_task(dict.fromkeys(["web/node_modules/a", "build/a", "src/build/a"], "1"))
    assert plain_workspace.get_changes(task) == {"src/build/a": "added"}


def test_read_edits_file_tool_through_symlink_has_only_its_target(workspace):
    workspace.write_files({"real/a": "1"})
    (workspace.directory / "link").symlink_to("real")
    with workspace.track_writes("t", ["link/a", "../outside"]):
        workspace.write_files({"real/a": "2", "users": "2"})
    assert workspace.journal.read_edits("t", bool) == [("real/a", b"1", b"2")]


def test_change_set_edit_with_same_size_and_mtime_is_detected(workspace):
    workspace.write_files({"a": "0"})
    mtime_ns = (workspace.directory / "a").stat().st_mtime_ns
    for number in range(1, 6):
        with workspace.track_writes(f"t{number}", ["a"]):
            workspace.write_files({"a": str(number)})
            os.utime(workspace.directory / "a", ns=(mtime_ns, mtime_ns))
        assert workspace.get_changes(f"t{number}") == {"a": "modified"}


def test_change_set_credential_file_is_listed_but_not_in_patch_or_export(workspace):
    workspace.commit_files({".env": "hunter1\n", "id_rsa": "hunter3\n", "a": "1"})
    (workspace.directory / "out").symlink_to(workspace.directory / ".env")
    workspace.journal.export_tree(workspace.root / "frozen")
    assert list(workspace.read_tree(workspace.root / "frozen")) == ["a"]
    task = workspace.run_task({".env": "hunter2\n", "id_rsa": None, "moved": "hunter3\n", "out": None})
    assert {".env", "id_rsa", "moved"} < workspace.get_changes(task).keys()
    assert "hunter" not in workspace.journal.get_change_set(task).patch + diff_working_tree(workspace.directory).patch


def test_change_set_oversized_file_is_listed_and_rest_applies(workspace, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILE_BYTES", 1000)
    monkeypatch.setattr(patches, "MAX_PATCH_BYTES", 300)
    workspace.write_files({"huge": "a" * 1001})
    copy = workspace.copy_tree()
    task = workspace.run_task({"huge": "b" * 1002, "long": LINES, "short": "1\n"})
    change_set = workspace.journal.get_change_set(task)
    assert [note.rpartition(": ")[2] for note in change_set.notes] == ["huge.", "long."]
    assert workspace.apply_patch(change_set.patch, copy).keys() == {"huge", "short"}
    assert workspace.journal.undo(task).refused == ["huge"]


def test_change_set_large_files_over_quota_are_listed_but_not_stored(workspace, monkeypatch):
    monkeypatch.setattr(snapshots, "LARGE_FILE_BYTES", 10)
    monkeypatch.setattr(snapshots, "MAX_LARGE_FILES_TOTAL_BYTES", 0)
    monkeypatch.setattr(patches, "_MAX_COMPARED_BYTES", 5)
    workspace.write_files({"data": LINES, "untouched": LINES, "small": "1"})
    time.sleep(0.1)  # a file that has only just been written is always stored
    task = workspace.run_task({"data": None, "small": "2", "other": "123456"})
    assert workspace.get_changes(task) == {"data": "deleted", "small": "modified", "other": "added"}
    assert [note.rpartition(": ")[2] for note in workspace.journal.get_change_set(task).notes] == ["data.", "other."]
    assert workspace.journal.undo(task).refused == ["data"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root reads everything")
def test_change_set_unreadable_file_is_not_deleted(workspace):
    workspace.write_files({"a": "1", "closed/a": "1"})
    with workspace.track_writes("t"):
        (workspace.directory / "a").chmod(0)
        (workspace.directory / "closed").chmod(0)
    (workspace.directory / "closed").chmod(0o700)
    assert workspace.get_changes("t") == {"a": "modified"}


@pytest.mark.parametrize("line", ["line 15\n", "line 28\n"], ids=["apart", "touching"])
def test_change_set_user_edit_between_intervals_is_not_in_patch(workspace, line):
    workspace.write_files({"a": LINES})
    copy = workspace.copy_tree()
    text = LINES.replace("line 0\n", "first\n")
    with workspace.track_writes("t"):
        workspace.write_files({"a": text})
    workspace.write_files({"a": (text := text.replace(line, "user\n")), "b": "user"})
    with workspace.track_writes("t", ["a"]):
        workspace.write_files({"a": text.replace("line 29\n", "second\n")})
    workspace.journal.finish_task("t", "")
    patch = workspace.journal.get_change_set("t").patch
    assert [line for line in patch.splitlines() if line[0] == "+" and line[1] != "+"] == ["+first", "+second"]
    if line == "line 15\n":
        assert b"user" not in workspace.apply_patch(patch, copy)["a"][1]
    assert workspace.journal.undo("t").refused == ["a"]


def test_flush_changes_after_kill_omits_later_changes(workspace):
    workspace.write_files({"a": "1", "sub/b": "1", "sub/c": "1"})
    script = f"""
import os, pathlib, time
from {Evidence.__module__} import Evidence
from {ChangeJournal.__module__} import ChangeJournal
ChangeJournal(pathlib.Path("../state"), pathlib.Path.cwd()).begin_write("t", None, Evidence({{b"a": 1}}))
time.sleep({3 * POLL_SECONDS})
pathlib.Path("a").write_text("2")
os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script], cwd=workspace.directory, check=False).returncode == -9
    time.sleep(3 * POLL_SECONDS)
    workspace.write_files({"sub/b": "user", "sub/c": None, "d": "user"})
    assert workspace.journal.flush_changes("t") == ["a"]
    assert workspace.journal.get_change_set("t").notes[0].endswith("d, sub/b, sub/c.")


def test_finish_task_without_writes_creates_no_files(workspace):
    workspace.journal.finish_task("t", "")
    assert (
        workspace.journal.flush_changes("t"),
        workspace.journal.get_change_set("t"),
        workspace.state_directory.exists(),
    ) == ([], None, False)


def test_compute_tree_hash_depends_only_on_content(workspace):
    hashes = []
    for content in "121":
        workspace.write_files({"a": content})
        hashes.append(workspace.journal.compute_tree_hash())
    assert hashes[0] == hashes[2] != hashes[1]


def test_diff_working_tree_includes_staged_and_untracked_files(workspace):
    workspace.write_files({"top": "1\n"})
    assert [file.change for file in diff_working_tree(workspace.directory).files] == ["added"]
    workspace.commit_files(
        {".gitattributes": "*.txt eol=crlf\n", "in/a.txt": "1\r\n2\r\n", "in/same": "1", "in/gone": "1"}
    )
    copy = workspace.copy_tree()
    workspace.write_files(
        {"in/a.txt": "1\r\n3\r\n", "in/same": "1", "in/gone": None, "in/new": "n", "in/staged": "s", "top": ""}
    )
    workspace.run_git("add", "in/staged")
    change_set = diff_working_tree(workspace.directory / "in")
    assert [file.path for file in change_set.files] == ["a.txt", "gone", "new", "staged"]
    assert " 1\r\n-2\r\n+3\r\n" in change_set.patch
    assert workspace.apply_patch(change_set.patch, copy / "in") == workspace.read_tree(workspace.directory / "in")
    shutil.rmtree(workspace.directory / ".git")
    with pytest.raises(YakError, match="no HEAD"):
        diff_working_tree(workspace.directory)


@pytest.mark.parametrize("fixture_name", ["workspace", "plain_workspace"])
def test_change_set_copied_secret_is_not_in_patch(request, fixture_name):
    workspace = request.getfixturevalue(fixture_name)
    env = "DEBUG=true\nAPI_KEY=hunter-12345\n"
    workspace.write_files({".gitignore": ".env\nkeys/\n", ".env": env, "keys/a.pem": "hunter2\n", "log": "a\n"})
    copies = {"copy": env, "log": "a\nhunter2\n", "code.py": "KEY = 'hunter-12345'\n"}
    change_set = workspace.journal.get_change_set(
        workspace.run_task(copies | {".env.example": "DEBUG=true\nAPI_KEY=\n"})
    )
    assert ("hunter" in change_set.patch, "+DEBUG=true" in change_set.patch, len(change_set.files)) == (False, True, 4)
    assert change_set.notes[0].endswith("code.py, copy, log.")
    assert workspace.journal.get_change_set(workspace.run_task(dict.fromkeys(copies))).patch == ""


@pytest.mark.parametrize("fixture_name", ["workspace", "plain_workspace"])
def test_change_set_check_artifacts_are_not_changes(request, fixture_name):
    workspace = request.getfixturevalue(fixture_name)
    with workspace.track_writes("t"):
        workspace.write_files({"a.py": "", "src/__pycache__/a.cpython-312.pyc": "x"})
        if fixture_name == "workspace":
            workspace.run_git("add", "-A")
        workspace.write_files(
            dict.fromkeys([".coverage", "a.egg-info/PKG-INFO", ".hypothesis/x", "web/a.tsbuildinfo"], "x")
        )
    assert workspace.get_changes("t") == {"a.py": "added"}
