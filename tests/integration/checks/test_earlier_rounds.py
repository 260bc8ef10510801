"""The inspection of a work request's later round covers what the earlier rounds left in the tree."""

import time
from types import SimpleNamespace

from tests.support.journal import JournalFixture
from yak.actors.execution.verification.edit_inspection import EditInspector
from yak.actors.tasks.execution_state import DelegationState, ExecutionState
from yak.wire.protocol.operations import HOST_ORIGIN


def test_later_round_answers_for_earlier_edits_that_nobody_else_has_changed(tmp_path):
    workspace = JournalFixture(tmp_path)
    names = ("left.json", "extended.json", "repaired.json", "users.json")
    workspace.commit_files(dict.fromkeys(names, "{}") | {"test_a.py": "def test_a():\n    assert f() == 1\n"})

    def run_round(task_id, files):
        with workspace.track_writes(task_id, list(files)):
            workspace.write_files(files)

    run_round("first", dict.fromkeys(names, "{") | {"test_a.py": "def test_a():\n    assert f() == 2\n"})
    workspace.journal.finish_task("first", "")
    workspace.write_files({"users.json": '{"draft":'})
    run_round("second", {"extended.json": "{[", "repaired.json": "[]"})

    execution = ExecutionState(origin=HOST_ORIGIN, delegation=DelegationState(earlier_task_ids=["first"]))
    resources = SimpleNamespace(get_directory=lambda _: workspace.directory, get_journal=lambda _: workspace.journal)
    inspector = EditInspector(SimpleNamespace(id="second", execution=execution), resources)
    invalid_files = inspector.find_invalid_files(workspace.journal.get_attribution("second"), None)
    assert [file.path for file in invalid_files] == ["extended.json", "left.json"]
    (finding,) = inspector.find_tampering([])
    assert "test_a.py" in finding


def test_changes_of_others_count_from_the_first_round_until_its_checkpoint_is_deleted(tmp_path):
    workspace = JournalFixture(tmp_path)
    journal = workspace.journal
    workspace.commit_files(dict.fromkeys(("own", "shared", "undone", "edited", "reverted", "deleted"), "0"))

    def run_round(task_id, files):
        with workspace.track_writes(task_id, list(files)):
            workspace.write_files(files)

    run_round("first", {"own": "1", "shared": "1", "undone": "1"})
    journal.finish_task("first", "", is_round=True)
    workspace.write_files({"shared": "user", "edited": "user", "reverted": "user", "undone": "0"})
    (workspace.directory / "deleted").unlink()
    run_round("second", {"own": "2", "added": "2", "reverted": "0"})
    journal.finish_task("second", "", is_round=True)
    run_round("third", {"own": "3"})

    attribution = journal.get_attribution("third", ["second", "first"])
    assert attribution.changed_by_others == ["deleted", "edited", "reverted", "shared", "undone"]
    assert (attribution.task_paths, attribution.overwritten) == (["own"], ["shared"])
    assert len(list(tmp_path.glob("**/rounds/*"))) == 2
    journal.delete_checkpoints(time.time_ns(), ())
    assert not list(tmp_path.glob("**/rounds/*"))
