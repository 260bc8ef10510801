import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.support.journal import JournalFixture
from yak.actors.changes import blob_store, history, journal
from yak.actors.changes.authorship.interval_monitor import POLL_SECONDS
from yak.actors.writers.analysis import analyse_command
from yak.wire.errors import YakError

file_edits = st.dictionaries(
    st.sampled_from(["a", "b", "a/x", "a/y", "d/e/f", "d/e", ".env"]),
    st.sampled_from([None, b"", b"one\n", b"two\r\n", b"\0\xff"]),
    max_size=4,
)


@settings(max_examples=40)
@example(start={"a/x": b"1"}, rounds=[({"a/x": None}, {"a": b"2"}), ({"a": None}, {})])
@given(start=file_edits, rounds=st.lists(st.tuples(file_edits, file_edits), min_size=1, max_size=3))
def test_undo_any_interleaving_of_edits_keeps_user_bytes(start, rounds):
    with TemporaryDirectory() as root:
        workspace = JournalFixture(Path(root), is_repository=False)
        workspace.write_files(start)
        initial_tree = workspace.read_tree()
        user_paths = set()
        user_versions = set()
        for number, (agent_edits, user_edits) in enumerate(rounds):
            with workspace.track_writes("t"):
                workspace.write_files(agent_edits)
            before = workspace.read_tree()
            workspace.write_files(
                {name: content and content + b"user %d" % number for name, content in user_edits.items()}
            )
            after = workspace.read_tree()
            user_paths |= {name for name in before | after if before.get(name) != after.get(name)}
            user_versions |= {
                (name, after[name]) for name in after if before.get(name) != after[name] and after[name][1]
            }
        workspace.journal.finish_task("t", "")
        if not workspace.get_changes("t"):
            return
        final_tree = workspace.read_tree()
        undo_result = workspace.journal.undo("t")
        restored_tree = workspace.read_tree()
        assert user_versions & set(final_tree.items()) <= set(restored_tree.items())
        assert {name for name in restored_tree | final_tree if restored_tree.get(name) != final_tree.get(name)} == set(
            undo_result.restored
        )
        for name in (initial_tree | final_tree).keys() - user_paths:
            if name in undo_result.refused:
                assert any(f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/") for other in user_paths)
            else:
                assert restored_tree.get(name) == initial_tree.get(name)
        workspace.journal.undo(undo_result.checkpoint)
        assert workspace.read_tree() == final_tree


USER_ACTIONS = {
    "nothing": "",
    "save": "echo user {serial} >> {name}",
    "delete": "rm -f {name}",
    "commit": "git add -A; git commit -q --allow-empty -m User",
    "stash": "git stash -qu",
    "pop": "git stash pop -q 2>/dev/null || git reset -q",
    "switch": "git switch -q - 2>/dev/null || true",
}
file_names = st.sampled_from(["a", "b", "new"])
user_actions = st.tuples(st.sampled_from(sorted(USER_ACTIONS)), file_names)
task_steps = st.tuples(st.sampled_from(["file tool", "command", "test run", "check"]), file_names)


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(rounds=st.lists(st.tuples(task_steps, user_actions, user_actions), min_size=1, max_size=4))
def test_undo_user_acts_during_and_between_steps_keeps_every_user_line(slow_commands, rounds):
    with TemporaryDirectory() as root:
        workspace = JournalFixture(Path(root))
        workspace.commit_files({"a": "main a\n", "b": "main b\n"})
        workspace.run_shell("git switch -qc other; echo other > b; echo other > c; git add -A; git commit -qm Other")
        user_paths = {"b", "c"} if any("switch" in (during[0], after[0]) for _, during, after in rounds) else set()
        for index, ((step_kind, name), during, after) in enumerate(rounds):
            user_script = USER_ACTIONS[during[0]].format(name=during[1], serial=f"{index} during")
            write = f"echo task {index} >> {name}"
            if step_kind == "file tool":
                with workspace.track_writes("t", [name]):
                    workspace.run_shell(write)
                    workspace.run_shell(user_script if during[0] == "commit" else "")
            elif step_kind == "command":
                if during == ("save", name) or during == ("delete", name):
                    user_script = f"sleep {3 * POLL_SECONDS}; {user_script}"  # two writes within one poll are one
                workspace.run_command("t", f"{write}; pytest", user_script)
            else:
                workspace.run_command("t", f"pytest {name}", user_script, is_check=step_kind == "check")
            workspace.run_shell(USER_ACTIONS[after[0]].format(name=after[1], serial=f"{index} after"))
            user_paths |= {action[1] for action in (during, after) if action[0] in ("save", "delete")}
        workspace.journal.finish_task("t", "")
        if not workspace.journal.get_change_set("t"):
            return
        before = workspace.read_files()
        repository_state = workspace.run_git("for-each-ref") + workspace.run_git("ls-files", "--stage")
        undo_result = workspace.journal.undo("t")
        after = workspace.read_files()
        for name in before | after:
            other_lines = [line for line in before.get(name, "").splitlines() if not line.startswith("task")]
            assert [line for line in after.get(name, "").splitlines() if not line.startswith("task")] == other_lines
        is_stashed = any("stash" in (during[0], after[0]) for _, during, after in rounds)
        if not is_stashed:
            assert not any("task" in after[name] for name in after.keys() - user_paths)
        assert workspace.run_git("for-each-ref") + workspace.run_git("ls-files", "--stage") == repository_state
        workspace.journal.undo(undo_result.checkpoint)
        assert workspace.read_files() == before


def test_undo_without_name_reverts_latest_task_not_undone(workspace):
    workspace.run_task({"a": "1"})
    workspace.run_task({"a": "2"})
    workspace.journal.undo(workspace.journal.undo(None).checkpoint[-8:])
    for expected in ([b"1"], []):
        workspace.journal.undo(None)
        assert [content for _, content in workspace.read_tree().values()] == expected
    with pytest.raises(YakError, match="left to undo"):
        workspace.journal.undo(None)
    with pytest.raises(YakError, match="no checkpoint"):
        workspace.journal.undo("../other")


def test_undo_named_checkpoint_reverts_later_tasks_only(workspace):
    workspace.run_task({"early": "1"})
    workspace.journal.create_checkpoint("before lunch")
    workspace.run_task({"a": "1", "shared": "1"})
    workspace.write_files({"mine": "user", "shared": "user"})
    workspace.run_task({"a": "2", "shared": "user 2"})
    undo_result = workspace.journal.undo("before lunch")
    assert (undo_result.restored, undo_result.refused) == (["a"], ["shared"])
    assert workspace.read_tree().keys() == {"early", "mine", "shared"}
    assert workspace.journal.undo(None).restored == ["early"]


def test_undo_restores_permissions_and_refuses_path_behind_symlink(workspace):
    workspace.write_files({".env": "1", "sub/a": "1"})
    (workspace.directory / ".env").chmod(0o600)
    task = workspace.run_task({".env": None, "sub": None})
    (outside := workspace.root / "outside").mkdir()
    (workspace.directory / "sub").symlink_to(outside)
    assert workspace.journal.undo(task).refused == ["sub/a"]
    assert (workspace.read_tree()[".env"], list(outside.iterdir())) == ((0o100600, b"1"), [])


@pytest.mark.skipif(os.geteuid() == 0, reason="root writes everywhere")
def test_undo_write_fails_midway_changes_nothing(workspace):
    workspace.write_files({"a": "1", "z/a": "1"})
    workspace.run_task({"a": "2", "new": "2", "z/a": "2"})
    before = workspace.read_tree()
    (workspace.directory / "z").chmod(0o500)
    with pytest.raises(YakError, match="Permission denied"):
        workspace.journal.undo(None)
    (workspace.directory / "z").chmod(0o700)
    assert workspace.read_tree() == before
    assert workspace.journal.undo(None).restored == ["a", "new", "z/a"]


def test_undo_killed_midway_is_rolled_back(workspace):
    workspace.write_files({"a": "1", "z/a": "1"})
    workspace.run_task({"a": "2", "new": "2", "z": None})
    before = workspace.read_tree()
    script = f"""
import os, pathlib, sys
from {journal.__name__} import ChangeJournal
sys.addaudithook(lambda event, args: event == "os.rename" and "z/a" in str(args[1]) and os.kill(os.getpid(), 9))
ChangeJournal(pathlib.Path("../state"), pathlib.Path.cwd()).undo(None)"""
    assert subprocess.run([sys.executable, "-c", script], cwd=workspace.directory, check=False).returncode == -9
    assert workspace.read_tree() != before
    assert [checkpoint.undone for checkpoint in workspace.journal.list_checkpoints()] == [False]
    assert workspace.read_tree() == before


def test_pruning_deletes_old_blobs_and_keeps_referenced_ones(workspace, monkeypatch):
    monkeypatch.setattr(history, "MAX_CHECKPOINT_COUNT", 2)
    monkeypatch.setattr(blob_store, "_MAX_PACK_COUNT", 0)
    workspace.write_files({"paused": "kept"})
    with workspace.track_writes("paused", ["paused"]):
        workspace.write_files({"paused": None})
    tasks = [workspace.run_task({"a": content}) for content in "1234"]
    assert [checkpoint.id for checkpoint in workspace.journal.list_checkpoints()] == tasks[2:]
    stored = workspace.run_git(
        f"--git-dir={workspace.state_directory}/git", "cat-file", "--batch-all-objects", "--batch-check"
    ).decode()
    assert [blob_store.compute_blob_id(content) in stored for content in (b"1", b"2")] == [False, True]
    assert workspace.journal.read_edits("paused", bool) == [("paused", b"kept", None)]
    monkeypatch.setattr(history, "MAX_CHECKPOINT_AGE_DAYS", 0)
    assert [workspace.journal.create_checkpoint("last")] == workspace.journal.list_checkpoints()


@pytest.mark.parametrize("uses_file_tool", [True, False])
def test_undo_keeps_a_save_between_a_background_command_and_an_edit(workspace, uses_file_tool):
    workspace.commit_files({"a.txt": "old\n"})
    workspace.journal.begin_write("t", None, analyse_command("npm test", workspace.directory))
    saves = {"a.txt": "user\n", "draft.txt": "user\n"}
    workspace.write_files(saves)
    if uses_file_tool:
        workspace.journal.begin_write("t", list(saves))
    else:
        workspace.journal.begin_write("t", None, analyse_command("tee -a a.txt draft.txt", workspace.directory))
    workspace.write_files(dict.fromkeys(saves, "user\ntask\n"))
    workspace.journal.finish_task("t", "A task")
    assert "+user" not in workspace.journal.get_change_set("t").patch
    assert workspace.journal.undo("t").restored == list(saves)
    assert workspace.read_files() == saves


@pytest.mark.parametrize("command", ["rm -r private", "mv private other", "mv private/inner/a private/inner/b"])
def test_undo_and_redo_keep_directories_private(workspace, command):
    workspace.commit_files({"private/inner/a": "text\n"})
    workspace.run_shell("chmod 700 private; chmod 750 private/inner")

    def read_directory_modes():
        directories = (path for path in workspace.directory.glob("**/") if ".git" not in path.parts)
        return {path: path.stat().st_mode for path in directories}

    initial_modes = read_directory_modes()
    workspace.run_command("t", command)
    workspace.journal.finish_task("t", "A task")
    final_modes = read_directory_modes()
    restarted_journal = journal.ChangeJournal(workspace.state_directory, workspace.directory)
    checkpoint = restarted_journal.undo("t").checkpoint
    assert read_directory_modes() == initial_modes
    restarted_journal.undo(checkpoint)
    assert read_directory_modes() == final_modes
