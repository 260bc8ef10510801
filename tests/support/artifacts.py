"""Reads the artifacts of an A2A task in its JSON form."""


def get_artifact_part(task, name):
    """Return the first part of the artifact called `name`, or None if `task` has no such artifact."""
    return next((artifact["parts"][0] for artifact in task.get("artifacts", []) if artifact["name"] == name), None)


def get_patch(task):
    """Return the text of the `Patch` artifact of `task`."""
    return get_artifact_part(task, "Patch")["text"]


def get_receipt(task):
    """Return the data of the `Receipt` artifact. Fail unless `task` has exactly one."""
    receipts = [artifact for artifact in task.get("artifacts", []) if artifact["name"] == "Receipt"]
    assert len(receipts) == 1, f"the task has {len(receipts)} receipts: {task}"
    return receipts[0]["parts"][0]["data"]


def get_changed_files(task):
    """Return the kind of change of each file in the receipt of `task`, keyed by path, in the receipt's order."""
    return {file["path"]: file["change"] for file in get_receipt(task)["files"]}
