"""The journal frees the contents that nothing needs, also if no task changes a file."""

from yak.actors.changes import blob_store
from yak.actors.changes.blob_store import BlobStore, compute_blob_id


def test_unchanging_tasks_free_old_contents_except_those_of_an_open_task(workspace, monkeypatch):
    monkeypatch.setattr(blob_store, "_COLLECTION_INTERVAL_SECONDS", -1)
    workspace.commit_files({"a.txt": "initial"})
    workspace.run_command("paused", "true")
    for content in ("obsolete", "latest"):
        workspace.write_files({"a.txt": content})
        workspace.run_task({})
    stored_ids = BlobStore(workspace.state_directory / "git").run("cat-file", "--batch-all-objects", "--batch-check")
    assert compute_blob_id(b"obsolete").encode() not in stored_ids
    copy = workspace.copy_tree()
    workspace.journal.revert_others_in_copy("paused", copy)
    assert (copy / "a.txt").read_text() == "initial"
